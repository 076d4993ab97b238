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
			a.Gate, a.Books = &keeper{Config: config, props: props, actor: a}, append(a.Books, config.Book)
		}))
}

// A keeper is its actor's gate as well, so it lasts through a restart.
type keeper struct {
	Config
	props *actor.Props
	actor *hook.Actor

	// life is nil until the actor has started, and once it has begun to stop or restart.
	life *life
	// entered says that Close and Drain wait for it, until it has stopped for good.
	entered bool
}

// A life is one incarnation of a keeper.
type life struct {
	*keeper
	claim    *claim.Claim // nil between two
	instance *guard
	lease    context.Context // the instance's; asking it is cheaper than reading the clock, which the instance does anyway
	relay    relay
	alarm    alarm // ends a pause, or the forwarding

	stopDrainWatch func()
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
		if k.life != nil {
			k.life.leave()
		}
		return k.life == nil && !k.actor.Stopping()
	}
	switch {
	case k.life == nil, isProbe(envelope) && k.life.leaving:
		bounce(k.actor, unpack(envelope))
	case isProbe(envelope):
		k.life.relay.trackAfresh() // the lock has come here, so an older route would send messages back
		answerProbe(k.actor, envelope)
	default:
		if _, automatic := envelope.Message.(actor.AutoRespond); !automatic {
			return true
		}
		k.life.forward(envelope) // Proto.Actor would answer it for the keeper too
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
func (k *keeper) Stopped() {
	if k.endLife(); k.entered {
		k.Book.Leave()
	}
}

func (k *keeper) receive(c actor.Context) {
	switch message := c.Message().(type) {
	case *actor.Started:
		k.beginLife()
	case *actor.Stopping, *actor.Restarting, *actor.Stopped:
		k.endLife()
	case *actor.Terminated:
		if l := k.life; l != nil && l.instance != nil && l.instance.actor.Context.Self().Equal(message.Who) {
			l.stepDown()
		}
	default:
		envelope := &actor.MessageEnvelope{Message: message, Sender: c.Sender()}
		if header := c.MessageHeader(); header != nil && header.Length() > 0 {
			envelope.Header = header.ToMap()
		}
		k.life.forward(unpack(envelope))
	}
}

func (k *keeper) beginLife() {
	k.endLife()
	err := k.actor.Err()
	if k.entered = k.entered || err == nil && k.Book.Enter(); !k.entered {
		k.warn(err)
		k.actor.Stop()
		return
	}
	k.Terms.Address = addressOf(k.actor)
	l := &life{keeper: k, stopDrainWatch: k.Book.OnDrain(k.actor.Poison)}
	l.relay = relay{actor: k.actor, lock: &k.Config, rerouted: l.rerouted}
	k.life = l
	l.contend()
}

func (k *keeper) endLife() {
	l := k.life
	if l == nil {
		return
	}
	k.life = nil
	l.stopDrainWatch()
	l.alarm.stop()
	l.withdraw()
	l.relay.close()
}

func (k *keeper) warn(err error) {
	if err != nil {
		k.Book.Log(slog.LevelWarn, "singleton cannot contend", slog.String("cause", err.Error()))
	}
}

func (l *life) contend() { l.claim = contend(l.actor, &l.Config, l) }

// withdraw gives up the claim, unless an instance has it: that one releases it when it has stopped.
func (l *life) withdraw() {
	if l.claim != nil && l.instance == nil {
		l.claim.Cancel()
	}
	l.claim = nil
}

func (l *life) granted() {
	if l.claim == nil {
		return
	}
	if l.used = true; l.claim.Err() != nil {
		l.withdraw()
		l.contend()
	} else if l.spawn() {
		for _, envelope := range l.relay.take() {
			l.instance.actor.Post(envelope)
		}
	} else {
		l.stepDown()
	}
}

func (l *life) failed(err error) {
	if l.claim != nil && !errors.Is(err, errs.ErrClosed) { // after ErrClosed the pill is on its way
		l.claim = nil
		l.warn(err)
		l.alarm.set(l.actor, contendPause, l.contend)
	}
}

func (l *life) wanted(message any) {
	if g := l.instance; g != nil && !l.leaving {
		g.actor.Soon(func() { g.wanted(message) })
	}
}

// spawn starts the instance. Its producer runs here, and a panic in that must not use up the keeper's restarts.
func (l *life) spawn() (ok bool) {
	defer func() {
		if reason := recover(); reason != nil {
			l.Book.Log(slog.LevelError, "singleton cannot start", slog.String("lock", l.name()), slog.Any("reason", reason))
		}
	}()
	g := &guard{Config: l.Config, claim: l.claim, kept: true}
	// A child cannot have a guardian. A router's spawn function would hide from the keeper whether anything runs.
	l.actor.Context.Spawn(l.props.Clone(actor.WithGuardian(nil), actor.WithSpawnFunc(nil),
		owner.Install, actor.WithOnInit(g.attach), actor.WithSenderMiddleware(l.passUp)))
	l.instance, l.lease = g, l.claim.Context()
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
func (l *life) stepDown() {
	lost := errors.Is(l.claim.Err(), errs.ErrLost)
	l.instance = nil
	switch l.withdraw(); {
	case l.leaving:
		l.handOver()
	case lost:
		l.contend()
	default:
		l.alarm.set(l.actor, contendPause, l.contend)
	}
}

func (l *life) forward(envelope *actor.MessageEnvelope) {
	l.used = true
	switch {
	case l.instance != nil && !l.leaving && l.instance.stage.Load() != leaving && l.lease.Err() == nil:
		l.instance.actor.Post(envelope)
	case l.relay.route() == unreachable && !l.relay.tracker.over:
		bounce(l.actor, envelope)
	default:
		l.relay.add(envelope)
	}
}

// leave is the graceful stop. What comes after the instance's pill waits for the next holder.
func (l *life) leave() {
	if l.leaving {
		return
	}
	l.leaving = true
	if l.instance != nil {
		l.instance.actor.Poison()
	} else {
		l.withdraw()
		l.handOver()
	}
}

func (l *life) handOver() {
	if l.alarm.stop(); !l.used {
		l.actor.Stop()
		return
	}
	l.alarm.set(l.actor, successorPatience, l.actor.Stop)
	l.relay.track()
	l.rerouted()
}

func (l *life) rerouted() {
	route := l.relay.route()
	if route == unreachable {
		l.relay.bounceHeld()
	}
	switch {
	case !l.leaving || l.instance != nil || route == unknown:
	case route != served:
		l.actor.Stop()
	case !l.forwarding:
		l.forwarding = true
		l.alarm.set(l.actor, forwardingTime, l.actor.Stop)
	}
}
