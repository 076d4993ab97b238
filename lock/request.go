package lock

import (
	"context"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/claim"
	"github.com/actorlock/actorlock/internal/errs"
)

var errNoOwner = errors.New("the actor's Props lack Manager.Owner(), so nothing would release its locks")

// Request is an actor's handle on something that it asked for. Every message about it carries it.
type Request struct {
	name      string
	owner     *owner
	number    uint64
	stop      func() // nil if it never began
	cancelled atomic.Bool

	told bool // Granted has reached the actor; only the actor touches it
	// reenter is set if the answer goes to a function and not to Receive.
	reenter func(run func())
	then    func(*Lease, error)
}

// Request asks for a lock from an actor that has [Manager.Owner], and returns at once. The actor gets one
// *Granted or one *Failed, and after *Granted perhaps one *Lost. It holds the lock until Cancel.
func (m *Manager) Request(c actor.Context, name string, options ...RequestOption) *Request {
	return m.RequestAll(c, []string{name}, options...)
}

// RequestAll is Request for several locks, taken as by [Manager.AcquireAll]. Its messages carry the first name.
func (m *Manager) RequestAll(c actor.Context, names []string, options ...RequestOption) *Request {
	r := newRequest(c, names...)
	if r.reachable(c) {
		m.submit(r, names, options)
	}
	return r
}

// RequestFunc asks for a lock from an actor that has [Manager.Owner], and returns at once. then runs
// later in the actor, with a held lease or an error, while c shows the message and sender that it shows
// now. The lock is released when then returns. If the actor stops or restarts first, then never runs.
func (m *Manager) RequestFunc(c actor.Context, name string, then func(*Lease, error), options ...RequestOption) *Request {
	return m.RequestAllFunc(c, []string{name}, then, options...)
}

// RequestAllFunc is RequestFunc for several locks, taken as by [Manager.AcquireAll].
func (m *Manager) RequestAllFunc(c actor.Context, names []string, then func(*Lease, error), options ...RequestOption) *Request {
	r := newRequest(c, names...)
	if resumable(r, c, then) {
		r.then = then
		m.submit(r, names, options)
	}
	return r
}

// Cancel withdraws the request or releases its lease, and does not wait. A request that has had no outcome
// yet gets Failed, and no Lost follows a Cancel. It may be called again, and from any goroutine.
func (r *Request) Cancel() {
	if r != nil && r.stop != nil && !r.cancelled.Swap(true) {
		r.stop()
	}
}

func newRequest(c actor.Context, names ...string) *Request {
	r := &Request{}
	if c != nil {
		r.owner = ownerAt(c.Self())
	}
	if len(names) > 0 {
		r.name = names[0]
	}
	return r
}

// reachable reports whether the actor has Owner, and tells it if not.
func (r *Request) reachable(c actor.Context) bool {
	if r.owner == nil {
		r.reject(c, errNoOwner)
	}
	return r.owner != nil
}

// resumable readies a request whose answer goes to a function. If it cannot, it tells the actor why.
func resumable[T any](r *Request, c actor.Context, then func(T, error)) bool {
	switch {
	case then == nil:
		r.reject(c, errNilFunction)
	case r.owner == nil:
		var nothing T
		then(nothing, errs.ForLock(r.name, errNoOwner))
	default:
		r.reenter = reentry(c)
	}
	return r.reenter != nil
}

// reject answers a caller's mistake, with no need of an owner.
func (r *Request) reject(c actor.Context, mistake error) {
	if c == nil {
		return
	}
	c.Send(c.Self(), &Failed{Request: r, Name: r.name, Err: errs.ForLock(r.name, mistake)})
}

func (m *Manager) submit(r *Request, names []string, options []RequestOption) {
	err := m.usable(context.Background())
	var terms claim.Terms
	if err == nil {
		terms, err = newTerms(names, options)
	}
	if err != nil {
		r.failed(err)
		return
	}
	terms.Tended = terms.Tended || r.then != nil
	c := m.book.New(context.Background(), terms, requestHolder{r})
	r.stop = c.Cancel
	r.owner.adopt(r)
	c.Start()
}

func (r *Request) granted(lease *Lease) {
	if r.then != nil {
		r.owner.post(&resume{r, func() { r.runUnder(lease) }})
	} else {
		r.owner.post(&Granted{Request: r, Name: r.name, Lease: lease})
	}
}

func (r *Request) failed(err error) {
	r.owner.forget(r)
	if r.then != nil {
		r.owner.post(&resume{r, func() { r.then(nil, err) }})
	} else {
		r.owner.post(&Failed{Request: r, Name: r.name, Err: err})
	}
}

func (r *Request) ended(cause error) {
	if r.then != nil {
		return // it may still have other locks, so it stays with its owner until runUnder is done
	}
	r.owner.forget(r)
	if !errors.Is(cause, ErrReleased) {
		r.owner.post(&Lost{Request: r, Name: r.name, Err: cause})
	}
}

// runUnder calls a RequestFunc function, with the lease only if that has survived the wait in the mailbox.
func (r *Request) runUnder(lease *Lease) {
	defer r.owner.forget(r)
	defer lease.claim().Release()
	m, err := lease.claim().Book(), lease.Err()
	switch {
	case r.cancelled.Load():
		r.then(nil, errs.ForLock(r.name, context.Canceled))
	case err != nil:
		r.then(nil, err)
	case !m.Enter():
		r.then(nil, errs.ForLock(r.name, ErrClosed))
	default:
		defer m.Leave()
		r.then(lease, nil)
	}
}

// admit runs in the actor. It returns the message to deliver in the light of what has happened since
// this one was sent, or nil.
func (r *Request) admit(message notice) notice {
	if !r.owner.alive() {
		return nil
	}
	switch message := message.(type) {
	case *resume:
		r.reenter(func() {
			// A Stop or a Restart may have come in between, and a function passes no singleton's gate.
			if r.owner.alive() && !deposed(r.owner.pid) {
				message.run()
			}
		})
		return nil
	case *Granted:
		if r.cancelled.Load() && !r.told {
			return &Failed{Request: r, Name: r.name, Err: errs.ForLock(r.name, context.Canceled)}
		}
		r.told = true
	case *Lost, *LeaderChanged:
		if r.cancelled.Load() {
			return nil
		}
	}
	return message
}

// reentry returns a function that, called once from the actor, has the actor run something before its next
// user message, with its present message and sender restored.
//
// Only ReenterAfter can restore those. Its future leaves the registry at once, so that one which is never
// completed leaks nothing, and only the actor completes it, so that it cannot make a dead letter.
func reentry(c actor.Context) func(run func()) {
	registry := c.ActorSystem().ProcessRegistry
	future := actor.NewFuture(c.ActorSystem(), -1)
	process, _ := registry.GetLocal(future.PID().Id)
	registry.Remove(future.PID())
	c.ReenterAfter(future, func(run any, _ error) { run.(func())() })
	return func(run func()) { process.SendUserMessage(future.PID(), run) }
}

type requestHolder struct{ *Request }

func (h requestHolder) Granted(c *claim.Claim) { h.granted((*Lease)(c)) }
func (h requestHolder) Failed(err error)       { h.failed(err) }
func (h requestHolder) Wanted()                {}
func (h requestHolder) Ended(cause error)      { h.ended(cause) }
