package pgbackend

import (
	"context"
	"testing"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/lock"
)

// die cuts a session off, and returns its last deadline.
func (c client) die() time.Time {
	c.proxy.Cut()
	c.Reach(backend.Interrupted)
	return c.Status().Deadline
}

func TestTryWaitsForAnOverdueOwnerToBeReaped(t *testing.T) {
	s := newSite(t)
	dead := s.open(short)
	dead.MustCreate("a")
	dead.die()
	s.await("overdue(sessions) FROM sessions")
	lease, err := s.manager().TryAcquire(t.Context(), "a")
	must(t, err)
	must(t, lease.Release(t.Context()))
}

func TestShortLivedProcessesReapBetweenThem(t *testing.T) {
	s := newSite(t)
	dead := s.open(short)
	dead.MustCreate("a")
	deadline := dead.die()
	testenv.Until(t, "one of them gets the lock", func() bool {
		m := s.manager()
		defer m.Close(t.Context())
		must(t, m.Ready(t.Context()))
		ctx, cancel := context.WithTimeout(t.Context(), short/8)
		defer cancel()
		return m.Do(ctx, "a", func(context.Context, *lock.Lease) error { return nil }) == nil
	})
	if time.Now().Before(deadline) {
		t.Error("the lock passed on before the holder's deadline")
	}
}

func TestWallClockReapsNobody(t *testing.T) {
	s := newSite(t)
	holder, other := s.open(long), s.open(short)
	held := holder.MustCreate("a")
	holder.proxy.Silence()
	s.sql("UPDATE sessions SET beat_at = now() - interval '1 day'")
	if other.StartList("a", backend.Current).Expect(nil).Verified {
		t.Fatal("the listing is verified, though its owner looks overdue")
	}
	verify := other.StartVerify(held.Key)
	s.await("beats > 10 FROM sessions WHERE timeout = 2000")
	if !verify.Pending() {
		t.Fatalf("Verify reported %v", verify.Err)
	}
	holder.proxy.Heal()
	verify.Expect(nil)
}

// More die than one session times, and their last heartbeats seem to lie in the future.
func TestAllTheDeadAreReapedWithTheClockSetBack(t *testing.T) {
	s := newSite(t)
	s.open(long)
	s.sql("INSERT INTO sessions (id, timeout, beat_at) SELECT i, 100, now() + interval '1 day' FROM generate_series(1, 7) i")
	s.await("count(*) = 1 FROM sessions")
}

func TestNextSessionRemovesWhatCloseLeft(t *testing.T) {
	s := newSite(t)
	c := s.open(time.Hour)
	c.MustCreate("a")
	c.die()
	if err := c.Close(t.Context()); !errors.Is(err, backend.ErrUnavailable) {
		t.Fatalf("Close returned %v", err)
	}
	c.proxy.Heal()
	defer c.store.Open(func() {}).Close(t.Context())
	s.await("count(*) = 0 FROM tickets")
}
