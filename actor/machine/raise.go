package machine

import (
	"slices"

	"github.com/actorlock/actorlock/backend"
)

// A raise lifts a lease's token to one that another lock has granted, so that one token serves for both.
type raise struct {
	request  *request
	position int64
	turn     int
	asked    Call
}

func (e Raise) applyTo(m *Machine) {
	r := m.holder(e.Request)
	if r == nil {
		return
	}
	up := raise{r, e.Token / backend.TokensPerPosition, int(e.Token % backend.TokensPerPosition), m.tick()}
	if up.position > r.ticket.position && !e.Outlived {
		m.raises = append(m.raises, up)
	} else {
		m.lift(up)
	}
}

// confirmRaises is given a listing that shows every ticket still held. If it began after a raise, the ticket
// outlived the token's listing. Positions rise across locks, so whoever sees the ticket go sees a greater one.
func (m *Machine) confirmRaises(l listing) {
	m.raises = slices.DeleteFunc(m.raises, func(up raise) bool {
		confirmed := l.current && up.asked < l.call
		if confirmed {
			m.lift(up)
		}
		return confirmed
	})
}

// lift puts the grants that do not wait for the ticket to go, which are the local ones, above the token too.
func (m *Machine) lift(up raise) {
	if t := up.request.ticket; up.position >= t.position {
		t.position, t.turn = up.position, max(t.turn, up.turn+1)
		m.lastPosition = max(m.lastPosition, t.position)
		m.evict(t, backend.TokensPerPosition-t.turn)
	}
	m.emit(Raised{up.request.id})
}
