package pgbackend

import (
	"slices"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/internal/errs"
)

// A heartbeat waits behind at most Bytes, which is 0.2 s at 10 Mbit/s. It also waits for the commit of each batch
// in turn, so with more of them a slow disk would cost the session.
var limits = backendkit.Limits{BatchCalls: 512, BatchBytes: 128 << 10, Batches: 3, Bytes: 256 << 10}

const callOverhead = 128 // bytes, with a short reply

var errBarred = errors.New("no ticket is made for one session timeout after a crash or a failover")

// A kind is a call's name in schema.sql.
type kind string

const (
	kindCreate       kind = "create"
	kindDelete       kind = "delete"
	kindMark         kind = "mark"
	kindList         kind = "list"
	kindVerify       kind = "verify"
	kindPeek         kind = "peek"
	kindRead         kind = "read"
	kindLocks        kind = "locks"
	kindWatch        kind = "watch"
	kindUnwatch      kind = "unwatch"
	kindWatchQueue   kind = "watch queue"
	kindUnwatchQueue kind = "unwatch queue"
)

func (k kind) writes() bool { return k == kindCreate || k == kindDelete || k == kindMark }

func (k kind) lists() bool {
	return k == kindCreate || k == kindList || k == kindWatchQueue || k == kindUnwatchQueue
}

// A call is one item of a batch.
type call struct {
	kind    kind
	ticket  ref
	mode    int16
	payload []byte
	// replySize is what a long reply may take.
	replySize int
	done      func(*call, error)

	answer []byte
	queue  listing
}

func (c *call) size() int { return callOverhead + len(c.ticket.lock) + len(c.payload) + c.replySize }

func (c *call) fail(err error) { c.done(c, err) }

// showsGone reports whether the answer says that the call's ticket does not exist.
func (c *call) showsGone() bool {
	return !c.kind.lists() && c.kind != kindLocks && (c.answer[0] == letterGone || c.answer[0] == letterRemoved)
}

// send does a batch in one round trip, and reports to its calls.
func (s *session) send(batch []*call) {
	sent, err := false, s.Status().Err
	var uncovered []ref
	if l := s.link.Load(); l != nil {
		sent, err = l.run(func() (statement, error) { return s.compose(l, batch, &uncovered) })
		// After any failure the outcome is unknown, and only a new connection settles it.
		if sent && err != nil && s.life.Err() == nil {
			l.hangUp(err)
		}
	} else if err == nil {
		err = errHungUp
	}
	if err != nil {
		for _, c := range batch {
			c.fail(s.failure(sent && c.kind.writes(), err))
		}
		return
	}
	for _, ticket := range uncovered {
		s.register(ticket)
	}
	for _, c := range batch {
		if c.showsGone() {
			s.reportGone(c.ticket)
		}
		c.done(c, nil)
	}
}

func (s *session) failure(mayBeDone bool, cause error) error {
	switch err := s.life.Err(); {
	case err != nil:
		return err
	case mayBeDone:
		return errs.Both(backend.ErrUnknown, cause)
	}
	return unavailable(cause)
}

func (s *session) compose(l *link, batch []*call, uncovered *[]ref) (statement, error) {
	n := len(batch)
	kinds, names, floors, numbers := make([]string, n), make([][]byte, n), make([]int64, n), make([]int64, n)
	ids, modes, payloads := make([]pgtype.UUID, n), make([]int16, n), make([][]byte, n)
	durable := false

	s.ledger.Lock()
	defer s.ledger.Unlock()
	if err := s.life.Err(); err != nil { // nothing may follow the call that closes the session
		return statement{}, err
	}
	if s.ledger.barred && slices.ContainsFunc(batch, func(c *call) bool { return c.kind == kindCreate }) {
		return statement{}, errBarred // it left the scheduler before that was known
	}
	for i, c := range batch {
		switch ours := s.ledger.own.Get(c.ticket); {
		case c.kind == kindCreate:
			s.ledger.doubted.Put(c.ticket.id, c.ticket.lock)
			durable = true
		case c.kind == kindDelete && ours != nil: // if a crash loses it, the next connection does it again
			ours.doomed = true
		case c.kind.writes():
			durable = true
		case c.kind == kindWatch:
			c.kind = s.watchKind(c.ticket)
		}
		kinds[i], names[i], floors[i], numbers[i] = string(c.kind), []byte(c.ticket.lock), s.ledger.floors[c.ticket.lock], c.ticket.number
		ids[i], modes[i], payloads[i] = pgtype.UUID{Bytes: c.ticket.id, Valid: true}, c.mode, c.payload
	}
	var asOf int64
	var answers [][]byte
	return statement{
		sql:     "CALL apply($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, NULL, NULL)",
		args:    []any{l.id, l.generation, durable, kinds, names, floors, numbers, ids, modes, payloads},
		results: []any{&asOf, &answers},
		replied: func() (err error) {
			*uncovered, err = s.learn(batch, asOf, answers)
			return err
		},
	}, nil
}

// learn enters a batch's answers in the ledger, before any later notification is read.
func (s *session) learn(batch []*call, asOf int64, answers [][]byte) (uncovered []ref, err error) {
	if len(answers) != len(batch) {
		return nil, errors.WithStack(errMalformed)
	}
	for i, c := range batch {
		if c.answer = answers[i]; c.kind.lists() {
			c.queue, err = decodeListing(c.ticket.lock, c.answer)
		}
		if err != nil || len(c.answer) == 0 && c.kind != kindLocks {
			return nil, errors.WithStack(errMalformed)
		}
	}
	s.ledger.Lock()
	defer s.ledger.Unlock()
	s.ledger.replied(asOf)
	for _, c := range batch {
		if c.showsGone() {
			if ahead := s.ledger.forget(c.ticket); ahead.number != 0 {
				uncovered = append(uncovered, ahead)
			}
		} else if ours := s.ledger.own.Get(c.ticket); ours != nil && c.kind == kindDelete {
			ours.doomed = false
		}
	}
	for _, c := range batch {
		for _, e := range c.queue.entries {
			if c.kind == kindCreate && e.id == c.ticket.id {
				s.ledger.doubted.Delete(e.id)
				s.ledger.own.Put(e.ref, &ownTicket{})
			}
		}
		s.ledger.listed(c.queue)
	}
	return uncovered, nil
}
