package lock_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/teststore"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

func TestSilencedHolderLosesBeforeTheNextGrant(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a, link := connect(t, store, shortSession)
		first := acquire(t, a, "x")
		signal := first.Context() // it must end by itself: a call of Err would read the clock
		rival, local := enqueue(t, process(t, store), "x"), enqueue(t, a, "x", lock.WithData([]byte("own ticket")))

		link.Silence()
		second := rival.granted(t)
		wantError(t, context.Cause(signal), lock.ErrLost)
		wantError(t, first.Release(patient(t)), lock.ErrLost)
		local.stillWaiting(t)

		link.Heal()
		release(t, second)
		rising(t, first, second, local.granted(t))
		wantError(t, first.Err(), lock.ErrLost)
	})
}

func TestShortOutageCostsNothing(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		const timeout = 12 * time.Second
		a, link := connect(t, store, timeout)
		b := process(t, store)
		held, other := acquire(t, a, "held"), acquire(t, b, "wanted")
		waiter := enqueue(t, a, "wanted")
		place := inspect(t, b, "wanted")[1].Key

		link.Silence()
		release(t, other)
		time.Sleep(timeout/3 - time.Second/2) // the outage itself
		link.Heal()
		equal(t, "ticket", waiter.granted(t).Ticket(), place)
		must(t, held.Err())
	})
}

func TestBrokenHolderIsTold(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a, b := process(t, store), process(t, store)
		first, bystander := acquire(t, a, "x"), acquire(t, a, "y")
		waiter := enqueue(t, b, "x")
		ticket := inspect(t, b, "x")[0]
		must(t, b.Break(patient(t), ticket, lock.Force()))
		testenv.Receive(t, first.Context().Done())
		wantError(t, first.Err(), lock.ErrLost)

		second := waiter.granted(t)
		rising(t, first, second)
		wantError(t, b.Break(patient(t), ticket), lock.ErrGone)
		equal(t, "holder", inspect(t, b, "x")[0].Key, second.Ticket())
		must(t, bystander.Err())
	})
}

func TestBrokenWaiterQueuesAgain(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a := process(t, store)
		holder := acquire(t, a, "x")
		broken, behind := enqueue(t, process(t, store), "x"), enqueue(t, process(t, store), "x")
		ticket := inspect(t, a, "x")[1]
		must(t, a.Break(patient(t), ticket, lock.Force()))
		behind.stillWaiting(t)

		release(t, holder)
		second := behind.granted(t)
		awaitTickets(t, a, "x", 2)
		broken.stillWaiting(t)
		release(t, second)
		if broken.granted(t).Ticket() == ticket.Key {
			t.Fatal("granted on a deleted ticket")
		}
	})
}

func TestWaiterOutlastsOneThatGivesUp(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a := process(t, store)
		holder := acquire(t, a, "x")
		ctx, giveUp := context.WithCancel(t.Context())
		quitter := begin(ctx, process(t, store), "x")
		awaitTickets(t, a, "x", 2)
		waiter := enqueue(t, process(t, store), "x")
		place := inspect(t, a, "x")[2].Key

		giveUp()
		wantError(t, testenv.Receive(t, quitter).err, context.Canceled)
		awaitTickets(t, a, "x", 2)
		waiter.stillWaiting(t)
		release(t, holder)
		equal(t, "ticket", waiter.granted(t).Ticket(), place)
	})
}

func TestReleaseNeedsNoSecondCall(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a, link := connect(t, store, longSession)
		lease := acquire(t, a, "x")
		waiter := enqueue(t, process(t, store), "x")
		link.Silence()
		wantError(t, lease.Release(dead()), context.Canceled)
		wantError(t, lease.Err(), lock.ErrReleased)
		link.Heal()
		waiter.granted(t)
		release(t, lease)
	})
}

func TestOutageIsNeverBusy(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a, link := connect(t, store, shortSession)
		b := process(t, store)
		acquire(t, b, "x")
		link.Silence()
		_, err := a.Acquire(within(t, 100*time.Millisecond), "x")
		wantError(t, err, context.DeadlineExceeded)
		wantOutage(t, err)
		_, err = a.TryAcquire(context.Background(), "x")
		wantOutage(t, err)
		_, err = a.Inspect(within(t, 100*time.Millisecond), "x")
		wantOutage(t, err)

		link.Heal()
		must(t, a.Ready(patient(t)))
		awaitTickets(t, b, "x", 1)
	})
}

func TestStartsWhileTheBackendIsDown(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		b, link := store(shortSession)
		link.Silence()
		m := newManager(t, b)
		err := m.Ready(within(t, 100*time.Millisecond))
		wantError(t, err, context.DeadlineExceeded, lock.ErrUnavailable)
		waiter := begin(t.Context(), m, "x")
		_, err = m.TryAcquire(context.Background(), "y")
		wantOutage(t, err)
		link.Heal()
		must(t, waiter.granted(t).Err())
	})
}

func TestLostRepliesLeaveOneTicket(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		client := fake.Client("a")
		m := newManager(t, client)
		for _, op := range []memfake.Op{memfake.OpCreate, memfake.OpList, memfake.OpList, memfake.OpDelete} {
			client.LoseReply(op)
		}
		lease := acquire(t, m, "x")
		equal(t, "tickets", len(fake.Tickets("x")), 1)
		release(t, lease)

		client.LoseReply(memfake.OpCreate)
		_, err := m.Acquire(within(t, time.Millisecond), "x")
		wantOutage(t, err)
		time.Sleep(time.Second)
		equal(t, "tickets", len(fake.Tickets("x")), 0)
	})
}

func TestRefusedSessionFailsPromptly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newManager(t, memfake.New(memfake.WithTokenOffset(-1)))
		_, err := m.Acquire(t.Context(), "x")
		for _, err := range []error{err, m.Ready(t.Context())} {
			if err == nil || !strings.Contains(err.Error(), "negative") {
				t.Errorf("got %v, want the backend's refusal", err)
			}
		}
	})
}

// pausable stands for a process that was frozen: its deadline has passed, and no timer or callback has run.
type pausable struct {
	backend.Backend
	stale *atomic.Pointer[backend.Session]
}

type pausableSession struct {
	backend.Session
	stale *atomic.Pointer[backend.Session]
}

func (p pausable) Open(changed func()) backend.Session {
	return pausableSession{p.Backend.Open(changed), p.stale}
}

func (s pausableSession) Status() backend.Status {
	status := s.Session.Status()
	if paused := s.stale.Load(); paused != nil && (*paused == nil || *paused == s.Session) {
		s.stale.Store(&s.Session)
		status.Deadline = time.Now()
	}
	return status
}

func TestPausedHolderKnowsAtOnce(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		b := pausable{fake, new(atomic.Pointer[backend.Session])}
		m := newManager(t, b)
		first := acquire(t, m, "x")
		sharer := begin(t.Context(), m, "x")
		synctest.Wait()

		b.stale.Store(new(backend.Session))
		wantError(t, first.Release(t.Context()), lock.ErrLost)
		second := sharer.granted(t)
		if second.Ticket() == first.Ticket() {
			t.Fatal("granted on the old ticket")
		}
		rising(t, first, second)
	})
}

type panicking struct{ backend.Backend }

type panickingSession struct{ backend.Session }

func (p panicking) Open(changed func()) backend.Session {
	return panickingSession{p.Backend.Open(changed)}
}

func (s panickingSession) Create(ticket backend.NewTicket, done func(backend.Queue, error)) func() {
	s.Session.Create(ticket, done)
	if ticket.Mode.Shared {
		panic("boom")
	}
	return func() {}
}

func TestPanickingLockActorFailsClosed(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, panicking{fake})
		holder := acquire(t, m, "x")
		_, err := m.Acquire(t.Context(), "x", lock.Shared())
		if err == nil || !strings.Contains(err.Error(), "boom") {
			t.Fatalf("the waiter got %v", err)
		}
		wantError(t, holder.Err(), lock.ErrLost)
		synctest.Wait()
		equal(t, "tickets", len(fake.Tickets("x")), 0)
		rising(t, holder, acquire(t, m, "x"))
	})
}

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryFollowsTheLocksInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := memfake.New(memfake.WithTraceLimit(0))
		a, b := newManager(t, fake), newManager(t, fake)
		acquire(t, a, "long")
		churn := func(round, waits, names int) {
			var waiters sync.WaitGroup
			for range waits / 100 {
				waiters.Go(func() {
					for range 100 {
						if _, err := b.Acquire(t.Context(), "long", lock.Wait(time.Second)); err == nil {
							t.Error("two holders")
						}
					}
				})
			}
			waiters.Wait()
			for i := range names {
				must(t, b.Do(context.Background(), fmt.Sprint(round, "/", i), func(context.Context, *lock.Lease) error { return nil }))
			}
		}
		churn(0, 100, 100)
		before := heapInUse()
		churn(1, 10_000, 100_000)
		if grown := heapInUse() - before; grown > 512<<10 {
			t.Errorf("the heap grew by %d bytes", grown)
		}
		equal(t, "left", fake.Counts(), memfake.Counts{Tickets: 1, Watches: 1, Sessions: 2})
	})
}

func TestMemoryOfWaitersBehindALocalHolderIsGivenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newManager(t, memfake.New(memfake.WithTraceLimit(0)))
		crowd := func(name string) {
			acquire(t, m, name)
			var waiters sync.WaitGroup
			ctx, cancel := context.WithCancel(t.Context())
			for range 5000 {
				waiters.Go(func() { _, _ = m.Acquire(ctx, name) })
			}
			synctest.Wait()
			cancel()
			waiters.Wait()
			synctest.Wait() // a cancelled call returns before the lock's actor has heard
		}
		crowd("warm-up") // the runtime keeps what so many goroutines needed
		before := heapInUse()
		for i := range 8 {
			crowd(fmt.Sprint(i))
		}
		if grown := heapInUse() - before; grown > 1<<20 {
			t.Errorf("the heap grew by %d bytes", grown)
		}
	})
}

func TestTimeoutNamesTheCauseOfAnOutage(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		client := fake.Client("a")
		m := newManager(t, client)
		must(t, m.Ready(t.Context()))
		client.Partition()
		_, err := m.Acquire(t.Context(), "x", lock.Wait(5*time.Second))
		if wantOutage(t, err); !strings.Contains(err.Error(), "partitioned") {
			t.Errorf("%q does not name the cause", err)
		}
	})
}
