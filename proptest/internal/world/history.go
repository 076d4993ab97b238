package world

import (
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/lock"
)

// checkHistory runs the checks that need the whole run.
func (w *world) checkHistory() {
	for _, r := range w.requests {
		if r.failure != nil {
			w.checkFailure(r)
		}
		w.checkPlaceKept(r)
	}
	for i, h := range w.holds {
		if err := h.lease.Err(); errors.Is(err, lock.ErrLost) && !w.mayLose(h.request) {
			w.fail(progress, "%v was lost for no reason: %v", h, err)
		}
		for _, earlier := range w.holds[:i] {
			for _, name := range filter(h.names, earlier.covers) {
				w.checkTokens(earlier, h, name)
				w.checkOrder(earlier, h, name)
				w.checkOrder(h, earlier, name)
			}
		}
	}
	if w.Fake != nil {
		w.checkWakeUps()
	}
}

// checkTokens compares two holds, given in the order in which their users got them.
func (w *world) checkTokens(a, b *hold, name string) {
	ta, tb := a.ticketOn(name), b.ticketOn(name)
	if ta != nil && ta == tb && a.mode == exclusive {
		w.reach("a local hand-off on one ticket")
	}
	switch {
	case a.mode == shared && b.mode == shared:
	case a.tokens[name] == b.tokens[name]:
		w.fail(fencing, "%v and %v have the same token for %s", a, b, name)
	case !conflict(a.mode, b.mode):
	case w.recorder.precedes(tb, ta):
		if a.tokens[name] < b.tokens[name] {
			w.fail(fencing, "%v was ahead of %v in the queue of %s, but has the greater token", b, a, name)
		}
	case w.recorder.precedes(ta, tb) || a.valid && b.valid && !w.exposed(b, name):
		if a.tokens[name] > b.tokens[name] {
			w.fail(fencing, "%v came before %v on %s, but has the greater token", a, b, name)
		}
	}
}

// checkOrder demands that a was not overtaken by b, if it was made early enough.
// A request for several locks joins their queues one by one, so only a request for one has a claim to a place.
func (w *world) checkOrder(a, b *hold, name string) {
	if !a.first || len(a.names) > 1 || a.latest.IsZero() || a.number >= b.number {
		return
	}
	overtaken := b.tokens[name] < a.tokens[name]
	if !conflict(a.mode, b.mode) {
		// Their tokens need not rise, and a reader may join an older ticket once a has been served.
		overtaken = b.number <= a.made && w.recorder.precedes(b.ticketOn(name), a.ticket)
	}
	var queuedAt time.Time
	w.recorder.guarded(func() { queuedAt = slices.MaxFunc([]time.Time{a.ticket.seenAt, a.latest}, time.Time.Compare) })
	switch {
	case !overtaken:
	case b.earliest.Sub(queuedAt) > w.window:
		w.fail(order, "%v had a ticket for %s, and was overtaken by %v, made %v later", a, name, b, b.earliest.Sub(queuedAt))
	case a.manager != b.manager:
		w.reach("another process's later request comes first")
	case w.recorder.anyBroken(a.manager, name):
		w.reach("a waiter whose ticket was broken goes to the back")
	default:
		w.fail(order, "%v was overtaken on %s by %v of the same process", a, name, b)
	}
}

// checkPlaceKept demands that a request queued only once, unless it had cause. Its data tells its tickets apart.
func (w *world) checkPlaceKept(r *request) {
	if r.data == "" || len(filter(w.requests, func(other *request) bool { return other.data == r.data })) > 1 {
		return
	}
	var tickets []*ticket
	w.recorder.guarded(func() {
		tickets = filter(w.recorder.tickets, func(t *ticket) bool { return t.data == r.data && t.seen != 0 })
	})
	switch {
	case len(tickets) <= len(r.names):
	case !w.mayLose(r):
		w.fail(progress, "%v lost its place for no reason", r)
	case len(r.names) > 1:
		w.reach("a request for several locks queues again")
	default:
		w.reach("a waiter queues again")
	}
}
