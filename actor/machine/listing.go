package machine

import (
	"slices"

	"github.com/google/uuid"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

// A listing is one view of the queue. It serves all of the machine's tickets.
type listing struct {
	backend.Queue
	call Call
	// current says that it cannot have come from a server that lags.
	current bool
	// places gives the index of each of the machine's own tickets, and wanted those that it had not given up.
	places map[uuid.UUID]int
	wanted map[uuid.UUID]*ticket
}

// covers reports whether the listing began late enough to speak of t.
func (l listing) covers(t *ticket) bool { return t.known != 0 && t.known <= l.call }

// listIfNeeded is step 2 of the recipe.
func (m *Machine) listIfNeeded() {
	if m.listing.Call != 0 {
		return
	}
	if rigor, needed := m.nextListing(); needed || m.unsettled() {
		m.listing = List{m.tick(), rigor}
		m.emit(m.listing)
	}
}

// nextListing says what the waiting tickets need.
func (m *Machine) nextListing() (rigor backend.Rigor, needed bool) {
	switch {
	case len(m.waiting) == 0:
		return backend.Plain, false
	// A try is never refused on old news, so it needs a listing even if the verdict stands.
	case m.front == unverified, m.tries.Len() > 0 && m.front != behindGivenUp:
		return backend.Inspection, true
	case m.front == overtaking:
		return backend.Current, true
	}
	return backend.Plain, m.front == unjudged
}

// unsettled reports whether a Create has ended with its outcome unknown.
func (m *Machine) unsettled() bool { return m.creating != nil && m.creating.call == 0 }

func (e Listed) applyTo(m *Machine) {
	switch {
	case m.creating != nil && e.Call == m.creating.call:
		m.created(m.creating, e)
	case e.Call == m.listing.Call:
		m.listed(e)
	default:
		return
	}
	if backend.Transient(e.Err) {
		Interrupted{e.Err}.applyTo(m)
	}
}

func (m *Machine) created(t *ticket, e Listed) {
	t.call = 0
	switch {
	case e.Err == nil:
		t.known = e.Call
		m.absorb(e, true)
		if t.known != 0 {
			t.known = m.tick() // a List that is in flight may have overtaken the Create
		}
	case errors.Is(e.Err, backend.ErrUnknown):
		t.known = m.tick()
	case backend.Transient(e.Err):
		m.requeue([]*ticket{t}, e.Err)
	default:
		m.failTicket(t, e.Err)
		m.detach(t)
	}
}

func (m *Machine) listed(e Listed) {
	current := m.listing.Rigor >= backend.Current
	m.listing = List{}
	switch {
	case e.Err == nil:
		m.absorb(e, current)
	case !backend.Transient(e.Err):
		for _, t := range slices.Clone(m.waiting) {
			m.failTicket(t, e.Err)
		}
		if m.unsettled() {
			m.failTicket(m.creating, e.Err)
			m.emit(EndSession{errors.WithMessage(e.Err, "a ticket cannot be found")})
		}
	}
}

// absorb brings the machine's tickets in line with a listing, and then judges those that wait.
func (m *Machine) absorb(e Listed, current bool) {
	m.lastAnswer = m.tick()
	l := listing{Queue: e.Queue, call: e.Call, current: current, places: map[uuid.UUID]int{}, wanted: map[uuid.UUID]*ticket{}}
	for i, entry := range l.Tickets {
		if m.ids.ours(entry.ID) {
			l.places[entry.ID] = i
		}
	}
	fresh := m.creating
	if fresh != nil && l.covers(fresh) {
		m.detach(fresh)
		fresh.phase = waiting
		m.waiting = append(m.waiting, fresh)
	}
	var missing []*ticket
	for _, t := range slices.Concat(m.held, m.waiting) {
		if i, ok := l.places[t.id]; ok {
			l.wanted[t.id], t.key = t, l.Tickets[i].Key
		} else if l.covers(t) {
			missing = append(missing, t)
		}
	}
	m.requeue(missing, errBroken)
	if fresh != nil && fresh.phase == waiting {
		m.dropIfUnused(fresh)
	}
	m.judge(l)
}
