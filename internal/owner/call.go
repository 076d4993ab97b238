package owner

import (
	"context"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/internal/claim"
)

// A call is a function that waits to run in the actor, with the message and sender of its request.
type call struct {
	about   actor.MessageEnvelope
	reenter func(run func())
	fail    func(error)
}

// NewCall returns a request that is answered by a function: by fail, if it gets no further. It begins with ClaimFor,
// Ask or Refuse.
func NewCall(c actor.Context, name string, fail func(error)) *Request {
	r := &Request{name: name, call: &call{fail: fail}}
	if _, err := Of(c); err == nil {
		r.call.about, r.call.reenter = actor.MessageEnvelope{Message: c.Message(), Sender: c.Sender()}, reentry(c)
	}
	return r
}

// ClaimFor asks for locks, on checked terms, and holds them while work runs.
func (r *Request) ClaimFor(c actor.Context, book *claim.Book, terms claim.Terms, work func(*claim.Claim)) {
	r.claim(c, book, terms, work)
}

// Ask makes a blocking call on a goroutine, and runs what that returns in the actor. Close must make the call return.
func (r *Request) Ask(c actor.Context, book *claim.Book, ask func(context.Context) (answer func())) {
	ctx, cancel := context.WithCancel(context.Background())
	if !r.begin(c, cancel) {
		return
	}
	// An answer that raced the end of the present message would come in another order from one run to the next.
	r.owner.actor.WhenIdle(func() {
		entered := book.Enter()
		go func() {
			if entered {
				defer book.Leave()
			}
			defer cancel()
			r.resume(ask(ctx))
		}()
	})
}

// resume runs the request's answer. Until it does, the request stays with its owner, who reports it if it never can.
func (r *Request) resume(answer func()) {
	r.inActor(func() {
		r.call.reenter(func() {
			if r.owner.current(r) { // a Stop or a Restart may have come in between
				r.owner.forget(r)
				answer()
			}
		})
	})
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
