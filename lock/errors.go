package lock

import (
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/actor/machine"
	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/claim"
	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/observe"
)

// Errors to test for with errors.Is. A wait that times out matches context.DeadlineExceeded, and also
// either ErrBusy or ErrUnavailable.
var (
	// ErrBusy means that another request held the lock, or was ahead in its queue. An outage is never ErrBusy.
	ErrBusy = machine.ErrBusy
	// ErrUnavailable means that the backend did not answer.
	ErrUnavailable = backend.ErrUnavailable
	// ErrLost means that a lease ended without being released.
	ErrLost = errs.ErrLost
	// ErrReleased means that a lease was released.
	ErrReleased = claim.ErrReleased
	// ErrClosed means that the manager is draining or closed. A lease that Close ended matches ErrLost too.
	ErrClosed = errs.ErrClosed
	// ErrInvalidName means that a name is empty, is longer than 1024 bytes, or starts with a slash.
	ErrInvalidName = claim.ErrInvalidName
	// ErrPermits means that the lock is held with another number of permits than was asked for.
	ErrPermits = machine.ErrPermits
	// ErrLimit means that a request would pass a limit of the manager or the backend. The text says which.
	ErrLimit = backend.ErrLimit
	// ErrGone means that the ticket given to Break no longer exists.
	ErrGone = backend.ErrGone
	// ErrNeedsForce means that the owner of the ticket given to Break cannot be asked to let go. See [Force].
	ErrNeedsForce = observe.ErrNeedsForce
)

var (
	errNilFunction = errors.New("the function is nil")
	errNilContext  = errors.New("lock: the context is nil")
)
