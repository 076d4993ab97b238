package pgbackend

import (
	"testing"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/drive"
	"github.com/actorlock/actorlock/internal/rig/ensemble"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/pgbackend/pgtest"
)

// recreate asks for a ticket until the session is back.
func (c client) recreate(t *testing.T, lock string) (created *drive.Call) {
	t.Helper()
	testenv.Until(t, "a create is answered", func() bool {
		created = c.StartCreate(backend.NewTicket{Lock: lock})
		return !created.Is(backend.ErrUnavailable)
	})
	return created.Expect(nil)
}

func (s site) awaitReturn(clients ...client) {
	s.await("count(*) > 0 AND bool_and(s.epoch = e.id) FROM sessions s, epoch e WHERE s.id > 0 AND started = pg_postmaster_start_time()")
	for _, c := range clients {
		c.Reach(backend.Live)
	}
}

func TestRestartKeepsTicketsAndPlaces(t *testing.T) {
	s := ownSite(t, pgtest.Options{Settings: []string{"synchronous_commit=off", "wal_writer_delay=10s"}})
	holder, waiter := s.open(long), s.open(long)
	held := holder.MustCreate("a")

	s.server.Stop()
	must(t, s.server.Restart())
	s.awaitReturn(holder, waiter)
	waiting := waiter.MustCreate("a") // after a clean restart there is no wait
	last := holder.MustCreate("b")
	holder.MustDelete(last.Key)

	must(t, s.server.Restart())
	s.awaitReturn(holder, waiter)
	barred := waiter.StartCreate(backend.NewTicket{Lock: "b"})
	waiter.WantQueue("a", held.Key, waiting.Key)
	watch := waiter.StartWatch(held.Key)
	holder.MustDelete(held.Key)
	watch.Expect(nil)
	if queue := waiter.StartList("a", backend.Plain).Expect(nil); queue.Position <= last.Position {
		t.Errorf("the position fell from %d to %d", last.Position, queue.Position)
	}
	waiter.WantQueue("b")
	barred.Cancel()
	barred.Expect(backend.ErrUnavailable)
}

type failover struct {
	site
	pair *ensemble.Pair
}

func newFailover(t *testing.T) *failover {
	parallel(t)
	pair := ensemble.Postgres(t)
	return &failover{site{t, pair.Primary(), newSchema()}, pair}
}

func (f *failover) lag() {
	f.pair.Leader(f)
	f.pair.Replication.Cut()
}

func (f *failover) promote() {
	f.server.Kill()
	f.pair.Promote(f)
	f.server = f.pair.Primary()
}

func TestLeaseThatAFailoverLostEndsBeforeTheNext(t *testing.T) {
	for name, c := range map[string]struct {
		beforeLag     func(*failover)
		rivalsTimeout time.Duration
	}{
		"the standby lacks the schema": {func(*failover) {}, 4 * time.Second},
		"the standby lacks the session, whose timeout is the longer": {func(f *failover) {
			earlier := f.open(4 * time.Second)
			must(f, earlier.Close(f.Context()))
		}, short},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFailover(t)
			c.beforeLag(f)
			f.lag()
			holder := f.open(4 * time.Second)
			for range 50 { // past the numbers that a sequence logs ahead
				holder.MustDelete(holder.MustCreate("a").Key)
			}
			held := holder.MustCreate("a")
			deadline := holder.die()
			f.promote()

			taken := f.openURL(f.server.URLAt(f.pair.Addrs()...), c.rivalsTimeout).recreate(t, "a")
			if len(taken.Tickets) != 1 || !taken.At.After(deadline) || taken.Position <= held.Position {
				t.Errorf("%v after the deadline of position %d, the rival got %+v", taken.At.Sub(deadline), held.Position, taken.Queue)
			}
		})
	}
}

func TestSessionsAfterALaggingFailover(t *testing.T) {
	f := newFailover(t)
	url := f.server.URLAt(f.pair.Addrs()...)
	survivor, loser, releaser := f.openURL(url, long), f.openURL(url, long), f.open(long)
	loser.Reach(backend.Live)
	released, unanswered, kept := releaser.MustCreate("a"), releaser.MustCreate("a"), survivor.MustCreate("a")
	f.lag()
	releaser.MustDelete(released.Key)
	releaser.proxy.SilenceReplies()
	releaser.StartDelete(unanswered.Key)
	f.await("count(*) = 1 FROM tickets")
	loser.MustCreate("b")
	releaser.die()
	f.promote()

	wantText(t, loser.Reach(backend.Ended).Err, "failover lost", `"b"`)
	testenv.Until(t, "the survivor is back", func() bool { return survivor.StartList("a", backend.Current).Is(nil) })
	survivor.WantQueue("a", released.Key, unanswered.Key, kept.Key)
	conn := f.connect()
	wantStale(t, commitGuarded(t, conn, tickets{released.Key}))
	must(t, commitGuarded(t, conn, tickets{kept.Key}))

	releaser.proxy.Retarget(f.server.Addr())
	releaser.proxy.Heal()
	releaser.Reach(backend.Live)
	releaser.WantQueue("a", kept.Key)
}

func TestPositionsRiseThoughAJumpWasLost(t *testing.T) {
	f := newFailover(t)
	var last int64
	create := func() {
		c := f.open(short)
		position := c.recreate(t, "a").Position
		if position <= last {
			t.Fatalf("the position fell from %d to %d", last, position)
		}
		last = position
		_ = c.Close(t.Context())
	}
	restart := func() {
		f.server.Stop()
		must(t, f.server.Restart())
		create()
	}
	create()
	restart()
	f.lag()
	restart()
	f.sql("SELECT nextval('positions') FROM generate_series(1, 1000)")
	create()
	f.promote()
	create()
}

func TestCreateThatNoStandbyConfirmedIsUnknown(t *testing.T) {
	f := newFailover(t)
	c := f.open(long)
	f.pair.Synchronize(t)
	f.pair.Replication.Silence()
	creating := c.StartCreate(backend.NewTicket{Lock: "a"})
	f.await("pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
	testenv.Until(t, "it reports", func() bool { // the first to wait may have been a heartbeat
		f.sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
		return !creating.Pending()
	})
	creating.Expect(backend.ErrUnknown)
	f.pair.Heal()
}

// A listing could grant the ticket, though no standby has it and the session would not miss it after a failover.
func TestNothingIsBelievedBehindAFailedCreate(t *testing.T) {
	s := newSite(t)
	c := s.open(long)
	s.sql(`CREATE OR REPLACE FUNCTION flush(me bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE 'not flushed'; END $$`)
	l, batches := c.link.Load(), [][]*call{{{kind: kindCreate, ticket: ref{lock: "a"}}}, {{kind: kindList, ticket: ref{lock: "a"}}}}
	for _, batch := range batches {
		if _, err := l.run(func() (statement, error) { return c.compose(l, batch, new([]ref)) }); err == nil {
			t.Errorf("the %s gave %+v", batch[0].kind, batch[0].queue)
		}
	}
}
