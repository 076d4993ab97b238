package hook

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/ctxext"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/claim"
	"github.com/actorlock/actorlock/internal/serial"
)

// slot is the one id that Proto.Actor gives to no context extension. Reading any other can panic if it was never set.
const slot ctxext.ContextExtensionID = 0

var errNoMailbox = errors.New("the actor's mailbox could not be wrapped: in a router, give WithMailbox before the lock's option; " +
	"otherwise this version of Proto.Actor is not supported")

// An Actor is one spawned actor, through all its restarts.
type Actor struct {
	// Context is the actor's own, with no decorator.
	Context actor.Context
	// Tenant and Gate are optional, and may be set only from an OnInit function.
	Tenant Tenant
	Gate   Gate
	// Books has one entry for each Enter that lasts until this actor or an ancestor has stopped. It is set in the same way.
	Books []*claim.Book

	process actor.Process
	mailbox actor.Mailbox
	invoker actor.MessageInvoker
	outbox  serial.Queue[any]
	err     error
	// beforePill bounds the user messages still to come before the pill, or is 0 if none is owed.
	beforePill atomic.Int64

	// Only the actor touches these.
	restarting, stopping bool
	due                  []func()    // to run before the mailbox's next message
	stepping             any         // the message that the latest step handled, for the supervisor
	lull                 *time.Timer // sends the pill again, unless a user message comes first

	mu       sync.Mutex
	activity activity
	soon     []func() // due at the start or end of a message
	whenIdle []func()
	// nudged says that a message is on its way for the sake of soon, and stalled that due waits for the supervisor.
	nudged, suspended, stalled, stopped bool
}

// A Tenant has things that last as long as one incarnation of the actor.
type Tenant interface {
	// End is called once an incarnation and its children have stopped working.
	End(final bool)
}

// A Gate decides what reaches the actor and its middleware.
type Gate interface {
	// Screen sees a user message on the sender's goroutine. It returns what to put in the mailbox, or nil.
	Screen(message any) any
	// Admit sees every message in the actor, and also those that are left in the mailbox when it has stopped.
	Admit(*actor.MessageEnvelope) bool
	// Open reports whether the actor may run a continuation of ReenterAfter.
	Open() bool
	// Stopped is called after the tenant's final End.
	Stopped()
}

func attach(c actor.Context) {
	if Of(c) == nil {
		process, _ := c.ActorSystem().ProcessRegistry.GetLocal(c.Self().Id)
		c.Set(&Actor{Context: c, process: process, activity: onMessage})
	}
}

// Of returns the Actor of a context, or nil if its Props lack Install.
func Of(c actor.ExtensionContext) *Actor {
	if c == nil {
		return nil
	}
	a, _ := c.Get(slot).(*Actor)
	return a
}

// ExtensionID implements ctxext.ContextExtension.
func (*Actor) ExtensionID() ctxext.ContextExtensionID { return slot }

// Err reports, from its first message on, why an Actor cannot do its job, if so. Only its gate's Admit, and Stop, work then.
func (a *Actor) Err() error {
	return a.err
}

// Post puts a message in the mailbox, which may block or run the actor. Unlike a send to the PID, it cannot reach a
// later actor of the same name.
func (a *Actor) Post(message any) { a.process.SendUserMessage(a.Context.Self(), message) }

// postLater is Post for a caller that must neither block nor run users' code. Its messages keep their order.
func (a *Actor) postLater(message any) {
	if a.outbox.Push(message) {
		go a.outbox.Run(a.Post)
	}
}

// Stop stops the actor after its present message. Like Post, it may run the actor.
func (a *Actor) Stop() { a.process.Stop(a.Context.Self()) }

// Stopping reports, in the actor, whether it has begun to stop.
func (a *Actor) Stopping() bool { return a.stopping }

// Handle passes a message to the gate, the middleware and the actor. It is for functions given to Soon or Next.
func (a *Actor) Handle(message any) {
	a.stepping = message
	a.deliver(message)
}

func (a *Actor) deliver(message any) {
	if a.stopped && a.Gate != nil {
		a.Gate.Admit(actor.WrapEnvelope(message))
		return
	}
	a.invoker.InvokeUserMessage(message)
}

// outermost is the first receiver middleware. It sees the messages that Proto.Actor makes inside a stop or a restart.
func outermost(next actor.ReceiverFunc) actor.ReceiverFunc {
	return func(c actor.ReceiverContext, envelope *actor.MessageEnvelope) {
		a := Of(c)
		if a.invoker == nil {
			a.err = errNoMailbox
		}
		switch envelope.Message.(type) {
		case *actor.Started:
			if a.restarting && a.Tenant != nil {
				a.Tenant.End(false)
			}
			a.restarting = false
		case *actor.Stopped:
			if a.stopping {
				defer a.finish()
			}
		}
		if a.stopping {
			defer a.survive()
		}
		if a.Gate == nil || a.Gate.Admit(envelope) {
			next(c, envelope)
		}
	}
}

// survive keeps a stop going through a panic. Proto.Actor would leave it unfinished for good, or undo it by a restart.
func (a *Actor) survive() {
	if reason := recover(); reason != nil {
		a.Context.Logger().Error("actor panicked while stopping", slog.Any("self", a.Context.Self()), slog.Any("reason", reason))
	}
}

func (a *Actor) finish() {
	a.mu.Lock()
	a.stopped = true
	a.mu.Unlock()
	if a.Tenant != nil {
		a.Tenant.End(true)
	}
	if a.Gate != nil {
		a.Gate.Stopped()
	}
	a.postSystem(&actor.ResumeMailbox{}) // after a panic, what is left would stay in the mailbox
}

func (a *Actor) postSystem(message any) { a.process.SendSystemMessage(a.Context.Self(), message) }
