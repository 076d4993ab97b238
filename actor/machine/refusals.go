package machine

import (
	"fmt"
	"slices"

	"github.com/actorlock/actorlock/backend"
)

// A refusal is a request that is to be turned down, and why.
type refusal struct {
	request *request
	cause   error
}

// An obstacle is what last kept requests waiting.
type obstacle struct {
	until   Call // those that had arrived by then were kept waiting
	foreign bool // a ticket of another process was ahead
}

// noteObstacle remembers that the requests so far have met contention, which may be over by the time they give up.
func (m *Machine) noteObstacle() {
	if m.waitsLocally() {
		m.obstacle = obstacle{until: m.lastCall}
	} else if m.front == behindOthers || m.front == behindOwn {
		m.obstacle.until = m.lastCall
	}
}

// whyNotGranted tells contention from an outage, for a request that has stopped waiting.
func (m *Machine) whyNotGranted(r *request) error {
	silent := (m.creating != nil || m.listing.Call != 0) && m.lastAnswer < r.arrived
	switch {
	case m.heldAgainst(r.ticket.mode):
		return m.busy(r.ticket, false)
	case silent || m.obstacle.until < r.arrived:
		return ErrNoAnswer
	}
	return m.busy(r.ticket, m.obstacle.foreign)
}

// busy describes what was ahead of a ticket in the last listing. A nil ticket stands for the end of the queue.
func (m *Machine) busy(t *ticket, foreign bool) error {
	who, ahead := "this process", len(m.held)
	if foreign {
		who = "another process"
	}
	if t != nil && t.phase == waiting {
		ahead = t.place
	} else if len(m.waiting) > 0 && (t == nil || t.phase != held) {
		ahead = last(m.waiting).place + 1
	}
	if ahead <= 1 {
		return fmt.Errorf("%w: %s is in the way, with 1 ticket ahead", ErrBusy, who)
	}
	return fmt.Errorf("%w: %s is in the way, with %d tickets ahead", ErrBusy, who, ahead)
}

// heldAgainst reports whether a local lease rules out one in this mode. Permits are left to the listing.
func (m *Machine) heldAgainst(mode backend.Mode) bool {
	if len(m.held) == 0 || len(m.held[0].holders) == 0 {
		return false
	}
	holder := m.held[0].mode
	return holder.Permits == 0 && mode.Permits == 0 && (!holder.Shared || !mode.Shared)
}

// pendingTries returns the tries in a fixed order, as effects must not depend on a map's.
func (m *Machine) pendingTries() []*request {
	if m.tries.Len() == 0 {
		return nil
	}
	var tries []*request
	for _, id := range slices.Sorted(m.tries.Keys()) {
		tries = append(tries, m.tries.Get(id))
	}
	return tries
}

// dismiss fails a request that is asking, at once.
func (m *Machine) dismiss(r *request, cause error) {
	r.ticket.askers = without(r.ticket.askers, r)
	m.finish(r, cause)
	m.dropIfUnused(r.ticket)
}

// refuse fails a request that is asking, once its ticket is out of the way. A caller that was told
// "busy" any sooner could make somebody's next try fail on a ticket that nobody wants.
func (m *Machine) refuse(r *request, cause error) {
	r.ticket.askers = without(r.ticket.askers, r)
	m.leave(r, cause)
}

// failTicket ends every request on a ticket, for a cause that a retry would meet again.
func (m *Machine) failTicket(t *ticket, cause error) {
	m.loseHolders(t, cause)
	for _, r := range t.askers {
		m.finish(r, cause)
	}
	t.askers = nil
	m.dropIfUnused(t)
}
