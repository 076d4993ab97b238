package memfake

import (
	"slices"
	"strings"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
)

var errCancelled = errors.WithMessage(backend.ErrUnavailable, "memfake: cancelled before it was sent")

// A heldCall waits for its client's silence to end, or for its session to.
type heldCall struct {
	serve func()
	fail  func(error)
}

// call sends apply to the store, and reports its result to done. cancel drops the call if it is still held.
func (s *session) call[R any](done func(R, error), apply func() (R, error)) (cancel func()) {
	reply := func(result R, err error) {
		if err != nil {
			result = *new(R)
		}
		s.send(func() { done(result, err) })
	}
	cancel = func() {}
	s.fake.update(func() {
		switch {
		case s.status.State.Over():
			reply(*new(R), s.status.Err)
		case s.client.silent():
			cancel = s.hold(&heldCall{
				serve: func() { reply(apply()) },
				fail:  func(err error) { s.report(func() { done(*new(R), err) }) },
			})
		default:
			reply(apply())
		}
	})
	return cancel
}

func (s *session) hold(c *heldCall) (cancel func()) {
	s.fake.lastCall++
	number := s.fake.lastCall
	s.held.Put(number, c)
	return func() {
		s.fake.update(func() {
			if c := s.held.Get(number); c != nil {
				s.held.Delete(number)
				c.fail(errCancelled)
			}
		})
	}
}

func (s *session) takeHeld() []*heldCall {
	held := s.held.inOrder()
	s.held = numbered[*heldCall]{}
	return held
}

// answer records a call, and returns the error that its caller will see.
func (s *session) answer(event Event) error {
	if lost := s.recordCall(event); lost != nil {
		return lost
	}
	return event.Err
}

func (s *session) Create(spec backend.NewTicket, done func(backend.Queue, error)) func() {
	return s.call(done, func() (backend.Queue, error) {
		event := Event{Op: OpCreate, Lock: spec.Lock, Mode: spec.Mode, Err: s.admit(spec)}
		if event.Err != nil {
			return backend.Queue{}, s.answer(event)
		}
		event.Key = s.fake.nextKey(spec.Lock)
		err := s.answer(event)
		s.fake.insert(s, event.Key, spec)
		return s.fake.listing(spec.Lock), err
	})
}

func (s *session) admit(spec backend.NewTicket) error {
	switch {
	case spec.Lock == "" || spec.Lock[0] == '/':
		return errors.Errorf("memfake: lock name %.64q is empty or starts with a slash", spec.Lock)
	case len(spec.Lock) > backend.MaxName:
		return errors.Wrapf(backend.ErrLimit, "memfake: lock name %.64q is over %d bytes", spec.Lock, backend.MaxName)
	case len(spec.Payload) > backend.MaxPayload:
		return errors.Wrapf(backend.ErrLimit, "memfake: payload for %.64q is over %d bytes", spec.Lock, backend.MaxPayload)
	case s.fake.sessionLimit == 0:
		return nil
	}
	queued := slices.ContainsFunc(s.fake.listing(spec.Lock).Tickets, func(t backend.Ticket) bool {
		return s.fake.tickets.Get(t.Key).owner == s
	})
	err := backendkit.Quota(s.fake.sessionLimit).Admit(s.tickets.Len(), 1, queued)
	return errors.WithMessagef(err, "memfake: a session takes %d tickets", s.fake.sessionLimit)
}

func (s *session) List(lock string, _ backend.Rigor, done func(backend.Queue, error)) func() {
	return s.call(done, func() (backend.Queue, error) {
		return s.fake.listing(lock), s.answer(Event{Op: OpList, Lock: lock})
	})
}

func (s *session) Delete(key string, done func(error)) {
	s.call(func(_ struct{}, err error) { done(err) }, func() (struct{}, error) {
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
	s.call(func(_ struct{}, err error) { done(err) }, func() (struct{}, error) {
		t, err := s.reach(OpMark, key)
		if t != nil {
			t.marked = true
			for _, w := range slices.Clone(t.watchers) {
				if w.own {
					w.fire(Event{Op: OpNotify, Lock: lockOf(key), Key: key, Own: true}, backend.ErrMarked)
				}
			}
		}
		return struct{}{}, err
	})
}

func (s *session) Read(key string, done func(backend.Contents, error)) func() {
	return s.call(done, func() (backend.Contents, error) {
		t, err := s.reach(OpRead, key)
		if err != nil {
			return backend.Contents{}, err
		}
		return backend.Contents{Payload: slices.Clone(t.payload), Created: time.Unix(0, t.created)}, nil
	})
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
	return s.call(done, func() ([]string, error) {
		var names []string
		for name := range s.fake.queues.Keys() {
			if strings.HasPrefix(name, prefix) {
				names = append(names, name)
			}
		}
		slices.Sort(names)
		return names, s.answer(Event{Op: OpLocks, Lock: prefix})
	})
}
