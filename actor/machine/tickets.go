package machine

import (
	"container/list"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
)

// A ticket is one place in the backend's queue, made or yet to be made, and the requests that share it.
type ticket struct {
	mode backend.Mode
	data string

	askers  []*request // in order of arrival
	holders []*request
	leaver  *request

	element *list.Element // while unsent
	// opened is when its fairness window began. Whoever waits behind it queued later than that.
	opened moment
	id     uuid.UUID
	key    string
	// call is the ticket's own call in flight: the Create, the holder's Watch or the Delete.
	call Call
	// known is when its Create reported. Only a listing begun later can say that the ticket is not there.
	known Call
	place int // in the last listing

	position int64         // of the listing that granted it
	turn     int           // the next lease's
	linger   time.Duration // of the latest lease

	phase     phase
	cancelled bool // its Create was, so that "unavailable" does not mean an outage
	watched   bool // its holder's Watch is not put off
	yields    bool // somebody may be waiting, so it neither lingers nor opens a new window
	sealed    bool // it serves nobody else, and nobody overtakes it
	inDoubt   bool // a Delete may have worked, so that "gone" no longer means a loss
}

func (t *ticket) unused() bool { return len(t.askers)+len(t.holders) == 0 }

func (t *ticket) canServe() bool { return len(t.askers) > 0 && (t.mode.Shared || len(t.holders) == 0) }

func (t *ticket) hasRoom() bool { return t.fits(t.mode, t.data, 1) }

// fits reports whether n more requests may share the ticket, which never leaves the tokens of its position.
func (t *ticket) fits(mode backend.Mode, data string, n int) bool {
	return t.mode == mode && t.data == data && mode.Permits == 0 && !t.sealed && t.turn+len(t.askers)+n <= backend.TokensPerPosition
}

type phase uint8

const (
	detached phase = iota
	unsent
	creating
	waiting
	held
	deleting
)

// ticketFor returns the ticket that a new request joins. Only the newest will do, or local order would break.
func (m *Machine) ticketFor(mode backend.Mode, data string) *ticket {
	t := m.newest()
	if t != nil && t.fits(mode, data, 1) && (t.phase == unsent || m.since(t.opened) < m.window || t == m.kept()) {
		return t
	}
	t = &ticket{mode: mode, data: data, phase: unsent}
	t.element = m.unsent.PushBack(t)
	return t
}

func (m *Machine) newest() *ticket {
	switch {
	case m.unsent.Len() > 0:
		return m.unsent.Back().Value.(*ticket)
	case m.creating != nil:
		return m.creating
	case len(m.waiting) > 0:
		return last(m.waiting)
	case len(m.held) > 0:
		return last(m.held)
	}
	return nil
}

// nextInLine returns the oldest ticket that is yet to be granted, or nil.
func (m *Machine) nextInLine() *ticket {
	switch {
	case len(m.waiting) > 0:
		return m.waiting[0]
	case m.creating == nil && m.unsent.Len() > 0:
		return m.unsent.Front().Value.(*ticket)
	}
	return m.creating
}

// createIfNeeded is step 1 of the recipe. One create at a time keeps the queue in local order.
func (m *Machine) createIfNeeded() {
	if m.creating != nil || m.unsent.Len() == 0 || len(m.waiting) >= maxWaiting || m.full || m.gathering() > 0 {
		return
	}
	t := m.unsent.Front().Value.(*ticket)
	m.detach(t)
	t.phase, t.id, t.call, t.opened = creating, m.ids.next(), m.tick(), m.now
	m.creating = t
	m.emit(Create{t.call, t.id, t.mode, t.data})
}

// gathering returns for how much longer the one unsent ticket stays so, or 0. It may yet be needless, or more requests
// may join it: on a lock that changes hands all the time, a ticket for each would only lengthen the queue.
func (m *Machine) gathering() time.Duration {
	if m.awaitsWindow() {
		return max(0, m.window-m.since(m.listedAt))
	}
	if len(m.waiting) < busyWaiting || m.unsent.Len() != 1 || m.newest().mode.Permits > 0 {
		return 0
	}
	return max(0, -m.since(m.busyUntil))
}

// detach takes a ticket out of its phase.
func (m *Machine) detach(t *ticket) {
	switch t.phase {
	case unsent:
		m.unsent.Remove(t.element)
		t.element = nil
	case creating:
		m.creating = nil
	case waiting:
		if t == m.waiting[0] {
			m.front, m.inquiry = unjudged, nil
		}
		if m.waiting = without(m.waiting, t); len(m.waiting) == 0 {
			m.watchOnly(nil)
		}
	case held:
		m.cancel(&t.call)
		if t == m.lingering {
			m.lingering = nil
		}
		if m.front == behindOwn {
			m.front = overtaking
		}
		m.held = without(m.held, t)
	case deleting:
		if m.front == behindGivenUp {
			m.front = unjudged
		}
		m.deleting = without(m.deleting, t)
	case detached:
	}
	t.phase, t.call, m.full = detached, 0, false
}

// dropIfUnused gives up a ticket that has no request left. One that is being created must be settled first.
func (m *Machine) dropIfUnused(t *ticket) {
	switch {
	case !t.unused():
	case t.phase == unsent:
		m.detach(t)
	case t.phase != creating:
		m.detach(t)
		t.phase, m.lastGiveUp = deleting, m.tick()
		m.deleting = append(m.deleting, t)
		m.delete(t)
		if t.sealed && m.front == overtaking {
			m.front = behindGivenUp
		}
	case t.call != 0 && !t.cancelled:
		t.cancelled = true
		m.emit(Cancel{t.call})
	}
}

// delete is step 5 of the recipe.
func (m *Machine) delete(t *ticket) {
	t.call = m.tick()
	m.emit(Delete{t.call, t.key})
}

func (e Deleted) applyTo(m *Machine) {
	t := withCall(m.deleting, e.Call)
	switch {
	case t == nil:
	case backend.Transient(e.Err):
		t.inDoubt = t.inDoubt || errors.Is(e.Err, backend.ErrUnknown)
		m.delete(t)
		Interrupted{e.Err}.applyTo(m)
	case e.Err == nil || errors.Is(e.Err, backend.ErrGone):
		var loss error
		if e.Err != nil && !t.inDoubt {
			loss = errs.Both(errs.ErrLost, errBroken)
		}
		m.detach(t)
		m.answerLeaver(t, loss)
	default:
		// The ticket would block the lock for as long as the session lives.
		m.answerLeaver(t, e.Err)
		m.emit(EndSession{fmt.Errorf("a ticket cannot be deleted: %w", e.Err)})
	}
}

// requeue deals with tickets that are not on the backend, given in queue order. Their leases are lost.
func (m *Machine) requeue(tickets []*ticket, cause error) {
	for _, t := range slices.Backward(tickets) {
		m.detach(t)
		m.loseHolders(t, cause)
		m.lastGiveUp = m.tick()
		m.evict(t, 0)
	}
}

// evict moves all but the first few of a ticket's askers to a new one, ahead of everything unsent.
func (m *Machine) evict(t *ticket, keep int) {
	if len(t.askers) <= keep {
		return
	}
	next := &ticket{mode: t.mode, data: t.data, askers: t.askers[keep:], phase: unsent}
	next.element, t.askers = m.unsent.PushFront(next), t.askers[:keep:keep]
	for _, r := range next.askers {
		r.ticket = next
	}
}

func (m *Machine) seal(t *ticket) {
	t.sealed = true
	m.evict(t, 0)
}

func withCall(tickets []*ticket, call Call) *ticket {
	if i := slices.IndexFunc(tickets, func(t *ticket) bool { return t.call == call }); i >= 0 {
		return tickets[i]
	}
	return nil
}
