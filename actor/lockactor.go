package actor

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/actor/machine"
	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/serial"
	"github.com/actorlock/actorlock/internal/session"
	"github.com/actorlock/actorlock/internal/table"
)

// lockActor drives one lock's machine: messages become events, and effects become backend calls whose
// replies come back as messages. It never waits.
type lockActor struct {
	engine   *Engine
	name     string
	born     uint64
	inbox    serial.Queue[any]
	expected atomic.Int32 // requests on their way here

	// Only the goroutine that runs the inbox touches the rest.
	spawned, retired bool
	pid              *actor.PID
	invoker          actor.MessageInvoker
	unread           any

	machine  *machine.Machine
	seat     session.Seat // zero until a request needs a session
	requests table.Map[machine.RequestID, *Request]
	calls    []pendingCall
	lastKey  string // of the last grant
	reminder *reminder
}

type reminder struct {
	timer *time.Timer
	due   time.Time // zero unless the timer is set
}

// sessionChanged asks a lock actor to look at its session again.
type sessionChanged struct{}

func newLockActor(e *Engine, name string, born uint64) *lockActor {
	return &lockActor{engine: e, name: name, born: born, machine: machine.New(rand.Uint64(), e.config.Window)}
}

// SessionChanged implements session.Member.
func (a *lockActor) SessionChanged() { a.send(sessionChanged{}) }

// receive catches up with the session before it applies an event, so that nothing is granted on a session that
// has ended, however far back in the mailbox the news is.
func (a *lockActor) receive(message any) {
	defer a.failClosed()
	r, isRequest := message.(*Request)
	if isRequest {
		a.expected.Add(-1)
		a.requests.Put(r.id, r)
	}
	status := a.catchUp()
	if isRequest && a.seat.Session == nil {
		status = a.session().Status()
	}
	if event := a.eventFor(message); event != nil {
		a.step(status, event)
	}
	if status.State == backend.Interrupted {
		a.step(status, machine.Interrupted{Err: errs.Both(backend.ErrUnavailable, status.Err)})
	}
	a.remind()
}

func (a *lockActor) eventFor(message any) machine.Event {
	switch message := message.(type) {
	case *Request:
		event := machine.Acquire{Request: message.id, Mode: message.Mode, Data: message.Payload, Try: message.Try, Report: message.Report}
		if !a.engine.leaving.Load() {
			event.Linger = message.Linger
		}
		return event
	case end:
		if r := a.requests.Get(message.Request); r != nil && r.session == nil {
			return machine.Withdraw{Request: r.id}
		}
		return machine.Release(message)
	case reply:
		a.takeCall(message.call)
		return message.event
	case watchDue:
		a.watchNow(machine.Call(message))
	case watchTicket:
		if i := slices.IndexFunc(a.calls, func(c pendingCall) bool { return c.putOff == string(message) }); i >= 0 {
			a.watchNow(a.calls[i].call)
		}
	case machine.Elapsed:
		a.reminder.due = time.Time{}
		return message
	case machine.Event:
		return message
	}
	return nil
}

// catchUp tells the machine if its session has ended, and returns the status of the one that it then has.
func (a *lockActor) catchUp() backend.Status {
	for a.seat.Session != nil {
		status := a.seat.Status()
		if !status.State.Over() {
			return status
		}
		a.leaveSession()
		a.step(backend.Status{}, machine.SessionEnded{Err: status.Err, Refused: status.State == backend.Refused})
	}
	return backend.Status{}
}

func (a *lockActor) session() *session.Session {
	if a.seat.Session == nil {
		a.seat = a.engine.config.Sessions.Join(a)
	}
	return a.seat.Session
}

func (a *lockActor) leaveSession() {
	for len(a.calls) > 0 {
		a.cancelCall(a.calls[len(a.calls)-1].call)
	}
	if a.seat.Session != nil {
		a.seat.Leave()
		a.seat = session.Seat{}
	}
}

func (a *lockActor) step(status backend.Status, event machine.Event) {
	effects := a.machine.Step(machine.Clock{Now: time.Now(), Deadline: status.Deadline}, event)
	defer clear(effects) // the machine keeps the slice for as long as the lock is held
	for _, effect := range effects {
		switch e := effect.(type) {
		case machine.Grant:
			a.grant(e)
		case machine.Blocked:
			a.tell(e.Request, Blocked)
		case machine.Raised:
			a.tell(e.Request, Raised)
		case machine.Wanted:
			a.tell(e.Request, Wanted)
		case machine.Revoke:
			a.tell(e.Request, Revoked)
		case machine.Finish:
			// The machine knows only that the lock was busy when it last heard, or that it has heard nothing.
			if status.State == backend.Interrupted && (errors.Is(e.Err, machine.ErrBusy) || errors.Is(e.Err, machine.ErrNoAnswer)) {
				e.Err = errs.Both(backend.ErrUnavailable, status.Err)
			}
			a.finish(e.Request, e.Err)
		case machine.ChangeSession:
			a.leaveSession()
		case machine.EndSession:
			a.seat.End(e.Err)
		default:
			a.call(effect)
		}
	}
}

func (a *lockActor) tell(id machine.RequestID, step Step) {
	a.requests.Get(id).Listener.Heard(News{Step: step})
}

func (a *lockActor) grant(g machine.Grant) {
	r := a.requests.Get(g.Request)
	r.session, a.lastKey = a.seat.Session, g.Key
	r.session.CountLeases(1)
	r.Listener.Heard(News{Step: Granted, Grant: Grant{Token: g.Token, Ticket: g.Key, Session: r.session}})
}

func (a *lockActor) finish(id machine.RequestID, err error) {
	r := a.requests.Get(id)
	a.requests.Delete(id)
	if r.session != nil {
		r.session.CountLeases(-1)
	}
	r.Listener.Heard(News{Step: Finished, Err: err})
}

// remind sees to it that the machine gets Elapsed no later than it asked.
func (a *lockActor) remind() {
	left := a.machine.Reminder()
	if left <= 0 {
		return
	}
	left = max(left, left+stagger(a.lastKey)) // the sum may overflow
	switch due := time.Now().Add(left); {
	case a.reminder == nil:
		a.reminder = &reminder{time.AfterFunc(left, func() { a.send(machine.Elapsed{}) }), due}
	case a.reminder.due.IsZero() || due.Before(a.reminder.due):
		a.reminder.due = due
		a.reminder.timer.Reset(left)
	}
}

// failClosed turns a panic into lost leases and failed requests. After one, nobody knows which calls
// reached the backend, so the only sure way to remove the lock's tickets is to end the session.
func (a *lockActor) failClosed() {
	reason := recover()
	if reason == nil {
		return
	}
	cause := errors.Errorf("a lock actor panicked: %v", reason)
	a.engine.config.Log(slog.LevelError, "lock actor panicked", slog.String("reason", fmt.Sprint(reason)), slog.String("stack", string(debug.Stack())))
	if a.seat.Session != nil {
		a.seat.End(cause)
	}
	a.machine = a.machine.Successor()
	a.leaveSession()
	for _, id := range slices.Sorted(a.requests.Keys()) {
		if a.requests.Get(id).session != nil {
			a.finish(id, errs.Both(errs.ErrLost, cause))
		} else {
			a.finish(id, cause)
		}
	}
}
