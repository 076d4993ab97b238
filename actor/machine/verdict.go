package machine

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/actorlock/actorlock/backend"
)

// A verdict says why the first waiting ticket was not granted, and so what must happen before the next listing.
type verdict uint8

const (
	unjudged      verdict = iota // list now
	overtaking                   // get a current listing: a local ticket ahead was given up
	behindOthers                 // wait for a watch
	behindOwn                    // wait for a watch or a local release
	behindGivenUp                // wait for a local deletion
)

// maxPosition is the greatest position whose tokens fit an int64.
const maxPosition = math.MaxInt64 / backend.TokensPerPosition

// Blockers returns the tickets, of those ahead, that stand between a ticket of this mode and the lock.
// At least one of them must go before it can be granted. This is all that the modes differ in.
func Blockers(mode backend.Mode, ahead []backend.Ticket) []backend.Ticket {
	for i, t := range slices.Backward(ahead) {
		if t.Mode != mode || mode == (backend.Mode{}) {
			return ahead[i : i+1]
		}
	}
	if mode.Permits > 0 && len(ahead) >= mode.Permits {
		return ahead[len(ahead)-mode.Permits:]
	}
	return nil
}

// judge is step 3 of the recipe: it grants waiting tickets in order until one is blocked.
func (m *Machine) judge(l listing) {
	agreed := m.checkPermits(l)

	// A ticket of our own that we have given up blocks nobody here, so a local successor need not wait
	// for its deletion. The listing must be newer than the release, or the successor's own ticket might be
	// long gone, and newer than the last grant, or a token would repeat.
	mayOvertake := l.current && l.call > m.lastGiveUp && l.Position > m.lastPosition &&
		!slices.ContainsFunc(m.deleting, func(t *ticket) bool { return t.sealed })

	for len(m.waiting) > 0 && l.covers(m.waiting[0]) {
		t := m.waiting[0]
		ahead := l.Tickets[:t.place]
		inTheWay := Blockers(t.mode, ahead)
		if len(inTheWay) == 0 {
			m.hold(t, l.Position)
			continue
		}
		ahead = m.standing(l, ahead)
		inTheWay = Blockers(t.mode, ahead)
		if len(inTheWay) == 0 && mayOvertake && t.place < backend.TokensPerPosition {
			m.hold(t, l.Position)
			continue
		}
		m.block(l, ahead, inTheWay)
		break
	}
	if !agreed {
		m.front = unjudged
	}
	if len(m.held) > 0 && m.held[0].mode.Permits == 0 {
		for _, r := range m.pendingTries() {
			if m.heldAgainst(r.ticket.mode) {
				m.refuse(r, m.busy(r.ticket, false))
			}
		}
	}
}

// standing returns the entries without those that the machine has given up.
func (m *Machine) standing(l listing, entries []backend.Ticket) []backend.Ticket {
	givenUp := func(entry backend.Ticket) bool { return m.givenUp(l, entry) }
	if !slices.ContainsFunc(entries, givenUp) {
		return entries
	}
	return slices.DeleteFunc(slices.Clone(entries), givenUp)
}

func (m *Machine) givenUp(l listing, entry backend.Ticket) bool {
	if !m.ids.ours(entry.ID) {
		return false
	}
	t := l.live[entry.ID]
	return t == nil || t.phase == deleting
}

// checkPermits refuses the requests that disagree with the head of the queue about the number of permits.
// One that disagrees only with a ticket in between waits for that to fail. The result is false if there is
// a disagreement, but the head may be a stray.
func (m *Machine) checkPermits(l listing) bool {
	i := slices.IndexFunc(l.Tickets, func(entry backend.Ticket) bool { return !m.givenUp(l, entry) })
	var refusals []refusal
	for _, t := range m.waiting {
		if !l.covers(t) || t.mode.Permits == l.Tickets[i].Mode.Permits {
			continue
		}
		cause := fmt.Errorf("asked for %v, but the holder has %v: %w", t.mode, l.Tickets[i].Mode, ErrPermits)
		for _, r := range t.askers {
			refusals = append(refusals, refusal{r, cause})
		}
	}
	if refusals == nil {
		return true
	}
	m.inquire(l, l.Tickets[i:i+1], inquiry{refusals: refusals})
	return refusals[0].request.stage != asking
}

// hold grants the first waiting ticket, on the strength of a listing at this position.
func (m *Machine) hold(t *ticket, position int64) {
	if position <= 0 || position > maxPosition {
		m.failTicket(t, fmt.Errorf("position %d gives no valid token: %w", position, backend.ErrLimit))
		return
	}
	m.detach(t)
	t.phase, t.position, m.lastPosition = held, position, max(m.lastPosition, position)
	m.busyUntil = m.now + moment(busyWindows*min(m.window, time.Hour))
	if t.mode.Permits > 0 {
		t.turn = t.place // permits granted at one position still get different tokens
	}
	m.held = append(m.held, t)
	m.serve(t)
	m.watchOwn(t)
}

// block records why the first waiting ticket must wait. inTheWay is empty if only given-up tickets are.
func (m *Machine) block(l listing, ahead, inTheWay []backend.Ticket) {
	t := m.waiting[0]
	m.front = unjudged
	if len(inTheWay) == 0 {
		if len(m.deleting) > 0 {
			m.front = behindGivenUp
		}
		return
	}
	m.obstacle.foreign = slices.ContainsFunc(ahead, func(entry backend.Ticket) bool { return !m.ids.ours(entry.ID) })
	var refusals []refusal
	for _, r := range m.pendingTries() {
		if l.current && r.arrived < l.call {
			refusals = append(refusals, refusal{r, m.busy(r.ticket, m.obstacle.foreign)})
		}
	}
	if refusals != nil {
		m.inquire(l, inTheWay, inquiry{refusals: refusals})
	}
	// Tries set no watch: ZooKeeper cannot remove one.
	if slices.ContainsFunc(t.askers, func(r *request) bool { return m.tries.Get(r.id) == nil }) {
		m.watchBlockers(inTheWay)
	}
}
