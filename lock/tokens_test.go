package lock_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/actorlock/actorlock/internal/rig/teststore"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

func TestOneTokenFencesEveryLockOfALease(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a, b := process(t, store), process(t, store)
		// The second lock is granted long after the first, which a local successor is waiting for.
		before := acquire(t, b, "y")
		both := make(pending, 1)
		go func() {
			lease, err := a.AcquireAll(patient(t), []string{"x", "y"})
			both <- outcome{lease, err}
		}()
		awaitTickets(t, b, "y", 2)
		awaitTickets(t, b, "x", 1)
		successor := enqueue(t, a, "x", lock.WithData([]byte("its own ticket")))
		for range 3 {
			release(t, acquire(t, b, "elsewhere"))
		}
		release(t, before)

		lease := both.granted(t)
		equal(t, "token by name", lease.Tokens()["x"], lease.Token())
		release(t, lease)
		rising(t, before, lease, successor.granted(t))
		rising(t, lease, acquire(t, b, "y"))
	})
}

func TestLocalTurnsExceedTheTokenOfSeveralLocks(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		lease, err := m.AcquireAll(t.Context(), []string{"x", "y"})
		must(t, err)
		sharer := begin(t.Context(), m, "x")
		synctest.Wait()
		equal(t, "tickets", len(fake.Tickets("x")), 1)
		release(t, lease)
		rising(t, lease, sharer.granted(t))
	})
}

func TestSeveralLocksAreNotGrantedOnADeletedTicket(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		a, b := newManager(t, fake), newManager(t, fake)
		second := acquire(t, b, "y")
		result := make(pending, 1)
		go func() {
			lease, err := a.AcquireAll(t.Context(), []string{"x", "y"})
			result <- outcome{lease, err}
		}()
		synctest.Wait()
		fake.Break("x") // too soon for a's watch on its own ticket
		rightful := acquire(t, b, "x")
		release(t, second)
		synctest.Wait()
		result.stillWaiting(t)
		release(t, rightful)
		rising(t, rightful, result.granted(t))
	})
}

func TestFreeLocksAreTakenTogether(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		const roundTrip = 2 * time.Millisecond
		client := fake.Client("a")
		m := newManager(t, client)
		must(t, m.Ready(t.Context()))
		client.SetLatency(roundTrip)
		var names []string
		for i := range 30 {
			names = append(names, fmt.Sprint(i))
		}
		began := time.Now()
		must(t, m.DoAll(t.Context(), names, func(context.Context, *lock.Lease) error { return nil }))
		equal(t, "round trips", int(time.Since(began)/roundTrip), 3)
	})
}

func TestATicketThatWasReadServesNoLaterLease(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		b, _ := store(longSession)
		m := newManager(t, b, lock.WithFairnessWindow(time.Hour))
		first := acquire(t, m, "x")
		sharers := []pending{begin(t.Context(), m, "x"), begin(t.Context(), m, "x")}
		awaitWaiters(t, m, 2)
		ticket := first.Ticket()
		release(t, first)
		equal(t, "ticket after the release", first.Ticket(), ticket)

		var second *lock.Lease
		select {
		case result := <-sharers[0]:
			second, sharers = result.lease, sharers[1:]
		case result := <-sharers[1]:
			second = result.lease
		}
		must(t, second.Err())
		if standing := inspect(t, m, "x")[0].Key; standing == ticket {
			t.Fatal("a lease was granted while the ticket that was read stands")
		}
		release(t, second)
		equal(t, "ticket first read after the release", second.Ticket(), "")
		rising(t, first, second, sharers[0].granted(t))
	})
}
