package pgbackend

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/drive"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/pgbackend/pgtest"
)

// If it did not wait, it would vouch for a ticket whose successor already has a position, below others since reported.
func TestListingWaitsForADeleteThatHasDrawnItsNumber(t *testing.T) {
	s := newSite(t)
	c := s.open(long)
	c.MustCreate("a")
	successor := c.MustCreate("a")
	deleter := s.connect()
	_, err := deleter.Exec(t.Context(), `BEGIN; SELECT discard_tickets(0, ARRAY[name], ARRAY[number], ARRAY[id]) FROM (SELECT * FROM tickets ORDER BY number LIMIT 1) head`)
	must(t, err)
	listing := c.StartList("a", backend.Current)
	s.await(fmt.Sprint("EXISTS (SELECT FROM pg_stat_activity WHERE pg_blocking_pids(pid) = ARRAY[", deleter.PgConn().PID(), "])"))
	_, err = deleter.Exec(t.Context(), "COMMIT")
	must(t, err)
	if queue := listing.Expect(nil).Queue; len(queue.Tickets) != 1 || queue.Tickets[0].Key != successor.Key {
		t.Errorf("got %+v", queue)
	}
}

func TestCallFromAnEarlierConnectionDoesNothing(t *testing.T) {
	s := newSite(t)
	c := s.open(long)
	earlier := c.link.Load()
	s.sql("UPDATE sessions SET generation = generation + 1")
	_, err := earlier.run(func() (statement, error) {
		return c.compose(earlier, []*call{{kind: kindCreate, ticket: ref{lock: "a"}}}, new([]ref))
	})
	if err == nil || s.sql("SELECT count(*) FROM tickets") != "0" {
		t.Errorf("the call gave %v, or made a ticket", err)
	}
}

func TestOneSessionHoldsManyLocks(t *testing.T) {
	s := newSite(t)
	n := 8_000 // more than the server's lock table is sized for by default
	if testenv.Soak() {
		n = 100_000
	}
	c, other := s.open(long), s.open(long)
	var creates []*drive.Call
	for i := range n {
		creates = append(creates, c.StartCreate(backend.NewTicket{Lock: fmt.Sprint(strings.Repeat("n", i%20), i)}))
	}
	for _, create := range creates {
		create.Expect(nil)
	}
	c.proxy.Drop()
	c.StartList("a", backend.Current).Wait()
	testenv.Until(t, "it has reconnected", func() bool { return c.StartList("a", backend.Current).Is(nil) })
	if got := len(other.StartLocks("").Expect(nil).Names); got != n {
		t.Errorf("%d of %d locks are listed", got, n)
	}
	must(t, c.Close(t.Context()))
	if got := s.sql("SELECT (SELECT count(*) FROM tickets), count(*) FROM sessions"); got != "0" {
		t.Errorf("%s tickets are left", got)
	}
}

func TestLongTransactionDoesNotSlowABusyLock(t *testing.T) {
	s := ownSite(t, pgtest.Options{})
	c := s.open(long)
	_, err := s.connect().Exec(t.Context(), "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")
	must(t, err)
	const cycles = 400
	for range cycles {
		c.MustDelete(c.MustCreate("a").Key)
	}
	must(t, c.Close(t.Context()))
	s.await(fmt.Sprint("n_tup_del = ", cycles, " FROM pg_stat_user_tables WHERE relname = 'tickets'"))
	read, err := strconv.Atoi(s.sql(`SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = 'tickets')
		FROM pg_stat_user_tables WHERE relname = 'tickets'`))
	must(t, err)
	if read > 20*cycles { // a scan of the dead rows would take 200 on average
		t.Errorf("a cycle read %d rows", read/cycles)
	}
}

func TestTokenOffset(t *testing.T) {
	s := newSite(t)
	const offset = 1 << 50
	c := s.openURL(fmt.Sprint(shared.URL(), "&token_offset=", int64(offset)), long)
	ticket := c.MustCreate("a")
	if ticket.Position*backend.TokensPerPosition <= offset {
		t.Errorf("the position is %d", ticket.Position)
	}
	watch := c.StartWatchQueue("a", ticket.Position)
	s.await("count(*) = 1 FROM watches")
	if c.WantQueue("a", ticket.Key); !watch.Pending() {
		t.Errorf("a watch at the queue's own position reported %v", watch.Err)
	}
}

// A queue that came with a notification knows nothing of a create that was sent later.
func TestListAfterAnUnknownCreateIsNotAnsweredFromMemory(t *testing.T) {
	s := newSite(t)
	holder, waiter := s.open(long), s.open(long)
	held := holder.MustCreate("a")
	waiter.MustCreate("a")
	watch := waiter.StartWatch(held.Key)
	holder.MustDelete(held.Key)
	watch.Expect(nil)

	waiter.proxy.SilenceReplies()
	listing := make(chan *drive.Call, 1)
	waiter.Create(backend.NewTicket{Lock: "a"}, func(backend.Queue, error) { listing <- waiter.StartList("a", backend.Plain) })
	s.await("count(*) = 2 FROM tickets")
	// The session is kept from noticing, so that the create reports first.
	waiter.life.Update(func(*backend.Status) {
		waiter.link.Load().hangUp(errSilent)
		testenv.Until(t, "the List has begun", func() bool {
			waiter.ledger.Lock()
			defer waiter.ledger.Unlock()
			return len(waiter.ledger.carried) == 0
		})
	})
	waiter.proxy.Heal()
	if listed := <-listing; listed.Is(nil) && len(listed.Tickets) != 2 {
		t.Errorf("the listing has %d of 2 tickets, so one is left as an orphan", len(listed.Tickets))
	}
}

// A hand-off deletes watches in an order of its own, so to wait for one could be a deadlock.
func TestLeavingDoesNotWaitForAWatchThatAnotherIsDeleting(t *testing.T) {
	s := newSite(t)
	holder, watcher := s.open(long), s.open(long)
	watcher.StartWatch(holder.MustCreate("a").Key)
	watcher.StartWatch(holder.MustCreate("b").Key)
	s.await("count(*) = 2 FROM watches")
	_, err := s.connect().Exec(t.Context(), "BEGIN; DELETE FROM watches WHERE name = 'a'")
	must(t, err)
	must(t, watcher.Close(t.Context()))
	if got := s.sql("SELECT count(*) + (SELECT count(*) FROM watches WHERE name = 'b') FROM sessions"); got != "1" {
		t.Errorf("%s rows are left, want only the holder's session", got)
	}
}
