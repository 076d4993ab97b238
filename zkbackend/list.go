package zkbackend

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"
	"github.com/google/uuid"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/zkbackend/internal/zkconn"
)

// A listing is a call for a directory's children, and then those that are named like tickets, in order.
type listing struct {
	zkconn.Call
	dir     string
	names   []string
	stat    *zk.Stat
	entries []entry
	rigor   backend.Rigor
}

type entry struct {
	ticketName
	key string
}

func newListing(dir string) *listing {
	l := &listing{dir: dir}
	l.Send = func(client *zk.Conn) (err error) {
		l.names, l.stat, err = client.Children(cmp.Or(dir, "/"))
		return err
	}
	return l
}

// parse takes a directory that is missing for one that is empty.
func (l *listing) parse() error {
	if errors.Is(l.Err, zk.ErrNoNode) {
		l.stat = &zk.Stat{}
	} else if l.Err != nil {
		return describe(l.Err, "list", l.dir)
	}
	l.entries = make([]entry, 0, len(l.names))
	for _, name := range l.names {
		if ticket, ok := parseTicket(name); ok {
			l.entries = append(l.entries, entry{ticket, l.dir + "/" + name})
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

func (l *listing) has(id uuid.UUID) bool {
	return slices.ContainsFunc(l.entries, func(e entry) bool { return e.id == id })
}

func (s *session) position(stat *zk.Stat) int64 {
	if stat.Pzxid == 0 {
		return 0
	}
	return stat.Pzxid + s.positionOffset
}

func (s *session) queue(l *listing) backend.Queue {
	queue := backend.Queue{Tickets: make([]backend.Ticket, len(l.entries)), Position: s.position(l.stat), Verified: true}
	for i, e := range l.entries {
		queue.Tickets[i] = backend.Ticket{Key: e.key, ID: e.id, Mode: e.mode}
		queue.Verified = l.rigor == backend.Inspection || queue.Verified && s.ledger.owns(l.dir, e.ticketName)
	}
	return queue
}

func (s *session) List(lock string, rigor backend.Rigor, done func(backend.Queue, error)) func() {
	dir := s.root.directory(lock)
	own := s.ledger.ticketsIn(dir)
	answer(s, done, func() (backend.Queue, error) { return s.listAndSettle(dir, rigor, own) })
	return func() {}
}

func (s *session) listAndSettle(dir string, rigor backend.Rigor, own []*ownTicket) (backend.Queue, error) {
	list, err := s.list(dir, rigor)
	if err != nil {
		return backend.Queue{}, err
	}
	return s.settle(list, own)
}

// settle brings the ledger into line with a listing that was asked for after own had been reported.
// A ticket that the caller has not seen yet is withdrawn if it cannot be used. That is no error: one would leave
// the Create unsettled, which costs the caller its session. The next Create names the cause.
func (s *session) settle(list *listing, own []*ownTicket) (backend.Queue, error) {
	var failure error
	var stale bool
	for _, ticket := range own {
		i := slices.IndexFunc(list.entries, func(e entry) bool { return e.id == ticket.id })
		if i < 0 {
			s.ledger.release(ticket)
			continue
		}
		conflict := s.checkDialect(list)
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
		return s.listAndSettle(list.dir, list.rigor, own)
	}
	return s.queue(list), nil
}

// unavailable is the error of a read that needed a write. Whether that write took effect does not matter.
func unavailable(err error) error {
	if errors.Is(err, backend.ErrUnknown) {
		return errors.Wrap(backend.ErrUnavailable, "the connection to zookeeper was lost")
	}
	return err
}

// list blocks, and leaves out the strays that it has reason to look for: all of them if it must be verified.
func (s *session) list(dir string, rigor backend.Rigor) (*listing, error) {
	// A new connection's server may lag behind what the old one told us, and a lost create may still be on its way.
	list := newListing(dir)
	if rigor == backend.Plain && s.conn.Settled() {
		s.conn.Do(&list.Call)
	} else if err := s.readBehindBarrier(&list.Call); err != nil {
		return nil, describe(err, "list", dir)
	}
	if err := list.parse(); err != nil {
		return nil, err
	}
	if !list.Settled {
		return s.list(dir, rigor)
	}
	list.rigor = rigor
	return list, s.dropStrays(list)
}

func (s *session) foreign(e entry) bool { return e.dialect != s.dialect && e.dialect != everyDialect }

func (s *session) suspect(e entry) bool { return s.foreign(e) || s.strays.has(e.key) }

// doubtful reports whether a listing cannot be used without a closer look.
func (s *session) doubtful(list *listing) bool { return slices.ContainsFunc(list.entries, s.suspect) }

// checkDialect fails if a client in the queue, ahead of us or behind, cannot see our tickets.
func (s *session) checkDialect(list *listing) error {
	i := slices.IndexFunc(list.entries, s.foreign)
	if i < 0 {
		return nil
	}
	other := list.entries[i]
	return errors.Errorf("%q is the ticket of a client that cannot see ours: set Config.Dialect to zkbackend.%v (dialect=%s in a URL)",
		other.key, other.dialect, dialects[other.dialect].param)
}
