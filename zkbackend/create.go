package zkbackend

import (
	"math"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/zkbackend/internal/zkconn"
)

// maxSetbacks is how often one Create makes its directory again before it hands the pacing to the caller.
const maxSetbacks = 100

// A creation is a Create that has not reported yet.
type creation struct {
	write
	own      *ownTicket
	mode     backend.Mode
	report   func(backend.Queue, error)
	setbacks int

	// Planned for each attempt.
	listing *listing     // sent right behind the transaction, or nil
	listed  *zkconn.Call // its call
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

func (s *session) Create(ticket backend.NewTicket, done func(backend.Queue, error)) (cancel func()) {
	dir := s.root.directory(ticket.Lock)
	path := dir + "/" + s.dialect.stem(ticket.ID, ticket.Mode)
	c := &creation{mode: ticket.Mode, report: done}
	err := s.life.Err()
	if err == nil && len(ticket.Payload) > backend.MaxPayload {
		err = errors.Wrapf(backend.ErrLimit, "the payload is over %d bytes", backend.MaxPayload)
	}
	if err == nil {
		c.own, err = s.ledger.reserve(dir, ticket.ID, len(path)+suffixDigits, s.quota)
	}
	if err != nil {
		done(backend.Queue{}, describe(err, "create a ticket in", dir))
		return func() {}
	}
	c.op = &zk.CreateRequest{Path: path, Data: ticket.Payload, Acl: s.acl, Flags: zk.FlagEphemeralSequential}
	c.opSize, c.creation = s.createSize(path)+len(ticket.Payload), c
	c.size = c.opSize + min(strings.Count(dir, "/")*s.createSize(dir), maxMakingBytes) // each level may have to be made
	c.class, c.job.write, c.done = backendkit.Creation, &c.write, func(err error) { s.notCreated(c, err, false) }
	s.queue(&c.job)
	return c.steps.Cancel
}

// planCreations adds the calls that must precede the creates among writes. It returns the writes that can follow
// now, and the listings that go behind them.
func (s *session) planCreations(p *pipeline, writes []*write) (ready []*write, listings []*zkconn.Call) {
	var plan directoryPlan
	var watches []*zkconn.Call
	var unfinished []func()
	s.ledger.mu.Lock()
	for _, w := range writes {
		c := w.creation
		if c == nil {
			ready = append(ready, w)
		} else if last := plan.include(s, c.own.dir); last != c.own.dir {
			unfinished = append(unfinished, func() { s.continueDirectories(c, last) })
		} else {
			ready = append(ready, w)
			if c.plan(s.ledger.crowded); c.watch != nil {
				watches = append(watches, c.watch)
			}
			if c.listing != nil {
				listings = append(listings, c.listed)
			}
		}
	}
	s.planDirectories(p, plan.directories)
	s.ledger.mu.Unlock()
	p.add(watches...)
	p.after = append(p.after, unfinished...)
	return ready, listings
}

// plan decides whether the create is likely to need a listing. A wrong guess costs a request or a round trip.
// It needs ledger.mu.
func (c *creation) plan(crowded bool) {
	dir := c.own.dir
	c.listing, c.watch, c.expect, c.earlier = nil, nil, 0, dir.ticketsFrom(reported)
	if dir.streak == nil && dir.exists && dir.madeAt != 0 && dir.quiet {
		dir.streak, c.watch = &streak{}, zkconn.SetWatches(zkconn.OnData, math.MaxInt64, []string{dir.path})
	}
	if c.streak = dir.streak; c.streak != nil && len(dir.tickets) == 1 {
		c.expect = c.streak.next
	}
	if c.expect == 0 && (dir.exists || crowded) {
		c.listing = newListing(dir.path)
		c.listed = c.listing.call()
	}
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
func (s *session) created(c *creation, key string, call *zkconn.Call) {
	_, name := splitPath(key)
	ticket, _ := parseTicket(name)

	s.ledger.mu.Lock()
	c.own.dir.exists, c.own.madeAt = true, call.Zxid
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
		c.report(queue, nil)
	}
	switch {
	case ticket.suffix == spentSuffix:
		s.aside(func() { s.startOver(c, key) })
	case ticket.suffix == 0 || unbroken && ticket.suffix == c.expect:
		// The transaction is the directory's latest change, so its zxid is the Pzxid that a listing would show.
		report(backend.Queue{
			Tickets:  []backend.Ticket{{Key: key, ID: c.own.id, Mode: c.mode}},
			Position: call.Zxid + s.positionOffset,
			Verified: true,
		})
	case c.listing != nil && c.listing.parse(c.listed.Err) == nil && c.listing.has(key) &&
		s.trusts(c.listing, call.Zxid) && !slices.ContainsFunc(c.listing.entries, s.foreign):
		report(s.queueOf(c.listing))
	default:
		s.aside(func() {
			if queue, err := s.listBehind(c, key, call.Zxid); err != nil {
				s.abandon(c, err)
			} else {
				report(queue)
			}
		})
	}
}

// listBehind lists the queue of a new ticket, and withdraws the ticket if it cannot be used.
func (s *session) listBehind(c *creation, key string, madeAt int64) (backend.Queue, error) {
	list, err := s.awaitListing(c.own.dir.path, backend.Plain, false)
	if err == nil && !s.trusts(list, madeAt) {
		list, err = s.awaitListing(list.path, backend.Plain, true)
	}
	if err == nil {
		err = s.checkDialect(list)
	}
	switch {
	case err == nil:
		return s.queueOf(list), nil
	case backend.Transient(err) || s.life.Err() != nil:
		return backend.Queue{}, s.unknown(err)
	}
	if failure := s.withdraw(key); failure != nil {
		return backend.Queue{}, failure
	}
	return backend.Queue{}, err
}

// startOver replaces a ticket whose suffix says nothing of its place in the queue.
func (s *session) startOver(c *creation, key string) {
	err := s.withdraw(key)
	if err == nil {
		s.ledger.mu.Lock()
		c.own.madeAt = 0
		s.ledger.mu.Unlock()
		err = s.renew(c.own.dir.path)
	}
	if err != nil {
		s.abandon(c, err)
	} else {
		s.notCreated(c, zk.ErrNoNode, false)
	}
}

// withdraw deletes a ticket of ours that the caller has not been shown.
func (s *session) withdraw(key string) error {
	switch err := s.await(newDelete(key, -1)); {
	case err == nil || errors.Is(err, zk.ErrNoNode):
		return nil
	case backend.Transient(err):
		return s.unknown(err)
	default:
		return mayExist{describe(err, "delete", key)}
	}
}

// mayExist is the error of a Create whose ticket must go on counting against the limit.
type mayExist struct{ error }

func (m mayExist) Unwrap() error { return m.error }

// unknown is the error of a Create that cannot tell whether its ticket exists.
func (s *session) unknown(cause error) error {
	if err := s.life.Err(); err != nil {
		return mayExist{err}
	}
	return mayExist{errors.Wrap(backend.ErrUnknown, cause.Error())}
}

// notCreated reports a create's error, or sends it again if only its directory was missing.
func (s *session) notCreated(c *creation, err error, sent bool) {
	dir := c.own.dir
	if c.watch != nil {
		s.ledger.mu.Lock()
		dir.streak = nil
		s.ledger.mu.Unlock()
	}
	switch {
	case sent && (errors.Is(err, backend.ErrUnknown) || errors.Is(err, backend.ErrSessionEnded)):
		err = mayExist{describe(err, "create a ticket in", dir.path)}
	case !errors.Is(err, zk.ErrNoNode):
		err = describe(err, "create a ticket in", dir.path)
	case c.setbacks == maxSetbacks:
		err = errors.Wrapf(backend.ErrUnavailable, "directory %q is deleted as soon as it is made", dir.path)
	default:
		c.setbacks++
		err = s.ledger.missing(dir)
	}
	if err != nil {
		s.abandon(c, err)
	} else {
		s.queue(&c.job)
	}
}

func (s *session) abandon(c *creation, err error) {
	if errors.As(err, &mayExist{}) {
		s.ledger.setState(c.own, unsettled, 0)
	} else {
		s.ledger.release(c.own)
	}
	c.report(backend.Queue{}, err)
}
