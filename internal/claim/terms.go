package claim

import (
	"slices"
	"strings"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
)

const (
	maxData  = 64 << 10
	maxNames = 1000
)

// ErrInvalidName is the error of a name that no lock can have.
var ErrInvalidName = errors.New("invalid name")

// Terms are what a request asks for.
type Terms struct {
	// Names are sorted by Check: taking locks in one order everywhere is what rules out deadlock.
	Names []string
	Mode  backend.Mode
	// Permits is as the caller gave it, if at all. Check moves it into Mode.
	Permits *int
	Data    string
	// Address says where an actor that holds the lock can be reached. It goes in the payload's header.
	Address string
	// Wait bounds the wait if Limited is set.
	Wait   time.Duration
	Linger time.Duration
	// Blocked, if not nil, is called like a Holder when the request turns out to wait for another.
	Blocked func()

	Limited bool
	// NotifyWanted asks for Holder.Wanted.
	NotifyWanted bool
	// Tended says that the holder knows when its work has stopped, and calls Release then. Until that, a lease that
	// has ended keeps whatever locks it still has.
	Tended bool
	// Nested says that the request is made under running work, so a draining manager still serves it.
	Nested bool
}

// Try reports whether the request gives up as soon as it would have to wait.
func (t *Terms) Try() bool { return t.Limited && t.Wait <= 0 }

// Check refuses terms that make no sense, and puts the others in their normal form.
func (t *Terms) Check() error {
	switch {
	case len(t.Names) == 0:
		return errors.WithMessage(ErrInvalidName, "lock: no name was given")
	case len(t.Names) > maxNames:
		return errors.WithMessagef(backend.ErrLimit, "lock: %d names, but a request takes at most %d", len(t.Names), maxNames)
	}
	for _, name := range t.Names {
		if err := CheckName(name); err != nil {
			return err
		}
	}
	t.Names = slices.Clone(t.Names)
	slices.Sort(t.Names)
	t.Names = slices.Compact(t.Names)
	return errs.ForLock(t.Names[0], t.checkOptions())
}

func (t *Terms) checkOptions() error {
	switch {
	case len(t.Data) > maxData:
		return errors.WithMessagef(backend.ErrLimit, "%d bytes of data, but a ticket takes at most %d", len(t.Data), maxData)
	case t.Permits == nil:
	case t.Mode.Shared:
		return errors.New("a request cannot have both Shared and Permits")
	case *t.Permits < 1 || *t.Permits > backend.MaxPermits:
		return errors.Errorf("%d permits, but there must be from 1 to %d", *t.Permits, backend.MaxPermits)
	case *t.Permits > 1:
		t.Mode.Permits = *t.Permits
	}
	return nil
}

// CheckName says why no lock can have this name, or nil.
func CheckName(name string) error {
	switch {
	case name == "":
		return errs.ForLock(name, errors.WithMessage(ErrInvalidName, "it is empty"))
	case len(name) > backend.MaxName:
		return errs.ForLock(name, errors.WithMessagef(ErrInvalidName, "it has %d bytes, more than %d", len(name), backend.MaxName))
	case strings.HasPrefix(name, "/"):
		return errs.ForLock(name, errors.WithMessage(ErrInvalidName, "it starts with a slash, but names are relative to the backend's root"))
	}
	return nil
}
