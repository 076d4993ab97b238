package world

import "time"

const (
	// A holder must watch its ticket by the time that it has held it this long.
	watchBy = 50 * time.Millisecond
	// A wait that has timed out may ask its lock's actor for the reason this long, where middleware can hold that up.
	heldUpActor = 101 * time.Millisecond
)

// checkPromptness demands what must follow each action at once, whatever the state of the backend.
func (w *world) checkPromptness() {
	for _, r := range w.requests {
		if r.holding() && r.hold.ctx.Err() == nil && !r.process.Unaware() {
			w.checkLossWouldShow(r.hold)
		}
		if r.waiting() && r.grants == 0 {
			w.checkWaitEnds(r)
		}
	}
	w.checkAbandonedCreates()
}

// idle reports whether none of a manager's actors, nor any of its process's, has a message to handle.
func (w *world) idle(m *manager) bool {
	return m.heldBack.Load() == 0 && m.process.Mail() == 0 && !w.isOccupied(m.process)
}

func (w *world) checkLossWouldShow(h *hold) {
	for _, name := range h.names {
		t := w.recorder.state(h.tickets[name])
		if t.session.Status().Deadline.Before(time.Now()) {
			w.fail(lossSignal, "%v is past its deadline, but its context goes on", h)
		}
		if !t.watched && time.Since(h.since) > watchBy && !h.process.wasSilent && h.manager.heldBack.Load() == 0 {
			w.fail(lossSignal, "%v has held %s for over %v without watching it", h, t.key, watchBy)
		}
	}
}

func (w *world) checkWaitEnds(r *request) {
	limit := r.timeout
	if r.manager.hosted {
		limit += heldUpActor
	}
	overdue := r.cancelled || r.manager.stopping || r.timeout > 0 && time.Since(r.latest) > limit
	// A keeper is no call, and may be forwarding messages or pausing before its next request.
	if overdue && r.style != "Singleton" && (w.idle(r.manager) || r.pid == nil && !r.inWorker()) {
		w.fail(progress, "%v is still waiting, though its time is up, it was cancelled or its manager is shut down", r)
	}
}

// checkAbandonedCreates demands that a create which nobody wants any more is cancelled. Otherwise they would pile up
// for as long as an outage lasts.
func (w *world) checkAbandonedCreates() {
	var awaited []*ticket
	w.recorder.guarded(func() { awaited = filter(w.recorder.tickets, func(t *ticket) bool { return t.awaited }) })
	for _, t := range awaited {
		if m := t.session.manager; w.idle(m) && !m.panicked.Load() && !w.anyRequest(m, t.lock, func(r *request) bool { return !r.over }) {
			w.fail(goodGuest, "%s has no request for %s, but has not cancelled its create", m.process.Name, t.lock)
		}
	}
}
