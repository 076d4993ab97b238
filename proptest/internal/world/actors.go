package world

import (
	"context"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/lock"
)

// A job is a message that runs in the actor that gets it, with the world's mutex held.
type job func(actor.Context)

// A worker is a process's actor, through all its restarts.
type worker struct {
	world    *world
	process  *process
	pid      *actor.PID
	requests map[*lock.Request]*request // of this incarnation
	backlog  int
	stopped  bool
}

// workerOf returns a process's worker, which it starts if need be.
func (w *world) workerOf(p *process) *worker {
	if p.worker == nil {
		k := &worker{world: w, process: p}
		k.pid = p.root.Spawn(w.props(p, "worker", actor.PropsFromFunc(k.Receive, p.manager.Owner())))
		p.worker, w.workers = k, append(w.workers, k)
	}
	return p.worker
}

func (k *worker) send(j job) {
	k.backlog++
	k.process.root.Send(k.pid, j)
}

func (k *worker) busy() bool { return k.backlog > 0 && !k.stopped }

func (k *worker) Receive(c actor.Context) {
	w := k.world
	w.mu.Lock()
	defer w.mu.Unlock()
	switch message := c.Message().(type) {
	case *actor.Started:
		k.requests = map[*lock.Request]*request{}
		if k.stopped {
			w.fail(ownership, "%s's worker starts again after Stopped, and nothing would end its requests", k.process.Name)
		}
	case job:
		k.backlog--
		message(c)
	case *lock.Granted:
		if r := k.lookUp(message.Request); r != nil {
			w.granted(r, message.Lease)
		}
	case *lock.Failed:
		if r := k.lookUp(message.Request); r != nil {
			w.refused(r, message.Err)
		}
	case *lock.Lost:
		if r := k.lookUp(message.Request); r != nil {
			w.toldLost(r, message.Err)
		}
	case *actor.Restarting:
		k.abandon()
	case *actor.Stopped:
		k.abandon()
		k.stopped = true
		if k.process.worker == k {
			k.process.worker = nil
		}
	}
}

func (k *worker) lookUp(handle *lock.Request) *request {
	if k.requests[handle] == nil {
		k.world.fail(ownership, "%s's worker got a message about a request that it did not make", k.process.Name)
	}
	return k.requests[handle]
}

// abandon leaves the incarnation's requests to Owner, which must not have ended them yet.
func (k *worker) abandon() {
	for _, r := range k.requests {
		if r.holding() {
			k.world.reach("an actor ends while it holds")
			k.world.checkNotReleased(r.hold)
		}
		r.over = true
	}
}

// inActor makes a request in a process's worker.
func (w *world) inActor(t terms, style string, start func(actor.Context, *request) *lock.Request) {
	k := w.workerOf(t.process)
	k.send(func(c actor.Context) {
		r := w.newRequest(t, style)
		handle := start(c, r)
		r.latest = time.Now()
		k.requests[handle] = r
		r.cancel = func() {
			k.send(func(actor.Context) {
				r.cancelled, r.over = true, r.over || r.grants > 0
				handle.Cancel()
			})
		}
		r.release = r.cancel
	})
}

func (w *world) request(t terms, _ chooser) {
	w.inActor(t, "Request", func(c actor.Context, r *request) *lock.Request {
		return r.manager.RequestAll(c, t.names, t.options()...)
	})
}

func (w *world) requestFunc(t terms, _ chooser) {
	w.inActor(t, "RequestFunc", func(c actor.Context, r *request) *lock.Request {
		return r.manager.RequestAllFunc(c, t.names, func(lease *lock.Lease, err error) {
			w.mu.Lock()
			defer w.mu.Unlock()
			if err != nil {
				w.refused(r, err)
				return
			}
			w.granted(r, lease)
			r.over = true
		}, t.options()...)
	})
}

const actorsOwnBug = "the actor has a bug"

// disturb picks a job that an actor may not survive.
func (w *world) disturb(choose chooser, whom string) job {
	quit, crash := choose.oneIn(2, "quit"), choose.oneIn(2, "panic")
	w.Tell("%s is sent a job (stops itself: %v, panics: %v)", whom, quit, crash)
	return func(c actor.Context) {
		if quit {
			c.Stop(c.Self())
		}
		if crash {
			panic(actorsOwnBug)
		}
	}
}

func (w *world) disturbWorker(choose chooser) {
	withOne(choose, w.contenders, func(p *process) bool { return running(p) && p.worker != nil }, func(p *process) {
		if choose.oneIn(4, "stop") {
			w.Tell("%s's worker is stopped", p.Name)
			stopWorker(p)
		} else {
			p.worker.send(w.disturb(choose, p.Name+"'s worker"))
		}
	})
}

func stopWorker(p *process) {
	if p.worker != nil {
		p.root.Stop(p.worker.pid)
		p.worker = nil
	}
}

func (w *world) startSingleton(choose chooser) {
	// A keeper that disagrees about permits tries again for ever, and the world would never come to rest.
	suitable := func(name string) bool {
		return !slices.ContainsFunc(w.usage[name], func(m backend.Mode) bool { return m.Permits > 0 })
	}
	withOne(choose, w.locks, suitable, func(name string) {
		withOne(choose, w.contenders, running, func(p *process) {
			w.Tell("%s starts a singleton", p.Name)
			t := terms{process: p, names: []string{name}}
			if choose.oneIn(3, "blocking") {
				w.block(w.newRequest(t, "RunSingleton"), func(ctx context.Context, m *manager, work work) error {
					return m.RunSingleton(ctx, name, work)
				})
			} else {
				w.startKeeper(w.newRequest(t, "Singleton"))
			}
		})
	})
}

func (w *world) startKeeper(r *request) {
	p := r.process
	instance := w.props(p, "instance of "+r.String(), actor.PropsFromFunc(func(c actor.Context) {
		w.locked(func() { w.receiveAsInstance(r, c) })
	}))
	props, err := r.manager.Singleton(r.names[0], instance)
	if err != nil {
		panic(err)
	}
	noteEnd := actor.WithReceiverMiddleware(func(next actor.ReceiverFunc) actor.ReceiverFunc {
		return func(c actor.ReceiverContext, envelope *actor.MessageEnvelope) {
			next(c, envelope)
			if _, stopped := envelope.Message.(*actor.Stopped); stopped {
				w.locked(func() { w.keeperStopped(r) })
			}
		}
	})
	r.keeper = p.root.Spawn(w.props(p, "keeper "+r.String(), props.Configure(noteEnd)))
	r.cancel = func() {
		r.cancelled = true
		p.root.Stop(r.keeper)
	}
	r.release = r.cancel
}

func (w *world) receiveAsInstance(r *request, c actor.Context) {
	lease := lock.LeaseOf(c)
	switch message := c.Message().(type) {
	case *actor.Started:
		switch {
		case lease == nil:
			w.fail(ownership, "%v's instance starts without a lease", r)
		case r.hold == nil:
			w.granted(r, lease)
		case r.hold.lease != lease:
			w.fail(ownership, "%v runs two instances at once", r)
		}
	case job:
		// On a real clock the lease could end between the gate and this line.
		if err := lease.Err(); err != nil && w.Fake != nil {
			w.fail(ownership, "%v's instance works without its lease: %v", r, err)
		}
		message(c)
	case *actor.Stopped:
		if r.hold != nil {
			w.Note("%v's instance has stopped", r)
			w.checkNotReleased(r.hold)
		}
		r.hold = nil
	}
}

func (w *world) keeperStopped(r *request) {
	r.over = true
	if !r.cancelled && !r.manager.closed {
		w.fail(progress, "%v's keeper stopped by itself", r)
	}
}

func (w *world) disturbSingleton(choose chooser) {
	withOne(choose, w.requests, func(r *request) bool { return r.keeper != nil && r.holding() && running(r.process) }, func(r *request) {
		r.process.root.Send(r.keeper, w.disturb(choose, r.String()+"'s instance"))
	})
}

func (w *world) checkNotReleased(h *hold) {
	if errors.Is(h.lease.Err(), lock.ErrReleased) {
		w.fail(ownership, "%v was released before its actor had stopped", h)
	}
}
