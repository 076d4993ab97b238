package simulator

import (
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/proptest/internal/world"
)

// The wrappers here give a correct manager the behaviour of a client with a deliberate bug.

// misdirected replaces each watch on another's ticket, given the latest listing of its lock.
type misdirected struct {
	backend.Session
	instead func(s backend.Session, lock string, latest backend.Queue, done func(error)) func()

	mu     sync.Mutex
	own    []uuid.UUID
	latest map[string]backend.Queue
}

func misdirect(b backend.Backend, instead func(backend.Session, string, backend.Queue, func(error)) func()) backend.Backend {
	return world.Wrap(b, func(s backend.Session) backend.Session {
		return &misdirected{Session: s, instead: instead, latest: map[string]backend.Queue{}}
	})
}

func watchTheList(b backend.Backend) backend.Backend {
	return misdirect(b, func(s backend.Session, lock string, latest backend.Queue, done func(error)) func() {
		return s.WatchQueue(lock, latest.Position, done)
	})
}

func watchTheHead(b backend.Backend) backend.Backend {
	return misdirect(b, func(s backend.Session, _ string, latest backend.Queue, done func(error)) func() {
		return s.Watch(latest.Tickets[0].Key, done)
	})
}

func poll(b backend.Backend) backend.Backend {
	return misdirect(b, func(_ backend.Session, _ string, _ backend.Queue, done func(error)) func() {
		done(nil)
		return func() {}
	})
}

func (s *misdirected) Create(ticket backend.NewTicket, done func(backend.Queue, error)) func() {
	return s.Session.Create(ticket, s.remembering(ticket.Lock, ticket.ID, done))
}

func (s *misdirected) List(lock string, rigor backend.Rigor, done func(backend.Queue, error)) func() {
	return s.Session.List(lock, rigor, s.remembering(lock, uuid.Nil, done))
}

func (s *misdirected) remembering(lock string, own uuid.UUID, done func(backend.Queue, error)) func(backend.Queue, error) {
	return func(queue backend.Queue, err error) {
		s.mu.Lock()
		s.latest[lock], s.own = queue, append(s.own, own)
		s.mu.Unlock()
		done(queue, err)
	}
}

func (s *misdirected) Watch(key string, done func(error)) func() {
	lock := world.LockOf(key)
	s.mu.Lock()
	latest := s.latest[lock]
	foreign := slices.ContainsFunc(latest.Tickets, func(t backend.Ticket) bool { return t.Key == key && !slices.Contains(s.own, t.ID) })
	s.mu.Unlock()
	if foreign {
		return s.instead(s.Session, lock, latest, done)
	}
	return s.Session.Watch(key, done)
}

// blindRetries takes a create whose outcome is unknown for one that was not done, so its caller makes another.
type blindRetries struct{ backend.Session }

func retryBlindly(b backend.Backend) backend.Backend {
	return world.Wrap(b, func(s backend.Session) backend.Session { return blindRetries{s} })
}

func (s blindRetries) Create(ticket backend.NewTicket, done func(backend.Queue, error)) func() {
	return s.Session.Create(ticket, func(queue backend.Queue, err error) {
		if errors.Is(err, backend.ErrUnknown) {
			err = backend.ErrUnavailable
		}
		done(queue, err)
	})
}

// optimist believes in a silent session for a fifth of the timeout too long.
type optimist struct {
	backend.Session

	mu     sync.Mutex
	silent backend.Status // the latest status, if that was Interrupted
}

func lateDeadline(b backend.Backend) backend.Backend {
	return world.Wrap(b, func(s backend.Session) backend.Session { return &optimist{Session: s} })
}

func (s *optimist) Status() backend.Status {
	status := s.Session.Status()
	if !status.Deadline.IsZero() {
		status.Deadline = status.Deadline.Add(world.SessionTimeout / 5)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case status.State == backend.Interrupted:
		s.silent = status
	case status.State == backend.Live:
		s.silent = backend.Status{}
	case time.Now().Before(s.silent.Deadline):
		return s.silent // news of the expiry cannot cross the partition
	}
	return status
}
