package chaos

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"
)

// Mailbox makes an event of each message to one of the process's actors. As in Proto.Actor's own mailbox, system
// messages go first, and a panic goes to the supervisor.
func (p *Process) Mailbox(name string) actor.PropsOption {
	return func(props *actor.Props) {
		props.Configure(actor.WithMailbox(func() actor.Mailbox { return &mailbox{process: p, name: name} }), actor.WithReceiverMiddleware(endLast))
	}
}

// endLast ends a message only when the goroutines that it woke have run. Otherwise what they tell the actor would
// sometimes come during the message, and sometimes after it.
func endLast(next actor.ReceiverFunc) actor.ReceiverFunc {
	return func(c actor.ReceiverContext, envelope *actor.MessageEnvelope) {
		defer time.Sleep(time.Nanosecond)
		next(c, envelope)
	}
}

// Mail counts the process's actors that have a message to handle, or are handling one.
func (p *Process) Mail() int { return int(p.mail.Load()) }

type mailbox struct {
	process *Process
	name    string
	invoker actor.MessageInvoker

	mu           sync.Mutex
	system, user []any
	suspended    bool
	busy         bool // a message is being handled, or an event for one waits
}

func (m *mailbox) RegisterHandlers(invoker actor.MessageInvoker, _ actor.Dispatcher) {
	m.invoker = invoker
}

func (m *mailbox) Start() {}

func (m *mailbox) UserMessageCount() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.user)
}

// PostUserMessage keeps the library's nudge last. That comes from a goroutine of its own, so it could be as late as
// this, and otherwise Go would choose its place among the messages of one instant.
func (m *mailbox) PostUserMessage(message any) {
	m.update(func() {
		place := len(m.user)
		for place > 0 && kindOf(m.user[place-1]) == "nudge" {
			place--
		}
		m.user = slices.Insert(m.user, place, message)
	})
}

func kindOf(message any) string {
	_, kind, _ := strings.Cut(fmt.Sprintf("%T", actor.UnwrapEnvelopeMessage(message)), ".")
	return kind
}

func (m *mailbox) PostSystemMessage(message any) {
	m.update(func() { m.system = append(m.system, message) })
}

func (m *mailbox) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if change(); !m.busy && (len(m.system) > 0 || len(m.user) > 0 && !m.suspended) {
		m.busy = true
		m.process.mail.Add(1)
		m.process.Post("runs "+m.name, m.next)
	}
}

func (m *mailbox) next() {
	m.mu.Lock()
	defer m.mu.Unlock()
	queue, invoke := &m.system, m.invoker.InvokeSystemMessage
	if len(m.system) == 0 {
		queue, invoke = &m.user, m.invoker.InvokeUserMessage
	}
	message := (*queue)[0]
	*queue = (*queue)[1:]
	m.process.world.detail("%s's %s gets %s", m.process.Name, m.name, kindOf(message))
	switch message.(type) {
	case *actor.SuspendMailbox:
		m.suspended, invoke = true, func(any) {}
	case *actor.ResumeMailbox:
		m.suspended, invoke = false, func(any) {}
	}
	go m.handle(invoke, message) // it may block
}

func (m *mailbox) handle(invoke func(any), message any) {
	defer m.update(func() {
		m.busy = false
		m.process.mail.Add(-1)
	})
	defer func() {
		if reason := recover(); reason != nil {
			m.invoker.EscalateFailure(reason, message)
		}
	}()
	invoke(message)
}
