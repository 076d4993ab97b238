package claim

import (
	"context"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/session"
)

// StartDraining refuses new requests and fails those that wait, unless they are nested, and tells every holder that
// its lease is wanted.
func (b *Book) StartDraining() {
	b.startDraining()
	claims := b.all()
	b.engine.StopLingering()
	for _, c := range claims {
		c.mu.Lock()
		if c.stage == holding {
			c.want()
		} else if !c.terms.Nested {
			c.stop(errs.ErrClosed)
		}
		c.unlock()
	}
	b.announceDrain()
}

// OnDrain calls f once, when Drain or Close has told the holders, or at once if that is past. Unlike a wait on
// Draining it has a fixed place in that order, which a repeatable test needs. f must not block.
func (b *Book) OnDrain(f func()) (cancel func()) {
	b.mu.Lock()
	entry := b.onDrain.PushBack(f)
	b.mu.Unlock()
	if b.draining.Err() != nil {
		b.announceDrain()
	}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.onDrain.Remove(entry)
	}
}

func (b *Book) announceDrain() {
	var due []func()
	b.mu.Lock()
	for b.onDrain.Len() > 0 {
		due = append(due, b.onDrain.Remove(b.onDrain.Front()).(func()))
	}
	b.mu.Unlock()
	for _, f := range due {
		f()
	}
}

// AwaitDrained waits, while ctx lasts, until every lease has been released and no code runs that Close waits for.
func (b *Book) AwaitDrained(ctx context.Context) error {
	if b.claims.Wait(ctx) && b.running.Wait(ctx) {
		return nil
	}
	return errors.WithMessagef(ctx.Err(), "lock: the manager is still draining (leases left: %d)", b.Load().Holders)
}

// Close fails every waiter and ends every lease. A lock passes on at once, unless code still runs under it. The
// sessions are closed with the last lock, which may be after Close has returned.
func (b *Book) Close(ctx context.Context) error {
	began := time.Now()
	b.endClaims()
	var cutShort error
	if b.awaitRunning(ctx) {
		began = time.Now()
	} else {
		cutShort = errors.WithMessage(ctx.Err(), "lock: work is still running, and keeps its locks until it returns")
	}
	// A claim that still holds after this belongs to running code, which may be our caller. The brief wait also lets
	// the deletion of all other tickets get out before the process exits.
	brief, cancel := context.WithDeadline(context.Background(), began.Add(session.BriefTry))
	defer cancel()
	if !b.claims.Wait(brief) && b.anyHolds() {
		return cutShort
	}
	b.sessions.Close()
	return errs.Both(cutShort, b.sessions.Wait(ctx))
}

// anyHolds tells a claim that keeps its locks from one that is only slow to leave the book.
func (b *Book) anyHolds() bool {
	return slices.ContainsFunc(b.all(), func(c *Claim) bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.stage == holding
	})
}

func (b *Book) endClaims() {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	claims := b.all()
	b.engine.StopLingering()
	// Waiters come first, so that no lock is handed to one.
	for _, c := range claims {
		c.mu.Lock()
		if c.stop(errs.ErrClosed); c.stage == holding {
			c.end(errs.ForLock(c.terms.Names[0], errClosed))
			c.releaseUntended()
		}
		c.unlock()
	}
	b.startDraining()
	b.announceDrain()
}
