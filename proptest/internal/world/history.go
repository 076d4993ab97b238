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

func several(r *request) bool { return len(r.names) > 1 }

// checkTokens compares two holds, given in the order in which their users got them.
func (w *world) checkTokens(a, b *hold, name string) {
	ta, tb := a.tickets[name], b.tickets[name]
	if ta == tb && a.mode == exclusive {
		w.reach("a local hand-off on one ticket")
	}
	switch {
	case a.mode == shared && b.mode == shared:
	case !conflict(a.mode, b.mode) && (w.anyRequest(a.manager, name, several) || w.anyRequest(b.manager, name, several)):
		// A token that came from another lock may equal another permit's.
	case a.token == b.token:
		w.fail(fencing, "%v and %v have the same token for %s", a, b, name)
	case !conflict(a.mode, b.mode):
	case w.recorder.precedes(tb, ta):
		if a.token < b.token {
			w.fail(fencing, "%v was ahead of %v in the queue of %s, but has the greater token", b, a, name)
		}
	case w.recorder.precedes(ta, tb) || a.valid && b.valid && !w.exposed(b, name):
		if a.token > b.token {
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
	overtaken := b.token < a.token
	if !conflict(a.mode, b.mode) {
		// Their tokens need not rise, and a reader may join an older ticket once a has been served.
		overtaken = b.number <= a.made && w.recorder.precedes(b.tickets[name], a.tickets[name])
	}
	var queuedAt time.Time
	w.recorder.guarded(func() { queuedAt = slices.MaxFunc([]time.Time{a.tickets[name].seenAt, a.latest}, time.Time.Compare) })
	switch {
	case !overtaken:
	case a.manager != b.manager && w.anyRequest(b.manager, name, func(r *request) bool { return r.linger > 0 }):
		w.reach("a lingering ticket serves a later request")
	case b.earliest.Sub(queuedAt) > w.window:
		w.fail(order, "%v had a ticket for %s, and was overtaken by %v, made %v later", a, name, b, b.earliest.Sub(queuedAt))
	case a.manager != b.manager:
		w.reach("another process's later request comes first")
	case w.recorder.anyBroken(a.manager, name):
		w.reach("a waiter whose ticket was broken goes to the back")
	case w.anyRequest(a.manager, name, func(r *request) bool { return r.seals }):
		w.reach("a waiter whose ticket was sealed goes to the back")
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
	case several(r): // it asks for all at once, and gives up the later ones if it must wait
		w.reach("a request for several locks queues again")
	case !w.mayLose(r):
		w.fail(progress, "%v lost its place for no reason", r)
	default:
		w.reach("a waiter queues again")
	}
}
