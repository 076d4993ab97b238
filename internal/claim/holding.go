package claim

import (
	"context"
	"slices"
	"time"

	"github.com/pkg/errors"

	engine "github.com/actorlock/actorlock/actor"
	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/serial"
)

// BreakGrace is how long work has to stop after a break, before its lock passes on all the same.
const BreakGrace = time.Second

var (
	// ErrReleased ends a lease that its holder released.
	ErrReleased = errors.New("lease released")

	errClosed = errs.Both(errs.ErrLost, errs.ErrClosed)
	// ErrBroken ends a lease whose ticket was marked. Its lock is kept for BreakGrace.
	ErrBroken = errs.Both(errs.ErrLost, errors.New("the lock was broken"))
)

// signals are made on demand, as most leases need none.
type signals struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	wanted chan struct{}
	freed  chan struct{} // closed when every part has finished

	askedWanted, isWanted bool
}

func (c *Claim) signal() *signals {
	if c.signals == nil {
		c.signals = &signals{}
	}
	return c.signals
}

func (c *Claim) heardWhileHolding(p *part, news engine.News) {
	if news.Step == engine.Finished && c.unfinished == 0 && c.signals != nil && c.signals.freed != nil {
		close(c.signals.freed)
	}
	// The parts of an earlier attempt do not count.
	i, _ := slices.BinarySearch(c.terms.Names, p.Name)
	switch {
	case c.parts[i] != p:
	case news.Step == engine.Wanted:
		c.want()
	case news.Step == engine.Revoked && c.stage == holding:
		c.lose(errs.ForLock(p.Name, ErrBroken))
		if p.revoked = true; c.timer == nil {
			c.setTimer(BreakGrace, c.endGrace)
		}
	case news.Err != nil && !errors.Is(news.Err, errs.ErrClosed):
		c.lose(errs.ForLock(p.Name, news.Err))
		c.releaseUntended()
	}
}

// endGrace lets the broken locks go. Work that is stuck keeps any others, as nobody has asked for them.
func (c *Claim) endGrace() {
	c.mu.Lock()
	defer c.unlock()
	if c.stage != holding {
		return
	}
	if !c.terms.Tended || !slices.ContainsFunc(c.parts, func(p *part) bool { return !p.revoked }) {
		c.free()
		return
	}
	c.timer = nil
	for _, p := range c.parts {
		if p.revoked {
			c.order(end, p)
		}
	}
}

// lose records that a lock was lost, or could not be freed. It needs c.mu.
func (c *Claim) lose(cause error) {
	if c.end(cause); c.failure == nil {
		c.failure = cause
		c.book.telemetry.Lost(c.terms.Names[0], c.token, cause)
	}
}

// end records why the lease ended, unless it already has. It needs c.mu.
func (c *Claim) end(cause error) {
	if c.cause.Load() != nil {
		return
	}
	if !errors.Is(cause, ErrReleased) {
		c.closeWanted()
	}
	c.cause.Store(&cause)
	if c.signals != nil && c.signals.cancel != nil {
		c.signals.cancel(cause)
	}
	c.book.telemetry.Held(c.parent, c.terms.Names, c.token, c.since, cause)
	c.order(tellEnded, nil)
}

// Err is nil while the granted claim's lease is held. It reads the clock.
func (c *Claim) Err() error {
	if cause := c.cause.Load(); cause != nil {
		return *cause
	}
	err := c.sessionErr()
	if err == nil {
		return nil
	}
	// The holder may answer with a release, and a check must stay a check. So the order to tell it is left for the
	// lock's actor, which is about to report the session's end.
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cause.Load() == nil { // a release may have come first, and then nothing was lost
		c.lose(err)
	}
	return *c.cause.Load()
}

func (c *Claim) sessionErr() error {
	for i, p := range c.parts {
		if i == 0 || p.grant.Session != c.parts[i-1].grant.Session {
			if err := p.grant.Session.Err(); err != nil {
				return errs.ForLock(p.Name, err)
			}
		}
	}
	return nil
}

// Deadline returns until when the lease is certain, or zero once it has ended.
func (c *Claim) Deadline() (earliest time.Time) {
	for i, p := range c.parts {
		if deadline := p.grant.Session.Status().Deadline; i == 0 || deadline.Before(earliest) {
			earliest = deadline
		}
	}
	if c.Err() != nil {
		return time.Time{}
	}
	return earliest
}

// Context returns a context that ends with the lease, with Err as its cause.
func (c *Claim) Context() context.Context {
	_ = c.Err()
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.signal()
	if s.ctx != nil {
		return s.ctx
	}
	if cause := c.cause.Load(); cause != nil {
		s.ctx, s.cancel = context.WithCancelCause(context.Background())
		s.cancel(*cause)
		return s.ctx
	}
	// A session's end must not have to wait for a lock actor.
	first := c.parts[0].grant.Session
	s.ctx, s.cancel = context.WithCancelCause(first.Context())
	for _, p := range c.parts {
		if other := p.grant.Session; other != first {
			stop := context.AfterFunc(other.Context(), func() { _ = c.Err() })
			context.AfterFunc(s.ctx, func() { stop() })
		}
	}
	return s.ctx
}

// Token returns the token that is valid for all of the lease's locks.
func (c *Claim) Token() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.token
}

// Tickets returns each lock's ticket, and keeps later leases off them. It is too late for that once the lease has
// ended, so a first call then returns nil.
func (c *Claim) Tickets() (tickets []string) {
	_ = c.Err()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sealed = c.sealed || c.cause.Load() == nil; c.sealed {
		for _, p := range c.parts {
			tickets = append(tickets, p.grant.Ticket)
		}
	}
	return tickets
}

// Wanted returns a channel that is closed once another request waits for the lease, the manager drains, or the
// lease is lost.
func (c *Claim) Wanted() <-chan struct{} {
	c.mu.Lock()
	defer c.unlock()
	s := c.signal()
	if s.wanted == nil {
		if s.wanted = make(chan struct{}); s.isWanted {
			close(s.wanted)
		}
	}
	c.askWanted()
	return s.wanted
}

// askWanted needs c.mu.
func (c *Claim) askWanted() {
	s := c.signal()
	switch {
	case s.askedWanted || c.cause.Load() != nil:
	case c.book.draining.Err() != nil:
		c.want()
	default:
		for _, p := range c.parts {
			c.order(askWanted, p)
		}
	}
	s.askedWanted = true
}

// want needs c.mu.
func (c *Claim) want() {
	if c.cause.Load() == nil && c.closeWanted() && c.terms.NotifyWanted {
		c.order(tellWanted, nil)
	}
}

func (c *Claim) closeWanted() (first bool) {
	s := c.signal()
	if first, s.isWanted = !s.isWanted, true; first && s.wanted != nil {
		close(s.wanted)
	}
	return first
}

// Release ends the lease, if the claim has one, and starts to free its locks. It does not wait.
func (c *Claim) Release() {
	c.mu.Lock()
	defer c.unlock()
	if c.stage != holding {
		return
	}
	if err := c.sessionErr(); err != nil {
		c.lose(err) // a lease that is past its deadline was lost, not released
	}
	c.end(ErrReleased)
	c.free()
}

// StopTending follows Holder.Ended, for a holder that does not know after all when its work stops. The locks are
// freed at once, or after a break when the holder releases them or their time is up.
func (c *Claim) StopTending() {
	c.mu.Lock()
	defer c.unlock()
	if c.terms.Tended = false; c.timer == nil {
		c.releaseUntended()
	}
}

// releaseUntended frees the locks of a lease that has ended, unless its holder will. It needs c.mu.
func (c *Claim) releaseUntended() {
	if !c.terms.Tended && c.stage == holding {
		c.free()
	}
}

func (c *Claim) free() {
	c.stage = released
	c.setTimer(0, nil)
	c.giveUp(0)
	c.order(leaveBook, nil)
}

// AwaitRelease follows Release, and waits while ctx lasts for the backend to confirm it. The error matches ErrLost
// if a lock was gone before it was released. A lock that Close kept until then does not count as gone.
func (c *Claim) AwaitRelease(ctx context.Context) error {
	var freed chan struct{}
	c.mu.Lock()
	if c.unfinished > 0 && c.failure == nil {
		s := c.signal()
		if s.freed == nil {
			s.freed = make(chan struct{})
		}
		freed = s.freed
	}
	c.mu.Unlock()
	confirmed := freed == nil || serial.Await(ctx, freed)

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure == nil && !confirmed {
		return errs.ForLock(c.terms.Names[0], errors.WithMessage(ctx.Err(), "released, but not yet confirmed"))
	}
	return c.failure
}
