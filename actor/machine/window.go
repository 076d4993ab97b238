package machine

import (
	"slices"

	"github.com/actorlock/actorlock/backend"
)

// keepOpen is for a held ticket that a request has just joined. Late in its window it looks for waiters, as a
// listing that shows none opens a new window. Otherwise the lock would idle while the next ticket is made.
func (m *Machine) keepOpen(t *ticket) {
	if m.since(t.opened) >= m.window/2 && t.hasRoom() && !t.yields && t != m.kept() {
		m.list(backend.Current)
	}
}

// reopen follows a listing that shows no waiter. The requests that came too late for the old window join the new one.
func (m *Machine) reopen(l listing) {
	t := last(m.held)
	if slices.ContainsFunc(l.Tickets[t.place+1:], func(entry backend.Ticket) bool { return !m.ids.ours(entry.ID) }) {
		// Another process's reader does not wait, but it has a place in the order. More listings would not help.
		t.opened = m.now - moment(m.window)
		return
	}
	t.opened = m.listedAt
	if late := m.justMissed(); late != nil && m.since(t.opened) < m.window {
		for _, r := range late.askers {
			r.ticket = t
		}
		t.askers = append(t.askers, late.askers...)
		m.detach(late)
	}
}

// awaitsWindow reports whether requests came just too late for a window, while a listing that may open the next
// was on its way.
func (m *Machine) awaitsWindow() bool {
	if m.listing.Call == 0 || m.listing.Rigor != backend.Current {
		return false
	}
	late := m.justMissed()
	return late != nil && m.listing.Call < late.askers[0].arrived
}

// justMissed returns the unsent ticket, if only the window keeps its requests off the held one. That must still have
// requests to serve, or the lock would idle while they wait.
func (m *Machine) justMissed() *ticket {
	late := m.newest()
	if len(m.held) == 0 || late.phase != unsent || late != m.nextInLine() {
		return nil
	}
	t := last(m.held)
	if len(t.askers) == 0 || t.yields || !t.fits(late.mode, late.data, len(late.askers)) {
		return nil
	}
	return late
}
