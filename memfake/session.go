package memfake

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

var (
	errClosed      = errors.WithMessage(backend.ErrSessionEnded, "memfake: closed")
	errExpired     = errors.WithMessage(backend.ErrSessionEnded, "memfake: expired")
	errPartitioned = errors.WithMessage(backend.ErrUnavailable, "memfake: client is partitioned")
	errCrashed     = errors.New("memfake: client has crashed")
)

// A session's fields are guarded by its Fake's mutex.
type session struct {
	fake    *Fake
	client  *Client
	number  int
	changed func()

	// Writers of status hold both mutexes, so that a check of a lease need not wait for the store.
	statusMu sync.Mutex
	status   backend.Status // Live with no Deadline while the deadline moves with the clock

	connected   bool // it has been Live, so the store can expire it
	closed      bool
	silentSince time.Time // zero while it reaches the store
	// expiredUnawares says that the store expired it during a pause, and its owner has yet to find out.
	expiredUnawares bool
	callbacks       int // due or running, and expiries under way

	tickets numbered[*ticket]
	watches numbered[*watch]
	held    numbered[*heldCall]
	inbox   []letter
}

func (s *session) Status() backend.Status {
	s.statusMu.Lock()
	defer s.statusMu.Unlock()
	status := s.status
	if status.State == backend.Live && status.Deadline.IsZero() {
		status.Deadline = s.deadlineFrom(time.Now())
	}
	return status
}

// deadlineFrom returns a time about nine tenths of the timeout after the last contact. Sessions differ by
// nanoseconds, because timers that their owners set for one instant would run in no fixed order.
func (s *session) deadlineFrom(contact time.Time) time.Time {
	tenth := s.fake.common.SessionTimeout / 10
	return contact.Add(9*tenth - time.Duration(s.number)%tenth)
}

func (s *session) setStatus(status backend.Status) {
	s.statusMu.Lock()
	s.status = status
	s.statusMu.Unlock()
	s.report(s.changed)
}

// catchUp brings a session that is not over into line with its client's faults.
func (s *session) catchUp() {
	switch c := s.client; {
	case !c.silent() && !s.expiredUnawares:
		s.connect()
		return
	case s.silentSince.IsZero():
		s.silence()
	}
	s.notice()
}

// connect makes the session Live, and lets through what a silence held back.
func (s *session) connect() {
	s.connected, s.silentSince = true, time.Time{}
	s.setStatus(backend.Status{State: backend.Live, Timeout: s.fake.common.SessionTimeout, Root: "memory"})
	s.receive()
	for _, w := range s.watches.inOrder() {
		w.resume()
	}
	for _, held := range s.takeHeld() {
		held.serve()
	}
}

// silence stops the deadline, and sets the alarms for the owner to notice and for the store to give up.
func (s *session) silence() {
	// Reading the clock under statusMu keeps Status from returning a later deadline in the meantime.
	s.statusMu.Lock()
	since := time.Now()
	if s.silentSince = since; s.connected {
		s.status.Deadline = s.deadlineFrom(since)
	}
	s.statusMu.Unlock()

	s.setAlarm(s.noticesAt(), func() bool {
		if s.silentSince.Equal(since) {
			s.notice()
		}
		return false
	})
	if s.connected {
		s.setAlarm(since.Add(s.fake.common.SessionTimeout), func() bool {
			if !s.silentSince.Equal(since) {
				return false
			}
			s.expiredUnawares = s.client.paused && !s.status.State.Over()
			return true
		})
	}
}

func (s *session) noticesAt() time.Time { return s.silentSince.Add(s.fake.common.SessionTimeout / 6) }

// notice tells the owner of a silent session what it could know by now. A paused one can know nothing.
func (s *session) notice() {
	switch {
	case s.client.paused || s.status.State.Over():
		return
	case s.expiredUnawares:
		s.end(errExpired)
	case !time.Now().Before(s.noticesAt()):
		s.setStatus(backend.Status{State: backend.Interrupted, Deadline: s.status.Deadline, Err: errPartitioned})
	case s.connected:
		s.report(s.changed) // the deadline has stopped
	}
	s.receive()
}

// end is the first half of a session's end: its owner is told. The tickets go in a later update, so that nobody
// else can see them gone before that.
func (s *session) end(cause error) {
	if s.status.State.Over() {
		if !s.closed && s.tickets.Len() > 0 {
			s.report(s.changed) // whoever ended it may not have got that far yet
		}
		return
	}
	state := backend.Ended
	if !errors.Is(cause, backend.ErrSessionEnded) {
		state = backend.Refused
	}
	s.setStatus(backend.Status{State: state, Err: cause})
	s.receive()
	for _, held := range s.takeHeld() {
		held.fail(cause)
	}
	for _, w := range s.watches.inOrder() {
		w.finish(cause)
	}
}

// purge is the second half: the store forgets the session.
func (s *session) purge() {
	for w := range s.watches.Values() {
		w.detach() // a paused owner still has them
	}
	for _, t := range s.tickets.inOrder() {
		s.fake.remove(t)
	}
	if !s.expiredUnawares {
		s.silentSince = time.Time{} // no alarm has anything left to do
	}
	if s.closed && slices.Contains(s.client.sessions, s) {
		s.client.sessions = without(s.client.sessions, s)
		s.fake.sessions--
	}
}

// Close never waits for the store, so it has no use for the context.
func (s *session) Close(context.Context) (err error) {
	f := s.fake
	var reachesStore bool
	f.update(func() {
		reachesStore = s.status.State == backend.Live && !s.client.silent()
		s.end(errClosed)
	})

	f.mu.Lock()
	for s.callbacks > 0 {
		f.settled.Wait()
	}
	s.closed = true
	f.mu.Unlock()

	f.update(func() {
		if !s.silentSince.IsZero() && s.tickets.Len() > 0 {
			err = errPartitioned
			return
		}
		if reachesStore {
			err = s.recordCall(Event{Op: OpClose})
		}
		s.purge()
	})
	return err
}
