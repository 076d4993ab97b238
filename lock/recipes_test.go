package lock_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/teststore"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

func TestReadersAndWritersTakeTurns(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a, b, c := process(t, store), process(t, store), process(t, store)
		writer := acquire(t, a, "x")
		readB, readC := enqueue(t, b, "x", lock.Shared()), enqueue(t, c, "x", lock.Shared())
		nextWriter := enqueue(t, a, "x", lock.WithData([]byte("second")))

		release(t, writer)
		readerB, readerC := readB.granted(t), readC.granted(t)
		_, err := a.TryAcquire(patient(t), "x", lock.Shared())
		wantError(t, err, lock.ErrBusy) // a writer waits, so no new reader gets in
		release(t, readerC)
		nextWriter.stillWaiting(t)
		release(t, readerB)
		last := nextWriter.granted(t)
		rising(t, writer, readerB, last)
		rising(t, writer, readerC, last)
	})
}

func TestSemaphoreNeverHasTooManyWinners(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		managers := []*lock.Manager{process(t, store), process(t, store), process(t, store)}
		var tries []pending
		for i := range 30 {
			tries = append(tries, begin(patient(t), managers[i%3], "pool", lock.Permits(4), lock.Wait(0)))
		}
		winners := map[lock.Token]*lock.Lease{}
		for _, try := range tries {
			if result := testenv.Receive(t, try); result.err == nil {
				winners[result.lease.Token()] = result.lease
			} else {
				wantError(t, result.err, lock.ErrBusy)
			}
		}
		equal(t, "winners with distinct tokens", len(winners), 4)

		// Whichever permit is freed, the next in line gets it.
		awaitTickets(t, managers[0], "pool", 4)
		var waiters []pending
		for i := range 4 {
			waiters = append(waiters, enqueue(t, managers[i%3], "pool", lock.Permits(4)))
		}
		for _, winner := range winners {
			waiters[0].stillWaiting(t)
			release(t, winner)
			waiters[0].granted(t)
			waiters = waiters[1:]
		}
	})
}

func TestDisagreeingPermitsFail(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a, b := process(t, store), process(t, store)
		holder := acquire(t, a, "pool", lock.Permits(2))
		for _, option := range []lock.RequestOption{lock.Permits(3), lock.Permits(1), lock.Shared(), nil} {
			_, err := b.Acquire(patient(t), "pool", option)
			wantError(t, err, lock.ErrPermits)
		}
		must(t, holder.Err())
		acquire(t, b, "pool", lock.Permits(2))
	})
}

func TestSeveralLocksInOppositeOrders(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		var callers errgroup.Group
		ctx := patient(t)
		for _, names := range [][]string{{"a", "b", "c"}, {"c", "b", "a", "c"}} {
			m := process(t, store)
			for range 30 {
				callers.Go(func() error {
					return m.DoAll(ctx, names, func(_ context.Context, lease *lock.Lease) error {
						if tokens := lease.Tokens(); len(tokens) != 3 || tokens["a"] != lease.Token() {
							return fmt.Errorf("tokens %v", tokens)
						}
						return nil
					})
				})
			}
		}
		must(t, callers.Wait())
	})
}

func TestSeveralLocksAreAllOrNothing(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a, b := process(t, store), process(t, store)
		inTheWay := acquire(t, b, "z")
		_, err := a.AcquireAll(patient(t), []string{"z", "y"}, lock.Wait(0))
		wantError(t, err, lock.ErrBusy)
		equal(t, "tickets on y", len(inspect(t, b, "y")), 0)
		release(t, inTheWay)

		lease, err := a.AcquireAll(patient(t), []string{"z", "y"})
		must(t, err)
		must(t, b.Break(patient(t), inspect(t, b, "z")[0]))
		testenv.Receive(t, lease.Context().Done())
		wantError(t, lease.Err(), lock.ErrLost)
		awaitTickets(t, b, "y", 0)
	})
}

func TestSeveralLocksStartOverAfterALoss(t *testing.T) {
	for name, lose := range map[string]func(*memfake.Fake){
		"break":  func(fake *memfake.Fake) { fake.Break("a") },
		"expiry": func(fake *memfake.Fake) { fake.Client("a").Expire() },
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, fake *memfake.Fake) {
				m := newManager(t, fake.Client("a"))
				inTheWay := acquire(t, newManager(t, fake), "b")
				go func() {
					time.Sleep(time.Second)
					lose(fake)
					_ = inTheWay.Release(t.Context())
				}()
				lease, err := m.AcquireAll(t.Context(), []string{"a", "b"})
				must(t, err)
				must(t, lease.Err())
				equal(t, "ticket on a", fake.Tickets("a")[0].Key, lease.Ticket())
			})
		})
	}
}

func TestDoAllKeepsTheRestUntilWorkReturns(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		wantError(t, newManager(t, fake).DoAll(t.Context(), []string{"a", "b"}, func(ctx context.Context, _ *lock.Lease) error {
			fake.Break("a")
			<-ctx.Done()
			synctest.Wait()
			equal(t, "tickets on b", len(fake.Tickets("b")), 1)
			return nil
		}), lock.ErrLost)
		equal(t, "tickets on b", len(fake.Tickets("b")), 0)
	})
}

func TestFollowAnElection(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a, b, observer := process(t, store), process(t, store), process(t, store)
		next, stop := iter.Pull2(observer.Follow(patient(t), "db"))
		defer stop()
		expect := func(want string) {
			t.Helper()
			leader, err, _ := next()
			must(t, err)
			got := "nobody"
			if leader != nil {
				got = string(leader.Data)
			}
			equal(t, "leader", got, want)
		}
		expect("nobody")
		first, err := a.Campaign(patient(t), "db", []byte("a:5432"))
		must(t, err)
		expect("a:5432")
		candidate := enqueue(t, b, "db", lock.WithData([]byte("b:5432")))
		release(t, first)
		expect("b:5432")
		second := candidate.granted(t)
		leader, err := a.Leader(patient(t), "db")
		must(t, err)
		equal(t, "leader's ticket", leader.Key, second.Ticket())
		release(t, second)
		expect("nobody")

		must(t, observer.Close(patient(t)))
		_, err, _ = next()
		wantError(t, err, lock.ErrClosed)
	})
}

func TestInspect(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a, b := process(t, store), process(t, store)
		start := time.Now().Truncate(time.Millisecond)
		big := slices.Repeat([]byte{0, '\n', 0xff, '{'}, 16<<10)
		acquire(t, a, "jobs/1", lock.Shared(), lock.WithData(big))
		acquire(t, b, "jobs/1", lock.Shared())
		enqueue(t, a, "jobs/1")
		acquire(t, a, "jobs-old")
		release(t, acquire(t, a, "jobs/2"))

		host, err := os.Hostname()
		must(t, err)
		tickets := inspect(t, b, "jobs/1")
		var summary []string
		for _, ticket := range tickets {
			summary = append(summary, fmt.Sprint(ticket.Mode, " ", ticket.Holding))
			if ticket.Host != host || ticket.PID != os.Getpid() || ticket.Since.Before(start) || ticket.Since.After(time.Now()) {
				t.Errorf("ticket of %s, process %d, since %v", ticket.Host, ticket.PID, ticket.Since)
			}
		}
		equal(t, "queue", fmt.Sprint(summary), "[shared true shared true exclusive false]")
		equal(t, "data kept", slices.Equal(tickets[0].Data, big), true)

		for prefix, want := range map[string]string{"jobs": "[jobs-old jobs/1]", "jobs/": "[jobs/1]", "x": "[]"} {
			names, err := b.Locks(patient(t), prefix)
			must(t, err)
			equal(t, "locks under "+prefix, fmt.Sprint(names), want)
		}
	})
}

func TestInspectionRidesOutLostReplies(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		client := fake.Client("operator")
		operator := newManager(t, client)
		acquire(t, newManager(t, fake), "x")
		for _, op := range []memfake.Op{memfake.OpList, memfake.OpRead, memfake.OpDelete} {
			client.LoseReply(op)
		}
		must(t, operator.Break(t.Context(), inspect(t, operator, "x")[0]))
		equal(t, "tickets", len(fake.Tickets("x")), 0)
	})
}

func TestRunSingletonBeginsAgainAfterALoss(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		var leases []*lock.Lease
		must(t, newManager(t, fake).RunSingleton(t.Context(), "x", func(ctx context.Context, lease *lock.Lease) error {
			if leases = append(leases, lease); len(leases) == 3 {
				return nil
			}
			fake.Break("x")
			<-ctx.Done()
			return ctx.Err()
		}))
		equal(t, "runs", len(leases), 3)
		rising(t, leases...)
	})
}

func TestCancelledInspectionIsNoOutage(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		acquire(t, m, "x")
		for range 100 {
			_, err := m.Inspect(dead(), "x")
			wantError(t, err, context.Canceled)
			equal(t, "an outage", errors.Is(err, lock.ErrUnavailable), false)
		}
	})
}
