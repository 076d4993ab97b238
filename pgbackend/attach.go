package pgbackend

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

// An attachment compares the session's tickets with the server's, on a new connection.
type attachment struct {
	known   map[int64]ref
	doubted []pgtype.UUID

	epoch, asOf          int64
	missing, marks, made []int64
}

// attach makes a connection the session's only one, so that no earlier call can still take effect.
// It catches up on all that happened to the session's tickets, and does not renew the session.
func (s *session) attach(l *link) error {
	if s.epoch == 0 {
		s.id = 1 + rand.Int64N(math.MaxInt64) // a new one each time, as an earlier attempt's session may have died
	} else if s.expire(); s.life.Err() != nil {
		return s.life.Err() // this server may have missed its reaping, and attaching would make its tickets count for guards
	}
	s.generation++
	l.id, l.generation = s.id, s.generation
	notified := func(_, payload string) { s.notified(l, payload) }
	l.notified.Store(&notified)

	a := attachment{known: map[int64]ref{}, doubted: []pgtype.UUID{}}
	numbers, doomed := []int64{}, []int64{}
	s.ledger.Lock()
	for ticket := range s.ledger.own.Keys() {
		a.known[ticket.number], numbers = ticket, append(numbers, ticket.number)
		if s.ledger.own.Get(ticket).doomed {
			doomed = append(doomed, ticket.number)
		}
	}
	for id := range s.ledger.doubted.Keys() {
		a.doubted = append(a.doubted, pgtype.UUID{Bytes: id, Valid: true})
	}
	s.ledger.Unlock()

	timeout := (s.SessionTimeout + time.Millisecond - 1).Milliseconds()
	_, err := l.run(func() (statement, error) {
		return statement{
			sql:     "CALL attach($1, $2, $3, $4, $5, $6, $7, NULL, NULL, NULL, NULL, NULL)",
			args:    []any{l.id, l.generation, timeout, s.epoch == 0, numbers, doomed, a.doubted},
			results: []any{&a.epoch, &a.asOf, &a.missing, &a.marks, &a.made},
			replied: func() error { return s.catchUp(a) },
		}, nil
	})
	if s.epoch != 0 && lacksSchema(err) {
		return errors.WithMessage(backend.ErrSessionEnded, "the server no longer has the schema")
	}
	if err != nil {
		return err
	}
	l.epoch = a.epoch
	for _, number := range a.missing {
		s.gone(a.known[number])
	}
	return nil
}

func (s *session) catchUp(a attachment) error {
	switch {
	case a.epoch == 0:
		return errors.WithMessage(backend.ErrSessionEnded, "the session has expired, or was lost in a failover")
	case len(a.made) != len(a.doubted):
		return errors.WithStack(errMalformed)
	}
	s.ledger.Lock()
	for _, number := range a.missing {
		// Such a ticket's lease must end by the old deadline. Only the session's end makes sure of that, however late
		// its holder handles a report.
		if ours := s.ledger.own.Get(a.known[number]); ours != nil && !ours.deleting && a.epoch != s.epoch {
			s.ledger.Unlock()
			return errors.WithMessagef(backend.ErrSessionEnded, "a failover lost the ticket for %.80q", a.known[number].lock)
		}
	}
	s.ledger.connectionFacts = connectionFacts{asOf: a.asOf, barred: true} // until a heartbeat says otherwise
	for i, number := range a.made {
		id := uuid.UUID(a.doubted[i].Bytes)
		if number != 0 {
			a.known[number] = ref{s.ledger.doubted.Get(id), number, id}
			s.ledger.own.Put(a.known[number], &ownTicket{})
		}
		s.ledger.doubted.Delete(id)
	}
	s.ledger.Unlock()
	for _, number := range a.marks {
		s.marked(a.known[number])
	}
	return nil
}
