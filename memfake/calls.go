package memfake

import (
	"slices"
	"strings"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

// A heldCall waits for a partition to heal, or for its session to end.
type heldCall struct {
	serve func()
	fail  func(error)
}

// call sends apply to the store, and reports its result to done.
func call[R any](s *session, done func(R, error), apply func() (R, error)) {
	reply := func(result R, err error) {
		if err != nil {
			result = *new(R)
		}
		s.report(func() { done(result, err) })
	}
	s.fake.update(func() {
		switch {
		case s.status.State.Over():
			reply(*new(R), s.status.Err)
		case s.client.partitioned:
			s.held = append(s.held, heldCall{
				serve: func() { reply(apply()) },
				fail:  func(err error) { reply(*new(R), err) },
			})
		default:
			reply(apply())
		}
	})
}

// answer records a call, and returns the error that its caller will see.
func (s *session) answer(event Event) error {
	if lost := s.recordCall(event); lost != nil {
		return lost
	}
	return event.Err
}

func (s *session) Create(spec backend.NewTicket, done func(backend.Queue, error)) func() {
	call(s, done, func() (backend.Queue, error) {
		event := Event{Op: OpCreate, Lock: spec.Lock, Mode: spec.Mode, Err: checkTicket(spec)}
		if event.Err != nil {
			return backend.Queue{}, s.answer(event)
		}
		event.Key = s.fake.nextKey(spec.Lock)
		err := s.answer(event)
		s.fake.insert(s, event.Key, spec)
		return s.fake.listing(spec.Lock), err
	})
	return func() {}
}

func checkTicket(spec backend.NewTicket) error {
	switch {
	case spec.Lock == "" || spec.Lock[0] == '/':
		return errors.Errorf("memfake: lock name %.64q is empty or starts with a slash", spec.Lock)
	case len(spec.Lock) > backend.MaxName:
		return errors.Wrapf(backend.ErrLimit, "memfake: lock name %.64q is over %d bytes", spec.Lock, backend.MaxName)
	case len(spec.Payload) > backend.MaxPayload:
		return errors.Wrapf(backend.ErrLimit, "memfake: payload for %.64q is over %d bytes", spec.Lock, backend.MaxPayload)
	}
	return nil
}

func (s *session) List(lock string, _ backend.Rigor, done func(backend.Queue, error)) func() {
	call(s, done, func() (backend.Queue, error) {
		return s.fake.listing(lock), s.answer(Event{Op: OpList, Lock: lock})
	})
	return func() {}
}

func (s *session) Delete(key string, done func(error)) {
	call(s, func(_ struct{}, err error) { done(err) }, func() (struct{}, error) {
		t, err := s.reach(OpDelete, key)
		if t != nil {
			s.fake.remove(t)
		}
		return struct{}{}, err
	})
}

func (s *session) Verify(key string, done func(error)) {
	s.Read(key, func(_ backend.Contents, err error) { done(err) })
}

func (s *session) Mark(key string, done func(error)) {
	call(s, func(_ struct{}, err error) { done(err) }, func() (struct{}, error) {
		t, err := s.reach(OpMark, key)
		if t != nil {
			t.marked = true
			for w := range t.watchers.all() {
				if w.own {
					w.fire(Event{Op: OpNotify, Lock: lockOf(key), Key: key, Own: true}, backend.ErrMarked)
				}
			}
		}
		return struct{}{}, err
	})
}

func (s *session) Read(key string, done func(backend.Contents, error)) func() {
	call(s, done, func() (backend.Contents, error) {
		t, err := s.reach(OpRead, key)
		if err != nil {
			return backend.Contents{}, err
		}
		return backend.Contents{Payload: slices.Clone(t.payload), Created: time.Unix(0, t.created)}, nil
	})
	return func() {}
}

// reach answers a call on one ticket. If only the reply is lost, it returns both the ticket and an error.
func (s *session) reach(op Op, key string) (*ticket, error) {
	event := Event{Op: op, Lock: lockOf(key), Key: key}
	t := s.fake.tickets.Get(key)
	if t == nil {
		event.Err = backend.ErrGone
	} else {
		event.Own = t.owner == s
	}
	return t, s.answer(event)
}

func (s *session) Locks(prefix string, done func([]string, error)) func() {
	call(s, done, func() ([]string, error) {
		var names []string
		for name := range s.fake.queues.Keys() {
			if strings.HasPrefix(name, prefix) {
				names = append(names, name)
			}
		}
		slices.Sort(names)
		return names, s.answer(Event{Op: OpLocks, Lock: prefix})
	})
	return func() {}
}
