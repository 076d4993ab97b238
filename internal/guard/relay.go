package guard

import (
	"reflect"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/actorlock/actorlock/internal/hook"
)

// maxHeld bounds the messages that wait for a lock's holder. Later ones are dead letters.
const maxHeld = 10_000

// A relay holds an actor's messages, in order, until the actor gets its lock or they can go on to the actor that has
// it. Only that actor uses it.
type relay struct {
	actor *hook.Actor
	// lock is nil while messages only wait.
	lock *Config
	// rerouted, if not nil, hears of each change of route.
	rerouted func()

	held    []*actor.MessageEnvelope
	tracker *tracker
	closed  bool
}

func (r *relay) add(envelope *actor.MessageEnvelope) {
	switch {
	case r.closed:
		bounce(r.actor, envelope)
	case r.route() == served:
		r.forward(envelope)
	case len(r.held) == maxHeld:
		bounce(r.actor, envelope)
	default:
		r.held = append(r.held, envelope)
		r.track()
	}
}

func (r *relay) route() route {
	if r.tracker == nil {
		return unknown
	}
	return r.tracker.route
}

// track looks for the holder, from now until take.
func (r *relay) track() {
	if r.lock != nil && (r.tracker == nil || r.tracker.over) {
		r.tracker = newTracker(r.actor, r.lock, r.flush)
	}
}

func (r *relay) trackAfresh() {
	if r.untrack(); len(r.held) > 0 {
		r.track()
	}
}

func (r *relay) flush() {
	if r.route() == served {
		r.dispose(r.forward)
	}
	if r.rerouted != nil {
		r.rerouted()
	}
}

func (r *relay) forward(envelope *actor.MessageEnvelope) {
	if r.tracker.remote() && !crossesNodes(envelope.Message) || !hook.Send(r.actor.Context.ActorSystem(), r.tracker.target.PID, envelope) {
		bounce(r.actor, envelope)
	}
}

// crossesNodes reports whether Proto.Actor's remote can serialize a message. It drops any other with no dead letter.
func crossesNodes(message any) bool {
	if _, ok := message.(proto.Message); ok || message == nil {
		return ok
	}
	_, ok := reflect.TypeOf(message).MethodByName("Serialize") // remote.RootSerializable, without importing gRPC
	return ok
}

func (r *relay) dispose(of func(*actor.MessageEnvelope)) {
	held := r.held
	r.held = nil
	for _, envelope := range held {
		of(envelope)
	}
}

func (r *relay) bounceHeld() {
	r.dispose(func(envelope *actor.MessageEnvelope) { bounce(r.actor, envelope) })
}

// take returns the messages for the actor itself, which has the lock now.
func (r *relay) take() (held []*actor.MessageEnvelope) {
	r.untrack()
	held, r.held = r.held, nil
	return held
}

func (r *relay) untrack() {
	if r.tracker != nil {
		r.tracker.end()
		r.tracker = nil
	}
}

func (r *relay) close() {
	r.closed = true
	r.untrack()
	r.bounceHeld()
}
