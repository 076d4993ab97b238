package actor

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/actor/machine"
	"github.com/actorlock/actorlock/backend"
)

const (
	// closeLimit bounds the closing of a session, and briefTry does once the caller's context has ended.
	closeLimit = 2 * time.Second
	briefTry   = 200 * time.Millisecond
	// retryPause keeps a backend that fails fast from being called in a tight loop.
	retryPause = 20 * time.Millisecond
)

var errStopped = machine.Lost(ErrClosed)

// Session is a backend session as its leases see it. It ends, for good, when the backend says so or when
// its deadline passes under a lease. That signal goes through no mailbox, so other locks cannot delay it.
type Session struct {
	engine  *Engine
	backend backend.Session
	opened  atomic.Bool // backend is set

	ctx    context.Context
	cancel context.CancelCauseFunc
	leases atomic.Int64

	mu       sync.Mutex
	state    backend.State
	changed  chan struct{} // closed and replaced when state changes
	ending   *machine.SessionEnded
	expiry   *time.Timer
	retries  []func()
	retry    *time.Timer
	closeErr error
}

// currentSession returns the session in use, and opens one if the last has ended. It is nil after Stop.
func (e *Engine) currentSession() *Session {
	s, fresh := e.findOrOpenSession()
	if fresh {
		s.refresh() // for changes during Open; with no mutex held, as it may run lock actors
	}
	return s
}

func (e *Engine) findOrOpenSession() (s *Session, fresh bool) {
	e.sessionMu.Lock()
	defer e.sessionMu.Unlock()
	// A session that Stop has cancelled looks ended, so the engine must be asked last.
	usable := e.session != nil && e.session.ctx.Err() == nil
	switch {
	case e.ctx.Err() != nil:
		return nil, false
	case usable:
		return e.session, false
	}
	s = &Session{engine: e, changed: make(chan struct{})}
	s.backend = e.config.Backend.Open(s.refresh)
	s.ctx, s.cancel = context.WithCancelCause(e.ctx)
	e.session = s
	e.sessions.Add(1)
	s.opened.Store(true)
	return s, true
}

// Context ends when the session's leases are lost. Its cause matches machine.ErrLost.
func (s *Session) Context() context.Context { return s.ctx }

// Deadline is until when the session's leases are certain.
func (s *Session) Deadline() time.Time { return s.backend.Status().Deadline }

// Err is nil while the session's leases are certain. It reads the clock, so it is right after a pause.
func (s *Session) Err() error {
	if s.ctx.Err() == nil {
		if status := s.status(); !time.Now().Before(status.Deadline) {
			s.end(machine.ErrDeadline, false)
		}
	}
	return context.Cause(s.ctx)
}

// status returns the backend's status, and acts on an end that the backend has yet to announce.
func (s *Session) status() backend.Status {
	status := s.backend.Status()
	if status.State.Over() {
		cause := status.Err
		if cause == nil {
			cause = backend.ErrSessionEnded
		}
		s.end(cause, status.State == backend.Refused)
	}
	return status
}

// refresh is called by the backend whenever its status changes.
func (s *Session) refresh() {
	if !s.opened.Load() || s.status().State.Over() {
		return
	}
	s.mu.Lock()
	status := s.backend.Status() // read under the mutex, so that an older status cannot win a race
	if s.ending != nil || status.State.Over() {
		s.mu.Unlock()
		return
	}
	s.expiry = rearm(s.expiry, time.Until(status.Deadline), s.checkDeadline)
	moved := s.moveTo(status.State)
	s.mu.Unlock()
	if moved {
		s.announce(status.State, status.Err)
		s.runRetries()
	}
}

// checkDeadline ends the session if a lease has outlived the deadline. With no lease it may lapse: an
// idle session need not write, and waiters may as well keep their places.
func (s *Session) checkDeadline() {
	if s.leases.Load() > 0 {
		_ = s.Err()
	}
}

// end gives the session up. Leases hear of it first, and only then is the backend told to drop the tickets.
func (s *Session) end(cause error, refused bool) {
	state := backend.Ended
	if refused {
		state = backend.Refused
	}
	s.mu.Lock()
	if s.ending != nil {
		s.mu.Unlock()
		return
	}
	s.ending = &machine.SessionEnded{Err: cause, Refused: refused}
	s.cancel(machine.Lost(cause))
	s.moveTo(state)
	stop(s.expiry)
	stop(s.retry)
	s.retries = nil
	s.mu.Unlock()

	go func() {
		defer s.engine.sessions.Done()
		ctx, cancel := context.WithTimeout(s.engine.closing, closeLimit)
		defer cancel()
		if err := s.backend.Close(ctx); errors.Is(cause, ErrClosed) {
			s.closeErr = errors.WithMessage(err, "close the session")
		}
	}()
	s.announce(state, cause)
}

// ended returns the event that tells a machine of the session's end, or nil if it goes on.
func (s *Session) ended() *machine.SessionEnded {
	if s.ctx.Err() == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ending
}

func (s *Session) moveTo(state backend.State) bool {
	if state == s.state {
		return false
	}
	s.state = state
	close(s.changed)
	s.changed = make(chan struct{})
	return true
}

func (s *Session) announce(state backend.State, cause error) {
	config := &s.engine.config
	if state == backend.Live || errors.Is(cause, ErrClosed) {
		config.Log(slog.LevelInfo, "session "+state.String())
	} else {
		config.Log(slog.LevelWarn, "session "+state.String(), slog.Any("cause", cause))
	}
	config.SessionChanged(state)
	if state != backend.Live {
		s.engine.registry.nudgeAll()
	}
}

// paced delivers a call's reply by running f. A reply that will lead to another try is held back for a
// pause, and for as long as the backend is known to be away. It is dropped if the session ends.
func (s *Session) paced(err error, f func()) {
	if !backend.Transient(err) {
		f()
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ending != nil {
		return
	}
	if s.retries = append(s.retries, f); len(s.retries) == 1 {
		s.retry = rearm(s.retry, retryPause, s.runRetries)
	}
}

func (s *Session) runRetries() {
	var due []func()
	s.mu.Lock()
	if s.state != backend.Interrupted {
		due, s.retries = s.retries, nil
	}
	s.mu.Unlock()
	for _, f := range due {
		f()
	}
}

func rearm(timer *time.Timer, after time.Duration, f func()) *time.Timer {
	if timer == nil {
		return time.AfterFunc(after, f)
	}
	timer.Reset(after)
	return timer
}

func stop(timer *time.Timer) {
	if timer != nil {
		timer.Stop()
	}
}
