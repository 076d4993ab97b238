// Package errs has the errors that several layers share, and the one way to join two.
package errs

import (
	"fmt"

	"github.com/pkg/errors"
)

var (
	// ErrClosed ends the requests and leases of a manager that is draining or closed.
	ErrClosed = errors.New("manager is closed")
	// ErrLost ends a lease that is no longer certain.
	ErrLost = errors.New("lease lost")
	// ErrDeadline is the cause of a loss that the holder's own clock found.
	ErrDeadline = errors.New("the session's deadline passed with no word from the backend")
)

// Both returns an error that matches a and b, on one line. Either may be nil.
func Both(a, b error) error {
	switch {
	case a == nil:
		return b
	case b == nil || errors.Is(a, b):
		return a
	case errors.Is(b, a):
		return b
	}
	return fmt.Errorf("%w: %w", a, b)
}

// ForLock puts a lock's name in front of an error, unless that is nil. Quoting keeps a name from acting on a terminal.
func ForLock(name string, err error) error {
	if err == nil {
		return nil
	}
	return errors.WithMessagef(err, "lock %.80q", name)
}
