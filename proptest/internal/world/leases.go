package world

import (
	"slices"

	"github.com/actorlock/actorlock/backend"
)

// checkSealing reads a new hold's tickets' names, if its request does that.
func (w *world) checkSealing(h *hold, keys []string) {
	if !h.seals {
		return
	}
	read := h.lease.Tickets()
	if h.sealed = read != nil; h.sealed && !slices.Equal(read, keys) || !h.sealed && h.lease.Err() == nil {
		w.fail(fencing, "%v names its tickets as %v, but they are %v", h, read, keys)
	}
}

// checkEarlierTickets demands that a ticket is watched before it is handed on, and that a sealed one is not handed on.
func (w *world) checkEarlierTickets(h *hold, name string) {
	own := h.tickets[name]
	if slices.ContainsFunc(h.names, func(other string) bool { return h.tickets[other].session != own.session }) {
		w.reach("a lease spans sessions")
	}
	for _, earlier := range filter(w.holds, func(other *hold) bool { return other.covers(name) && conflict(h.mode, other.mode) }) {
		t := w.recorder.state(earlier.tickets[name])
		switch same := earlier.tickets[name] == own; {
		case !h.valid || w.Fake == nil && !same:
		case same && !t.watched && !h.process.wasSilent && w.Fake != nil:
			w.fail(lossSignal, "%v is handed %s, which nobody watches", h, t.key)
		case !earlier.sealed || !same && w.exposed(h, name):
		case same || w.onStore(t.key):
			w.fail(fencing, "%v is granted while %s, which guards the transactions of %v, is still there", h, t.key, earlier)
		default:
			w.reach("a sealed ticket goes before the next lease")
		}
	}
}

func (w *world) askIfWanted(h *hold) {
	switch {
	case !h.wants:
	case h.pid != nil || h.inWorker():
		h.isWanted = func() bool { return h.toldWanted }
	default:
		closed := h.lease.Wanted()
		h.isWanted = func() bool {
			select {
			case <-closed:
				return true
			default:
				return false
			}
		}
	}
}

func (w *world) toldWanted(r *request) {
	w.Note("%v is told that it is wanted", r)
	if r.hold == nil || !r.wants || r.hold.toldWanted {
		w.fail(wanted, "%v is told Wanted out of turn", r)
		return
	}
	r.hold.toldWanted = true
}

// checkWanted demands, of a world at rest, that a holder who asked has heard if somebody waits, and not without cause.
func (w *world) checkWanted() {
	for _, h := range filter(w.holds, func(h *hold) bool { return h.isWanted != nil && h.lease.Err() == nil }) {
		rival := func(r *request) bool { return r != h.request && slices.ContainsFunc(r.names, h.covers) }
		waits := h.manager.stopping || slices.ContainsFunc(h.names, w.hasWaitingTicket) || slices.ContainsFunc(w.requests, func(r *request) bool {
			return rival(r) && r.waiting() && r.manager == h.manager && !several(r) && conflict(r.mode, h.mode)
		})
		switch heard := h.isWanted(); {
		case waits && !heard:
			w.fail(wanted, "%v has not heard that it is wanted", h)
		case heard && !waits && !slices.ContainsFunc(w.requests, rival) && !w.harmed(h.request):
			w.fail(wanted, "%v has heard that it is wanted, though nobody else ever asked", h)
		case heard:
			w.reach("a holder hears that it is wanted")
		}
	}
}

func (w *world) hasWaitingTicket(name string) bool {
	var ahead []backend.Mode
	for _, t := range w.Fake.Tickets(name) {
		if noRoom(t.Mode, ahead) {
			return true
		}
		ahead = append(ahead, t.Mode)
	}
	return false
}
