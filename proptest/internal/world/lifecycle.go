package world

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/pkg/errors"

	engine "github.com/actorlock/actorlock/actor"
	"github.com/actorlock/actorlock/lock"
)

// hostFor returns the process's actor system with middleware for one manager's lock actors. It counts them, and in the
// simulator it holds back each of their messages until the scheduler lets it go.
func (w *world) hostFor(m *manager) *actor.ActorSystem {
	host := *m.process.root.ActorSystem()
	host.Root = m.process.root.Copy().WithSpawnMiddleware(func(next actor.SpawnFunc) actor.SpawnFunc {
		return func(system *actor.ActorSystem, id string, props *actor.Props, parent actor.SpawnerContext) (*actor.PID, error) {
			return next(system, id, props.Configure(actor.WithReceiverMiddleware(w.lockActorMiddleware(m))), parent)
		}
	})
	return &host
}

func (w *world) lockActorMiddleware(m *manager) actor.ReceiverMiddleware {
	var name string
	return func(next actor.ReceiverFunc) actor.ReceiverFunc {
		return func(c actor.ReceiverContext, envelope *actor.MessageEnvelope) {
			switch message := envelope.Message.(type) {
			case *actor.Started:
				m.lockActors.Add(1)
			case *actor.Stopping:
			case *actor.Stopped:
				m.lockActors.Add(-1)
			default:
				if request, ok := message.(*engine.Request); ok {
					name = request.Name
				}
				if w.scheduler != nil {
					m.heldBack.Add(1)
					m.process.Await(fmt.Sprint("runs the actor of ", name, " in manager ", m.number), 0, func() {
						w.Tell("%s's lock actor for %s gets %T", m.process.Name, name, message)
					})
					m.heldBack.Add(-1)
					m.inLockActor.Store(true)
					defer m.inLockActor.Store(false)
				}
			}
			next(c, envelope)
		}
	}
}

func (w *world) ready(choose chooser) { withOne(choose, w.processes(), running, w.askIfReady) }

// askIfReady may open a session. In the simulator, anything can happen before the backend's Open returns.
func (w *world) askIfReady(p *process) {
	w.Tell("%s asks if its manager is ready", p.Name)
	m, refuse := p.manager, p.manager.stopping
	m.openWaits.Store(true)
	defer m.openWaits.Store(false)
	w.spawn(func() {
		err := m.Ready(w.ctx)
		w.mu.Lock()
		defer w.mu.Unlock()
		switch {
		case err == nil && refuse && w.Fake != nil:
			w.fail(shutdown, "%s's manager is ready after it was shut down", p.Name)
		case err == nil:
			w.reach("Ready succeeds")
		default:
			w.reach("Ready is refused")
			w.checkObserverError(m, err)
		}
	})
	w.mu.Unlock()
	defer w.mu.Lock()
	w.settle()
}

// closeWhileOpening closes a manager that has had no session, straight after a call that opens one.
func (w *world) closeWhileOpening(choose chooser) {
	unused := func(p *process) (unused bool) {
		w.recorder.guarded(func() { unused = len(p.manager.sessions) == 0 })
		return unused && running(p)
	}
	withOne(choose, w.processes(), unused, func(p *process) {
		w.askIfReady(p)
		w.Tell("%s closes its manager", p.Name)
		w.closeManager(p.manager, time.Hour)
		w.replaceManager(p)
	})
}

func (w *world) closeOne(choose chooser) { w.shutDownOne(choose, "closes", w.closeManager) }
func (w *world) drainOne(choose chooser) { w.shutDownOne(choose, "drains", w.drainManager) }

// shutDownOne does not wait for the manager. Unless that is replaced at once, the process's next calls go to it.
func (w *world) shutDownOne(choose chooser, verb string, shutDown func(*manager, time.Duration)) {
	withOne(choose, slices.Concat(w.contenders, w.processes()), running, func(p *process) {
		patience := pick(choose, "patience", time.Hour, 0, 50*time.Millisecond)
		w.Tell("%s %s its manager, waiting up to %v", p.Name, verb, patience)
		if shutDown(p.manager, patience); choose.oneIn(2, "replace it") {
			w.replaceManager(p)
		}
	})
}

func (w *world) replaceManager(p *process) {
	w.Note("%s makes another manager", p.Name)
	w.startManager(p, p.manager.hosted)
}

func (w *world) closeManager(m *manager, patience time.Duration) {
	m.closed = true
	w.stopManager(m, patience, func(ctx context.Context) { _ = m.Close(ctx) }) // an outage or running work may cut it short
}

func (w *world) drainManager(m *manager, patience time.Duration) {
	w.stopManager(m, patience, func(ctx context.Context) {
		err := m.Drain(ctx)
		w.mu.Lock()
		defer w.mu.Unlock()
		switch {
		case err == nil:
			w.reach("Drain finishes")
			goesOn := func(h *hold) bool {
				return h.manager == m && (h.lease.Err() == nil || h.working && !w.harmed(h.request))
			}
			if left := filter(w.holds, goesOn); len(left) > 0 {
				w.fail(shutdown, "Drain has returned, but %v go on", left)
			}
		case ctx.Err() == nil && !errors.Is(err, lock.ErrUnavailable):
			w.fail(shutdown, "Drain fails for no reason: %v", err)
		}
	})
}

func (w *world) stopManager(m *manager, patience time.Duration, stop func(context.Context)) {
	m.stopping = true
	for _, r := range filter(w.requests, func(r *request) bool { return r.manager == m && !r.over }) {
		w.mayFollow(r)
	}
	w.spawn(func() {
		ctx, cancel := context.WithTimeout(w.ctx, patience)
		defer cancel()
		stop(ctx)
	})
}
