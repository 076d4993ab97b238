package hook

import (
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/internal/claim"
)

// A mailbox wraps the user's. It is also what that one calls to run the actor.
type mailbox struct {
	actor.Mailbox
	hooked atomic.Pointer[Actor] // a named actor can be sent to before it is set
}

type (
	// nudge is a user message that only wakes the actor, for the sake of functions given to Soon.
	nudge struct{}
	// step is a system message that runs one function that is due. So a Stop can come between two of them, and no
	// mailbox can drop one.
	step struct{}
)

// An activity is what the actor is running.
type activity uint8

const (
	idle activity = iota
	onMessage
	// What a step or a continuation asks for waits for a nudge. Otherwise a chain of them could starve the mailbox.
	onFollowUp
)

func (m *mailbox) RegisterHandlers(invoker actor.MessageInvoker, dispatcher actor.Dispatcher) {
	a := Of(invoker.(actor.Context))
	a.mailbox, a.invoker = m.Mailbox, invoker
	m.hooked.Store(a)
	m.Mailbox.RegisterHandlers(m, dispatcher)
}

func (m *mailbox) PostUserMessage(message any) {
	if a := m.hooked.Load(); a != nil && a.Gate != nil {
		if message = a.Gate.Screen(message); message == nil {
			return
		}
	}
	m.Mailbox.PostUserMessage(message)
}

func (m *mailbox) PostSystemMessage(message any) {
	if _, ok := message.(actor.MailboxMessage); ok {
		if _, suspend := message.(*actor.SuspendMailbox); m.hooked.Load().setSuspended(suspend) {
			m.Mailbox.PostSystemMessage(step{})
		}
	}
	m.Mailbox.PostSystemMessage(message)
}

func (m *mailbox) InvokeUserMessage(message any) {
	a := m.hooked.Load()
	overtaken := a.begin(onMessage)
	defer a.end()
	if a.lull != nil {
		a.lull.Stop()
	}
	defer a.pursuePoison(message)
	switch message.(type) {
	case nudge, pill:
		return
	}
	if overtaken {
		a.collect()
		a.Next(func() { a.Handle(message) })
	} else {
		runUnder(a.Books, func() { a.deliver(message) })
	}
}

// runUnder lets users' code call Close without waiting for itself.
func runUnder(books []*claim.Book, f func()) {
	if len(books) == 0 {
		f()
	} else {
		books[0].Run(func() { runUnder(books[1:], f) })
	}
}

func (m *mailbox) InvokeSystemMessage(message any) {
	a, kind := m.hooked.Load(), onMessage
	switch message.(type) {
	case step:
		a.step()
		return
	case *actor.Stop:
		a.stopping = true
	case *actor.Restart:
		if a.stopping {
			return // Proto.Actor would bring it back, even after Stopped, and never stop it again
		}
		a.restarting = true
	case *actor.Started, *actor.Watch, *actor.Unwatch, *actor.Terminated, *actor.Failure:
	default: // a continuation, whose type is private
		if a.Gate != nil && !a.Gate.Open() {
			return
		}
		kind = onFollowUp
	}
	a.begin(kind)
	defer a.end()
	runUnder(a.Books, func() { a.invoker.InvokeSystemMessage(message) })
}

func (m *mailbox) EscalateFailure(reason, message any) {
	a := m.hooked.Load()
	if _, ok := message.(step); ok {
		message = a.stepping
	}
	a.invoker.EscalateFailure(reason, message)
}

// Soon has the actor run f before its next user message. Functions run in order, and none once the
// actor has stopped for good. It may be called from any goroutine, and neither blocks nor runs users' code.
func (a *Actor) Soon(f func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stopped {
		return
	}
	a.soon = append(a.soon, f)
	// A mailbox that drops the nudge is full, so some other message will serve.
	if a.activity != onMessage && !a.nudged {
		a.nudged = true
		a.postLater(nudge{})
	}
}

// Next has the actor run f before the next message in its mailbox, even if it has stopped. Only the actor may call it.
func (a *Actor) Next(f func()) {
	if a.due = append(a.due, f); len(a.due) == 1 {
		a.postSystem(step{})
	}
}

// WhenIdle calls f at once if the actor is running nothing, and otherwise as soon as that has returned.
func (a *Actor) WhenIdle(f func()) {
	a.mu.Lock()
	busy := a.activity != idle
	if busy {
		a.whenIdle = append(a.whenIdle, f)
	}
	a.mu.Unlock()
	if !busy {
		f()
	}
}

// begin reports whether functions given to Soon are waiting.
func (a *Actor) begin(kind activity) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.activity = kind
	return len(a.soon) > 0
}

func (a *Actor) end() {
	a.mu.Lock()
	waiting, collect := a.whenIdle, a.activity == onMessage && len(a.soon) > 0
	a.activity, a.whenIdle = idle, nil
	a.mu.Unlock()
	if collect {
		a.collect()
	}
	for _, f := range waiting {
		f()
	}
}

// collect makes the functions given to Soon due.
func (a *Actor) collect() {
	a.mu.Lock()
	soon := a.soon
	a.soon, a.nudged = nil, false
	a.mu.Unlock()
	for _, f := range soon {
		a.Next(func() {
			if !a.stopped {
				f()
			}
		})
	}
}

func (a *Actor) step() {
	a.mu.Lock()
	stalled := a.suspended
	a.stalled = stalled
	a.mu.Unlock()
	if stalled {
		return
	}
	a.stepping = nil
	a.begin(onFollowUp)
	defer a.end()
	// The next step is posted last, so that a Stop or a continuation that this one causes comes first.
	defer func() {
		a.due[0] = nil
		if a.due = a.due[1:]; len(a.due) == 0 {
			a.due = nil
		} else {
			a.postSystem(step{})
		}
	}()
	runUnder(a.Books, a.due[0])
}

// setSuspended reports whether the steps must be started again.
func (a *Actor) setSuspended(suspended bool) (resume bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.suspended, resume = suspended, a.stalled && !suspended
	a.stalled = a.stalled && suspended
	return resume
}
