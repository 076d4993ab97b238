package backendtest

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

// A broken session is a sound one with some of its methods replaced. A call that is replaced cannot be cancelled.
type broken struct {
	backend.Session
	t     *testing.T
	link  *fakeLink
	sound backend.Session

	changed    func()
	status     func() backend.Status
	create     func(backend.NewTicket, onQueue)
	list       func(string, backend.Rigor, onQueue)
	delete     func(string, onError)
	verify     func(string, onError)
	mark       func(string, onError)
	watchOwn   func(string, onError) func()
	watch      func(string, onError) func()
	watchQueue func(string, int64, onError) func()
	read       func(string, func(backend.Contents, error))
	locks      func(string, func([]string, error))
	close      func(context.Context) error
	vouches    bool
}

func (b *broken) Outlived(string, int64) bool { return b.vouches }
func (b *broken) Status() backend.Status      { return b.status() }
func (b *broken) Create(ticket backend.NewTicket, done onQueue) func() {
	if b.create == nil {
		return b.sound.Create(ticket, done)
	}
	b.create(ticket, done)
	return func() {}
}
func (b *broken) List(lock string, rigor backend.Rigor, done onQueue) func() {
	if b.list == nil {
		return b.sound.List(lock, rigor, done)
	}
	b.list(lock, rigor, done)
	return func() {}
}
func (b *broken) Delete(key string, done onError)       { b.delete(key, done) }
func (b *broken) Watch(key string, done onError) func() { return b.watch(key, done) }
func (b *broken) WatchQueue(lock string, at int64, done onError) func() {
	return b.watchQueue(lock, at, done)
}
func (b *broken) Read(key string, done func(backend.Contents, error)) func() {
	if b.read == nil {
		return b.sound.Read(key, done)
	}
	b.read(key, done)
	return func() {}
}
func (b *broken) Locks(prefix string, done func(names []string, _ error)) func() {
	if b.locks == nil {
		return b.sound.Locks(prefix, done)
	}
	b.locks(prefix, done)
	return func() {}
}
func (b *broken) Verify(key string, done onError)          { b.verify(key, done) }
func (b *broken) Mark(key string, done onError)            { b.mark(key, done) }
func (b *broken) WatchOwn(key string, done onError) func() { return b.watchOwn(key, done) }
func (b *broken) Close(ctx context.Context) error          { return b.close(ctx) }

type brokenBackend struct {
	t      *testing.T
	link   *fakeLink
	damage func(*broken)
}

func (bb brokenBackend) Open(changed func()) backend.Session {
	b := &broken{t: bb.t, link: bb.link, changed: changed}
	s := bb.link.Open(func() { b.changed() })
	b.Session, b.sound, b.status, b.delete = s, s, s.Status, s.Delete
	b.watch, b.watchQueue, b.close = s.Watch, s.WatchQueue, s.Close
	b.verify, b.mark, b.watchOwn = s.Verify, s.Mark, s.WatchOwn
	bb.damage(b)
	return b
}

// A breach is one way to break the contract, and part of the message with which a check must reject it.
type breach struct {
	name, check, message string
	damage               func(*broken)
}

func TestRejectsBrokenBackends(t *testing.T) {
	checks := slices.Concat(quickChecks, timedChecks)
	idle := map[string]bool{}
	for _, c := range checks {
		idle[c.name] = true
	}
	for _, b := range slices.Concat(queueBreaches, watchBreaches, markBreaches, cancelBreaches, callBreaches, sessionBreaches) {
		delete(idle, b.check)
		t.Run(b.name, func(t *testing.T) {
			config := fakeConfig(func(t *testing.T, link *fakeLink) backend.Backend { return brokenBackend{t, link, b.damage} })
			err := checks[slices.IndexFunc(checks, func(c check) bool { return c.name == b.check })].run(t, config)
			if err == nil || !strings.Contains(err.Error(), b.message) {
				t.Errorf("%s returned %.300v, want a message with %q", b.check, err, b.message)
			}
		})
	}
	if len(idle) > 0 {
		t.Errorf("these checks are not shown to reject anything: %v", idle)
	}
}

func editQueues(edit func(*backend.Queue)) func(*broken) {
	through := func(done onQueue) onQueue {
		return func(queue backend.Queue, err error) {
			queue.Tickets = slices.Clone(queue.Tickets)
			edit(&queue)
			done(queue, err)
		}
	}
	return func(b *broken) {
		b.create = func(ticket backend.NewTicket, done onQueue) { b.sound.Create(ticket, through(done)) }
		b.list = func(lock string, rigor backend.Rigor, done onQueue) { b.sound.List(lock, rigor, through(done)) }
	}
}

func editNewTickets(edit func(*backend.NewTicket)) func(*broken) {
	return func(b *broken) {
		b.create = func(ticket backend.NewTicket, done onQueue) {
			edit(&ticket)
			b.sound.Create(ticket, done)
		}
	}
}

func editNames(edit func(string) string) func(*broken) {
	return editNewTickets(func(t *backend.NewTicket) { t.Lock = edit(t.Lock) })
}

func editStatus(edit func(*backend.Status)) func(*broken) {
	return func(b *broken) {
		b.status = func() backend.Status {
			status := b.sound.Status()
			edit(&status)
			return status
		}
	}
}

func shiftDeadline(by time.Duration) func(*broken) {
	return editStatus(func(s *backend.Status) {
		if !s.Deadline.IsZero() {
			s.Deadline = s.Deadline.Add(by)
		}
	})
}

// swapErrors makes Create, List and Delete report one error in place of another.
func swapErrors(from, to error) func(*broken) {
	swap := func(err error) error {
		if errors.Is(err, from) {
			return to
		}
		return err
	}
	return func(b *broken) {
		b.create = func(ticket backend.NewTicket, done onQueue) {
			b.sound.Create(ticket, func(q backend.Queue, err error) { done(q, swap(err)) })
		}
		b.list = func(lock string, rigor backend.Rigor, done onQueue) {
			b.sound.List(lock, rigor, func(q backend.Queue, err error) { done(q, swap(err)) })
		}
		b.delete = func(key string, done onError) { b.sound.Delete(key, func(err error) { done(swap(err)) }) }
	}
}

func ignoreQueue(backend.Queue, error) {}

func lockOf(key string) string { return key[:strings.LastIndex(key, "#")] }
