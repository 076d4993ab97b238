package backend

import "github.com/pkg/errors"

// The outcomes that a caller tells apart, with errors.Is. [Session] says when each applies.
var (
	// ErrUnavailable means that the store could not be reached, and the call was not done.
	ErrUnavailable = errors.New("backend unavailable")
	// ErrUnknown means that a write may or may not take effect.
	ErrUnknown = errors.New("outcome unknown")
	// ErrSessionEnded means that the session is over.
	ErrSessionEnded = errors.New("session ended")
	// ErrGone means that a ticket does not exist.
	ErrGone = errors.New("ticket is gone")
	// ErrMarked means that somebody has asked for a ticket to be given up.
	ErrMarked = errors.New("ticket is marked")
	// ErrSessionFull means that a session has no room for a ticket, but another would. It matches ErrLimit.
	ErrSessionFull = errors.WithMessage(ErrLimit, "the session is full")
	// ErrLimit means that a call was refused because it would pass a stated limit, or the store is full.
	ErrLimit = errors.New("limit reached")
)

// Transient reports whether a call that failed with err is worth another try.
func Transient(err error) bool {
	return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrUnknown) ||
		errors.Is(err, ErrSessionEnded)
}
