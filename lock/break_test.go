package lock_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/teststore"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

func TestBreakEndsTheLeaseBeforeTheLockPassesOn(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a, b := process(t, store), process(t, store)
		holder := acquire(t, a, "x", lock.WithData(make([]byte, 4096)))
		rival := enqueue(t, b, "x")
		ticket := inspect(t, b, "x")[0]
		broken := inBackground(func(ctx context.Context) error { return b.Break(ctx, ticket) })

		next := rival.granted(t)
		wantError(t, holder.Err(), lock.ErrLost)
		rising(t, holder, next)
		must(t, testenv.Receive(t, broken))
		wantError(t, b.Break(patient(t), ticket), lock.ErrGone)
		must(t, next.Err())
	})
}

func TestBreakGivesWorkASecondToStop(t *testing.T) {
	for _, stopsAfter := range []time.Duration{300 * time.Millisecond, time.Hour} {
		t.Run(fmt.Sprint(stopsAfter), func(t *testing.T) {
			onFake(t, func(t *testing.T, fake *memfake.Fake) {
				a, b := newManager(t, fake), newManager(t, fake)
				holder := startJob(t, a, "x")
				time.Sleep(time.Second)
				go func() {
					<-holder.ctx.Done()
					time.Sleep(stopsAfter)
					holder.finish <- nil
				}()
				start := time.Now()
				must(t, b.Break(t.Context(), inspect(t, b, "x")[0]))
				equal(t, "time to break", time.Since(start), min(stopsAfter, time.Second))
				equal(t, "tickets", len(fake.Tickets("x")), 0)
				wantError(t, <-holder.result, lock.ErrLost)
			})
		})
	}
}

func TestBreakLeavesStuckWorkItsOtherLocks(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		a, b := newManager(t, fake), newManager(t, fake)
		stuck := startJob(t, a, "x", "y", "z")
		for _, ticket := range append(inspect(t, b, "y"), inspect(t, b, "x")...) {
			if err := b.Break(t.Context(), ticket); err != nil {
				t.Error(err)
			}
			time.Sleep(time.Minute)
		}
		left := len(fake.Tickets("z"))
		wantError(t, stuck.end(t, nil), lock.ErrLost)
		equal(t, "tickets of the lock that nobody broke", left, 1)
		acquire(t, b, "z")
	})
}

func TestBreakFreesAllLocksOfAPlainLease(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		a, b := newManager(t, fake), newManager(t, fake)
		running := startJob(t, a, "outer")
		for _, ctx := range []context.Context{t.Context(), running.ctx} {
			_, err := a.AcquireAll(ctx, []string{"x", "y"})
			must(t, err)
			must(t, b.Break(t.Context(), inspect(t, b, "x")[0]))
			release(t, acquire(t, b, "y"))
		}
		must(t, running.end(t, nil))
	})
}

func TestBreakWaitsForTheSessionOfAHolderThatCannotHear(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		a, b := newManager(t, fake.Client("a")), newManager(t, fake)
		holder := acquire(t, a, "x")
		ticket := inspect(t, b, "x")[0]
		fake.Client("a").Partition()
		start := time.Now()
		wantError(t, b.Break(within(t, 5*time.Second), ticket), context.DeadlineExceeded)
		must(t, holder.Err())
		must(t, b.Break(t.Context(), ticket))
		equal(t, "time to break", time.Since(start), 10*time.Second)
		wantError(t, holder.Err(), lock.ErrLost)
	})
}

func TestBreakNamesForceForATicketThatCannotBeAsked(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m, other := newManager(t, fake), fake.Open(func() {})
		defer other.Close(t.Context())
		for name, payload := range map[string]string{"released": `{"actorlock":1,"host":"h","pid":1,"since":1}` + "\n", "foreign": "10.0.0.1"} {
			other.Create(backend.NewTicket{Lock: name, ID: uuid.New(), Payload: []byte(payload)}, func(backend.Queue, error) {})
		}
		acquire(t, m, "ours")
		enqueue(t, m, "ours", lock.Shared())
		for _, ticket := range []lock.Ticket{inspect(t, m, "released")[0], inspect(t, m, "foreign")[0], inspect(t, m, "ours")[1]} {
			err := m.Break(t.Context(), ticket)
			if wantError(t, err, lock.ErrNeedsForce); !strings.Contains(err.Error(), "lock.Force()") {
				t.Errorf("%q does not name the option", err)
			}
			must(t, m.Break(t.Context(), ticket, lock.Force()))
			wantError(t, m.Break(t.Context(), ticket, lock.Force()), lock.ErrGone)
		}
	})
}

func TestBreakRidesOutALostReply(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		a, b := newManager(t, fake), newManager(t, fake.Client("b"))
		holder := acquire(t, a, "x")
		fake.Client("b").LoseReply(memfake.OpMark)
		must(t, b.Break(t.Context(), inspect(t, b, "x")[0]))
		wantError(t, holder.Err(), lock.ErrLost)
	})
}

func TestNoLeaseIsGrantedOnATicketThatWasDeleted(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		a, b := newManager(t, fake), newManager(t, fake)
		first := acquire(t, a, "x")
		const sharers = 300
		results := make(chan error, sharers)
		var rival *lock.Lease
		for range sharers {
			go func() {
				results <- a.Do(t.Context(), "x", func(_ context.Context, lease *lock.Lease) error {
					if lease.Token() < rival.Token() {
						t.Error("a lease was granted on the deleted ticket")
					}
					return nil
				})
			}()
		}
		synctest.Wait()
		go func() { rival = acquire(t, b, "x") }() // ahead of the ticket on which the sharers queue again
		synctest.Wait()
		fake.Break("x")
		synctest.Wait()
		wantError(t, first.Release(t.Context()), lock.ErrLost)
		synctest.Wait()
		equal(t, "functions that ran beside the rival", len(results), 0)
		release(t, rival)
		for range sharers {
			must(t, <-results)
		}
	})
}

func TestHolderHearsOfADeletionWithin50ms(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		lease, start := acquire(t, newManager(t, fake), "x"), time.Now()
		fake.Break("x")
		<-lease.Context().Done()
		if took := time.Since(start); took > 50*time.Millisecond {
			t.Errorf("it took %v", took)
		}
	})
}
