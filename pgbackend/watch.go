package pgbackend

import (
	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
)

// An interest says what else ends a watch.
type interest struct {
	marks    bool  // on a ticket: a mark
	position int64 // on a queue: any other position
}

type watch = backendkit.Watch[ref, interest]

// Watch sends nothing if the ticket is the session's own, or blocks one from directly ahead.
func (s *session) Watch(key string, done func(error)) func() {
	return s.watchTicket(key, interest{}, done)
}

func (s *session) WatchOwn(key string, done func(error)) func() {
	return s.watchTicket(key, interest{marks: true}, done)
}

func (s *session) watchTicket(key string, in interest, done func(error)) (cancel func()) {
	ticket, err := s.resolve(key)
	if err != nil {
		done(err)
		return func() {}
	}
	// The watch is entered before the ledger is read, and events take the other order, so none is missed.
	w := s.watches.Add(ticket, in, done)
	s.ledger.Lock()
	ours, covered := s.ledger.own.Get(ticket), s.ledger.covers(ticket)
	marked := ours != nil && ours.marked
	s.ledger.Unlock()
	switch {
	case marked && in.marks:
		w.Finish(backend.ErrMarked)
	case !covered:
		s.register(ticket)
	}
	return w.Cancel
}

func (s *session) WatchQueue(lock string, position int64, done func(error)) func() {
	w := s.watches.Add(ref{lock: lock}, interest{position: position}, done)
	s.register(w.Key)
	return w.Cancel
}

func (s *session) covered(ticket ref) bool {
	s.ledger.Lock()
	defer s.ledger.Unlock()
	return s.ledger.covers(ticket)
}

// register has the server report a ticket or a queue, if any watch waits for it.
func (s *session) register(target ref) {
	if len(s.watches.On(target)) > 0 {
		s.reconcile(backendkit.HandOff, target)
	}
}

func (s *session) unwatched(w *watch) {
	s.ledger.Lock()
	registered := s.ledger.registered.Get(w.Key)
	s.ledger.Unlock()
	if registered && len(s.watches.On(w.Key)) == 0 {
		s.reconcile(backendkit.Upkeep, w.Key)
	}
}

// reconcile makes the server's watch match the table, as that stands when the call is sent. So calls may overtake each other.
func (s *session) reconcile(class backendkit.Class, target ref) {
	s.calls.Add(class, &call{kind: kindWatch, ticket: target, done: func(c *call, err error) {
		for _, w := range s.watches.On(target) {
			switch {
			case err != nil && !s.covered(target):
				w.Finish(err)
			case err == nil && c.kind == kindWatchQueue && w.Detail.position != s.position(c.queue):
				w.Finish(nil)
			}
		}
	}})
}

// watchKind needs the ledger's mutex.
func (s *session) watchKind(target ref) kind {
	set, unset := kindWatch, kindUnwatch
	if target.number == 0 {
		set, unset = kindWatchQueue, kindUnwatchQueue
	}
	if len(s.watches.On(target)) == 0 {
		s.ledger.registered.Delete(target)
		return unset
	}
	s.ledger.registered.Put(target, true)
	return set
}

func (s *session) notified(l *link, payload string) {
	n, err := decodeNotification(payload)
	if err != nil {
		l.hangUp(err)
		return
	}
	s.ledger.Lock()
	s.ledger.notified(n)
	s.ledger.Unlock()
	switch n.letter {
	case letterGone:
		s.gone(n.ticket)
	case letterMarked:
		s.marked(n.ticket)
	case letterQueue:
		for _, w := range s.watches.On(ref{lock: n.ticket.lock}) {
			w.Finish(nil)
		}
	}
}

func (s *session) gone(ticket ref) {
	s.ledger.Lock()
	uncovered := s.ledger.forget(ticket)
	s.ledger.Unlock()
	s.register(uncovered)
	s.reportGone(ticket)
}

func (s *session) reportGone(ticket ref) {
	for _, w := range s.watches.On(ticket) {
		w.Finish(nil)
	}
	for _, w := range s.verifying.On(ticket) {
		w.Finish(nil)
	}
}

func (s *session) marked(ticket ref) {
	s.ledger.Lock()
	if ours := s.ledger.own.Get(ticket); ours != nil {
		ours.marked = true
	}
	s.ledger.Unlock()
	for _, w := range s.watches.On(ticket) {
		if w.Detail.marks {
			w.Finish(backend.ErrMarked)
		}
	}
}
