package session

import (
	"cmp"
	"container/list"
	"context"
	"sync/atomic"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
)

// lateTimer is how late the deadline must be noticed for the process, and not the backend, to get the blame.
const lateTimer = 250 * time.Millisecond

// A Session is a backend session as locks and leases see it. It passes through three states:
//
//   - Not yet open, while the pool backs off or the backend's Open runs. Calls wait.
//   - Open, with the backend's own state: connecting, live or interrupted.
//   - Ended, for good: the backend said so, the deadline passed under a lease, or it was given up.
//
// The end goes through no mailbox, so no lock's work can delay the news.
type Session struct {
	pool      *Pool
	backend   atomic.Pointer[backend.Session] // nil until it is open
	ending    atomic.Pointer[ending]          // nil until it has ended
	leases    atomic.Int64
	suspended time.Duration // how long the machine had been suspended when the session began

	ctx    context.Context
	cancel context.CancelCauseFunc

	// The pool's mutex guards the rest.
	state    backend.State // as last announced
	openedAt time.Time
	deadline time.Time // for which expiry is set
	members  list.List
	fullAt   int       // how many members there were when it was found full, or 0
	waiting  list.List // of resumable

	backoff, expiry, retry, retirement *time.Timer
}

type ending struct {
	backend.Status
	loss error // what its leases report
}

func endedBy(cause error) backend.Status { return backend.Status{State: backend.Ended, Err: cause} }

func newSession(p *Pool) *Session {
	s := &Session{pool: p, suspended: p.suspended(time.Now())}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	return s
}

func (s *Session) refuse(cause error) *Session {
	s.ending.Store(&ending{backend.Status{State: backend.Refused, Err: cause}, errs.Both(errs.ErrLost, cause)})
	s.cancel(s.ending.Load().loss)
	return s
}

// open runs the backend's Open with no mutex held, so the session may end meanwhile. Of open and finish, the
// one that comes second closes the backend's session.
func (s *Session) open() {
	p := s.pool
	p.mu.Lock()
	if s.Ended() != nil {
		p.mu.Unlock()
		return
	}
	s.openedAt = time.Now()
	p.unclosed.Add(1)
	p.mu.Unlock()

	store := p.backend.Open(s.refresh)

	p.mu.Lock()
	s.backend.Store(&store)
	tooLate := s.ctx.Err() != nil
	p.mu.Unlock()
	if tooLate {
		go p.closeBackend(s)
		return
	}
	s.refresh()
	s.resumeCalls()
}

func (s *Session) store() backend.Session {
	if store := s.backend.Load(); store != nil {
		return *store
	}
	return nil
}

// Witness returns the backend's session if that is one, and otherwise nil.
func (s *Session) Witness() backend.Witness {
	witness, _ := s.store().(backend.Witness)
	return witness
}

// Status is the backend's, until the session has ended. It notices an end that has yet to be announced.
func (s *Session) Status() backend.Status {
	var status backend.Status
	if store := s.store(); store != nil {
		status = store.Status()
	}
	if status.State.Over() {
		s.endSoon(status)
	} else if slept := s.pool.suspended(time.Now()) - s.suspended; slept > minSuspension {
		// The clock that deadlines are on stood still, and the servers' did not.
		s.endSoon(endedBy(errors.Errorf("this machine was suspended for %v", slept.Round(time.Millisecond))))
	}
	if ended := s.Ended(); ended != nil {
		return *ended
	}
	return status
}

// Ended returns the session's last status, or nil if it goes on.
func (s *Session) Ended() *backend.Status {
	if e := s.ending.Load(); e != nil {
		return &e.Status
	}
	return nil
}

// Err is nil while the session's leases are certain, and then matches ErrLost. It reads the clock, so it is right
// straight after a pause.
func (s *Session) Err() error {
	if s.Ended() == nil && !s.Status().Deadline.After(time.Now()) {
		s.endSoon(endedBy(errs.ErrDeadline))
	}
	if e := s.ending.Load(); e != nil {
		return e.loss
	}
	return nil
}

// Context ends when the session's leases are lost, with Err as its cause.
func (s *Session) Context() context.Context { return s.ctx }

// CountLeases records that leases have begun or ended. With none the deadline may pass: an idle session need not
// write, and waiters may as well keep their places.
func (s *Session) CountLeases(delta int64) {
	if s.leases.Add(delta); delta > 0 {
		_ = s.Err() // the timer may have just fired, and found no lease
	}
}

// refresh is called by the backend whenever its status changes.
func (s *Session) refresh() {
	store, p := s.store(), s.pool
	if store == nil {
		return // open calls it again
	}
	p.mu.Lock()
	status := store.Status() // read under the mutex, so that an older status cannot win a race
	if status.State.Over() || s.Ended() != nil {
		s.recordEnd(status)
		p.mu.Unlock()
		s.finish()
		return
	}
	s.deadline, s.expiry = status.Deadline, rearm(s.expiry, time.Until(status.Deadline), s.checkDeadline)
	p.limit = min(p.limit, cmp.Or(status.MaxSessions, maxSessions))
	moved := status.State != s.state
	s.state = status.State
	p.mu.Unlock()
	if moved {
		p.report(status)
		s.resumeCalls()
		s.notifyMembers()
	}
	s.Status() // after a suspension, this is the first sign of life
}

func (s *Session) checkDeadline() {
	if s.leases.Load() > 0 && s.Err() != nil {
		s.finish()
	}
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	if !s.deadline.After(time.Now()) {
		s.deadline = time.Time{} // its timer has fired, so that is not late
	}
}

// End gives the session up. It is the one sure way to remove its tickets.
func (s *Session) End(cause error) {
	s.pool.mu.Lock()
	s.recordEnd(endedBy(cause))
	s.pool.mu.Unlock()
	s.finish()
}

// endSoon makes every lease report the loss at once, and leaves the rest to a goroutine: the caller may be
// Lease.Err, which must not run every lock's actor.
func (s *Session) endSoon(status backend.Status) {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	if s.recordEnd(status) {
		go s.finish()
	}
}

// recordEnd reports whether this is the first end. It needs pool.mu, and finish must follow.
func (s *Session) recordEnd(status backend.Status) bool {
	if s.Ended() != nil {
		return false
	}
	status = backend.Status{State: status.State, Err: cmp.Or(status.Err, backend.ErrSessionEnded)}
	if late := time.Since(s.deadline); !s.deadline.IsZero() && late > lateTimer && s.leases.Load() > 0 {
		status.Err = errors.WithMessagef(status.Err, "this process was paused until %v past its deadline", late.Round(time.Millisecond))
	}
	s.ending.Store(&ending{status, errs.Both(errs.ErrLost, status.Err)})
	s.pool.remove(s)
	s.pool.unclosed.Add(1)
	for _, timer := range []*time.Timer{s.backoff, s.expiry, s.retry, s.retirement} {
		if timer != nil {
			timer.Stop()
		}
	}
	return true
}

// finish acts on the end, once. Leases hear of it first, and only then is the backend told to drop the tickets.
func (s *Session) finish() {
	p := s.pool
	p.mu.Lock()
	first, opened := s.ctx.Err() == nil, s.store() != nil
	s.cancel(s.ending.Load().loss)
	p.mu.Unlock()
	if !first {
		return
	}
	defer p.unclosed.Add(-1)
	p.report(*s.Ended())
	if opened {
		go p.closeBackend(s)
	}
	s.notifyMembers()
	s.resumeCalls()
}
