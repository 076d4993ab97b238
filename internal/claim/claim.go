// Package claim follows a request from the call to the release. A Claim asks the engine for one or more locks and
// makes a lease of the whole. A Book holds a manager's claims, and drains and closes them.
package claim

import (
	"container/list"
	"context"
	"sync"
	"sync/atomic"
	"time"

	engine "github.com/actorlock/actorlock/actor"
	"github.com/actorlock/actorlock/internal/serial"
	"github.com/actorlock/actorlock/internal/telemetry"
)

// A Holder hears what becomes of a claim: Failed, or else Granted, perhaps Wanted, and Ended.
// It is called in that order and with no mutex held, but perhaps from a lock actor, so it must not block.
type Holder interface {
	Granted(*Claim)
	Failed(error)
	Wanted()
	// Ended has the cause that Err reports.
	Ended(cause error)
}

// A Claim is one request, from either interface. It is safe for concurrent use.
//
// Every input, from the holder or from a lock actor, changes the state under the mutex and leaves orders in a queue.
// The orders are carried out afterwards, one at a time, so an answer that comes back at once never meets a claim
// that is half changed.
type Claim struct {
	book   *Book
	terms  Terms
	holder Holder
	parent telemetry.Parent
	cause  atomic.Pointer[error] // why the lease ended
	orders serial.Queue[order]

	// The book's mutex guards these. since changes only under the claim's mutex too.
	entry *list.Element
	since time.Time // of the wait, and then of the hold

	mu sync.Mutex
	// parts has one entry for each of the first few names. It no longer changes once the claim is granted.
	parts      []*part
	token      int64
	stage      stage
	mustRun    bool // an order has been queued that nobody is running
	sealed     bool // a ticket's name has been read
	unfinished int32
	timer      *time.Timer // ends the wait, or the hold after a break
	stopped    error       // why the wait must end
	failure    error       // why the claim failed, or a lock was lost or could not be freed
	signals    *signals
}

type stage uint8

const (
	asking  stage = iota
	failing       // decided, but the holder has not been told
	failed
	holding
	released
)

// A part is a claim's request for one lock.
type part struct {
	engine.Request
	claim *Claim
	grant engine.Grant

	blocked, withdrawn, prepared, raising, raised, revoked bool
	dropped                                                bool // the claim has given it up
}

func (p *part) granted() bool { return p.grant.Session != nil }

// Heard implements engine.Listener. It is the one way back from the lock actors.
func (p *part) Heard(news engine.News) {
	c := p.claim
	c.mu.Lock()
	defer c.unlock()
	if news.Step == engine.Finished {
		c.unfinished--
	}
	if c.stage >= holding {
		c.heardWhileHolding(p, news)
	} else {
		c.heardWhileAsking(p, news)
	}
}

// An order is a call that a claim owes to a lock actor or to its holder.
type order struct {
	part *part
	verb verb
}

type verb uint8

const (
	submit verb = iota
	withdraw
	prepareRaise
	raise
	askWanted
	end
	endSealed
	tellBlocked
	tellGranted
	tellFailed
	tellWanted
	tellEnded
	leaveBook
)

// order needs c.mu, which must then be released with unlock.
func (c *Claim) order(verb verb, p *part) {
	c.mustRun = c.orders.Push(order{p, verb}) || c.mustRun
}

// unlock releases c.mu, and carries out the orders given under it.
func (c *Claim) unlock() {
	mustRun := c.mustRun
	c.mustRun = false
	c.mu.Unlock()
	if mustRun {
		c.orders.Run(c.carryOut)
	}
}

// carryOut is the one way down to the lock actors.
func (c *Claim) carryOut(o order) {
	switch o.verb {
	case submit:
		c.book.engine.Submit(&o.part.Request)
	case withdraw:
		o.part.Withdraw()
	case prepareRaise:
		o.part.PrepareRaise(o.part.grant)
	case raise:
		o.part.Raise(o.part.grant, c.Token())
	case askWanted:
		o.part.AskWanted()
	case end, endSealed:
		o.part.End(o.verb == endSealed)
	case tellBlocked:
		c.terms.Blocked()
	case tellGranted:
		c.holder.Granted(c)
	case tellFailed:
		c.holder.Failed(c.failure)
	case tellWanted:
		c.holder.Wanted()
	case tellEnded:
		c.holder.Ended(*c.cause.Load())
	case leaveBook:
		c.book.remove(c)
	}
}

// Cancel withdraws the claim, or releases its lease. It does not wait.
func (c *Claim) Cancel() {
	c.Stop(context.Canceled)
	c.Release()
}

// Terms returns what the claim asks for, which the caller must not change.
func (c *Claim) Terms() *Terms { return &c.terms }

// Holder returns the holder that the claim was made with.
func (c *Claim) Holder() Holder { return c.holder }

// Book returns the book that the claim is in.
func (c *Claim) Book() *Book { return c.book }

// giveUp ends the parts from this one on. The last lock goes first, so that whoever gets an earlier one finds the
// rest free. It needs c.mu.
func (c *Claim) giveUp(first int) {
	verb := end
	if c.sealed {
		verb = endSealed
	}
	for i := len(c.parts) - 1; i >= first; i-- {
		c.parts[i].dropped = true
		c.order(verb, c.parts[i])
	}
}

// setTimer replaces the timer. With a nil f it only stops it. It needs c.mu.
func (c *Claim) setTimer(after time.Duration, f func()) {
	if c.timer != nil {
		c.timer.Stop()
	}
	if c.timer = nil; f != nil {
		c.timer = time.AfterFunc(after, f)
	}
}
