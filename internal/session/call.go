package session

import (
	"container/list"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
)

// retryPause keeps a backend that fails fast from being called in a tight loop.
const retryPause = 20 * time.Millisecond

var errDropped = errors.WithMessage(backend.ErrUnavailable, "the call was dropped")

// A Start begins a call on the backend, and returns the function that cancels it, or nil.
type Start[T any] func(store backend.Session, done func(T, error)) (cancel func())

// Call makes a backend call, which reports to done as the backend's contract says.
//
// The call waits here while the backend is known to be away, and a reply that will lead to another try waits for a
// pause. cancel ends either wait at once, so what nobody wants any more takes no memory during an outage.
func (s *Session) Call[T any](start Start[T], done func(T, error)) (cancel func()) {
	c := &call[T]{session: s, start: start, done: done}
	s.pool.mu.Lock()
	ready := s.ready()
	if !ready {
		c.element = s.waiting.PushBack(c)
	}
	s.pool.mu.Unlock()
	if ready {
		c.resume()
	}
	return c.cancel
}

// Do is Call for a call that has no result.
func (s *Session) Do(start func(backend.Session, func(error)) (cancel func()), done func(error)) (cancel func()) {
	return s.Call(NoResult(start), func(_ struct{}, err error) { done(err) })
}

// NoResult makes a Start of a call that has no result.
func NoResult(start func(backend.Session, func(error)) (cancel func())) Start[struct{}] {
	return func(store backend.Session, done func(struct{}, error)) func() {
		return start(store, func(err error) { done(struct{}{}, err) })
	}
}

// ready reports whether calls need not wait. It needs pool.mu.
func (s *Session) ready() bool {
	return s.Ended() != nil || s.store() != nil && s.state != backend.Interrupted
}

// Outage returns the error of a request that ran out of time because the backend did not answer.
func (s *Session) Outage() error {
	if status := s.Status(); status.State == backend.Interrupted {
		return errs.Both(backend.ErrUnavailable, status.Err)
	}
	return backend.ErrUnavailable
}

type call[T any] struct {
	session *Session
	start   Start[T]
	done    func(T, error)

	// The pool's mutex guards the rest.
	failure    error // the reply, while it waits
	element    *list.Element
	cancelSent func()
	cancelled  bool
}

type resumable interface{ resume() }

func (c *call[T]) resume() {
	s, start := c.session, c.start
	s.pool.mu.Lock()
	c.start, c.element = nil, nil
	failure := c.failure
	switch {
	case failure != nil:
	case c.cancelled:
		failure = errDropped
	case s.Ended() != nil:
		failure = backend.ErrSessionEnded
	}
	s.pool.mu.Unlock()
	if failure != nil {
		c.done(*new(T), failure)
		return
	}

	cancel := start(s.store(), c.answered)

	s.pool.mu.Lock()
	c.cancelSent = cancel
	cancelled := c.cancelled
	s.pool.mu.Unlock()
	if cancelled && cancel != nil {
		cancel()
	}
}

func (c *call[T]) answered(result T, err error) {
	if !backend.Transient(err) || !c.pause(err) {
		c.done(result, err)
	}
}

func (c *call[T]) pause(failure error) bool {
	s := c.session
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	if c.cancelled || s.Ended() != nil {
		return false
	}
	if c.failure, c.element = failure, s.waiting.PushBack(c); s.waiting.Len() == 1 {
		s.retry = rearm(s.retry, retryPause, s.resumeCalls)
	}
	return true
}

func (c *call[T]) cancel() {
	s := c.session
	s.pool.mu.Lock()
	c.cancelled = true
	waited := s.waiting.Len()
	if c.element != nil {
		s.waiting.Remove(c.element) // which does nothing if resumeCalls has taken it
	}
	removed, cancel := s.waiting.Len() < waited, c.cancelSent
	s.pool.mu.Unlock()
	if removed {
		c.resume()
	} else if cancel != nil {
		cancel()
	}
}

func (s *Session) resumeCalls() {
	var due []resumable
	s.pool.mu.Lock()
	for s.ready() && s.waiting.Len() > 0 {
		due = append(due, s.waiting.Remove(s.waiting.Front()).(resumable))
	}
	s.pool.mu.Unlock()
	for _, c := range due {
		c.resume()
	}
}
