package machine

import (
	"cmp"
	"errors"
	"slices"

	"github.com/actorlock/actorlock/backend"
)

// An inquiry makes sure that entries of a listing are tickets, and not strays, before anybody is told of them.
type inquiry struct {
	unanswered []probe
	// These follow if all of them are.
	refusals []refusal
	wanted   bool
}

// inquire concludes at once if the entries are known to be tickets. One inquiry runs at a time:
// what another would have settled is still open afterwards, and so leads to a new listing.
func (m *Machine) inquire(l listing, entries []backend.Ticket, q inquiry) {
	for _, entry := range entries {
		if l.Verified || m.ids.ours(entry.ID) {
			continue
		}
		if m.inquiry != nil {
			return
		}
		p := probe{m.tick(), entry.Key}
		q.unanswered = append(q.unanswered, p)
		m.emit(Verify{p.call, p.key})
	}
	if len(q.unanswered) == 0 {
		m.conclude(q, nil)
	} else {
		m.inquiry = &q
	}
}

func (e Verified) applyTo(m *Machine) {
	q := m.inquiry
	if q == nil {
		return
	}
	key, ok := takeProbe(&q.unanswered, e.Call)
	if !ok || e.Err == nil && len(q.unanswered) > 0 {
		return
	}
	m.inquiry = nil
	switch {
	case errors.Is(e.Err, backend.ErrGone):
		m.gone = append(m.gone, probe{m.tick(), key})
	case backend.Transient(e.Err):
		Interrupted{e.Err}.applyTo(m)
	default:
		m.conclude(*q, e.Err)
	}
}

// conclude acts on an inquiry that found no stray. If it failed, that is what its requests are told.
func (m *Machine) conclude(q inquiry, failure error) {
	for _, r := range q.refusals {
		if r.request.stage == asking {
			m.refuse(r.request, cmp.Or(failure, r.cause))
		}
	}
	if q.wanted {
		m.tellWanted()
	}
}

// withoutStrays returns the entries of a listing, less those that were called gone before it began.
// One that was called gone only later may have been a ticket, and then the listing is too old to give a token.
func (m *Machine) withoutStrays(l listing) []backend.Ticket {
	entries := l.Tickets
	m.gone = slices.DeleteFunc(m.gone, func(report probe) bool {
		i := slices.IndexFunc(entries, func(entry backend.Ticket) bool { return entry.Key == report.key })
		stray := i >= 0 && !l.Verified && report.call < l.call
		if stray {
			entries = slices.Concat(entries[:i], entries[i+1:])
		}
		return !stray && report.call < l.call
	})
	return entries
}
