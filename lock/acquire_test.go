package lock_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"golang.org/x/sync/errgroup"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/teststore"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

func TestLockPassesOnInOrder(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a, b, c := process(t, store), process(t, store), process(t, store)
		first := acquire(t, a, "orders/42")
		waitB, waitC := enqueue(t, b, "orders/42"), enqueue(t, c, "orders/42")
		must(t, first.Err())
		if !first.Deadline().After(time.Now()) {
			t.Fatalf("a held lease has deadline %v", first.Deadline())
		}

		release(t, first)
		wantError(t, first.Err(), lock.ErrReleased)
		wantError(t, context.Cause(first.Context()), lock.ErrReleased)
		second := waitB.granted(t)
		release(t, first) // again: it must not free the later lease
		must(t, second.Err())
		equal(t, "holder's ticket", inspect(t, a, "orders/42")[0].Key, second.Ticket())
		waitC.stillWaiting(t)

		release(t, second)
		third := waitC.granted(t)
		rising(t, first, second, third)
		release(t, third)
		equal(t, "tickets left", len(inspect(t, a, "orders/42")), 0)
	})
}

func TestBusyTryLeavesNothingBehind(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a, b := process(t, store), process(t, store)
		for range 20 {
			lease, err := a.TryAcquire(patient(t), "x")
			must(t, err)
			for _, m := range []*lock.Manager{a, b} {
				_, err = m.TryAcquire(patient(t), "x")
				wantError(t, err, lock.ErrBusy)
			}
			release(t, lease)
		}
	})
}

func TestContendedCounterIsExact(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		// Only the lock orders these accesses; the channel just lets the race detector know.
		type account struct {
			count int
			token lock.Token
		}
		shared := make(chan account, 1)
		shared <- account{}
		increment := func(_ context.Context, lease *lock.Lease) error {
			select {
			case last := <-shared:
				defer func() { shared <- account{last.count + 1, lease.Token()} }()
				if lease.Token() <= last.token {
					return errors.New("a token did not rise")
				}
				return nil
			default:
				return errors.New("two holders")
			}
		}
		var workers errgroup.Group
		ctx := patient(t)
		for range 3 {
			m := process(t, store)
			for range 8 * 25 {
				workers.Go(func() error { return m.Do(ctx, "counter", increment) })
			}
		}
		must(t, workers.Wait())
		equal(t, "count", (<-shared).count, 3*8*25)
	})
}

func TestNamesAreIndependent(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a, b := process(t, store), process(t, store)
		names := []string{"a", "a/b", "a/", "a//b", "A", "a ", "..", "a/../a", "🔒", "\xff", "a%20b", "a b",
			"https://example.com/x", "a/lock-0000000000", strings.Repeat("n", 1024)}
		for _, name := range names {
			acquire(t, a, name, lock.Wait(0))
		}
		for _, name := range names {
			_, err := b.TryAcquire(patient(t), name)
			wantError(t, err, lock.ErrBusy)
		}
		inUse, err := b.Locks(patient(t), "")
		must(t, err)
		equal(t, "locks in use", len(inUse), len(names))
	})
}

func TestMistakesAreNamed(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		for _, test := range []struct {
			name    string
			options []lock.RequestOption
			is      error
			says    string
		}{
			{"", nil, lock.ErrInvalidName, "empty"},
			{"/locks/a", nil, lock.ErrInvalidName, "slash"},
			{strings.Repeat("n", 1025), nil, lock.ErrInvalidName, "1025 bytes"},
			{"/\x1b[2J", nil, lock.ErrInvalidName, `\x1b`},
			{"a", []lock.RequestOption{lock.WithData(make([]byte, 64<<10+1))}, lock.ErrLimit, "65537 bytes"},
			{"a", []lock.RequestOption{lock.Permits(0)}, nil, "0 permits"},
			{"a", []lock.RequestOption{lock.Permits(1001)}, nil, "1001 permits"},
			{"a", []lock.RequestOption{lock.Permits(2), nil, lock.Shared()}, nil, "both Shared and Permits"},
		} {
			_, err := m.Acquire(t.Context(), test.name, test.options...)
			if err == nil || !strings.Contains(err.Error(), test.says) || test.is != nil && !errors.Is(err, test.is) {
				t.Errorf("got %v, want %v that says %q", err, test.is, test.says)
			}
		}
		_, err := m.AcquireAll(t.Context(), nil)
		wantError(t, err, lock.ErrInvalidName)
		_, err = m.AcquireAll(t.Context(), make([]string, 1001))
		wantError(t, err, lock.ErrLimit)
		equal(t, "calls made", len(fake.Trace()), 0)
	})
}

func TestNilNeverPanics(t *testing.T) {
	var none *lock.Manager
	var noContext context.Context
	m := newManager(t, memfake.New(), nil, lock.WithLogger(nil), lock.WithActorSystem(nil), lock.WithMeterProvider(nil))
	second := func(_ any, err error) error { return err }
	for i, err := range []error{
		second(lock.New(nil)),
		second(lock.New((*memfake.Fake)(nil))),
		second(lock.New(memfake.New(nil), lock.WithActorSystem(new(actor.ActorSystem)))),
		second(newManager(t, new(memfake.Fake).Client("a")).Acquire(t.Context(), "a")),
		second(m.Singleton("a", actor.PropsFromFunc(nil), lock.Shared())),
		m.RunSingleton(t.Context(), "a", func(context.Context, *lock.Lease) error { return nil }, lock.Permits(2)),
		second(lock.New(memfake.New(), lock.WithFairnessWindow(-1))),
		second(none.Acquire(t.Context(), "a")),
		second(new(lock.Manager).Inspect(t.Context(), "a")),
		second(m.Acquire(noContext, "a")),
		second(m.Singleton("a", nil)),
		m.Do(t.Context(), "a", nil),
		m.RunSingleton(t.Context(), "a", nil),
		m.Ready(noContext),
		none.Close(t.Context()),
	} {
		if err == nil {
			t.Errorf("mistake %d gave no error", i)
		}
	}
	m.Request(nil, "a").Cancel()
	for _, lease := range []*lock.Lease{nil, {}, lock.LeaseOf(nil)} {
		wantError(t, lease.Err(), lock.ErrLost)
		wantError(t, lease.Release(t.Context()), lock.ErrLost)
		wantError(t, lease.Context().Err(), context.Canceled)
		if lease.Token() != 0 || lease.Tokens() != nil || lease.Ticket() != "" || !lease.Deadline().IsZero() {
			t.Error("an absent lease looks held")
		}
	}
}

func TestContextBoundsOnlyTheWait(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		a, b := newManager(t, fake), newManager(t, fake)
		lease, err := a.Acquire(within(t, time.Second), "x", lock.Wait(time.Second))
		must(t, err)
		time.Sleep(time.Hour)
		must(t, lease.Err())

		start := time.Now()
		_, err = b.Acquire(within(t, time.Second), "x")
		wantError(t, err, context.DeadlineExceeded, lock.ErrBusy)
		_, err = b.Acquire(t.Context(), "x", lock.Wait(time.Second))
		wantError(t, err, context.DeadlineExceeded, lock.ErrBusy)
		equal(t, "time waited", time.Since(start), 2*time.Second)
		_, err = b.Acquire(dead(), "free")
		wantError(t, err, context.Canceled)
		equal(t, "left", fake.Counts(), memfake.Counts{Tickets: 1, Watches: 1, Sessions: 2})
	})
}

func TestCancelRacingTheGrantHoldsNothing(t *testing.T) {
	fake := memfake.New()
	a, b := newManager(t, fake), newManager(t, fake)
	for range 2000 {
		holder := acquire(t, a, "x")
		ctx, cancel := context.WithCancel(t.Context())
		waiter := begin(ctx, b, "x")
		go cancel()
		release(t, holder)
		if result := testenv.Receive(t, waiter); result.err == nil {
			release(t, result.lease)
		} else {
			wantError(t, result.err, context.Canceled)
		}
	}
	awaitTickets(t, a, "x", 0)
}

func TestFairnessWindow(t *testing.T) {
	for _, test := range []struct {
		window, gap time.Duration
		overtakes   bool
	}{
		{10 * time.Millisecond, 9 * time.Millisecond, true},
		{10 * time.Millisecond, 10 * time.Millisecond, false},
		{0, 0, false},
	} {
		onFake(t, func(t *testing.T, fake *memfake.Fake) {
			a, b := newManager(t, fake, lock.WithFairnessWindow(test.window)), newManager(t, fake)
			first := acquire(t, a, "x")
			remote := begin(t.Context(), b, "x")
			synctest.Wait()
			time.Sleep(test.gap)
			local := begin(t.Context(), a, "x")
			synctest.Wait()
			next, last := remote, local
			if test.overtakes {
				next, last = local, remote
			}
			ticket := fake.Tickets("x")[0].Key
			release(t, first)
			second := next.granted(t)
			equal(t, "ticket shared", second.Ticket() == ticket, test.overtakes)
			release(t, second)
			rising(t, first, second, last.granted(t))
		})
	}
}

func TestDoReleasesOnPanic(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		defer func() {
			equal(t, "panic", recover(), "boom")
			equal(t, "tickets", len(fake.Tickets("x")), 0)
		}()
		_ = m.Do(t.Context(), "x", func(context.Context, *lock.Lease) error { panic("boom") })
	})
}

func TestDoKeepsTheLockUntilWorkReturns(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		err := m.Do(within(t, time.Second), "x", func(ctx context.Context, lease *lock.Lease) error {
			<-ctx.Done()
			time.Sleep(time.Minute)
			must(t, lease.Err())
			return ctx.Err()
		})
		equal(t, "error", err, context.DeadlineExceeded)
		equal(t, "tickets", len(fake.Tickets("x")), 0)
	})
}

func TestDoReportsLossWhateverWorkReturns(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		client := fake.Client("a")
		m := newManager(t, client)
		own := errors.New("own error")
		wantError(t, m.Do(t.Context(), "x", func(ctx context.Context, _ *lock.Lease) error {
			client.Expire()
			wantError(t, context.Cause(ctx), lock.ErrLost)
			return own
		}), lock.ErrLost, own)

		// Nobody has been told of this one by the time that work returns.
		wantError(t, m.Do(t.Context(), "x", func(context.Context, *lock.Lease) error {
			fake.Break("x")
			return nil
		}), lock.ErrLost)
	})
}

func TestNestedDo(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		nothing := func(context.Context, *lock.Lease) error { return nil }
		var kept context.Context
		must(t, m.Do(t.Context(), "outer", func(ctx context.Context, _ *lock.Lease) error {
			return m.Do(ctx, "inner", func(ctx context.Context, _ *lock.Lease) error {
				kept = context.WithoutCancel(ctx)
				if err := m.Do(ctx, "outer", nothing); err == nil || !strings.Contains(err.Error(), "re-entrant") {
					t.Errorf("a nested Do gave %v", err)
				}
				return nil
			})
		}))
		must(t, m.Do(kept, "outer", nothing))
	})
}

func TestContextThatOutlivesALostDoMayAskAgain(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		client := fake.Client("a")
		m := newManager(t, client)
		var kept context.Context
		wantError(t, m.Do(t.Context(), "x", func(ctx context.Context, _ *lock.Lease) error {
			kept = context.WithoutCancel(ctx)
			client.Expire()
			return nil
		}), lock.ErrLost)
		_, err := m.Acquire(kept, "x")
		must(t, err)
	})
}

// timedOut is a backend whose sessions end for a cause that matches context.DeadlineExceeded.
type timedOut struct{ backend.Backend }

type timedOutSession struct{ backend.Session }

func (b timedOut) Open(changed func()) backend.Session {
	return timedOutSession{b.Backend.Open(changed)}
}

func (s timedOutSession) Status() backend.Status {
	status := s.Session.Status()
	status.Err = context.DeadlineExceeded
	return status
}

func TestDoReportsALossThatLooksLikeItsOwnTimeout(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		client := fake.Client("a")
		err := newManager(t, timedOut{client}).Do(within(t, time.Second), "x", func(ctx context.Context, _ *lock.Lease) error {
			<-ctx.Done()
			client.Expire()
			return nil
		})
		wantError(t, err, lock.ErrLost)
	})
}

func TestGatheredRequestsGetTheirPlaceWhenTheLockCalmsDown(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		acquire(t, m, "x")
		for range 4 {
			time.Sleep(20 * time.Millisecond)
			begin(t.Context(), m, "x")
		}
		synctest.Wait()
		equal(t, "tickets while it is busy", len(fake.Tickets("x")), 3)
		time.Sleep(25 * time.Millisecond)
		equal(t, "tickets after ten windows", len(fake.Tickets("x")), 4)
	})
}
