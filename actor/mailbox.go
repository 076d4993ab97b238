package actor

import (
	"fmt"
	"log/slog"

	"github.com/asynkron/protoactor-go/actor"
)

// send runs the actor on the sender's goroutine, if it is idle. That saves a thread wake-up at every step of the
// recipe, and makes a run on an in-memory backend deterministic. Under the user's middleware, which may block, the
// actor gets a goroutine of its own.
func (a *lockActor) send(message any) {
	switch {
	case !a.inbox.Push(message):
	case a.engine.Hosted():
		go a.inbox.Run(a.deliver)
	default:
		a.inbox.Run(a.deliver)
	}
}

// deliver passes a message through Proto.Actor. If middleware panics or swallows it, the actor gets it all the same.
func (a *lockActor) deliver(message any) {
	if system, ok := message.(systemMessage); ok {
		a.invokeSystem(system.content)
		return
	}
	if a.retired {
		return // a late reply
	}
	defer a.retireIfIdle()
	defer a.read()
	if a.unread = message; !a.spawned {
		a.spawned = true
		a.survive(func() { a.pid = a.engine.spawner.spawn(a, a.engine.config.System) })
		a.invokeSystem(&actor.Started{})
	}
	if a.invoker != nil {
		a.survive(func() { a.invoker.InvokeUserMessage(message) })
	}
}

// Receive implements actor.Actor.
func (a *lockActor) Receive(c actor.Context) {
	if _, started := c.Message().(*actor.Started); !started {
		a.read()
	}
}

func (a *lockActor) read() {
	if message := a.unread; message != nil {
		a.unread = nil
		a.receive(message)
	}
}

func (a *lockActor) retireIfIdle() {
	if !a.machine.Idle() || !a.engine.registry.retire(a) {
		return
	}
	a.retired = true
	a.leaveSession()
	if a.reminder != nil {
		a.reminder.timer.Stop()
	}
	if a.invokeSystem(&actor.Stop{}) && a.pid != nil {
		a.engine.spawner.recycle(a.pid)
	}
}

func (a *lockActor) invokeSystem(message any) bool {
	return a.invoker != nil && a.survive(func() { a.invoker.InvokeSystemMessage(message) })
}

// survive runs the user's middleware, and reports whether it returned. Its panic is no reason to lose a lock.
func (a *lockActor) survive(run func()) (returned bool) {
	defer func() {
		if reason := recover(); reason != nil {
			a.engine.config.Log(slog.LevelError, "middleware panicked", slog.String("lock", a.name), slog.String("reason", fmt.Sprint(reason)))
		}
	}()
	run()
	return true
}

// mailbox is a lock actor as Proto.Actor posts to it. Others may watch the actor, but they cannot stop, poison or
// restart it: only it knows when its lock has no ticket left.
type mailbox lockActor

type systemMessage struct{ content any }

func (m *mailbox) PostSystemMessage(message any) {
	switch message.(type) {
	case *actor.Watch, *actor.Unwatch:
		(*lockActor)(m).send(systemMessage{message})
	}
}

func (m *mailbox) RegisterHandlers(invoker actor.MessageInvoker, _ actor.Dispatcher) {
	m.invoker = invoker
}
func (*mailbox) PostUserMessage(any)   {}
func (*mailbox) Start()                {}
func (*mailbox) UserMessageCount() int { return 0 }
