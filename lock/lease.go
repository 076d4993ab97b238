package lock

import (
	"context"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/claim"
)

// Token is a lease's fencing number. Of two leases that conflict, the later has the greater token, so a
// store that remembers the greatest it has seen can refuse a holder that has been superseded.
type Token int64

// Lease is a granted request. It is safe for concurrent use. A nil Lease is not held.
type Lease claim.Claim

var (
	errNoLease = errors.WithMessage(ErrLost, "lock: no lease was granted")
	noLease    = func() context.Context {
		ctx, cancel := context.WithCancelCause(context.Background())
		cancel(errNoLease)
		return ctx
	}()
)

func (l *Lease) claim() *claim.Claim { return (*claim.Claim)(l) }

func (l *Lease) absent() bool { return l == nil || l.claim().Book() == nil }

// Token returns the fencing token. For a lease on several locks, it is valid for each of them.
func (l *Lease) Token() Token {
	if l.absent() {
		return 0
	}
	return Token(l.claim().Token())
}

// Tokens returns a fencing token for each of the lease's locks, by name.
func (l *Lease) Tokens() map[string]Token {
	if l.absent() {
		return nil
	}
	tokens := map[string]Token{}
	for _, name := range l.claim().Terms().Names {
		tokens[name] = l.Token()
	}
	return tokens
}

// Ticket names the lease's ticket, to guard a transaction on the same backend: on ZooKeeper it is a path, and
// on etcd it goes to etcdbackend.Holds. For several locks it is that of the first name in sorted order.
//
// Once it has been read, no conflicting lease is granted until that ticket is gone, not even in this process.
// That cannot be promised after the lease has ended, so a first call then returns "".
func (l *Lease) Ticket() string {
	if tickets := l.Tickets(); len(tickets) > 0 {
		return tickets[0]
	}
	return ""
}

// Tickets is Ticket for each of the lease's locks, in the sorted order of their names.
func (l *Lease) Tickets() []string {
	if l.absent() {
		return nil
	}
	return l.claim().Tickets()
}

// Err is nil while the lease is held. Afterwards it matches ErrReleased or ErrLost, for good.
// It reads the clock, so it is right even straight after the process was paused.
func (l *Lease) Err() error {
	if l.absent() {
		return errNoLease
	}
	return l.claim().Err()
}

// Deadline returns until when the lease is certain, whatever happens to the network. It moves forward
// while the backend answers. It is the zero time once the lease has ended.
func (l *Lease) Deadline() time.Time {
	if l.absent() {
		return time.Time{}
	}
	return l.claim().Deadline()
}

// Context returns a context that ends on release or loss. context.Cause says which.
func (l *Lease) Context() context.Context {
	if l.absent() {
		return noLease
	}
	ctx := l.claim().Context()
	if w, ok := l.claim().Holder().(*waiter); ok && w.running != nil {
		return context.WithValue(ctx, scopeKey{}, w.running) // a request made with it is made under that Do
	}
	return ctx
}

// Wanted returns a channel that is closed once another request waits for this lease, in any process, or the manager
// drains. The holder can then step down at a safe point. A loss closes it too, and a release does not.
//
// The first call sets a watch on the lock's queue. A lease that never asks costs nothing.
func (l *Lease) Wanted() <-chan struct{} {
	if l.absent() {
		return noLease.Done()
	}
	return l.claim().Wanted()
}

// Release ends the lease at once. It returns when the ticket's deletion is confirmed, or the ticket is kept for
// other local requests, or ctx ends. The lock is freed in every case, with no further call.
//
// It may be called again. The error matches ErrLost if the lease had been lost.
// An actor calls [Request.Cancel] instead, which does not wait.
func (l *Lease) Release(ctx context.Context) error {
	if l.absent() {
		return errNoLease
	}
	l.claim().Release()
	if ctx == nil {
		return errNilContext
	}
	if cause := l.Err(); !errors.Is(cause, ErrReleased) {
		return cause
	}
	return l.claim().AwaitRelease(ctx)
}
