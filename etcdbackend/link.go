package etcdbackend

import (
	"context"
	"math"
	"net/url"
	"sync/atomic"

	"github.com/pkg/errors"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
)

// maxLogins bounds the logins for one request, for a server that rejects even fresh tokens.
const maxLogins = 5

// flowWindow is how many bytes of replies may be on their way.
const flowWindow = 4 << 20

// A link is a connection to one member. A session uses one at a time, because the client's own balancer
// goes on sending requests to a member that is silent or cut off from its peers.
//
// Requests go through the gRPC stubs, which fail fast and never repeat a write.
type link struct {
	config   *Config
	turn     int // the index of endpoint in config
	endpoint string
	conn     *grpc.ClientConn
	ctx      context.Context // ends when the link is closed
	cancel   context.CancelFunc
	kv       pb.KVClient
	leases   pb.LeaseClient
	auth     pb.AuthClient

	// Only heartbeats use these.
	term  uint64 // the leader's, at the first
	proof proof  // from the latest

	loggingIn chan struct{}               // a mutex that a heartbeat can stop waiting for
	headers   atomic.Pointer[metadata.MD] // for every request, with the auth token; nil before the first login
}

// newLink does no I/O: the first request connects.
func newLink(config *Config, turn int) (*link, error) {
	endpoint := config.Endpoints[turn]
	options := []grpc.DialOption{
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		// To size its windows gRPC would send a ping after nearly every reply.
		grpc.WithInitialWindowSize(flowWindow), grpc.WithInitialConnWindowSize(flowWindow),
	}
	security := insecure.NewCredentials()
	if config.TLS != nil {
		security = credentials.NewTLS(config.TLS)
	}
	// gRPC reads its target as a URL, in which an IPv6 zone must be escaped.
	target := url.URL{Scheme: "passthrough", Path: "/" + endpoint}
	conn, err := grpc.Dial(target.String(), append(options, grpc.WithTransportCredentials(security))...)
	if err != nil {
		return nil, errors.WithStack(err)
	}
	l := &link{
		config: config, turn: turn, endpoint: endpoint, loggingIn: make(chan struct{}, 1),
		conn: conn, kv: pb.NewKVClient(conn), leases: pb.NewLeaseClient(conn), auth: pb.NewAuthClient(conn),
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	if config.Username == "" {
		l.setHeaders()
	}
	return l, nil
}

// close fails the requests in flight. It may be called again.
func (l *link) close() {
	l.cancel()
	_ = l.conn.Close()
}

func (l *link) setHeaders(pairs ...string) {
	headers := metadata.Pairs(append(pairs, rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader)...)
	l.headers.Store(&headers)
}

// authorized runs a request, and runs it again after logging in if the server wants a new token.
// The server checks the token before it acts, so that never repeats a write.
func (l *link) authorized(ctx context.Context, request func(context.Context) error) error {
	// Without a token the server would take a client certificate's name for the user's.
	if l.headers.Load() == nil {
		if err := l.login(ctx, nil); err != nil {
			return err
		}
	}
	for logins := 0; ; logins++ {
		headers := l.headers.Load()
		err := request(metadata.NewOutgoingContext(ctx, *headers))
		if !isStaleToken(err) || logins == maxLogins {
			return errors.WithStack(err)
		}
		if err := l.login(ctx, headers); err != nil {
			return err
		}
	}
}

// login replaces the token in stale, unless another request has done so.
func (l *link) login(ctx context.Context, stale *metadata.MD) error {
	select {
	case l.loggingIn <- struct{}{}:
		defer func() { <-l.loggingIn }()
	case <-ctx.Done():
		return errors.WithStack(ctx.Err())
	}
	if l.config.Username == "" || l.headers.Load() != stale {
		return nil
	}
	reply, err := l.auth.Authenticate(ctx, &pb.AuthenticateRequest{Name: l.config.Username, Password: l.config.Password})
	switch {
	case errors.Is(err, rpctypes.ErrGRPCAuthNotEnabled):
		l.setHeaders()
	case err != nil:
		return errors.Wrapf(err, "log in as %q", l.config.Username)
	default:
		l.setHeaders(rpctypes.TokenFieldNameGRPC, reply.Token)
	}
	return nil
}

// unary makes one authorized call of a stub's method.
func unary[Request, Reply any](
	ctx context.Context, l *link, method func(context.Context, Request, ...grpc.CallOption) (Reply, error), request Request,
) (reply Reply, err error) {
	err = l.authorized(ctx, func(ctx context.Context) (err error) {
		reply, err = method(ctx, request)
		return err
	})
	return reply, err
}
