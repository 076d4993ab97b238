package guard

import (
	"context"
	"log/slog"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/claim"
	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/hook"
	"github.com/actorlock/actorlock/internal/owner"
)

const (
	// contendPause keeps a singleton that cannot run here from taking the lock in a tight loop.
	contendPause = time.Second
	// A keeper that leaves looks this long for a successor, and then forwards this long what was on its way here.
	successorPatience = 5 * time.Second
	forwardingTime    = time.Second
)

// KeeperProps returns the Props of an actor that runs a guarded instance of props whenever it holds the lock.
func KeeperProps(config Config, props *actor.Props) *actor.Props {
	return actor.PropsFromFunc(func(c actor.Context) { hook.Of(c).Gate.(*keeper).receive(c) },
		hook.Install, actor.WithOnInit(func(c actor.Context) {
			a := hook.Of(c)
			a.Gate = &keeper{Config: config, props: props, actor: a}
		}))
}

// A keeper is its actor's gate as well, so it lasts through a restart.
type keeper struct {
	Config
	props *actor.Props
	actor *hook.Actor

	// term is nil until the actor has started, and once it has begun to stop or restart.
	term *term
}

// A term is the life of one incarnation of a keeper.
type term struct {
	*keeper
	claim    *claim.Claim // nil between two
	instance *guard
	lease    context.Context // the instance's; asking it is cheaper than reading the clock, which the instance does anyway
	relay    relay
	alarm    alarm // ends a pause, or the forwarding

	stopDrainWatch func() bool
	// used says that messages have passed through, so that more may be on their way.
	used, leaving, forwarding bool
}

// A batch hides a MessageBatch from the keeper's mailbox, which would unpack it, as the instance's does.
type batch struct{ message any }

// Screen implements hook.Gate.
func (k *keeper) Screen(message any) any {
	if _, ok := actor.UnwrapEnvelopeMessage(message).(actor.MessageBatch); ok {
		return batch{message}
	}
	return message
}

// Admit implements hook.Gate.
func (k *keeper) Admit(envelope *actor.MessageEnvelope) bool {
	switch envelope.Message.(type) {
	case *actor.Started, *actor.Stopping, *actor.Stopped, *actor.Restarting, *actor.Terminated:
		return true
	case *actor.PoisonPill:
		if k.term != nil {
			k.term.leave()
		}
		return k.term == nil && !k.actor.Stopping()
	}
	switch {
	case k.term == nil, isProbe(envelope) && k.term.leaving:
		bounce(k.actor, unpack(envelope))
	case isProbe(envelope):
		k.term.relay.trackAfresh() // the lock has come here, so an older route would send messages back
		answerProbe(k.actor, envelope)
	default:
		if _, automatic := envelope.Message.(actor.AutoRespond); !automatic {
			return true
		}
		k.term.forward(envelope) // Proto.Actor would answer it for the keeper too
	}
	return false
}

func unpack(envelope *actor.MessageEnvelope) *actor.MessageEnvelope {
	if b, ok := envelope.Message.(batch); ok {
		return actor.WrapEnvelope(b.message)
	}
	return envelope
}

// Open implements hook.Gate.
func (k *keeper) Open() bool { return true }

// Stopped implements hook.Gate.
func (k *keeper) Stopped() { k.endTerm() }

func (k *keeper) receive(c actor.Context) {
	switch message := c.Message().(type) {
	case *actor.Started:
		k.beginTerm()
	case *actor.Stopping, *actor.Restarting, *actor.Stopped:
		k.endTerm()
	case *actor.Terminated:
		if t := k.term; t != nil && t.instance != nil && t.instance.actor.Context.Self().Equal(message.Who) {
			t.stepDown()
		}
	default:
		envelope := &actor.MessageEnvelope{Message: message, Sender: c.Sender()}
		if header := c.MessageHeader(); header != nil && header.Length() > 0 {
			envelope.Header = header.ToMap()
		}
		k.term.forward(unpack(envelope))
	}
}

func (k *keeper) beginTerm() {
	k.endTerm()
	if err := k.actor.Err(); err != nil || !k.Book.Enter() {
		k.warn(err)
		k.actor.Stop()
		return
	}
	k.Terms.Address = addressOf(k.actor)
	t := &term{keeper: k}
	t.stopDrainWatch = poisonOnDrain(k.actor, k.Book, t)
	t.relay = relay{actor: k.actor, lock: &k.Config, rerouted: t.rerouted}
	k.term = t
	t.contend()
}

func (k *keeper) endTerm() {
	t := k.term
	if t == nil {
		return
	}
	defer k.Book.Leave()
	k.term = nil
	t.stopDrainWatch()
	t.alarm.stop()
	t.withdraw()
	t.relay.close()
}

func (k *keeper) warn(err error) {
	if err != nil {
		k.Book.Log(slog.LevelWarn, "singleton cannot contend", slog.String("cause", err.Error()))
	}
}

func (t *term) contend() { t.claim = contend(t.actor, &t.Config, t) }

// withdraw gives up the claim, unless an instance has it: that one releases it when it has stopped.
func (t *term) withdraw() {
	if t.claim != nil && t.instance == nil {
		t.claim.Cancel()
	}
	t.claim = nil
}

func (t *term) granted() {
	if t.claim == nil {
		return
	}
	if t.used = true; t.claim.Err() != nil {
		t.withdraw()
		t.contend()
	} else if t.spawn() {
		for _, envelope := range t.relay.take() {
			t.instance.actor.Post(envelope)
		}
	} else {
		t.stepDown()
	}
}

func (t *term) failed(err error) {
	if t.claim != nil && !errors.Is(err, errs.ErrClosed) { // after ErrClosed the pill is on its way
		t.claim = nil
		t.warn(err)
		t.alarm.set(t.actor, contendPause, t.contend)
	}
}

func (t *term) wanted() {
	if t.instance != nil {
		t.instance.actor.Soon(t.instance.wanted)
	}
}

// spawn starts the instance. Its producer runs here, and a panic in that must not use up the keeper's restarts.
func (t *term) spawn() (ok bool) {
	defer func() {
		if reason := recover(); reason != nil {
			t.Book.Log(slog.LevelError, "singleton cannot start", slog.String("lock", t.name()), slog.Any("reason", reason))
		}
	}()
	g := &guard{Config: t.Config, claim: t.claim, kept: true}
	// A child cannot have a guardian. A router's spawn function would hide from the keeper whether anything runs.
	t.actor.Context.Spawn(t.props.Clone(actor.WithGuardian(nil), actor.WithSpawnFunc(nil),
		owner.Install, actor.WithOnInit(g.attach), actor.WithSenderMiddleware(t.passUp)))
	t.instance, t.lease = g, t.claim.Context()
	return true
}

// passUp gives what the instance sends its parent to the keeper's parent, as if the keeper were not in between.
func (k *keeper) passUp(next actor.SenderFunc) actor.SenderFunc {
	return func(c actor.SenderContext, target *actor.PID, envelope *actor.MessageEnvelope) {
		if own := k.actor.Context; own.Self().Equal(target) {
			target = own.Parent()
			process, _ := own.ActorSystem().ProcessRegistry.Get(target)
			if _, isActor := process.(*actor.ActorProcess); !isActor { // a guardian takes no message
				k.actor.DeadLetter(envelope)
				return
			}
		}
		next(c, target, envelope)
	}
}

// stepDown follows the instance's end.
func (t *term) stepDown() {
	lost := errors.Is(t.claim.Err(), errs.ErrLost)
	t.instance = nil
	switch t.withdraw(); {
	case t.leaving:
		t.handOver()
	case lost:
		t.contend()
	default:
		t.alarm.set(t.actor, contendPause, t.contend)
	}
}

func (t *term) forward(envelope *actor.MessageEnvelope) {
	t.used = true
	switch {
	case t.instance != nil && !t.leaving && t.instance.stage.Load() != leaving && t.lease.Err() == nil:
		t.instance.actor.Post(envelope)
	case t.relay.route() == unreachable && !t.relay.tracker.over:
		bounce(t.actor, envelope)
	default:
		t.relay.add(envelope)
	}
}

// leave is the graceful stop. What comes after the instance's pill waits for the next holder.
func (t *term) leave() {
	if t.leaving {
		return
	}
	t.leaving = true
	if t.instance != nil {
		t.instance.actor.Post(&actor.PoisonPill{})
	} else {
		t.withdraw()
		t.handOver()
	}
}

func (t *term) handOver() {
	if t.alarm.stop(); !t.used {
		t.actor.Stop()
		return
	}
	t.alarm.set(t.actor, successorPatience, t.actor.Stop)
	t.relay.track()
	t.rerouted()
}

func (t *term) rerouted() {
	route := t.relay.route()
	if route == unreachable {
		t.relay.bounceHeld()
	}
	switch {
	case !t.leaving || t.instance != nil || route == unknown:
	case route != served:
		t.actor.Stop()
	case !t.forwarding:
		t.forwarding = true
		t.alarm.set(t.actor, forwardingTime, t.actor.Stop)
	}
}
