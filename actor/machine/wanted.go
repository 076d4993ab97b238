package machine

import (
	"slices"

	"github.com/actorlock/actorlock/backend"
)

func (e AskWanted) applyTo(m *Machine) {
	if r := m.holder(e.Request); r != nil && !r.askedWanted {
		r.askedWanted = true
		m.curious = append(m.curious, r)
	}
}

// looksOut reports whether the machine must find out when somebody queues behind its holders.
func (m *Machine) looksOut() bool { return len(m.curious) > 0 || m.kept() != nil }

// tendWanted answers what needs no listing, and stops a watch that serves nobody.
func (m *Machine) tendWanted() {
	if len(m.curious) > 0 && m.waitsLocally() {
		m.tellWanted()
	}
	if !m.looksOut() {
		m.cancel(&m.queueWatch)
	}
}

// waitsLocally reports whether a request is known to wait for a local lease, whatever a listing may say.
func (m *Machine) waitsLocally() bool {
	if len(m.held) == 0 {
		return false
	}
	next := m.nextInLine()
	return len(m.held[0].askers) > 0 || m.full && len(m.deleting) == 0 ||
		next != nil && !next.unused() && m.heldAgainst(next.mode)
}

// lookOut looks in a listing for a waiter behind the held tickets.
func (m *Machine) lookOut(l listing) {
	if len(m.held) == 0 || !l.covers(last(m.held)) {
		return
	}
	if evidence := m.firstWaiter(l); evidence != nil {
		m.yield()
		if len(m.curious) > 0 {
			m.inquire(l, evidence, inquiry{wanted: true})
		}
		return
	}
	if l.whole && l.current {
		m.reopen(l)
	}
	if l.whole && m.looksOut() && m.queueWatch == 0 {
		m.queueWatch = m.tick()
		m.emit(WatchQueue{m.queueWatch, l.Position})
	}
}

// firstWaiter returns the first entry behind the held tickets that cannot hold with them, and its blockers.
func (m *Machine) firstWaiter(l listing) []backend.Ticket {
	t := last(m.held)
	queue := m.standing(l, l.Tickets)
	for i := len(m.standing(l, l.Tickets[:t.place])) + 1; i < len(queue); i++ {
		if queue[i].Mode != t.mode || !t.mode.Shared && i >= t.mode.Permits {
			return slices.Concat(queue[i:i+1], Blockers(queue[i].Mode, queue[:i]))
		}
	}
	return nil
}

func (m *Machine) queueWoke(err error) {
	m.queueWatch = 0
	switch {
	case err != nil && !backend.Transient(err):
		m.assumeWanted()
	case !last(m.held).mode.Shared:
		m.yield() // whoever has come must wait, so a listing would only delay them
	}
}

// assumeWanted is for when the machine cannot find out. To be wrong this way starves nobody.
func (m *Machine) assumeWanted() {
	m.yield()
	m.tellWanted()
}

func (m *Machine) tellWanted() {
	for _, r := range m.curious {
		m.emit(Wanted{r.id})
	}
	m.curious = nil
}
