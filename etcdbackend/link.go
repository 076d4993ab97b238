package etcdbackend

import (
	"context"
	"math"
	"net"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/pkg/errors"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

const (
	// flowWindow is how many bytes of replies may be on their way, and so ahead of the reply to a heartbeat.
	flowWindow = 512 << 10
	bufferSize = 8 << 10 // a manager may have hundreds of links
)

// A link is a connection to one member. A session uses one at a time, because the balancer of etcd's client
// goes on sending requests to a member that is silent or cut off from its peers.
//
// Requests go through the gRPC stubs, which fail fast and never repeat a write.
type link struct {
	store  *store
	member int // an index in Endpoints
	conn   *grpc.ClientConn
	kv     pb.KVClient
	leases pb.LeaseClient

	inUse  context.Context // for the stream of watches
	retire context.CancelFunc
	made   time.Time
	heard  atomic.Int64 // how long after made the latest byte came

	// Only heartbeats use these.
	term  uint64 // the leader's, at the first
	proof proof  // from the latest
}

// newLink does no I/O: the first request connects.
func (st *store) newLink(ctx context.Context, member int, connectTimeout time.Duration) (l *link, err error) {
	l = &link{store: st, member: member, made: time.Now()}
	l.inUse, l.retire = context.WithCancel(ctx)
	security := insecure.NewCredentials()
	if st.TLS != nil {
		security = credentials.NewTLS(st.TLS)
	}
	// gRPC reads its target as a URL, in which an IPv6 zone must be escaped.
	target := url.URL{Scheme: "passthrough", Path: "/" + st.Endpoints[member]}
	l.conn, err = grpc.NewClient(target.String(),
		grpc.WithTransportCredentials(tappedCredentials{security, l}),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: connectTimeout}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithStaticStreamWindowSize(flowWindow), grpc.WithStaticConnWindowSize(flowWindow),
		grpc.WithReadBufferSize(bufferSize), grpc.WithWriteBufferSize(bufferSize))
	l.kv, l.leases = pb.NewKVClient(l.conn), pb.NewLeaseClient(l.conn)
	return l, errors.WithStack(err)
}

// close fails the requests in flight. It may be called again.
func (l *link) close() {
	l.retire()
	_ = l.conn.Close()
}

// closeWhenQuiet lets a link that was only busy finish its calls. Started again on its successor, they would make that
// one look silent in turn, and never end.
func (l *link) closeWhenQuiet(ctx context.Context, quiet time.Duration) {
	defer l.close()
	l.retire()
	for ctx.Err() == nil {
		left := time.Until(l.made.Add(time.Duration(l.heard.Load()) + quiet))
		if left <= 0 {
			return
		}
		select {
		case <-time.After(left):
		case <-ctx.Done():
		}
	}
}

// tappedCredentials keep link.heard. A dialer of our own could too, but would turn off gRPC's support for HTTPS_PROXY.
type tappedCredentials struct {
	credentials.TransportCredentials
	link *link
}

func (c tappedCredentials) ClientHandshake(ctx context.Context, name string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return c.TransportCredentials.ClientHandshake(ctx, name, tappedConn{conn, c.link})
}

type tappedConn struct {
	net.Conn
	link *link
}

func (c tappedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.link.heard.Store(int64(time.Since(c.link.made)))
	return n, err
}

// unary makes one authorized call of a stub's method.
func (l *link) unary[Request, Reply any](
	ctx context.Context, method func(context.Context, Request, ...grpc.CallOption) (Reply, error), request Request,
) (reply Reply, err error) {
	err = l.authorized(ctx, func(ctx context.Context) (err error) {
		reply, err = method(ctx, request)
		return err
	})
	return reply, err
}
