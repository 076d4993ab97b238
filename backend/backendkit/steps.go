package backendkit

import "sync/atomic"

// Steps cancels a call that is queued again after a round trip, at whichever step it has reached. The zero value is ready.
type Steps[C any] struct {
	latest    atomic.Pointer[Queued[C]]
	cancelled atomic.Bool
}

// Add is [Scheduler.Add] for the next step. After Cancel, the step fails before Add returns.
func (s *Steps[C]) Add(scheduler *Scheduler[C], class Class, call C) {
	q := &Queued[C]{scheduler: scheduler}
	s.latest.Store(q) // first, since the step after it may be added before enqueue returns
	scheduler.enqueue(q, class, call, s)
}

// Cancel fails the step that is queued, or else the next to be added, with [ErrCancelled].
func (s *Steps[C]) Cancel() {
	s.cancelled.Store(true)
	if q := s.latest.Load(); q != nil {
		q.Cancel()
	}
}

// Cancelled reports whether Cancel has been called.
func (s *Steps[C]) Cancelled() bool { return s.cancelled.Load() }
