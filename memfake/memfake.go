// Package memfake is a backend in memory, with faults and a trace, for tests.
//
// Managers on one [Fake] exclude each other, as processes do. Sessions, ordered tickets and one-shot watches
// behave as ZooKeeper's. A [Client] stands for one process, which a test can cut off, slow down, pause or crash.
//
// The fake has no goroutine, and no timer until a client meets a fault, so it needs no clean-up in a
// testing/synctest bubble. Short of a fault, each call runs the callbacks that it causes before it returns, in a fixed order.
//
// Importing the package registers mem:// with [backend.Open]. Each Open of that URL makes a new store.
package memfake

import (
	"slices"
	"sync"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/internal/table"
)

const defaultTraceLimit = 10_000

// Fake is a store, and a backend on it that suffers no faults. It is safe for concurrent use.
type Fake struct {
	settings
	invalid error // what is wrong with the common settings

	mu      sync.Mutex
	due     []callback // made due by the current holder of mu, who will run them
	settled sync.Cond  // some session's last callback has returned
	trace   recorder
	clients table.Map[string, *Client]

	queues    table.Map[string, *queue]
	tickets   table.Map[string, *ticket]
	observers table.Map[string, []*watch] // by lock; a lock may be observed while it has no queue

	lastPosition, lastTicket int64
	lastCall                 int64 // numbers watches and held calls
	lastSession              int
	sessions, watches        int

	alarms []alarm // soonest first
	timer  *time.Timer
}

type settings struct {
	common       backendkit.Settings
	sessionLimit int
	traceLimit   int
}

// An Option configures a [Fake].
type Option func(*settings)

// WithSessionTimeout sets how long a silent client keeps its tickets. Zero means the default, 10 s.
func WithSessionTimeout(timeout time.Duration) Option {
	return func(s *settings) { s.common.SessionTimeout = timeout }
}

// WithTokenOffset makes every token greater than offset.
func WithTokenOffset(offset int64) Option {
	return func(s *settings) { s.common.TokenOffset = offset }
}

// WithSessionLimit sets how many tickets one session may own. As on a real server, a manager that needs more
// opens further sessions. Zero, the default, means no limit.
func WithSessionLimit(tickets int) Option {
	return func(s *settings) { s.sessionLimit = tickets }
}

// WithTraceLimit sets how many of the latest events [Fake.Trace] keeps. The default is 10,000; 0 keeps none.
func WithTraceLimit(events int) Option {
	return func(s *settings) { s.traceLimit = events }
}

// validate says why every session is refused, or nil.
func (f *Fake) validate() error {
	switch {
	case f.invalid != nil:
		return errors.WithMessage(f.invalid, "memfake")
	case f.common.SessionTimeout == 0:
		return errors.New("memfake: the Fake did not come from New")
	case f.sessionLimit < 0:
		return errors.Errorf("memfake: session limit %d is negative", f.sessionLimit)
	case f.traceLimit < 0:
		return errors.Errorf("memfake: trace limit %d is negative", f.traceLimit)
	}
	return nil
}

// New returns an empty store. If an option is out of range, sessions are refused with an error that names it.
func New(opts ...Option) *Fake {
	f := &Fake{traceLimit: defaultTraceLimit}
	for _, opt := range opts {
		if opt != nil {
			opt(&f.settings)
		}
	}
	f.common, f.invalid = f.common.Check(0)
	f.settled.L = &f.mu
	f.trace.limit = f.traceLimit
	f.lastPosition = f.common.PositionOffset()
	return f
}

// Open implements [backend.Backend]. Each session belongs to a client of its own, which has no name.
func (f *Fake) Open(changed func()) backend.Session {
	return (&Client{fake: f}).Open(changed)
}

// Client returns the handle with this name, and makes it on first use or after a [Client.Crash].
func (f *Fake) Client(name string) *Client {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.clients.Get(name) == nil {
		f.clients.Put(name, &Client{fake: f, name: name})
	}
	return f.clients.Get(name)
}

// Break deletes the tickets of a lock's holders from outside, with no warning: the first ticket, and the readers
// or permits that hold with it. It reports whether the lock was held.
func (f *Fake) Break(lock string) (held bool) {
	f.update(func() {
		f.trace.add(Event{Op: OpBreak, Lock: lock})
		for _, holder := range holders(f.listing(lock).Tickets) {
			f.remove(f.tickets.Get(holder.Key))
			held = true
		}
	})
	return held
}

func holders(queue []backend.Ticket) []backend.Ticket {
	for i, t := range queue {
		if i > 0 && (t.Mode != queue[0].Mode || !t.Mode.Shared && i >= t.Mode.Permits) {
			return queue[:i]
		}
	}
	return queue
}

// Tickets returns a lock's queue, oldest first.
func (f *Fake) Tickets(lock string) []backend.Ticket {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.listing(lock).Tickets)
}

// Counts says what is left in a store. It is the zero value once every manager has closed cleanly.
type Counts struct {
	Tickets int
	// Watches have neither reported nor been cancelled.
	Watches int
	// Sessions have yet to be closed, or still own tickets.
	Sessions int
}

// Counts returns what is in the store now.
func (f *Fake) Counts() Counts {
	f.mu.Lock()
	defer f.mu.Unlock()
	return Counts{Tickets: f.tickets.Len(), Watches: f.watches, Sessions: f.sessions}
}
