package zkbackend

import (
	"strings"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/zkbackend/internal/zkconn"
)

// maxSetbacks is how often one Create makes its directory again before it hands the pacing to the caller.
const maxSetbacks = 100

// A creation is a Create that has not reported yet.
type creation struct {
	own      *ownTicket
	mode     backend.Mode
	done     func(backend.Queue, error)
	setbacks int
	sent     bool

	// Planned for each attempt.
	listing *listing     // sent right behind the transaction, or nil
	earlier []*ownTicket // were made before this one, so its queue shows them unless they are gone
	streak  *streak
	watch   *zkconn.Call // starts the streak, or nil
	expect  int32        // a suffix that proves that nobody is ahead
}

// A streak saves the listing for a lock that only this session is using. If our ticket N had nobody ahead and
// is gone, then our ticket N+1 has nobody ahead, provided that the directory is still the same node. A watch on
// the directory proves that: on one connection, news of its deletion would come before the create's reply.
// A watch cannot be removed, so we set one only on a directory that we made, and will delete.
type streak struct {
	connection int   // that has the watch
	next       int32 // N+1, or 0
}

func (s *session) Create(ticket backend.NewTicket, done func(backend.Queue, error)) func() {
	err := s.admit(func() error {
		dir := s.root.directory(ticket.Lock)
		if len(ticket.Payload) > backend.MaxPayload {
			return errors.Wrapf(backend.ErrLimit, "create a ticket in %q: the payload is over %d bytes", dir, backend.MaxPayload)
		}
		path := dir + "/" + s.dialect.stem(ticket.ID, ticket.Mode)
		own, err := s.ledger.reserve(dir, ticket.ID, len(path)+suffixDigits, s.maxTicketBytes)
		if err != nil {
			return err
		}
		s.writes.Add(&write{
			op: &zk.CreateRequest{Path: path, Data: ticket.Payload, Acl: s.acl, Flags: zk.FlagEphemeralSequential},
			// Each level may need a call that makes it.
			size:     len(ticket.Payload) + len(path) + opOverhead*(len(s.acl)+strings.Count(path, "/")),
			creation: &creation{own: own, mode: ticket.Mode, done: done},
		})
		return nil
	})
	if err != nil {
		done(backend.Queue{}, err)
	}
	return func() {}
}

// plan decides whether the create is likely to need a listing. A wrong guess costs a request or a round trip.
// It returns a call to send before the create, or nil, and needs ledger.mu.
func (c *creation) plan(crowded bool) *zkconn.Call {
	dir := c.own.dir
	c.listing, c.watch, c.expect, c.earlier = nil, nil, 0, dir.reportedTickets()
	if dir.streak == nil && dir.exists && dir.made && dir.quiet {
		dir.streak = &streak{}
		c.watch = &zkconn.Call{Kind: zkconn.Watch, Send: func(client *zk.Conn) error {
			_, _, err := client.Get(dir.path)
			return err
		}}
	}
	if c.streak = dir.streak; c.streak != nil && len(dir.tickets) == 1 {
		c.expect = c.streak.next
	}
	if c.expect == 0 && (dir.exists || crowded) {
		c.listing = newListing(dir.path)
	}
	return c.watch
}

// unbroken reports whether the directory has been the same node from before the call until now. It needs ledger.mu.
func (c *creation) unbroken(call *zkconn.Call) bool {
	if c.streak == nil || c.streak != c.own.dir.streak {
		return false
	}
	if c.watch != nil && c.watch.Err == nil {
		c.streak.connection = c.watch.Connection()
	}
	if c.streak.connection != call.Connection() {
		c.own.dir.streak = nil
	}
	return c.own.dir.streak != nil
}

// created finds the queue of a ticket that the call has made.
func (s *session) created(w *write, key string, call *zkconn.Call) {
	c := w.creation
	_, name := splitPath(key)
	ticket, _ := parseTicket(name)

	s.ledger.mu.Lock()
	c.own.dir.exists = true
	unbroken := c.unbroken(call)
	s.ledger.mu.Unlock()

	report := func(queue backend.Queue) {
		s.ledger.mu.Lock()
		c.own.state, c.own.suffix = reported, ticket.suffix
		c.own.dir.quiet = len(queue.Tickets) > 0 && queue.Tickets[0].Key == key
		if unbroken {
			c.streak.next = 0
			if c.own.dir.quiet {
				c.streak.next = ticket.suffix + 1
			}
		}
		s.ledger.mu.Unlock()
		s.ledger.releaseMissing(c.earlier, queue)
		c.done(queue, nil)
	}
	switch {
	case ticket.suffix == spentSuffix:
		s.tasks.Add(func() { s.startOver(w, key) })
	case ticket.suffix == 0 || unbroken && ticket.suffix == c.expect:
		// The transaction is the directory's latest change, so its zxid is the Pzxid that a listing would show.
		report(backend.Queue{
			Tickets:  []backend.Ticket{{Key: key, ID: c.own.id, Mode: c.mode}},
			Position: call.Zxid + s.positionOffset,
			Verified: true,
		})
	case c.listing != nil && c.listing.parse() == nil && c.listing.has(c.own.id) && !s.doubtful(c.listing):
		report(s.queue(c.listing))
	default:
		s.tasks.Add(func() {
			if queue, err := s.listBehind(c, key); err != nil {
				s.abandon(c, err)
			} else {
				report(queue)
			}
		})
	}
}

// listBehind lists the queue of a new ticket, and withdraws the ticket if it cannot be used.
func (s *session) listBehind(c *creation, key string) (backend.Queue, error) {
	list, err := s.list(c.own.dir.path, backend.Plain)
	if err == nil {
		err = s.checkDialect(list)
	}
	switch {
	case err == nil:
		return s.queue(list), nil
	case backend.Transient(err):
		return backend.Queue{}, s.unknown(err)
	}
	if failure := s.withdraw(key); failure != nil {
		return backend.Queue{}, failure
	}
	return backend.Queue{}, err
}

// startOver replaces a ticket whose suffix says nothing of its place in the queue.
func (s *session) startOver(w *write, key string) {
	c := w.creation
	err := s.withdraw(key)
	if err == nil {
		err = s.renew(c.own.dir)
	}
	if err != nil {
		s.abandon(c, err)
	} else if s.notCreated(c, zk.ErrNoNode) {
		s.writes.Add(w)
	}
}

// withdraw deletes a ticket of ours that the caller has not been shown.
func (s *session) withdraw(key string) error {
	switch err := s.deleteNow(key, -1); {
	case err == nil || errors.Is(err, zk.ErrNoNode):
		return nil
	case backend.Transient(err):
		return s.unknown(err)
	default:
		return lingering{describe(err, "delete", key)}
	}
}

// lingering is the error of a ticket that we could make but may not delete. It still counts against the limit.
type lingering struct{ error }

func (l lingering) Unwrap() error { return l.error }

// unknown is the error of a Create whose ticket may exist.
func (s *session) unknown(cause error) error {
	if err := s.ended(); err != nil {
		return err
	}
	return errors.Wrap(backend.ErrUnknown, cause.Error())
}

// notCreated reports a create's error, or returns true if it should be sent again.
func (s *session) notCreated(c *creation, err error) (again bool) {
	dir := c.own.dir
	if c.watch != nil {
		s.ledger.mu.Lock()
		dir.streak = nil
		s.ledger.mu.Unlock()
	}
	if !errors.Is(err, zk.ErrNoNode) {
		s.abandon(c, describe(err, "create a ticket in", dir.path))
		return false
	}
	err = s.ledger.missing(dir)
	if c.setbacks++; err == nil && c.setbacks > maxSetbacks {
		err = errors.Wrapf(backend.ErrUnavailable, "directory %q is deleted as soon as it is made", dir.path)
	}
	if err != nil {
		s.abandon(c, err)
	}
	return err == nil
}

func (s *session) abandon(c *creation, err error) {
	if errors.Is(err, backend.ErrUnknown) || c.sent && errors.Is(err, backend.ErrSessionEnded) || errors.As(err, &lingering{}) {
		s.ledger.setState(c.own, unsettled, 0)
	} else {
		s.ledger.release(c.own)
	}
	c.done(backend.Queue{}, err)
}
