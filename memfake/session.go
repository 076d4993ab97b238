package memfake

import (
	"context"
	"sync"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

var (
	errClosed      = errors.WithMessage(backend.ErrSessionEnded, "memfake: closed")
	errExpired     = errors.WithMessage(backend.ErrSessionEnded, "memfake: expired")
	errPartitioned = errors.WithMessage(backend.ErrUnavailable, "memfake: client is partitioned")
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
	silentSince time.Time
	callbacks   int // due or running, and expiries under way

	tickets chain[ticket]
	watches chain[watch]
	held    []heldCall

	inClient, inUnaware, inExpiring link[session]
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
	tenth := s.fake.timeout / 10
	return contact.Add(9*tenth - time.Duration(s.number)%tenth)
}

func (s *session) setStatus(status backend.Status) {
	s.statusMu.Lock()
	s.status = status
	s.statusMu.Unlock()
	s.report(s.changed)
}

// connect makes the session Live, and lets through what a partition held back.
func (s *session) connect() {
	s.connected = true
	s.fake.stopAlarms(s)
	s.setStatus(backend.Status{State: backend.Live, Timeout: s.fake.timeout, Root: "memory"})
	for w := range s.watches.all() {
		w.resume()
	}
	for _, held := range s.held {
		held.serve()
	}
	s.held = nil
}

// silence stops the deadline, and starts the alarms.
func (s *session) silence() {
	// Reading the clock under statusMu keeps Status from returning a later deadline in the meantime.
	s.statusMu.Lock()
	s.silentSince = time.Now()
	if s.connected {
		s.status.Deadline = s.deadlineFrom(s.silentSince)
		s.report(s.changed)
	}
	s.statusMu.Unlock()
	s.fake.startAlarms(s)
}

// end is the first half of a session's end: its owner is told. The tickets go in a later update, so that nobody
// else can see them gone before that.
func (s *session) end(cause error) {
	if s.status.State.Over() {
		if !s.closed && !s.tickets.empty() {
			s.report(s.changed) // whoever ended it may not have got that far yet
		}
		return
	}
	s.fake.unaware.remove(&s.inUnaware)
	s.setStatus(backend.Status{State: backend.Ended, Err: cause})
	for _, held := range s.held {
		held.fail(cause)
	}
	s.held = nil
	for w := range s.watches.all() {
		w.finish(cause)
	}
}

// purge is the second half: the store forgets the session.
func (s *session) purge() {
	for t := range s.tickets.all() {
		s.fake.remove(t)
	}
	s.fake.stopAlarms(s)
	if s.closed && s.inClient.item != nil {
		s.client.sessions.remove(&s.inClient)
		s.fake.sessions--
	}
}

// Close never waits for the store, so it has no use for the context.
func (s *session) Close(context.Context) (err error) {
	f := s.fake
	var reachesStore bool
	f.update(func() {
		reachesStore = s.status.State == backend.Live && !s.client.partitioned
		s.end(errClosed)
	})

	f.mu.Lock()
	for s.callbacks > 0 {
		f.settled.Wait()
	}
	s.closed = true
	f.mu.Unlock()

	f.update(func() {
		if s.inExpiring.item != nil && !s.tickets.empty() {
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
