package lock_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/teststore"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

func TestHolderLearnsThatItIsWanted(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a, b := process(t, store), process(t, store)
		for _, rival := range []*lock.Manager{a, b} {
			lease, err := a.AcquireAll(patient(t), []string{"x", "y"}, lock.Shared())
			must(t, err)
			wanted := lease.Wanted()
			release(t, acquire(t, rival, "y", lock.Shared()))
			equal(t, "wanted by another reader", isClosed(wanted), false)
			writer := begin(t.Context(), rival, "y")
			testenv.Receive(t, wanted)
			must(t, lease.Err())
			release(t, lease)
			release(t, writer.granted(t))
		}
	})
}

func TestWantedCostsNothingUnlessAsked(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		client := fake.Client("a")
		lease := acquire(t, newManager(t, client), "x")
		time.Sleep(time.Minute)
		equal(t, "watches", fake.Counts().Watches, 1)
		wanted := lease.Wanted()
		calls := len(fake.Trace())
		time.Sleep(time.Hour)
		equal(t, "events in an hour", len(fake.Trace())-calls, 0)
		equal(t, "wanted", isClosed(wanted), false)
		client.Expire()
		equal(t, "closed by the loss", isClosed(wanted), true)
	})
}

func TestLingeringLockCostsNoCall(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m, linger := newManager(t, fake), lock.Linger(time.Minute)
		last := acquire(t, m, "x", linger)
		release(t, last)
		calls := len(fake.Trace())
		for range 1000 {
			time.Sleep(time.Second)
			next := acquire(t, m, "x", linger)
			rising(t, last, next)
			release(t, next)
			last = next
		}
		equal(t, "events", len(fake.Trace())-calls, 0)
		time.Sleep(time.Minute + time.Millisecond)
		equal(t, "left", fake.Counts(), memfake.Counts{Sessions: 1})
	})
}

func TestLingeringLockGoesToWhoeverAsks(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a, b := process(t, store), process(t, store)
		var leases []*lock.Lease
		for _, m := range []*lock.Manager{a, a, b, a, b, b} {
			leases = append(leases, acquire(t, m, "x", lock.Linger(time.Hour)))
			release(t, leases[len(leases)-1])
		}
		rising(t, leases...)
	})
}

func TestShutdownEndsLingering(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		for _, shutDown := range []func(*lock.Manager, context.Context) error{(*lock.Manager).Drain, (*lock.Manager).Close} {
			m := newManager(t, fake)
			slow := startJob(t, m, "slow")
			release(t, acquire(t, m, "x", lock.Linger(time.Hour)))
			wantError(t, shutDown(m, dead()), context.Canceled)
			synctest.Wait()
			equal(t, "tickets", len(fake.Tickets("x")), 0)
			must(t, slow.end(t, nil))
		}
	})
}
