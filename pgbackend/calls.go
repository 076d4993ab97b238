package pgbackend

import (
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
)

// These are the same in schema.sql.
const (
	// pageSize is the most bytes in one page of names. Any page but the last nearly fills it.
	pageSize = 64 << 10
	// shortPayload is the most that a peek returns.
	shortPayload = 256
)

var errPinned = errors.New("a transaction that the ticket guards is committing")

func (s *session) Create(ticket backend.NewTicket, done func(backend.Queue, error)) func() {
	return s.calls.Add(backendkit.Creation, &call{
		kind: kindCreate, ticket: ref{lock: ticket.Lock, id: ticket.ID}, mode: encodeMode(ticket.Mode), payload: ticket.Payload,
		done: s.reportQueue(done),
	}).Cancel
}

func (s *session) List(lock string, rigor backend.Rigor, done func(backend.Queue, error)) func() {
	// Only a new connection settles an unknown create, and the old one is closed before that is reported.
	l := s.link.Load()
	connected := l != nil && l.cause() == nil && s.life.Err() == nil
	s.ledger.Lock()
	carried, ok := s.ledger.carried[lock]
	delete(s.ledger.carried, lock)
	s.ledger.Unlock()
	if ok && connected && rigor == backend.Plain {
		done(s.queue(carried), nil)
		return func() {}
	}
	return s.calls.Add(backendkit.ListClass(rigor), &call{kind: kindList, ticket: ref{lock: lock}, done: s.reportQueue(done)}).Cancel
}

func (s *session) reportQueue(done func(backend.Queue, error)) func(*call, error) {
	return func(c *call, err error) {
		if err != nil {
			done(backend.Queue{}, err)
		} else {
			done(s.queue(c.queue), nil)
		}
	}
}

// resolve returns the ticket that a key names.
func (s *session) resolve(key string) (ref, error) {
	schema, ticket, err := parseKey(key)
	if err == nil && schema != s.schema {
		err = errors.Errorf("%.200q is not the key of a ticket in the schema %s", key, s.schema)
	}
	return ticket, err
}

type steps = backendkit.Steps[*call]

// onTicket makes a call about one ticket. done gets its answer, or ErrGone.
func (s *session) onTicket(steps *steps, class backendkit.Class, c *call, key string, done func(answer []byte, err error)) {
	var err error
	if c.ticket, err = s.resolve(key); err != nil {
		done(nil, err)
		return
	}
	if c.kind == kindDelete {
		s.ledger.Lock()
		if ours := s.ledger.own.Get(c.ticket); ours != nil {
			ours.deleting = true
		}
		s.ledger.Unlock()
	}
	c.done = func(c *call, err error) {
		if err == nil && c.answer[0] == letterGone {
			err = backend.ErrGone
		}
		done(c.answer, err)
	}
	steps.Add(s.calls, class, c)
}

func (s *session) Delete(key string, done func(error)) {
	s.onTicket(new(steps), backendkit.HandOff, &call{kind: kindDelete}, key, func(answer []byte, err error) {
		if err == nil && answer[0] != letterRemoved {
			err = unavailable(errPinned)
		}
		done(err)
	})
}

func (s *session) Mark(key string, done func(error)) {
	s.onTicket(new(steps), backendkit.HandOff, &call{kind: kindMark}, key, func(_ []byte, err error) { done(err) })
}

// Verify waits while the ticket's owner looks overdue. Meanwhile the heartbeats time that owner, and may reap it.
func (s *session) Verify(key string, done func(error)) {
	c := &call{kind: kindVerify}
	s.onTicket(new(steps), backendkit.HandOff, c, key, func(answer []byte, err error) {
		if err != nil || answer[0] != letterOverdue {
			done(err)
			return
		}
		s.verifying.Add(c.ticket, struct{}{}, func(error) { s.Verify(key, done) })
	})
}

// Read first asks on the terms that the payload is short, as most are. Many such calls fit in a round trip.
func (s *session) Read(key string, done func(backend.Contents, error)) func() {
	var steps steps
	report := reportContents(done)
	s.onTicket(&steps, backendkit.Inspection, &call{kind: kindPeek, replySize: shortPayload}, key, func(answer []byte, err error) {
		if err != nil || answer[0] != letterLong {
			report(answer, err)
			return
		}
		s.onTicket(&steps, backendkit.Inspection, &call{kind: kindRead, replySize: backend.MaxPayload}, key, report)
	})
	return steps.Cancel
}

func reportContents(done func(backend.Contents, error)) func([]byte, error) {
	return func(answer []byte, err error) {
		if err == nil && len(answer) < 1+numberSize {
			err = errors.WithStack(errMalformed)
		}
		if err != nil {
			done(backend.Contents{}, err)
			return
		}
		done(backend.Contents{Created: time.UnixMicro(decodeNumber(answer[1:])), Payload: answer[1+numberSize:]}, nil)
	}
}

func (s *session) Locks(prefix string, done func([]string, error)) func() {
	var names []string
	var steps steps
	var page func(from string)
	page = func(from string) {
		c := &call{kind: kindLocks, ticket: ref{lock: prefix}, payload: []byte(from), replySize: pageSize}
		c.done = func(c *call, err error) {
			for rest := c.answer; err == nil && len(rest) > 0; {
				var name string
				name, rest, err = cutName(rest)
				names = append(names, name)
			}
			switch {
			case err != nil:
				done(nil, err)
			case len(c.answer)+2+backend.MaxName <= pageSize:
				done(names, nil)
			default:
				page(names[len(names)-1] + "\x00")
			}
		}
		steps.Add(s.calls, backendkit.Inspection, c)
	}
	page(prefix)
	return steps.Cancel
}
