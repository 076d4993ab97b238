package world

import (
	"slices"
	"time"

	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/memfake"
)

// finish heals everything, demands that every waiter is served and nothing is left, and judges the history.
func (w *world) finish() {
	w.healAll()
	served := w.serveAll()
	w.locked(w.stopFollowing)
	if served {
		w.checkIdle()
	}
	w.locked(w.checkHistory)
	w.tearDown()
	if w.Fake != nil && w.Fake.Counts() != (memfake.Counts{}) {
		w.fail(goodGuest, "after Close the store has %+v", w.Fake.Counts())
	}
}

// rest runs a world on the fake until every timer that the library sets has had its time, to no effect.
func (w *world) rest() {
	const longestTimer = 1100 * time.Millisecond
	for range 50 {
		w.scheduler.drain()
		before := w.recorder.callCount()
		time.Sleep(longestTimer)
		w.settle()
		if !w.scheduler.drain() && w.recorder.callCount() == before {
			return
		}
	}
	w.fail(oneWakeUp, "the managers keep calling the backend though nothing changes")
}

// await reports whether something comes about with no further action. holds runs with the world's mutex held.
func (w *world) await(holds func() bool) bool {
	check := func() (ok bool) {
		w.locked(func() {
			w.noticeStoppedActors()
			ok = holds()
		})
		return ok
	}
	if w.Fake == nil {
		return testenv.Eventually(check)
	}
	w.rest()
	return check()
}

// serveAll lets the holders go one at a time, the latest first so that permits return out of order.
func (w *world) serveAll() bool {
	var released *hold
	for satOut := false; ; {
		var holder *request
		var waiters []*request
		moved := w.await(func() bool {
			holder, waiters = nil, filter(w.requests, (*request).waiting)
			for _, r := range filter(w.requests, (*request).holding) {
				holder = r
			}
			return holder != nil || len(waiters) == 0 && !slices.ContainsFunc(w.workers, (*worker).busy)
		})
		if w.scheduler.spins() {
			return false
		}
		if !moved && !satOut && slices.ContainsFunc(waiters, w.mayWaitOutLinger) {
			time.Sleep(longLinger)
			satOut = true
			continue
		}
		satOut = false
		if !moved {
			w.fail(progress, "%v wait for ever, though nobody holds", waiters)
		}
		if holder == nil {
			return moved
		}
		var stuck bool
		w.locked(func() {
			if w.Fake != nil {
				w.checkAtRest()
			}
			if stuck = w.Fake != nil && holder.hold == released; stuck {
				w.fail(progress, "%v never lets go", released)
			} else if holder.holding() {
				released = holder.hold
				w.release(holder)
			}
		})
		if stuck {
			return false
		}
		w.settle()
	}
}

// mayWaitOutLinger reports whether a waiter's ticket may have been deleted. The waiter finds out only when the ticket
// ahead goes, and a lingering one sees nobody to make way for.
func (w *world) mayWaitOutLinger(r *request) bool {
	return w.extras && w.Fake != nil && slices.ContainsFunc(r.names, func(name string) bool { return w.recorder.anyBroken(r.manager, name) })
}

// checkAtRest demands that all news has arrived: of losses, of leaders, and of room for a waiter.
func (w *world) checkAtRest() {
	w.checkFollower()
	if tries := filter(w.requests, func(r *request) bool { return r.try && r.waiting() }); len(tries) > 0 {
		w.fail(progress, "%v are tries, but wait", tries)
	}
	holders := filter(w.requests, (*request).holding)
	for _, r := range holders {
		switch lost := r.hold.lease.Err() != nil; {
		case !lost && slices.ContainsFunc(r.names, func(name string) bool { return !w.onStore(w.recorder.state(r.hold.tickets[name]).key) }):
			w.fail(lossSignal, "%v is still valid, though its ticket was deleted over a second ago", r.hold)
		case lost && (r.style == "Request" || r.pid != nil):
			w.fail(lossSignal, "%v has ended, but its actor goes on", r.hold)
		}
	}
	if w.inspecting {
		w.fail(progress, "the operator's call never returns")
	}
	w.checkWanted()
	for _, name := range w.locks {
		on := func(r *request) bool { return !r.over && slices.Contains(r.names, name) }
		// A request for several locks may have this one with no valid lease to show for it.
		if slices.ContainsFunc(w.requests, func(r *request) bool {
			return on(r) && len(r.names) > 1 && (r.hold == nil || r.hold.lease.Err() != nil)
		}) {
			continue
		}
		valid := filter(w.holds, func(h *hold) bool { return h.covers(name) && (h.lease.Err() == nil || h.working && h.manager.closed) })
		waiters := filter(w.requests, func(r *request) bool { return on(r) && r.waiting() })
		if len(waiters) > 0 && !slices.ContainsFunc(waiters, func(r *request) bool { return blocked(r.mode, valid) || w.mayWaitOutLinger(r) }) {
			w.fail(progress, "%v sleep, though %s has room beside %v", waiters, name, valid)
		}
	}
}

// checkIdle demands that managers which are still open keep nothing, and find every lock free.
func (w *world) checkIdle() {
	if w.extras && w.Fake != nil {
		time.Sleep(longLinger)
	}
	var names []string
	var err error
	empty := func() bool {
		w.call(func() { names, err = w.operator.manager.Locks(w.ctx, "") })
		return err == nil && len(names) == 0
	}
	if !w.await(func() bool { return w.following == nil && !w.inspecting }) {
		w.fail(progress, "an observer never returns")
	}
	if w.Fake == nil && !testenv.Eventually(empty) || w.Fake != nil && !empty() {
		w.fail(noOrphans, "tickets are left in %q (%v)", names, err)
		return
	}
	if w.Fake == nil {
		return // the rest needs a world that is known to be at rest
	}
	if left := w.Fake.Counts(); left.Tickets+left.Watches > 0 {
		w.fail(goodGuest, "with no lock in use, the store has %+v", left)
	}
	for _, m := range w.managers {
		if n := m.lockActors.Load(); n > 0 {
			w.fail(goodGuest, "with no lock in use, %s has %d lock actors", m.process.Name, n)
		}
	}
	w.Tell("a tries every lock")
	w.call(func() {
		for _, name := range w.locks {
			lease, err := w.contenders[0].manager.TryAcquire(w.ctx, name)
			if err == nil {
				err = lease.Release(w.ctx)
			}
			if err != nil && w.ctx.Err() == nil {
				w.fail(noOrphans, "a free lock cannot be had: %v", err)
			}
		}
	})
}

// call makes a blocking call while the world runs on.
func (w *world) call(f func()) {
	var returned bool
	w.locked(func() {
		w.spawn(func() {
			f()
			w.locked(func() { returned = true })
		})
	})
	w.settle()
	if !w.await(func() bool { return returned }) {
		w.fail(progress, "a call on a healed backend never returns")
	}
}

// tearDown stops everything, whatever state the world is in. It may be called again.
func (w *world) tearDown() {
	if w.ctx.Err() != nil {
		return
	}
	w.endAllMessages()
	// One at a time, so that the story of the end is as repeatable as the rest.
	for _, m := range w.managers {
		w.locked(func() {
			w.Tell("%s shuts down", m.process.Name)
			w.closeManager(m, 0)
		})
		w.settle()
		w.scheduler.drain()
	}
	w.scheduler.forgetSpin()
	w.locked(func() {
		for _, p := range w.processes() {
			stopWorker(p)
		}
	})
	w.cancel()
	w.settle()
	ended := w.await(func() bool {
		return w.background == 0 && !slices.ContainsFunc(w.requests, func(r *request) bool { return !r.over })
	})
	if !ended {
		w.fail(progress, "calls or actors outlast Close")
	} else if !w.await(w.allDelivered) {
		w.fail(delivery, "not every message to a guard or a keeper was handled or became a dead letter, once")
	}
	for _, cleanUp := range w.cleanUps {
		cleanUp()
	}
}
