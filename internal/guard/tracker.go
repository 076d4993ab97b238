package guard

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/internal/hook"
	"github.com/actorlock/actorlock/internal/observe"
)

// probeInterval is how often a holder on another node is probed until it answers.
const probeInterval = time.Second

// A route is what is known of the way to a lock's holder.
type route uint8

const (
	unknown     route = iota // so far, or for as long as a hand-over lasts
	vacant                   // nobody holds the lock or waits for it
	unreachable              // the holder has no address that is of use here, or the lock cannot be followed
	served                   // the holder has answered a probe
)

// A tracker follows a lock, and finds out whether its holder takes messages. A ticket alone does not say so: it outlasts
// a process that is killed by a session timeout. All but its callbacks run in the actor.
type tracker struct {
	actor   *hook.Actor
	lock    *Config
	changed func()

	route  route
	target Target
	over   bool

	unfollow func()
	inbox    *actor.PID // for the present target's replies
	alarm    alarm
}

func newTracker(a *hook.Actor, lock *Config, changed func()) *tracker {
	t := &tracker{actor: a, lock: lock, changed: changed}
	t.unfollow = lock.Observer.Follow(lock.name(), func(leader *observe.Ticket, err error) {
		t.inActor(func() {
			t.forgetTarget()
			t.route = t.routeTo(leader, err)
			t.changed()
		})
	})
	return t
}

func (t *tracker) system() *actor.ActorSystem { return t.actor.Context.ActorSystem() }

func (t *tracker) remote() bool { return t.target.system != t.system().ID }

func (t *tracker) inActor(f func()) {
	t.actor.Soon(func() {
		if !t.over {
			f()
		}
	})
}

func (t *tracker) routeTo(leader *observe.Ticket, err error) route {
	switch {
	case err != nil:
		t.end()
		return unreachable
	case leader == nil:
		return vacant
	case leader.Address == t.lock.Terms.Address:
		return unknown // our own ticket is about to be granted, or to go
	}
	var ok bool
	if t.target, ok = Resolve(t.system(), leader.Address); !ok {
		return unreachable
	}
	var own *actor.PID
	own = listen(t.system(), func(reply *actor.MessageEnvelope) {
		t.inActor(func() {
			if t.inbox == own {
				t.heard(reply)
			}
		})
	})
	t.inbox = own
	t.probe()
	return unknown
}

func (t *tracker) probe() {
	hook.Send(t.system(), t.target.PID, newProbe(t.inbox))
	if t.remote() { // a local holder that does not answer is about to lose its ticket
		t.alarm.set(t.actor, probeInterval, t.probe)
	}
}

func (t *tracker) heard(reply *actor.MessageEnvelope) {
	switch message := reply.Message.(type) {
	case *actor.Touched:
		if t.route == served || reply.GetHeader(probeHeader) != t.target.system || message.GetWho().GetId() != t.target.PID.Id {
			return
		}
		t.alarm.stop()
		t.route = served
		t.tellRemote(&actor.Watch{Watcher: t.inbox})
		t.changed()
	case *actor.Terminated: // which may mean no more than that a connection has dropped
		t.route = unknown
		t.probe()
	}
}

func (t *tracker) tellRemote(message actor.SystemMessage) {
	if process, found := t.system().ProcessRegistry.Get(t.target.PID); found && t.remote() {
		process.SendSystemMessage(t.target.PID, message)
	}
}

func (t *tracker) forgetTarget() {
	t.alarm.stop()
	if t.inbox == nil {
		return
	}
	if t.route == served {
		t.tellRemote(&actor.Unwatch{Watcher: t.inbox})
	}
	t.system().ProcessRegistry.Remove(t.inbox)
	t.inbox = nil
}

func (t *tracker) end() {
	t.over = true
	t.forgetTarget()
	t.unfollow()
}
