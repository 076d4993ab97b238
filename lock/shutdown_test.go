package lock_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/teststore"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

// A job is a Do on another goroutine, whose function runs until it is told what to return.
type job struct {
	ctx    context.Context
	lease  *lock.Lease
	finish chan error
	result chan error
}

func startJob(t *testing.T, m *lock.Manager, names ...string) *job {
	t.Helper()
	j, running := &job{finish: make(chan error), result: make(chan error, 1)}, make(chan struct{})
	go func() {
		j.result <- m.DoAll(context.Background(), names, func(ctx context.Context, lease *lock.Lease) error {
			j.ctx, j.lease = ctx, lease
			close(running)
			return <-j.finish
		})
	}()
	testenv.Receive(t, running)
	return j
}

func (j *job) end(t *testing.T, err error) error {
	t.Helper()
	j.finish <- err
	return testenv.Receive(t, j.result)
}

func inBackground(call func(context.Context) error) chan error {
	result := make(chan error, 1)
	go func() { result <- call(context.Background()) }()
	return result
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestCloseRacesOtherCalls(t *testing.T) {
	for round := range 3000 {
		fake := memfake.New(memfake.WithTraceLimit(0))
		m, err := lock.New(fake)
		must(t, err)
		if round%2 == 0 { // otherwise it races the opening of the first session too
			acquire(t, m, "held")
		}
		var callers sync.WaitGroup
		for i := range 4 {
			call := m.Ready
			if i == 0 {
				call = func(ctx context.Context) error {
					return m.Do(ctx, "x", func(context.Context, *lock.Lease) error { return nil })
				}
			}
			callers.Go(func() {
				for call(t.Context()) == nil {
					runtime.Gosched()
				}
			})
		}
		runtime.Gosched()
		must(t, testenv.Receive(t, inBackground(m.Close)))
		equal(t, "left in the store", fake.Counts(), memfake.Counts{})
		callers.Wait()
	}
}

// slowOpening is a backend whose Open waits to be let through.
type slowOpening struct {
	backend.Backend
	proceed chan struct{}
}

func (b slowOpening) Open(changed func()) backend.Session {
	<-b.proceed
	return b.Backend.Open(changed)
}

func TestCloseDuringOpenClosesThatSession(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		b := slowOpening{fake, make(chan struct{})}
		m := newManager(t, b)
		ready := inBackground(m.Ready)
		synctest.Wait()
		closed := inBackground(m.Close)
		synctest.Wait()
		close(b.proceed)
		must(t, <-closed)
		wantError(t, <-ready, lock.ErrClosed)
		equal(t, "left", fake.Counts(), memfake.Counts{})
	})
}

func TestCloseWithADeadServer(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		m, link := connect(t, store, longSession)
		lease := acquire(t, m, "x")
		waiter := enqueue(t, m, "x", lock.Shared())
		link.Silence()
		wantOutage(t, m.Close(context.Background()))
		wantError(t, lease.Err(), lock.ErrClosed, lock.ErrLost)
		wantError(t, testenv.Receive(t, waiter).err, lock.ErrClosed)
		wantOutage(t, m.Close(dead()))
		_, err := m.Acquire(t.Context(), "x")
		wantError(t, err, lock.ErrClosed)
		wantError(t, m.Ready(t.Context()), lock.ErrClosed)
	})
}

func TestCloseWaitsForDoAndFreesAllElse(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a, b := process(t, store), process(t, store)
		slow := startJob(t, a, "x")
		rival := enqueue(t, b, "x")
		acquire(t, a, "idle")
		other := acquire(t, b, "awaited")
		waiter := enqueue(t, a, "awaited")

		closed := inBackground(a.Close)
		testenv.Receive(t, slow.ctx.Done())
		wantError(t, slow.lease.Err(), lock.ErrClosed, lock.ErrLost)
		wantError(t, testenv.Receive(t, waiter).err, lock.ErrClosed)
		release(t, other)
		acquire(t, b, "awaited")
		acquire(t, b, "idle")
		rival.stillWaiting(t)
		equal(t, "Close calls returned", len(closed), 0)

		must(t, slow.end(t, nil)) // the lock was kept, so the work is done and must not run again
		must(t, testenv.Receive(t, closed))
		rival.granted(t)
	})
}

func TestShutdownInsideDoDoesNotWaitForItself(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		other := startJob(t, m, "other")
		time.AfterFunc(time.Minute, func() { other.finish <- nil })
		must(t, m.Do(t.Context(), "x", func(context.Context, *lock.Lease) error {
			start := time.Now()
			if err := m.Drain(context.Background()); err == nil || time.Since(start) > 0 {
				t.Errorf("Drain returned %v after %v", err, time.Since(start))
			}
			err := m.Close(context.Background())
			equal(t, "tickets of the other function", len(fake.Tickets("other")), 0)
			equal(t, "tickets of this one", len(fake.Tickets("x")), 1)
			return err
		}))
		synctest.Wait()
		equal(t, "left", fake.Counts(), memfake.Counts{})
	})
}

func TestCloseWithADeadContextKeepsOnlyWhatRuns(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		slow := startJob(t, m, "x", "y")
		nested, err := m.Acquire(slow.ctx, "nested")
		must(t, err)
		acquire(t, m, "idle")

		start := time.Now()
		wantError(t, m.Close(dead()), context.Canceled)
		if took := time.Since(start); took > 200*time.Millisecond {
			t.Errorf("Close took %v", took)
		}
		wantError(t, nested.Err(), lock.ErrClosed)
		time.Sleep(time.Hour)
		for name, want := range map[string]int{"x": 1, "y": 1, "nested": 1, "idle": 0} {
			equal(t, "tickets of "+name, len(fake.Tickets(name)), want)
		}

		err = slow.end(t, slow.ctx.Err())
		if wantError(t, err, context.Canceled, lock.ErrClosed); errors.Is(err, lock.ErrLost) {
			t.Errorf("%v, but the locks were kept", err)
		}
		synctest.Wait()
		equal(t, "left", fake.Counts(), memfake.Counts{})
	})
}

func TestCloseWithADeadContextStillFreesIdleLocks(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a, b := process(t, store), process(t, store)
		acquire(t, a, "x")
		if err := a.Close(dead()); err != nil {
			wantOutage(t, err) // a busy server may miss the brief try
		}
		acquire(t, b, "x")
	})
}

func TestWorkThatOutlivesCloseCanStillLoseItsLock(t *testing.T) {
	for name, takeAway := range map[string]func(*testing.T, *memfake.Fake){
		"expiry": func(_ *testing.T, fake *memfake.Fake) { fake.Client("a").Expire() },
		"break": func(t *testing.T, fake *memfake.Fake) {
			operator := newManager(t, fake)
			must(t, operator.Break(t.Context(), inspect(t, operator, "x")[0]))
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, fake *memfake.Fake) {
				m := newManager(t, fake.Client("a"))
				stuck := startJob(t, m, "x")
				wantError(t, m.Close(dead()), context.Canceled)
				takeAway(t, fake)
				equal(t, "tickets", len(fake.Tickets("x")), 0)
				wantError(t, stuck.end(t, nil), lock.ErrLost)
			})
		})
	}
}

func TestDrainLetsWorkFinish(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a, b := process(t, store), process(t, store)
		slow, quick, plain := startJob(t, a, "slow"), startJob(t, a, "quick"), acquire(t, a, "plain")
		theirs := acquire(t, b, "theirs")
		waiter := enqueue(t, a, "theirs")
		nested := begin(slow.ctx, a, "theirs", lock.Shared())
		awaitTickets(t, b, "theirs", 3)

		drained := inBackground(a.Drain)
		wantError(t, testenv.Receive(t, waiter).err, lock.ErrClosed)
		testenv.Receive(t, plain.Wanted())
		_, err := a.Acquire(t.Context(), "new")
		wantError(t, err, lock.ErrClosed)
		wantError(t, a.Ready(t.Context()), lock.ErrClosed)

		must(t, a.Do(slow.ctx, "inner", func(_ context.Context, lease *lock.Lease) error { return lease.Err() }))
		release(t, theirs)
		release(t, nested.granted(t))
		must(t, quick.end(t, nil))
		acquire(t, b, "quick")
		release(t, plain)
		must(t, slow.ctx.Err())
		equal(t, "Drain calls returned", len(drained), 0)

		must(t, slow.end(t, nil))
		must(t, testenv.Receive(t, drained))
		acquire(t, b, "slow")
		_, err = a.Inspect(t.Context(), "slow")
		wantError(t, err, lock.ErrClosed)
	})
}

func TestDrainThatRunsOutOfTimeEndsNoLease(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		slow := startJob(t, m, "x")
		wantError(t, m.Drain(within(t, time.Second)), context.DeadlineExceeded)
		if m.Drain(slow.ctx) == nil {
			t.Error("Drain under Do gave no error")
		}
		time.Sleep(time.Hour)
		must(t, slow.lease.Err())
		must(t, slow.end(t, nil))
		must(t, m.Drain(t.Context()))
		equal(t, "left", fake.Counts(), memfake.Counts{})
	})
}

func TestDrainAsksASingletonToStopUnderAValidLease(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		result := inBackground(func(ctx context.Context) error {
			return m.RunSingleton(ctx, "x", func(ctx context.Context, lease *lock.Lease) error {
				<-ctx.Done()
				time.Sleep(time.Minute) // saving its state
				if lease.Context().Err() != nil || !errors.Is(context.Cause(ctx), lock.ErrClosed) {
					t.Errorf("stopped by %v, and the lease says %v", context.Cause(ctx), lease.Err())
				}
				return ctx.Err()
			})
		})
		synctest.Wait()
		must(t, m.Drain(t.Context()))
		wantError(t, <-result, lock.ErrClosed)
	})
}

func TestDrainServesASingletonThatSavesUnderAnotherLock(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		result := inBackground(func(ctx context.Context) error {
			return m.RunSingleton(ctx, "x", func(ctx context.Context, lease *lock.Lease) error {
				<-ctx.Done()
				return m.Do(lease.Context(), "state", func(context.Context, *lock.Lease) error { return nil })
			})
		})
		synctest.Wait()
		must(t, m.Drain(t.Context()))
		must(t, <-result)
	})
}

// laborious is a backend whose Delete costs the caller time and never answers, and whose Close takes a while.
type laborious struct {
	backend.Backend
	deleting, closing time.Duration
}

type laboriousSession struct {
	backend.Session
	laborious
}

func (b laborious) Open(changed func()) backend.Session {
	return laboriousSession{b.Backend.Open(changed), b}
}

func (s laboriousSession) Delete(string, func(error)) { time.Sleep(s.deleting) }

func (s laboriousSession) Close(ctx context.Context) error {
	select {
	case <-time.After(s.closing):
	case <-ctx.Done():
	}
	return errors.Join(s.Session.Close(context.Background()), ctx.Err())
}

func TestCloseReturnsOnlyWhenManyLocksAreFree(t *testing.T) {
	for name, b := range map[string]laborious{
		"a busy process": {deleting: 10 * time.Millisecond},
		"a busy server":  {closing: 3 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, fake *memfake.Fake) {
				b.Backend = fake
				m := newManager(t, b)
				for lease := range 5 {
					names := make([]string, 1000)
					for i := range names {
						names[i] = fmt.Sprint(lease, "/", i)
					}
					_, err := m.AcquireAll(t.Context(), names)
					must(t, err)
				}
				must(t, m.Close(t.Context()))
				equal(t, "sessions", fake.Counts().Sessions, 0)
			})
		})
	}
}

func TestShutdownHandsNoLockToAWaiter(t *testing.T) {
	for _, shutDown := range []func(*lock.Manager, context.Context) error{(*lock.Manager).Drain, (*lock.Manager).Close} {
		onFake(t, func(t *testing.T, fake *memfake.Fake) {
			m := newManager(t, fake)
			acquire(t, newManager(t, fake), "y")
			several := inBackground(func(ctx context.Context) error {
				_, err := m.AcquireAll(ctx, []string{"x", "y"}) // has x while it waits for y
				return err
			})
			synctest.Wait()
			behind := begin(t.Context(), m, "x")
			synctest.Wait()
			must(t, shutDown(m, within(t, time.Second)))
			wantError(t, <-several, lock.ErrClosed)
			wantError(t, (<-behind).err, lock.ErrClosed)
		})
	}
}
