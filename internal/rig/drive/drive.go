// Package drive lets a test wait for the calls of a [backend.Session]. It repeats no call, so it hides no failure.
package drive

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

// A Judge sees every call, and decides how long a report may take.
type Judge interface {
	Helper()
	// Fatalf does not return.
	Fatalf(format string, args ...any)
	// Start must run send, which calls the session.
	Start(call *Call, send func())
	// Reported runs in the session's callback. again says that the call had reported already.
	Reported(call *Call, again bool)
	// Await reports whether done was closed in time.
	Await(done <-chan struct{}) bool
}

// testJudge fails a test, and allows testenv.Patience.
type testJudge struct{ testing.TB }

func (testJudge) Start(_ *Call, send func()) { send() }

func (j testJudge) Reported(call *Call, again bool) {
	if again {
		j.Errorf("%v reported twice", call)
	}
}

func (testJudge) Await(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-time.After(testenv.Patience):
		return false
	}
}

// A Driver makes calls on a session. Its names differ from the session's, so a type can embed both.
type Driver struct {
	session backend.Session
	judge   Judge
}

// New returns a Driver for a session that the caller closes.
func New(session backend.Session, judge Judge) Driver { return Driver{session, judge} }

// Open returns a new session, which is closed when the test ends, and its Driver.
func Open(t testing.TB, b backend.Backend) (backend.Session, Driver) {
	session := b.Open(func() {})
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		_ = session.Close(ctx) // the test may have left the store out of reach
	})
	return session, New(session, testJudge{t})
}

func (d Driver) start(c *Call, send func()) *Call {
	c.judge, c.done = d.judge, make(chan struct{})
	d.judge.Start(c, send)
	return c
}

// StartCreate gives the ticket an ID if it has none.
func (d Driver) StartCreate(ticket backend.NewTicket) *Call {
	if ticket.ID == uuid.Nil {
		ticket.ID = uuid.New()
	}
	c := &Call{Method: "Create", about: ticket.Lock, id: ticket.ID}
	return d.start(c, func() { c.cancel = d.session.Create(ticket, c.onQueue) })
}

// StartList and the other Start methods call the session's method of that name, and do not wait.
func (d Driver) StartList(lock string, rigor backend.Rigor) *Call {
	c := &Call{Method: "List", about: lock, detail: ", " + rigor.String()}
	return d.start(c, func() { c.cancel = d.session.List(lock, rigor, c.onQueue) })
}

// StartVerify starts a Verify.
func (d Driver) StartVerify(key string) *Call {
	c := &Call{Method: "Verify", about: key}
	return d.start(c, func() { d.session.Verify(key, c.onError) })
}

// StartDelete starts a Delete.
func (d Driver) StartDelete(key string) *Call {
	c := &Call{Method: "Delete", about: key}
	return d.start(c, func() { d.session.Delete(key, c.onError) })
}

// StartMark starts a Mark.
func (d Driver) StartMark(key string) *Call {
	c := &Call{Method: "Mark", about: key}
	return d.start(c, func() { d.session.Mark(key, c.onError) })
}

// StartWatch starts a Watch.
func (d Driver) StartWatch(key string) *Call {
	c := &Call{Method: "Watch", about: key}
	return d.start(c, func() { c.cancel = d.session.Watch(key, c.onError) })
}

// StartWatchOwn starts a WatchOwn.
func (d Driver) StartWatchOwn(key string) *Call {
	c := &Call{Method: "WatchOwn", about: key}
	return d.start(c, func() { c.cancel = d.session.WatchOwn(key, c.onError) })
}

// StartWatchQueue starts a WatchQueue.
func (d Driver) StartWatchQueue(lock string, position int64) *Call {
	c := &Call{Method: "WatchQueue", about: lock, detail: fmt.Sprint(", ", position)}
	return d.start(c, func() { c.cancel = d.session.WatchQueue(lock, position, c.onError) })
}

// StartRead starts a Read.
func (d Driver) StartRead(key string) *Call {
	c := &Call{Method: "Read", about: key}
	return d.start(c, func() {
		c.cancel = d.session.Read(key, func(contents backend.Contents, err error) { c.report(err, func() { c.Contents = contents }) })
	})
}

// StartLocks starts a Locks.
func (d Driver) StartLocks(prefix string) *Call {
	c := &Call{Method: "Locks", about: prefix}
	return d.start(c, func() {
		c.cancel = d.session.Locks(prefix, func(names []string, err error) { c.report(err, func() { c.Names = names }) })
	})
}

// MustCreate adds an exclusive ticket.
func (d Driver) MustCreate(lock string) *Call {
	d.judge.Helper()
	return d.StartCreate(backend.NewTicket{Lock: lock}).Expect(nil)
}

// MustDelete removes a ticket.
func (d Driver) MustDelete(key string) {
	d.judge.Helper()
	d.StartDelete(key).Expect(nil)
}

// WantQueue fails unless a plain listing has just these keys.
func (d Driver) WantQueue(lock string, keys ...string) {
	d.judge.Helper()
	listed := d.StartList(lock, backend.Plain).Expect(nil).Tickets
	if !slices.EqualFunc(listed, keys, func(t backend.Ticket, key string) bool { return t.Key == key }) {
		d.judge.Fatalf("%q has %v, want %q", lock, listed, keys)
	}
}

// Reach waits for the session to be in a state, and fails as soon as it is over in another.
func (d Driver) Reach(state backend.State) (status backend.Status) {
	d.judge.Helper()
	testenv.Eventually(func() bool { status = d.session.Status(); return status.State == state || status.State.Over() })
	if status.State != state {
		d.judge.Fatalf("the session is %v (%v), want %v", status.State, status.Err, state)
	}
	return status
}
