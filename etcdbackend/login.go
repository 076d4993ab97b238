package etcdbackend

import (
	"context"
	"sync/atomic"

	"github.com/pkg/errors"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// maxLogins bounds the logins for one request, for a server that rejects even fresh tokens.
const maxLogins = 5

// A login is shared by all the sessions and links of a backend. Every member accepts its token, and checking a
// password costs a server about as much as a thousand requests.
type login struct {
	headers  atomic.Pointer[metadata.MD]     // for every request, with the token; nil if a login must come first
	underway atomic.Pointer[context.Context] // ends when the latest login is done, or overdue
}

func newHeaders(pairs ...string) *metadata.MD {
	headers := metadata.Pairs(append(pairs, rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader)...)
	return &headers
}

// authorized runs a request, and runs it again after logging in if the server wants a new token.
// The server checks the token before it acts, so that never repeats a write.
func (l *link) authorized(ctx context.Context, request func(context.Context) error) error {
	for logins := 0; ; logins++ {
		// Without a token the server would take a client certificate's name for the user's.
		headers := l.store.login.headers.Load()
		if headers != nil {
			err := request(metadata.NewOutgoingContext(ctx, *headers))
			if l.store.Username == "" || logins >= maxLogins {
				return errors.WithStack(err)
			}
			// A restored cluster does not reject a token from before: it waits for its log to be as long as it was then.
			if isStaleToken(err) || status.Code(err) == codes.DeadlineExceeded {
				l.store.login.headers.CompareAndSwap(headers, nil)
			}
			if !isStaleToken(err) {
				return errors.WithStack(err)
			}
		}
		if err := l.logIn(ctx); err != nil {
			return errors.Wrapf(err, "log in as %q", l.store.Username)
		}
	}
}

// logIn gets a token, or waits for another link that is doing so.
func (l *link) logIn(ctx context.Context) error {
	// Nobody must wait for a member that has never answered.
	for state := l.conn.GetState(); state == connectivity.Idle || state == connectivity.Connecting; state = l.conn.GetState() {
		if l.conn.Connect(); !l.conn.WaitForStateChange(ctx, state) {
			return ctx.Err()
		}
	}
	for shared := &l.store.login; ctx.Err() == nil; {
		other := shared.underway.Load()
		if other != nil {
			select {
			case <-(*other).Done():
			case <-ctx.Done():
				continue
			}
		}
		if shared.headers.Load() != nil {
			return nil
		}
		turn, done := context.WithTimeout(ctx, l.store.SessionTimeout/2)
		if shared.underway.CompareAndSwap(other, &turn) {
			defer done()
			return l.authenticate(ctx)
		}
		done()
	}
	return ctx.Err()
}

func (l *link) authenticate(ctx context.Context) error {
	ctx = metadata.NewOutgoingContext(ctx, *newHeaders())
	reply, err := pb.NewAuthClient(l.conn).Authenticate(ctx, &pb.AuthenticateRequest{Name: l.store.Username, Password: l.store.Password})
	switch {
	case errors.Is(err, rpctypes.ErrGRPCAuthNotEnabled):
		l.store.login.headers.Store(newHeaders())
	case err != nil:
		return err
	default:
		l.store.login.headers.Store(newHeaders(rpctypes.TokenFieldNameGRPC, reply.Token))
	}
	return nil
}
