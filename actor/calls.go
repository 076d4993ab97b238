package actor

import (
	"hash/crc32"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/actor/machine"
	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/payload"
	"github.com/actorlock/actorlock/internal/session"
)

// ownWatchDelay is how long a hold lasts before the holder watches its own ticket. That watch costs a
// request and a notification, and most holds are over sooner.
const ownWatchDelay = 40 * time.Millisecond

// stagger gives a fixed order to the timers of managers that were granted locks at one instant of fake time.
func stagger(key string) time.Duration {
	return time.Duration(crc32.ChecksumIEEE([]byte(key))) % time.Millisecond
}

// A pendingCall has not been answered yet.
type pendingCall struct {
	call   machine.Call
	cancel func()
	putOff string // the key of a holder's watch that waits to be set
}

// A reply brings a call's outcome to the actor.
type reply struct {
	call  machine.Call
	event machine.Event
}

// watchDue says that a watch that was put off is to be set now.
type watchDue machine.Call

// watchTicket is watchDue for the watch on a key.
type watchTicket string

type (
	listed = func(backend.Queue, error)
	ended  = func(error)
)

// call starts or cancels the backend call that an effect asks for.
func (a *lockActor) call(effect machine.Effect) {
	switch e := effect.(type) {
	case machine.Create:
		ticket := backend.NewTicket{Lock: a.name, ID: e.ID, Mode: e.Mode, Payload: payload.New(e.Data)}
		a.list(e.Call, func(s backend.Session, done listed) func() { return s.Create(ticket, done) })
	case machine.List:
		a.list(e.Call, func(s backend.Session, done listed) func() { return s.List(a.name, e.Rigor, done) })
	case machine.Verify:
		a.session().Do(func(s backend.Session, done ended) func() { s.Verify(e.Key, done); return nil },
			func(err error) { a.send(machine.Verified{Call: e.Call, Err: err}) })
	case machine.Delete:
		a.session().Do(func(s backend.Session, done ended) func() { s.Delete(e.Key, done); return nil },
			func(err error) { a.send(machine.Deleted{Call: e.Call, Err: err}) })
	case machine.WatchQueue:
		a.watch(e.Call, func(s backend.Session, done ended) func() { return s.WatchQueue(a.name, e.Position, done) })
	case machine.Watch:
		if !e.Own {
			a.watch(e.Call, func(s backend.Session, done ended) func() { return s.Watch(e.Key, done) })
			return
		}
		cancel := a.engine.ownWatches.add(ownWatchDelay+stagger(e.Key), func() { a.send(watchDue(e.Call)) })
		a.calls = append(a.calls, pendingCall{e.Call, cancel, e.Key})
	case machine.WatchNow:
		a.watchNow(e.Call)
	case machine.Cancel:
		a.cancelCall(e.Call)
	}
}

func (a *lockActor) list(call machine.Call, start session.Start[backend.Queue]) {
	s := a.session()
	cancel := s.Call(start, func(queue backend.Queue, err error) {
		if errors.Is(err, backend.ErrSessionFull) {
			s.Full()
		}
		a.send(reply{call, machine.Listed{Call: call, Queue: queue, Err: err}})
	})
	a.calls = append(a.calls, pendingCall{call: call, cancel: cancel})
}

func (a *lockActor) watch(call machine.Call, start func(backend.Session, ended) func()) {
	cancel := a.session().Do(start, func(err error) { a.send(reply{call, machine.Woken{Call: call, Err: err}}) })
	a.calls = append(a.calls, pendingCall{call: call, cancel: cancel})
}

// watchNow sets a holder's watch, if it is still put off.
func (a *lockActor) watchNow(call machine.Call) {
	i := a.findCall(call)
	if i < 0 || a.calls[i].putOff == "" {
		return
	}
	key := a.calls[i].putOff
	a.cancelCall(call)
	a.watch(call, func(s backend.Session, done ended) func() { return s.WatchOwn(key, done) })
}

func (a *lockActor) cancelCall(call machine.Call) {
	if cancel := a.takeCall(call); cancel != nil {
		cancel()
	}
}

// takeCall forgets a call, and returns the function that cancels it, or nil.
func (a *lockActor) takeCall(call machine.Call) (cancel func()) {
	if i := a.findCall(call); i >= 0 {
		cancel = a.calls[i].cancel
		a.calls = slices.Delete(a.calls, i, i+1)
	}
	return cancel
}

func (a *lockActor) findCall(call machine.Call) int {
	return slices.IndexFunc(a.calls, func(c pendingCall) bool { return c.call == call })
}
