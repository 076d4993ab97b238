package lock

import (
	"log/slog"
	"sync"

	"github.com/asynkron/protoactor-go/actor"
)

// LeaseOf returns the lease of an instance of a [Manager.Singleton], from Started on. In any other actor it is nil.
func LeaseOf(c actor.Context) *Lease {
	if c == nil {
		return nil
	}
	if i := instanceAt(c.Self()); i != nil {
		return i.lease
	}
	return nil
}

// instances maps the *actor.PID of each running instance to its *instance.
var instances sync.Map

func instanceAt(pid *actor.PID) *instance {
	found, _ := instances.Load(pid)
	i, _ := found.(*instance)
	return i
}

// An instance is an actor that works only while a lease is held. Only that actor changes it.
type instance struct {
	lease    *Lease
	entered  bool // Close waits for it
	started  bool // this incarnation has had Started
	stopping bool
}

// instanceProps ties one instance to its lease.
func instanceProps(props *actor.Props, lease *Lease) *actor.Props {
	begin := func(c actor.Context) {
		instances.Store(c.Self(), &instance{lease: lease, entered: lease.claim().Book().Enter()})
	}
	// A child cannot have a guardian. A router's spawn function would hide from the keeper whether anything runs.
	return props.Clone(actor.WithGuardian(nil), actor.WithSpawnFunc(nil), actor.WithOnInit(begin), actor.WithReceiverMiddleware(gate))
}

// deposed reports whether an actor is an instance whose lease has ended.
func deposed(pid *actor.PID) bool {
	i := instanceAt(pid)
	return i != nil && i.lease.Err() != nil
}

func gate(next actor.ReceiverFunc) actor.ReceiverFunc {
	return func(c actor.ReceiverContext, envelope *actor.MessageEnvelope) {
		i := instanceAt(c.Self())
		if i == nil {
			return // restarted after it had stopped; see owning
		}
		switch envelope.Message.(type) {
		case *actor.Started:
			// A restart undoes a stop that is under way.
			if i.started = !i.stopping && i.lease.Err() == nil; !i.started {
				ownProcess(c).Stop(c.Self())
			}
		case *actor.Stopping:
			i.stopping = true
		case *actor.Stopped:
			defer i.end(c.Self())
		case *actor.Restarting, *actor.Terminated:
		default:
			if i.lease.Err() != nil {
				return // the Stop is on its way
			}
		}
		if i.stopping {
			defer i.survive()
		}
		if i.started {
			next(c, envelope)
		}
	}
}

// survive keeps a stop going through a panic, which would otherwise hide it from the keeper.
func (i *instance) survive() {
	if reason := recover(); reason != nil {
		i.lease.claim().Book().Log(slog.LevelError, "singleton panicked while stopping", slog.Any("reason", reason))
	}
}

func (i *instance) end(self *actor.PID) {
	if instances.Delete(self); i.entered {
		i.lease.claim().Book().Leave()
	}
}
