package world

import (
	"slices"
	"strings"
	"testing/synctest"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/chaos"
)

// Wrap returns a backend whose sessions pass through wrap.
func Wrap(b backend.Backend, wrap func(backend.Session) backend.Session) backend.Backend {
	return chaos.Opener(func(changed func()) backend.Session { return wrap(b.Open(changed)) })
}

// LockOf takes the lock's name from one of the fake's keys.
func LockOf(key string) string {
	lock, _, _ := strings.Cut(key, "#")
	return lock
}

func (w *world) onStore(key string) bool {
	return slices.ContainsFunc(w.Fake.Tickets(LockOf(key)), func(t backend.Ticket) bool { return t.Key == key })
}

const straySuffix = "#stray"

// A strayStore is like a store whose listings give only names, if the scheduler wants strays. Only events call it.
type strayStore struct {
	backend.Session
	*scheduler
	strayIn map[string]bool // by lock
}

func (s *strayStore) Create(ticket backend.NewTicket, done func(backend.Queue, error)) func() {
	if s.strays && s.choose.oneIn(3, "stray") {
		s.strayIn[ticket.Lock] = true
	}
	return s.Session.Create(ticket, s.unverified(ticket.Lock, done))
}

func (s *strayStore) List(lock string, rigor backend.Rigor, done func(backend.Queue, error)) func() {
	if rigor < backend.Inspection {
		done = s.unverified(lock, done)
	}
	return s.Session.List(lock, rigor, done)
}

// unverified puts the lock's stray at the head of a listing.
func (s *strayStore) unverified(lock string, done func(backend.Queue, error)) func(backend.Queue, error) {
	stray := s.strayIn[lock]
	return func(queue backend.Queue, err error) {
		if queue.Verified = !s.strays; err == nil && stray {
			s.world.reach("a listing has a stray")
			queue.Tickets = slices.Concat([]backend.Ticket{{Key: lock + straySuffix}}, queue.Tickets)
		}
		done(queue, err)
	}
}

func (s *strayStore) Watch(key string, done func(error)) func() {
	if !strings.HasSuffix(key, straySuffix) && !s.world.onStore(key) {
		s.world.reach("a ticket goes between the listing and the watch")
	}
	return s.Session.Watch(key, done)
}

const injectedPanic = "injected panic"

func (w *world) armPanic(choose chooser) {
	p := pick(choose, "process", w.contenders...)
	w.Tell("%s's next create or listing will panic", p.Name)
	p.panicsNext.Store(true)
}

// panicky is a contender's session that makes the lock actor which calls it panic, when its process is set to.
type panicky struct {
	backend.Session
	world   *world
	manager *manager
}

func (s panicky) Create(ticket backend.NewTicket, done func(backend.Queue, error)) func() {
	defer s.panicIfArmed()
	return s.Session.Create(ticket, s.asStep(done))
}

func (s panicky) List(lock string, rigor backend.Rigor, done func(backend.Queue, error)) func() {
	if rigor == backend.Inspection {
		return s.Session.List(lock, rigor, done)
	}
	defer s.panicIfArmed()
	return s.Session.List(lock, rigor, s.asStep(done))
}

// asStep notes when a lock actor runs inline on a reply.
func (s panicky) asStep(done func(backend.Queue, error)) func(backend.Queue, error) {
	return func(queue backend.Queue, err error) {
		if err == nil && !s.manager.hosted { // an error may be reported outside any step
			s.manager.inLockActor.Store(true)
			defer s.manager.inLockActor.Store(false)
		}
		done(queue, err)
	}
}

func (s panicky) panicIfArmed() {
	if p := s.manager.process; s.manager.inLockActor.Load() && p.panicsNext.Swap(false) {
		synctest.Wait() // whoever was granted a moment ago must see that before the loss, every time
		s.world.Note("a lock actor of %s panics", p.Name)
		s.world.reach("a lock actor panics")
		s.world.recorder.harm(s.manager)
		s.manager.panicked.Store(true)
		panic(injectedPanic)
	}
}
