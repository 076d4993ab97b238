package machine

import (
	"slices"

	"github.com/actorlock/actorlock/backend"
)

func (e SessionEnded) applyTo(m *Machine) {
	sent := slices.Concat(m.held, m.waiting)
	if m.creating != nil {
		sent = append(sent, m.creating)
	}
	m.requeue(sent, e.Err)
	for _, t := range m.deleting {
		m.answerLeaver(t, nil)
	}
	m.deleting, m.full, m.listing, m.lastAnswer, m.busyUntil = nil, false, List{}, 0, 0
	m.lastPosition = 0 // a replaced backend may start again
	m.ids.disownAll()
	for e.Refused && m.unsent.Len() > 0 {
		m.failTicket(m.nextInLine(), e.Err)
	}
	m.report()
}

// sessionFull deals with a ticket for which the session had no room. A lock's tickets stay on one session,
// as only there does a listing reflect all of the machine's calls.
func (m *Machine) sessionFull(t *ticket, cause error) {
	holders := make([]backend.Ticket, len(m.held))
	for i, h := range m.held {
		holders[i].Mode = h.mode
	}
	moving := len(m.waiting)+len(m.deleting) > 0
	if !moving && len(holders) > 0 && len(Blockers(t.mode, holders)) == 0 {
		m.failTicket(t, cause) // it could hold now, so to wait for room might be to wait for ever
		m.detach(t)
		return
	}
	m.requeue([]*ticket{t}, cause)
	if m.full = moving || len(holders) > 0; !m.full {
		m.emit(ChangeSession{})
	} else if !moving {
		for _, r := range m.pendingTries() {
			m.refuse(r, m.busy(r.ticket, false))
		}
	}
}
