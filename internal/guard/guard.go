// Package guard runs an actor only while it holds a lock. A guard does that for one actor. A keeper starts a guarded
// actor each time that it gets its lock, and meanwhile relays messages to whoever has it.
package guard

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/claim"
	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/hook"
	"github.com/actorlock/actorlock/internal/observe"
	"github.com/actorlock/actorlock/internal/owner"
)

// Config says which lock an actor needs.
type Config struct {
	Book     *claim.Book
	Observer *observe.Observer
	Terms    claim.Terms // checked
	Word     owner.Wording
	// Err, if not nil, is why no guard can be made of the rest. The actor then reports it, and stops.
	Err error
}

func (c *Config) name() string { return c.Terms.Names[0] }

// checkExclusive refuses terms that would let several actors run.
func (c *Config) checkExclusive() error {
	if c.Terms.Mode == (backend.Mode{}) {
		return nil
	}
	return errs.ForLock(c.name(), errors.Errorf("a grain needs the exclusive lock, not %v", c.Terms.Mode))
}

// A guard is the gate of an actor that works only under its lease. Only that actor changes it.
type guard struct {
	Config
	actor *hook.Actor
	// claim is set from the start for a keeper's instance. It no longer changes once the guard works.
	claim   *claim.Claim
	stage   atomic.Int32
	backlog relay

	nameOf  func(actor.Context) (string, error) // only if it is reachable
	kept    bool                                // it is a keeper's instance
	entered bool                                // Close and Drain wait for it
	running bool                                // this incarnation has had Started
	// These are set once it works.
	stopLossWatch  func() bool
	stopDrainWatch func()
}

// The stages of a guard, in their order.
const (
	spawned int32 = iota
	waiting
	working
	leaving
)

// Option guards every actor of the Props.
func Option(config Config) actor.PropsOption {
	return func(props *actor.Props) {
		props.Configure(owner.Install, actor.WithOnInit(func(c actor.Context) { (&guard{Config: config}).attach(c) }))
	}
}

// Reachable goes after Option. It has each actor take the lock that name gives it, and put its address in the ticket.
// While another such actor holds the lock, messages go on to that one.
func Reachable(name func(actor.Context) (string, error)) actor.PropsOption {
	return func(props *actor.Props) {
		props.Configure(actor.WithReceiverMiddleware(reachable), actor.WithOnInit(func(c actor.Context) { hook.Of(c).Gate.(*guard).nameOf = name }))
	}
}

// IsReachable reports whether Reachable has been applied to props.
func IsReachable(props *actor.Props) bool { return hook.Uses(props, reachable) }

// reachable is only a mark, which lasts when the Props are cloned.
func reachable(next actor.ReceiverFunc) actor.ReceiverFunc { return next }

func (g *guard) attach(c actor.Context) {
	g.actor = hook.Of(c)
	g.backlog.actor = g.actor
	if g.actor.Gate == nil {
		g.actor.Books = append(g.actor.Books, g.Book)
	} else if other, ok := g.actor.Gate.(*guard); !ok || other.Book != g.Book || !slices.Equal(other.Terms.Names, g.Terms.Names) {
		g.Err = errors.New("an actor can have only one guard")
	}
	g.actor.Gate = g
}

// ClaimOf returns the claim of a guarded actor that has started, or nil.
func ClaimOf(c actor.Context) *claim.Claim {
	if a := hook.Of(c); a != nil {
		if g, ok := a.Gate.(*guard); ok && g.running {
			return g.claim
		}
	}
	return nil
}

// Open implements hook.Gate. It may be called from any goroutine.
func (g *guard) Open() bool { return g.stage.Load() == working && g.claim.Err() == nil }

// Screen implements hook.Gate. It answers a probe at once, as the actor may be waiting for the one that asks.
func (g *guard) Screen(message any) any {
	if isProbe(message) && g.Open() {
		answerProbe(g.actor, message)
		return nil
	}
	return message
}

// Admit implements hook.Gate.
func (g *guard) Admit(envelope *actor.MessageEnvelope) bool {
	switch envelope.Message.(type) {
	case *actor.Started:
		if g.stage.Load() == spawned {
			g.begin()
		}
		if g.running = g.Open(); !g.running && g.stage.Load() != waiting {
			g.stop()
		}
		return g.running
	case *actor.Stopping, *actor.Stopped, *actor.Restarting:
		if g.actor.Stopping() {
			g.stage.Store(leaving)
		}
		return g.running
	case *actor.Terminated:
		return g.running && (g.actor.Stopping() || g.Open())
	case *actor.PoisonPill:
		if !g.Open() {
			g.stop()
		}
		return g.Open()
	}
	switch {
	case g.stage.Load() == waiting:
		g.backlog.add(envelope)
	case !g.Open():
		bounce(g.actor, envelope)
	case isProbe(envelope):
		answerProbe(g.actor, envelope)
	default:
		return true
	}
	return false
}

func (g *guard) begin() {
	err := errs.Both(g.Err, g.actor.Err())
	if err == nil && g.nameOf != nil {
		err = g.becomeReachable()
	}
	if err != nil {
		g.refuse(err)
		return
	}
	switch g.entered = g.Book.Enter(); {
	case !g.entered:
	case g.kept:
		g.work()
	default:
		g.stage.Store(waiting)
		g.contend()
	}
}

func (g *guard) becomeReachable() error {
	name, err := g.nameOf(g.actor.Context)
	if err != nil {
		return err
	}
	g.Terms.Names, g.Terms.Address = []string{name}, addressOf(g.actor)
	// Only then is there a holder to look for, so an activation that meets no rival costs no more than its ticket.
	g.Terms.Blocked = func() {
		g.actor.Soon(func() {
			g.backlog.lock = &g.Config
			g.backlog.trackAfresh()
		})
	}
	return errs.Both(claim.CheckName(name), g.checkExclusive())
}

func (g *guard) contend() { g.claim = contend(g.actor, &g.Config, g) }

func (g *guard) granted() {
	switch {
	case g.stage.Load() != waiting:
	case g.claim.Err() != nil: // lost on its way here, so nothing has run yet
		g.claim.Release()
		g.contend()
	default:
		g.work()
		for _, envelope := range g.backlog.take() {
			g.actor.Next(func() { g.actor.Handle(envelope) })
		}
		g.actor.Handle(&actor.Started{})
	}
}

func (g *guard) failed(err error) {
	if g.stage.Load() == waiting {
		g.refuse(err)
		g.stop()
	}
}

func (g *guard) wanted(message any) {
	if g.Open() {
		g.actor.Handle(message)
	}
}

// refuse goes to the actor system's log, where its users look for the reason why an actor has stopped.
func (g *guard) refuse(err error) {
	if c := g.actor.Context; !errors.Is(err, errs.ErrClosed) {
		c.Logger().Warn("guarded actor cannot start", slog.Any("self", c.Self()), slog.String("cause", err.Error()))
	}
}

func (g *guard) work() {
	g.stage.Store(working)
	g.actor.Tenant.(*owner.Owner).Working.Add(1)
	g.stopLossWatch = context.AfterFunc(g.claim.Context(), g.actor.Stop)
	if !g.kept { // a keeper first has to stop sending to it
		g.stopDrainWatch = g.Book.OnDrain(g.actor.Poison)
	}
}

func (g *guard) stop() {
	g.stage.Store(leaving)
	g.actor.Stop()
}

// Stopped implements hook.Gate.
func (g *guard) Stopped() {
	if g.entered {
		defer g.Book.Leave()
	}
	if g.stopLossWatch != nil {
		g.stopLossWatch()
	}
	if g.stopDrainWatch != nil {
		g.stopDrainWatch()
	}
	if g.claim != nil {
		g.claim.Cancel()
	}
	g.backlog.close()
}
