package lock

import (
	"context"
	"slices"
	"sync"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/claim"
	"github.com/actorlock/actorlock/internal/errs"
)

// Do runs work under a lock, and releases it when work returns or panics. work's context ends with ctx, or when the
// lease does. If the lock was lost the error matches ErrLost, whatever work returned. Close ends the lease but keeps
// the lock until work returns, so the result is then work's own.
//
// A request made with work's context, or its lease's, for a lock that it already holds is an error, not a hang.
func (m *Manager) Do(ctx context.Context, name string, work func(context.Context, *Lease) error, options ...RequestOption) error {
	return m.DoAll(ctx, []string{name}, work, options...)
}

// DoAll is Do for several locks, taken as by AcquireAll.
func (m *Manager) DoAll(ctx context.Context, names []string, work func(context.Context, *Lease) error, options ...RequestOption) (err error) {
	if work == nil {
		return errNilFunction
	}
	w := &waiter{forDo: true}
	lease, err := m.acquire(ctx, names, options, w)
	if err != nil {
		return err
	}
	c := lease.claim()
	if !m.book.Enter() {
		c.Release()
		return errs.ForLock(names[0], ErrClosed)
	}
	outer, _ := ctx.Value(scopeKey{}).(*scope)
	inner := &scope{lease: lease, outer: outer}
	w.running = inner
	defer func() {
		if errors.Is(err, context.Canceled) && errors.Is(lease.Err(), ErrClosed) {
			err = errs.Both(ErrClosed, err) // says why work was cancelled
		}
		inner.end()
		c.Release()
		m.book.Leave()
		// With ctx over, an unconfirmed release is no failure of the work.
		if released := c.AwaitRelease(ctx); errors.Is(released, ErrLost) || !errors.Is(released, ctx.Err()) {
			err = errs.Both(released, err)
		}
	}()

	workCtx, cancel := context.WithCancelCause(context.WithValue(ctx, scopeKey{}, inner))
	defer cancel(ErrReleased)
	// The first way is prompt however busy the lock actors are. The second has acted by the time that
	// whoever caused the loss goes on, which a deterministic test needs.
	defer context.AfterFunc(c.Context(), func() { cancel(lease.Err()) })()
	w.interrupt.Store(&cancel)
	if err := lease.Err(); err != nil {
		return err
	}
	m.book.Run(func() { err = work(workCtx, lease) })
	return err
}

// RunSingleton runs work in one process at a time. It is Do, begun again after each loss, so it returns
// when work returns with the lease still held, ctx ends or the manager is closed.
//
// Drain ends work's context, with ErrClosed as its cause, but not its lease. So work can still save its state,
// under lease.Context().
func (m *Manager) RunSingleton(ctx context.Context, name string, work func(context.Context, *Lease) error, options ...RequestOption) error {
	if work == nil {
		return errNilFunction
	}
	if err := checkSingleton(name, options); err != nil {
		return err
	}
	for {
		var own *Lease // the loss of some other lease that work reports is an ordinary error
		err := m.Do(ctx, name, func(ctx context.Context, lease *Lease) error {
			own = lease
			ctx, cancel := context.WithCancelCause(ctx)
			defer cancel(ErrReleased)
			defer context.AfterFunc(m.book.Draining(), func() { cancel(ErrClosed) })()
			return work(ctx, lease)
		}, options...)
		switch {
		case ctx != nil && ctx.Err() != nil, errors.Is(err, ErrClosed):
			return err
		case errors.Is(err, context.Canceled) && m.book.Draining().Err() != nil:
			return errs.Both(ErrClosed, err)
		case !errors.Is(err, ErrLost) || !errors.Is(own.Err(), ErrLost):
			return err
		}
	}
}

// checkSingleton refuses a request that would let several instances run.
func checkSingleton(name string, options []RequestOption) error {
	t, err := newTerms([]string{name}, options)
	if err == nil && t.Mode != (backend.Mode{}) {
		return errs.ForLock(name, errors.Errorf("a singleton needs the exclusive lock, not %v", t.Mode))
	}
	return err
}

// A scope is a call of Do, as the requests made with its context see it.
type scope struct {
	lease *Lease
	outer *scope

	mu       sync.Mutex
	returned bool     // a context can outlive its Do
	ended    []*Lease // were acquired under it, and have ended while it still runs
}

type scopeKey struct{}

// enclosingDo returns the innermost Do of this manager that ctx runs under, or nil.
func (m *Manager) enclosingDo(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return m.firstRunning(s)
}

func (m *Manager) firstRunning(s *scope) *scope {
	for ; s != nil; s = s.outer {
		s.mu.Lock()
		returned := s.returned
		s.mu.Unlock()
		if !returned && s.lease.claim().Book() == m.book {
			break
		}
	}
	return s
}

func (m *Manager) checkNesting(s *scope, t *claim.Terms) error {
	for ; s != nil && !t.Try(); s = m.firstRunning(s.outer) {
		for _, name := range s.lease.claim().Terms().Names {
			if _, found := slices.BinarySearch(t.Names, name); found && !errors.Is(s.lease.Err(), ErrReleased) {
				return errs.ForLock(name, errors.New("an enclosing Do already holds it, and locks are not re-entrant"))
			}
		}
	}
	return nil
}

// releaseOnReturn frees the locks of a lease that has ended, but not under the function that acquired it.
func (s *scope) releaseOnReturn(lease *Lease) {
	if errors.Is(lease.Err(), ErrReleased) {
		return
	}
	s.mu.Lock()
	keep := !s.returned && errors.Is(lease.Err(), ErrClosed)
	if keep {
		s.ended = append(s.ended, lease)
	}
	s.mu.Unlock()
	if !keep {
		lease.claim().StopTending()
	}
}

func (s *scope) end() {
	s.mu.Lock()
	ended := s.ended
	s.returned, s.ended = true, nil
	s.mu.Unlock()
	for _, lease := range ended {
		lease.claim().Release()
	}
}
