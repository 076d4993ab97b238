package zkbackend

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
)

// A listing is a request for a directory's children, and then those that are named like tickets, in order.
type listing struct {
	request
	entries []entry
}

type entry struct {
	ticketName
	key string
}

func newListing(dir string) *listing {
	l := &listing{path: dir}
	l.send = func(client *zk.Conn) (err error) {
		l.names, l.stat, err = client.Children(absolute(dir))
		return err
	}
	return l
}

// newQueueListing reflects the session's past. A new connection's server may lag behind what the old one told us,
// and a lost create may still be on its way.
func newQueueListing(dir string, rigor backend.Rigor, grants bool) *listing {
	l := newListing(dir)
	l.settled, l.current, l.grants = true, rigor >= backend.Current, grants
	if rigor == backend.Inspection {
		l.measure, l.grants = listingSize, false
	}
	return l
}

func listingSize(dir *zk.Stat) int { return callOverhead * int(dir.NumChildren) }

// parse takes the request's outcome, and a directory that is missing for one that is empty.
func (l *listing) parse(err error) error {
	if errors.Is(err, zk.ErrNoNode) {
		l.names, l.stat = nil, &zk.Stat{}
	} else if err != nil {
		return describe(err, "list", l.path)
	}
	l.entries = make([]entry, 0, len(l.names))
	for _, name := range l.names {
		if ticket, ok := parseTicket(name); ok && !strings.HasPrefix(name, escapePrefix) {
			l.entries = append(l.entries, entry{ticket, l.path + "/" + name})
		}
	}
	// Suffixes tie when Curator downgrades a write lock, and when the counter is spent.
	slices.SortFunc(l.entries, func(a, b entry) int {
		if a.suffix != b.suffix {
			return cmp.Compare(a.suffix, b.suffix)
		}
		return strings.Compare(a.key, b.key)
	})
	return nil
}

func (l *listing) has(key string) bool {
	return slices.ContainsFunc(l.entries, func(e entry) bool { return e.key == key })
}

func (s *session) queueOf(l *listing) backend.Queue {
	queue := backend.Queue{Tickets: make([]backend.Ticket, len(l.entries)), Position: s.position(l.stat), Verified: true}
	for i, e := range l.entries {
		queue.Tickets[i] = backend.Ticket{Key: e.key, ID: e.id, Mode: e.mode}
		queue.Verified = queue.Verified && s.ledger.owns(l.path, e.ticketName)
	}
	return queue
}

func (s *session) List(lock string, rigor backend.Rigor, done func(backend.Queue, error)) (cancel func()) {
	dir := s.root.directory(lock)
	own := s.ledger.ticketsIn(dir)
	list := newQueueListing(dir, rigor, len(own) > 0)
	return s.start(&list.request, backendkit.ListClass(rigor), func(err error) {
		switch err := list.parse(err); {
		case err != nil:
			done(backend.Queue{}, err)
		case len(own) > 0 && slices.ContainsFunc(list.entries, s.suspect):
			s.aside(func() { done(s.settle(list, own, s.checkDialect(list))) })
		default:
			done(s.settle(list, own, nil))
		}
	})
}

func (s *session) awaitListing(dir string, rigor backend.Rigor, grants bool) (*listing, error) {
	list := newQueueListing(dir, rigor, grants)
	return list, list.parse(s.await(&list.request))
}

// settle brings the ledger into line with a listing that was asked for after own had been reported. It blocks only
// if the listing has a suspect entry. conflict is the error of checkDialect.
//
// A ticket that the caller has not seen yet is withdrawn if it cannot be used. That is no error: one would leave
// the Create unsettled, which costs the caller its session. The next Create names the cause.
func (s *session) settle(list *listing, own []*ownTicket, conflict error) (backend.Queue, error) {
	if backend.Transient(conflict) {
		return backend.Queue{}, conflict
	}
	var failure error
	var stale bool
	for _, ticket := range own {
		i := slices.IndexFunc(list.entries, func(e entry) bool { return e.id == ticket.id })
		if i < 0 {
			s.ledger.release(ticket)
			continue
		}
		if conflict == nil && list.entries[i].suffix != spentSuffix || s.ledger.state(ticket) == reported {
			s.ledger.setState(ticket, reported, list.entries[i].suffix)
			failure = conflict
			continue
		}
		if err := s.withdraw(list.entries[i].key); err != nil {
			return backend.Queue{}, unavailable(err)
		}
		s.ledger.release(ticket)
		stale = true
	}
	switch {
	case failure != nil:
		return backend.Queue{}, failure
	case stale:
		list, err := s.awaitListing(list.path, backend.Plain, true)
		if err != nil {
			return backend.Queue{}, err
		}
		return s.settle(list, own, s.checkDialect(list))
	}
	return s.queueOf(list), nil
}

func (s *session) foreign(e entry) bool { return e.dialect != s.dialect && e.dialect != everyDialect }

func (s *session) suspect(e entry) bool { return s.foreign(e) || e.suffix == spentSuffix }

// checkDialect fails if a client in the queue, ahead of us or behind, cannot see our tickets. It blocks.
func (s *session) checkDialect(list *listing) error {
	for _, e := range list.entries {
		if !s.foreign(e) {
			continue
		}
		other := newStat(e.key)
		switch err := s.await(other); {
		case backend.Transient(err):
			return describe(err, "list", list.path)
		case err != nil || ephemeral(other.stat): // only a stray is harmless: one that has gone shows a client that is about
			return errors.Errorf("%q is the ticket of a client that cannot see ours: set Config.Dialect to zkbackend.%v (dialect=%s in a URL)",
				e.key, e.dialect, dialects[e.dialect].param)
		}
	}
	return nil
}
