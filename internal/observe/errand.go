package observe

import (
	"context"
	"sync"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/session"
)

// An errand is the backend calls that serve one question. It moves on to a new session when its own ends, and
// drops what is left of its calls when nobody waits for the answer any more.
type errand struct {
	observer *Observer
	changed  chan struct{} // if not nil, hears of the session's changes

	mu      sync.Mutex
	seat    session.Seat
	cancels map[int]func() // of the calls under way, by number
	calls   int
	ended   bool
}

// SessionChanged implements session.Member.
func (e *errand) SessionChanged() {
	select {
	case e.changed <- struct{}{}:
	default:
	}
}

// session returns the session for the next call, or why there is none.
func (e *errand) session() (*session.Session, error) {
	e.mu.Lock()
	old, ended := e.seat, e.ended
	e.mu.Unlock()
	switch {
	case ended:
		return nil, context.Canceled
	case e.observer.ctx.Err() != nil:
		return nil, errs.ErrClosed
	case old.Session == nil:
	case old.Ended() == nil:
		return old.Session, nil
	case old.Ended().State == backend.Refused:
		return nil, old.Ended().Err
	}
	seat := e.observer.sessions.Visit(e) // which may run other members, so no mutex is held
	e.mu.Lock()
	if !e.ended && e.seat == old {
		e.seat, seat = seat, old
	}
	e.mu.Unlock()
	if seat.Session != nil {
		seat.Leave()
	}
	return e.session()
}

// outage is the error of an errand that ran out of time.
func (e *errand) outage() error {
	e.mu.Lock()
	s := e.seat.Session
	e.mu.Unlock()
	if s == nil {
		return backend.ErrUnavailable
	}
	return s.Outage()
}

func (e *errand) end() {
	e.mu.Lock()
	seat, cancels := e.seat, e.cancels
	e.seat, e.cancels, e.ended = session.Seat{}, nil, true
	e.mu.Unlock()
	for _, cancel := range cancels {
		cancel()
	}
	if seat.Session != nil {
		seat.Leave()
	}
}

// try makes one call. A watch that is still waiting when the errand ends never reports.
func (e *errand) try[T any](start session.Start[T], done func(T, error)) {
	s, err := e.session()
	if err != nil {
		done(*new(T), err)
		return
	}
	e.mu.Lock()
	e.calls++
	number, answered := e.calls, false
	e.mu.Unlock()

	cancel := s.Call(start, func(result T, err error) {
		e.mu.Lock()
		answered = true
		delete(e.cancels, number)
		e.mu.Unlock()
		done(result, err)
	})

	e.mu.Lock()
	ended := e.ended
	if !answered && !ended {
		if e.cancels == nil {
			e.cancels = map[int]func(){}
		}
		e.cancels[number] = cancel
	}
	e.mu.Unlock()
	if ended {
		cancel()
	}
}

// persist repeats a call, which must be safe to repeat, until the backend gives a verdict.
func (e *errand) persist[T any](start session.Start[T], done func(T, error)) {
	s, _ := e.session()
	e.try(start, func(result T, err error) {
		if s != nil && backend.Transient(err) {
			e.persist(start, done)
		} else {
			done(result, err)
		}
	})
}
