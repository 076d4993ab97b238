package machine

import (
	"errors"
	"fmt"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
)

var (
	// ErrBusy ends a request that would have had to wait for another.
	ErrBusy = errors.New("held by another")
	// ErrLost ends a lease that is no longer certain.
	ErrLost = errs.ErrLost
	// ErrPermits ends a request whose number of permits is not that of the lock's holders.
	ErrPermits = errors.New("callers disagree about the number of permits")
	// ErrDeadline is the cause of a loss that the holder's own clock found.
	ErrDeadline = errs.ErrDeadline
	// ErrNoAnswer ends a wait that was for the backend, and not for another request.
	ErrNoAnswer = fmt.Errorf("%w: no answer", backend.ErrUnavailable)

	errBroken = errors.New("its ticket was deleted from outside")
)

// Lost returns an error that matches both ErrLost and cause.
func Lost(cause error) error { return fmt.Errorf("%w: %w", ErrLost, cause) }

// Unavailable returns an error that matches both backend.ErrUnavailable and cause.
func Unavailable(cause error) error {
	if errors.Is(cause, backend.ErrUnavailable) {
		return cause
	}
	return fmt.Errorf("%w: %w", backend.ErrUnavailable, cause)
}
