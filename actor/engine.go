// Package actor is the engine under package lock: one Proto.Actor actor for each lock in use, and the
// registry that starts and retires them.
//
// It reports through callbacks. Programs use package lock, which turns those into leases and messages.
// This package and its machine are not a stable API.
package actor

import (
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/actor/machine"
	"github.com/actorlock/actorlock/internal/session"
)

// Config is what an Engine needs. Only System may be left out.
type Config struct {
	Sessions *session.Pool
	// System is the user's, to run the lock actors in.
	System *actor.ActorSystem
	// Window is the fairness window.
	Window time.Duration
	// Log must not block.
	Log func(slog.Level, string, ...slog.Attr)
}

// Engine runs the locks of one manager. It is safe for concurrent use.
type Engine struct {
	config     Config
	registry   registry
	spawner    spawner
	lastID     atomic.Uint64
	ownWatches delayLine
	leaving    atomic.Bool // no ticket may linger
}

// New returns an Engine. It does no I/O: the first request opens a session.
func New(config Config) *Engine {
	// A system with metrics keeps a callback for every actor that it has ever spawned.
	if config.System != nil && config.System.Config.MetricsProvider != nil {
		config.System = nil
	}
	return &Engine{config: config}
}

// Hosted reports whether lock actors run in the user's system, where middleware can hold one up.
func (e *Engine) Hosted() bool { return e.config.System != nil }

// InUse reports whether a lock has a request or a ticket here.
func (e *Engine) InUse(name string) bool { return e.registry.has(name) }

// StopLingering lets go of every ticket that has no request, now and from now on.
func (e *Engine) StopLingering() {
	if !e.leaving.Swap(true) {
		for _, a := range e.registry.all() {
			a.send(machine.StopLingering{})
		}
	}
}
