package lock

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/actorlock/actorlock/internal/claim"
	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/serial"
)

// Acquire waits for a lock. ctx bounds the wait only, never the hold. An error means that nothing is held.
//
// Locks are not re-entrant: a second request for a held lock waits like any other.
func (m *Manager) Acquire(ctx context.Context, name string, options ...RequestOption) (*Lease, error) {
	return m.AcquireAll(ctx, []string{name}, options...)
}

// TryAcquire is Acquire with Wait(0): it fails with ErrBusy if it would have to wait for another.
func (m *Manager) TryAcquire(ctx context.Context, name string, options ...RequestOption) (*Lease, error) {
	return m.Acquire(ctx, name, append(slices.Clip(options), Wait(0))...)
}

// AcquireAll takes up to 1000 locks, all or none, as one lease that ends if any of them is lost.
// Callers may name them in any order without risk of deadlock. The options apply to each.
func (m *Manager) AcquireAll(ctx context.Context, names []string, options ...RequestOption) (*Lease, error) {
	return m.acquire(ctx, names, options, &waiter{})
}

func (m *Manager) acquire(ctx context.Context, names []string, options []RequestOption, w *waiter) (*Lease, error) {
	if err := m.usable(ctx); err != nil {
		return nil, err
	}
	terms, err := newTerms(names, options)
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, errs.ForLock(names[0], err)
	}
	if w.under = m.enclosingDo(ctx); w.under != nil {
		if err := m.checkNesting(w.under, &terms); err != nil {
			return nil, err
		}
	}
	terms.Nested = w.under != nil
	terms.Tended = w.forDo || terms.Nested

	answered := make(chan struct{})
	w.answered = answered
	c := m.book.New(ctx, terms, w)
	c.Start()
	if !serial.Await(ctx, answered) {
		c.Stop(ctx.Err())
		<-answered // a claim that is stopped waits for nothing outside the process, so this is brief
	}
	return w.lease, w.err
}

// A waiter is a goroutine's end of a claim.
type waiter struct {
	forDo     bool
	under     *scope // the Do that the request was made under, or nil
	running   *scope // its own Do, once the function runs
	answered  chan struct{}
	lease     *Lease
	err       error
	interrupt atomic.Pointer[context.CancelCauseFunc]
}

func (w *waiter) Granted(c *claim.Claim) {
	w.lease = (*Lease)(c)
	close(w.answered)
	w.answered = nil // the lease keeps w
}

func (w *waiter) Failed(err error) {
	w.err = err
	close(w.answered)
}

func (*waiter) Wanted() {}

func (w *waiter) Ended(cause error) {
	if interrupt := w.interrupt.Load(); interrupt != nil {
		(*interrupt)(cause)
	}
	if w.under != nil && !w.forDo {
		w.under.releaseOnReturn(w.lease)
	}
}
