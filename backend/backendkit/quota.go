package backendkit

import (
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

// A Quota limits one session's tickets, in any unit: their number, say, or the bytes of their keys.
type Quota int

// Admit returns nil if a session whose tickets take used may add one that takes cost. Otherwise its error is the
// one that Create must report. queued says that the session has a ticket for the same lock already.
//
// The last eighth is kept for such locks, because a lock cannot move to another session while it has a ticket.
func (q Quota) Admit(used, cost int, queued bool) error {
	room := int(q)
	if !queued && used > 0 {
		room -= room / 8
	}
	switch {
	case cost > int(q):
		return errors.WithStack(backend.ErrLimit)
	case cost > room-used:
		return errors.WithStack(backend.ErrSessionFull)
	}
	return nil
}
