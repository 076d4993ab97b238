package guard

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/internal/hook"
)

// An address, in a ticket, is a stored format: SYSTEM@HOST:PORT/ID. The system's id tells a process from a later one
// on the same port, and systems apart that have no remote and so all have the same host.
func addressOf(a *hook.Actor) string {
	system := a.Context.ActorSystem()
	return system.ID + "@" + system.Address() + "/" + a.Context.Self().Id
}

// A Target is an actor that a ticket names.
type Target struct {
	PID    *actor.PID
	system string
}

// Resolve returns the actor at an address, if this system has a way to it.
func Resolve(system *actor.ActorSystem, address string) (_ Target, ok bool) {
	systemID, rest, _ := strings.Cut(address, "@")
	host, id, ok := strings.Cut(rest, "/")
	target := Target{actor.NewPID(host, id), systemID}
	if ok && systemID != system.ID {
		// A host of our own, in another system's ticket, is that of a system with no remote, or of a process before us.
		_, ok = system.ProcessRegistry.Get(target.PID)
		ok = ok && host != system.Address() && strings.Contains(host, ":")
	}
	return target, ok
}

// A probe asks a guard or a keeper whether it takes messages. It is a Touch with this header, so that it can cross
// nodes, and so that any other actor answers it too. The header of our answers holds the system's id.
const probeHeader = "actorlock-probe"

func newProbe(replyTo *actor.PID) *actor.MessageEnvelope {
	return &actor.MessageEnvelope{Header: map[string]string{probeHeader: "?"}, Message: &actor.Touch{}, Sender: replyTo}
}

func isProbe(message any) bool {
	envelope, ok := message.(*actor.MessageEnvelope)
	if !ok {
		return false
	}
	_, touch := envelope.Message.(*actor.Touch)
	return touch && envelope.GetHeader(probeHeader) != ""
}

func answerProbe(a *hook.Actor, probe any) {
	system := a.Context.ActorSystem()
	hook.Send(system, actor.UnwrapEnvelopeSender(probe), &actor.MessageEnvelope{
		Header:  map[string]string{probeHeader: system.ID},
		Message: &actor.Touched{Who: system.NewLocalPID(a.Context.Self().Id)},
	})
}

// bounce gives up on a message. A probe is ours, so only its sender needs to know.
func bounce(a *hook.Actor, envelope *actor.MessageEnvelope) {
	if isProbe(envelope) {
		hook.Send(a.Context.ActorSystem(), envelope.Sender, &actor.DeadLetterResponse{})
	} else {
		a.DeadLetter(envelope)
	}
}

// Probe returns the actor that would handle a message sent to pid: that one, or the holder that it relays to.
// It waits while a guard waits, and returns nil if pid has stopped. The only error is ctx's.
func Probe(ctx context.Context, system *actor.ActorSystem, pid *actor.PID) (*actor.PID, error) {
	answers := make(chan *actor.PID, 1)
	replyTo := listen(system, func(reply *actor.MessageEnvelope) {
		touched, _ := reply.Message.(*actor.Touched)
		select {
		case answers <- touched.GetWho():
		default:
		}
	})
	defer system.ProcessRegistry.Remove(replyTo)
	if !hook.Send(system, pid, newProbe(replyTo)) {
		return nil, nil
	}
	select {
	case who := <-answers:
		return who, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// An inbox is a process that hands what it gets to a function. Unlike a future it takes any number of replies, and has
// no timeout for one to race.
type inbox func(*actor.MessageEnvelope)

func (in inbox) SendUserMessage(_ *actor.PID, message any)   { in(actor.WrapEnvelope(message)) }
func (in inbox) SendSystemMessage(_ *actor.PID, message any) { in(actor.WrapEnvelope(message)) }
func (inbox) Stop(*actor.PID)                                {}

var inboxes atomic.Uint64

// listen returns the PID of an inbox, which the caller must remove from the registry.
func listen(system *actor.ActorSystem, receive inbox) *actor.PID {
	pid, _ := system.ProcessRegistry.Add(receive, "actorlock-inbox-"+strconv.FormatUint(inboxes.Add(1), 10))
	return pid
}
