package claim

import (
	"context"
	"slices"
	"time"

	"github.com/pkg/errors"

	engine "github.com/actorlock/actorlock/actor"
	"github.com/actorlock/actorlock/actor/machine"
	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/payload"
)

// stuckActor is how long a wait that must end asks its lock's actor for the reason, where middleware may block that.
const stuckActor = 100 * time.Millisecond

var errStuckActor = errors.WithMessage(backend.ErrUnavailable, "the lock's actor is held up in the actor system")

// Start begins the request. The holder may hear the outcome before it returns.
func (c *Claim) Start() {
	c.mu.Lock()
	defer c.unlock()
	if c.stage != asking {
		return
	}
	if err := c.book.add(c); err != nil {
		c.fail(c.terms.Names[0], err)
		return
	}
	if c.terms.Wait > 0 {
		c.setTimer(c.terms.Wait, func() { c.Stop(context.DeadlineExceeded) })
	}
	c.askNext()
	// Locks that nothing else here uses are asked for together, in the hope that all are free.
	free := func(i int) bool { return !c.book.engine.InUse(c.terms.Names[i]) }
	if len(c.terms.Names) > 1 && free(0) {
		for len(c.parts) < len(c.terms.Names) && free(len(c.parts)) {
			c.askNext()
		}
	}
}

func (c *Claim) askNext() {
	t, p := &c.terms, &part{claim: c}
	p.Request = engine.Request{Name: t.Names[len(c.parts)], Mode: t.Mode, Linger: t.Linger, Try: t.Try(), Report: len(t.Names) > 1 || t.Blocked != nil, Listener: p}
	if len(c.parts) == 0 {
		p.Payload = payload.Tail(t.Address, t.Data)
		t.Data = p.Payload[len(p.Payload)-len(t.Data):] // one copy is enough
	} else {
		p.Payload = c.parts[0].Payload
	}
	c.parts = append(c.parts, p)
	c.unfinished++
	c.order(submit, p)
}

func (c *Claim) heardWhileAsking(p *part, news engine.News) {
	if p.dropped {
		c.reportFailure()
		return
	}
	switch news.Step {
	case engine.Granted:
		p.grant = news.Grant
	case engine.Raised:
		p.raised = true
	case engine.Blocked:
		// Keeping a later lock while waiting for this one could deadlock.
		if p.blocked = true; c.terms.Blocked != nil {
			c.order(tellBlocked, nil)
		}
		c.goBackTo(slices.Index(c.parts, p) + 1)
	case engine.Revoked, engine.Finished:
		if !p.granted() {
			c.fail(p.Name, news.Err)
			return
		}
		// Asking again for only the lost lock would break the order.
		c.goBackTo(slices.Index(c.parts, p))
	case engine.Wanted:
	}
	c.advance()
}

// goBackTo gives up the parts from this one on, to ask for them again in turn.
func (c *Claim) goBackTo(first int) {
	c.giveUp(first)
	c.parts = c.parts[:first]
	for _, p := range c.parts {
		if p.raising { // its token will be too low, and a part is raised only once
			c.goBackTo(0)
			return
		}
	}
}

// awaited returns the first part that is not granted, or nil.
func (c *Claim) awaited() *part {
	if i := slices.IndexFunc(c.parts, func(p *part) bool { return !p.granted() }); i >= 0 {
		return c.parts[i]
	}
	return nil
}

// advance takes the claim's next step, if it is not waiting for a lock actor.
func (c *Claim) advance() {
	awaited := c.awaited()
	complete := awaited == nil && len(c.parts) == len(c.terms.Names)
	if !complete && (awaited == nil || awaited.blocked) {
		c.prepareRaises()
	}
	switch {
	case awaited != nil && (c.stopped == nil || awaited.withdrawn):
	case complete && c.tokenHolds():
		c.grant() // a grant that races a timeout wins, as nothing was in its way
	case c.stopped != nil:
		c.failStopped()
	case !complete:
		c.askNext()
	}
}

// prepareRaises is for the locks that are held while another is yet to come, as that will have the greater token.
func (c *Claim) prepareRaises() {
	for _, p := range c.parts {
		if p.granted() && !p.prepared {
			p.prepared = true
			c.order(prepareRaise, p)
		}
	}
}

// tokenHolds reports whether the greatest of the parts' tokens is a valid token for all of the locks, and otherwise
// sets about making it one: each lock's later holders must get a greater token.
func (c *Claim) tokenHolds() bool {
	greatest := c.parts[0]
	if len(c.parts) == 1 {
		c.token = greatest.grant.Token
		return true
	}
	for _, p := range c.parts {
		if p.grant.Token > greatest.grant.Token {
			greatest = p
		}
	}
	c.token = greatest.grant.Token
	holds := true
	for _, p := range c.parts {
		if p.grant.Token < c.token && !p.raising {
			p.raising = true
			c.order(raise, p)
		}
		// The part of a session that has ended is about to be finished.
		holds = holds && p.raised == p.raising && p.grant.Session.Err() == nil
	}
	return holds
}

func (c *Claim) grant() {
	asked, err := c.book.granted(c)
	if err != nil {
		c.stop(err)
		return
	}
	c.stage = holding
	c.setTimer(0, nil)
	c.book.telemetry.Waited(c.parent, c.terms.Names, asked, nil)
	c.order(tellGranted, nil)
	if c.terms.NotifyWanted {
		c.askWanted()
	}
}

// Stop ends the wait, if it is still on, with a context's error or ErrClosed.
func (c *Claim) Stop(cause error) {
	c.mu.Lock()
	defer c.unlock()
	c.stop(cause)
}

func (c *Claim) stop(cause error) {
	if c.stage > failing || c.stopped != nil && !errors.Is(c.stopped, context.DeadlineExceeded) {
		return
	}
	c.stopped = cause
	p := c.awaited()
	switch {
	case c.stage == failing:
		c.reportFailure()
	case p == nil || !errors.Is(cause, context.DeadlineExceeded):
		c.failStopped()
	default:
		// Only the lock's actor knows whether a rival or the backend is to blame.
		p.withdrawn = true
		c.order(withdraw, p)
		if c.book.engine.Hosted() {
			c.setTimer(stuckActor, func() {
				c.mu.Lock()
				defer c.unlock()
				c.fail(p.Name, errStuckActor)
			})
		}
	}
}

// failStopped fails a wait that has been stopped, where no lock's actor gives a reason.
func (c *Claim) failStopped() {
	reason := machine.ErrNoAnswer
	if slices.ContainsFunc(c.parts, func(p *part) bool { return p.blocked }) {
		reason = machine.ErrBusy
	}
	c.fail(c.terms.Names[0], reason)
}

func (c *Claim) fail(name string, reason error) {
	if c.stage != asking {
		return
	}
	if c.stopped != nil && !errors.Is(c.stopped, context.DeadlineExceeded) {
		reason = nil
	}
	c.stage, c.failure = failing, errs.ForLock(name, errs.Both(c.stopped, reason))
	c.giveUp(0)
	c.reportFailure()
}

// reportFailure answers a failed claim. A try that found one lock busy first sees the others freed, so
// that it cannot make the next try fail.
func (c *Claim) reportFailure() {
	if c.stage != failing || c.unfinished > 0 && c.stopped == nil && errors.Is(c.failure, machine.ErrBusy) {
		return
	}
	c.stage = failed
	c.setTimer(0, nil)
	c.book.telemetry.Waited(c.parent, c.terms.Names, c.since, c.failure)
	c.order(leaveBook, nil)
	c.order(tellFailed, nil)
}
