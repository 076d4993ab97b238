package machine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/actorlock/actorlock/backend"
)

// A listing is one view of the queue. It serves all of the machine's tickets.
type listing struct {
	backend.Queue
	call Call
	// current says that it cannot have come from a server that lags.
	current bool
	// whole says that it leaves out no ticket, as the reply to a Create may.
	whole bool
	// places gives the index of each of the machine's own tickets, and live those that it had not given up.
	places map[uuid.UUID]int
	live   map[uuid.UUID]*ticket
}

// covers reports whether the listing began late enough to speak of t.
func (l listing) covers(t *ticket) bool { return t.known != 0 && t.known <= l.call }

// listIfNeeded is step 2 of the recipe.
func (m *Machine) listIfNeeded() {
	if len(m.waiting)+len(m.held) == 0 && !m.unsettled() {
		m.cancel(&m.listing.Call)
		m.inquiry, m.gone = nil, nil // with none of our tickets in it, the queue may start again with the same keys
	} else if rigor, needed := m.nextListing(); needed {
		m.list(rigor)
	}
}

// list asks for a listing, unless one is in flight.
func (m *Machine) list(rigor backend.Rigor) {
	if m.listing.Call == 0 {
		m.listing, m.listedAt = List{m.tick(), rigor}, m.now
		m.emit(m.listing)
	}
}

func (m *Machine) nextListing() (rigor backend.Rigor, needed bool) {
	waits := len(m.waiting) > 0
	switch {
	case len(m.raises) > 0:
		return backend.Current, true
	case m.inquiry != nil:
		return backend.Plain, m.unsettled()
	// A try is never refused on old news, so it needs a listing even if the verdict stands.
	case m.front == overtaking, waits && m.tries.Len() > 0 && m.front != behindGivenUp:
		return backend.Current, true
	}
	return backend.Plain, m.unsettled() || waits && m.front == unjudged || m.looksOut() && m.queueWatch == 0
}

// unsettled reports whether a Create has ended with its outcome unknown.
func (m *Machine) unsettled() bool { return m.creating != nil && m.creating.call == 0 }

func (e Listed) applyTo(m *Machine) {
	switch {
	case m.creating != nil && e.Call == m.creating.call:
		m.created(m.creating, e)
		m.report()
	case e.Call == m.listing.Call:
		m.listed(e)
	}
}

func (m *Machine) created(t *ticket, e Listed) {
	t.call = 0
	switch {
	case e.Err == nil:
		t.known = e.Call
		m.absorb(listing{Queue: e.Queue, call: e.Call, current: true})
		t.known = m.tick() // a List that is in flight may have overtaken the Create
	case errors.Is(e.Err, backend.ErrUnknown):
		t.known = m.tick()
		Interrupted{e.Err}.applyTo(m)
	case backend.Transient(e.Err):
		m.requeue([]*ticket{t}, e.Err)
		if !t.cancelled {
			Interrupted{e.Err}.applyTo(m)
		}
	case errors.Is(e.Err, backend.ErrSessionFull) && !t.unused():
		m.sessionFull(t, e.Err)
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
		m.absorb(listing{Queue: e.Queue, call: e.Call, current: current, whole: true})
	case backend.Transient(e.Err):
		Interrupted{e.Err}.applyTo(m)
	default:
		m.failAllThatList(e.Err)
	}
}

// failAllThatList ends all that depends on a listing, when none can be had.
func (m *Machine) failAllThatList(cause error) {
	for _, t := range slices.Clone(m.waiting) {
		m.failTicket(t, cause)
	}
	for len(m.raises) > 0 {
		m.failTicket(m.raises[0].request.ticket, cause)
	}
	m.assumeWanted()
	if m.unsettled() {
		m.failTicket(m.creating, cause)
		m.emit(EndSession{fmt.Errorf("a ticket cannot be found: %w", cause)})
	}
}

// absorb brings the machine's tickets in line with a listing, and then acts on it.
func (m *Machine) absorb(l listing) {
	m.lastAnswer = m.tick()
	l.Tickets, l.places, l.live = m.withoutStrays(l), map[uuid.UUID]int{}, map[uuid.UUID]*ticket{}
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
			l.live[t.id], t.key, t.place = t, l.Tickets[i].Key, i
		} else if l.covers(t) {
			missing = append(missing, t)
		}
	}
	m.requeue(missing, errBroken)
	if fresh != nil && fresh.phase == waiting {
		m.dropIfUnused(fresh)
	}
	m.confirmRaises(l)
	m.judge(l)
	m.lookOut(l)
}
