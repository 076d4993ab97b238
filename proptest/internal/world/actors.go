package world

import (
	"maps"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/pkg/errors"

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
	case *lock.Wanted:
		if r := k.lookUp(message.Request); r != nil {
			w.toldWanted(r)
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

func (w *world) requestFunc(t terms, choose chooser) {
	slow := choose.oneIn(2, "slow")
	t.wants = false
	w.inActor(t, "RequestFunc", func(c actor.Context, r *request) *lock.Request {
		return r.manager.RequestAllFunc(c, t.names, func(lease *lock.Lease, err error) {
			w.mu.Lock()
			defer w.mu.Unlock()
			if err != nil {
				w.refused(r, err)
				return
			}
			w.granted(r, lease)
			w.workInMessage(t.process, slow, r.hold)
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

// occupyWorker gives a worker a message that takes until an action ends it, under whatever leases it has by then.
func (w *world) occupyWorker(choose chooser) {
	withOne(choose, w.contenders, func(p *process) bool { return running(p) && p.worker != nil }, w.occupy)
}

func (w *world) occupy(p *process) {
	w.Tell("%s's worker is sent a slow job", p.Name)
	k := w.workerOf(p)
	k.send(func(actor.Context) {
		mine := slices.Collect(maps.Values(k.requests))
		w.workInMessage(p, true, filter(w.holds, func(h *hold) bool { return slices.Contains(mine, h.request) })...)
	})
}

func stopWorker(p *process) {
	if p.worker != nil {
		p.root.Stop(p.worker.pid)
		p.worker = nil
	}
}

func (w *world) checkNotReleased(h *hold) {
	if errors.Is(h.lease.Err(), lock.ErrReleased) {
		w.fail(ownership, "%v was released before its actor had stopped", h)
	}
}
