package world

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/lock"
)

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
				return
			}
			r := w.newRequest(t, "Singleton")
			props, err := r.manager.Singleton(name, w.guardedProps(r))
			if err != nil {
				panic(err)
			}
			w.spawnGuarded(r, w.props(p, "keeper "+r.String(), props), choose)
		})
	})
}

func (w *world) startGuard(choose chooser) {
	withOne(choose, w.contenders, running, func(p *process) {
		w.Tell("%s starts a guarded actor", p.Name)
		name := w.anyLock(choose)
		t := terms{process: p, names: []string{name}, mode: pick(choose, "mode", w.usage[name]...), wants: w.extras && choose.oneIn(2, "wanted")}
		r := w.newRequest(t, "Guard")
		w.spawnGuarded(r, w.guardedProps(r).Configure(r.manager.Guard(name, t.options()...)), choose)
	})
}

func (w *world) guardedProps(r *request) *actor.Props {
	return w.props(r.process, "actor "+r.String(), actor.PropsFromFunc(func(c actor.Context) {
		w.locked(func() { w.receiveGuarded(r, c) })
	}))
}

func (w *world) spawnGuarded(r *request, props *actor.Props, choose chooser) {
	root, gently := r.process.root, choose.oneIn(2, "end it with poison")
	r.pid = root.Spawn(props)
	r.cancel = func() {
		if r.cancelled = true; gently {
			w.mayFollow(r)
			root.Poison(r.pid)
		} else {
			root.Stop(r.pid)
		}
	}
	r.release = r.cancel
}

// mayFollow allows a keeper to look for the holder, which it needs to pass messages on.
func (w *world) mayFollow(r *request) {
	if r.style == "Singleton" {
		w.recorder.guarded(func() { r.process.follows[r.names[0]], r.process.looksOut[r.names[0]] = true, true })
	}
}

// receiveGuarded is a guarded actor, or a singleton's instance.
func (w *world) receiveGuarded(r *request, c actor.Context) {
	lease := lock.LeaseOf(c)
	switch message := c.Message().(type) {
	case *actor.Started:
		switch {
		case lease == nil:
			w.fail(ownership, "%v's actor starts without a lease", r)
		case r.hold == nil:
			w.granted(r, lease)
			w.workInMessage(r.process, false, r.hold)
		case r.hold.lease != lease:
			w.fail(ownership, "%v runs two instances at once", r)
		}
	case *lock.Wanted:
		w.toldWanted(r)
	case *letter:
		message.outcomes.Add(1)
		w.reach("a guarded actor's message is handled")
		// On a real clock the lease could end between the gate and this line, and so it could outside the simulator.
		if err := lease.Err(); err != nil && w.scheduler != nil {
			w.fail(ownership, "%v's actor works without its lease: %v", r, err)
		}
		r.disturbed = true
		w.workInMessage(r.process, message.slow, r.hold)
		message.job(c)
	case *actor.Stopped, *actor.Restarting:
		// An actor whose lease has ended does not start again, and then gets no Stopped.
		if _, restarting := message.(*actor.Restarting); restarting && lease.Err() == nil {
			return
		}
		if r.hold != nil {
			w.Note("%v's actor has stopped", r)
			w.checkNotReleased(r.hold)
		}
		r.hold, r.over = nil, r.style == "Guard"
		if r.over && !r.cancelled && !r.disturbed && !r.manager.stopping && !w.mayLose(r) {
			w.fail(progress, "%v stopped by itself", r)
		}
	}
}

// noticeStoppedActors ends the requests of keepers, and of guards that never started and so got no Stopped.
func (w *world) noticeStoppedActors() {
	for _, r := range filter(w.requests, func(r *request) bool { return r.pid != nil && !r.over }) {
		if _, alive := r.process.root.ActorSystem().ProcessRegistry.GetLocal(r.pid.Id); alive {
			continue
		}
		r.over = true
		// A guard that has started is judged when it gets Stopped, which may be just after this.
		mayFail := r.style == "Guard" && (r.grants > 0 || w.harmed(r) || w.disagrees(r) || w.limit > 0 && r.mode != exclusive)
		if !r.cancelled && !r.manager.stopping && !mayFail {
			w.fail(progress, "%v's actor stopped by itself", r)
		}
	}
}

// A letter is a job for a guard or a keeper, which must be handled or become a dead letter.
type letter struct {
	job
	slow     bool
	outcomes atomic.Int32
}

func (w *world) disturbGuarded(choose chooser) {
	withOne(choose, w.requests, func(r *request) bool { return r.pid != nil && !r.over && running(r.process) }, func(r *request) {
		l := &letter{job: w.disturb(choose, r.String()+"'s actor"), slow: choose.oneIn(2, "slow")}
		w.letters = append(w.letters, l)
		w.mayFollow(r)
		r.process.root.Send(r.pid, l)
	})
}

func (w *world) countDeadLetters(p *process) {
	stream := p.root.ActorSystem().EventStream
	subscription := stream.Subscribe(func(event any) {
		if dead, ok := event.(*actor.DeadLetterEvent); ok {
			if l, ok := dead.Message.(*letter); ok {
				l.outcomes.Add(1)
				w.reach("a guarded actor's message is a dead letter")
			}
		}
	})
	w.cleanUps = append(w.cleanUps, func() { stream.Unsubscribe(subscription) })
}

func (w *world) allDelivered() bool {
	return !slices.ContainsFunc(w.letters, func(l *letter) bool { return l.outcomes.Load() != 1 })
}
