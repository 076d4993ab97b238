package hook

import (
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/eventstream"
)

// Send sends a message with no middleware, and reports whether the system knows of the actor. It makes no dead letter.
func Send(system *actor.ActorSystem, to *actor.PID, message any) bool {
	process, found := system.ProcessRegistry.Get(to)
	if found {
		process.SendUserMessage(to, message)
	}
	return found
}

// DeadLetter reports that the actor will never handle a message, to the event stream and to the sender.
func (a *Actor) DeadLetter(envelope *actor.MessageEnvelope) {
	system, self := a.Context.ActorSystem(), a.Context.Self()
	if !inBubble() {
		system.DeadLetter.SendUserMessage(self, envelope)
		return
	}
	// The stream's first subscriber logs dead letters, and starts a goroutine that sleeps for a second to throttle
	// that. It would make the user's test panic at its end, so do without the log line.
	Send(system, envelope.Sender, &actor.DeadLetterResponse{})
	withoutFirst(system.EventStream).Publish(&actor.DeadLetterEvent{PID: self, Message: envelope.Message, Sender: envelope.Sender})
}

// inBubble reports whether the clock is that of testing/synctest, which has no monotonic reading.
func inBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal ignores the very reading that is looked for
}

func withoutFirst(stream *eventstream.EventStream) *eventstream.EventStream {
	subscribers := func(s *eventstream.EventStream) *[]*eventstream.Subscription {
		return private[[]*eventstream.Subscription](s, "subscriptions")
	}
	if subscribers(stream) == nil {
		return stream
	}
	stream.RLock()
	defer stream.RUnlock()
	rest := eventstream.NewEventStream()
	*subscribers(rest) = slices.Clone((*subscribers(stream))[1:])
	return rest
}
