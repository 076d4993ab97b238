package lock_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

// onSmallFake is onFake for a store whose sessions hold 16 tickets.
func onSmallFake(t *testing.T, test func(*testing.T, *memfake.Fake)) {
	onFake(t, test, memfake.WithSessionLimit(16))
}

func acquireMany(t *testing.T, m *lock.Manager, count int) (leases []*lock.Lease) {
	t.Helper()
	for i := range count {
		leases = append(leases, acquire(t, m, fmt.Sprint("lock", i)))
	}
	return leases
}

func TestSessionsFollowTheLocksInUse(t *testing.T) {
	onSmallFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		leases := acquireMany(t, m, 200)
		if open := fake.Counts().Sessions; open < 200/16 || open > 200/12 {
			t.Errorf("%d sessions for 200 locks", open)
		}
		for _, lease := range leases {
			release(t, lease)
		}
		time.Sleep(time.Minute)
		equal(t, "left", fake.Counts(), memfake.Counts{Sessions: 1})
		release(t, acquire(t, m, "x"))
	})
}

func TestWaitersKeepTheirOrderInFullSessions(t *testing.T) {
	onSmallFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake, lock.WithFairnessWindow(0))
		holders := acquireMany(t, m, 40)
		waiters := make([][3]pending, len(holders))
		for place := range 3 {
			for i := range holders {
				waiters[i][place] = begin(t.Context(), m, fmt.Sprint("lock", i))
				synctest.Wait()
			}
		}
		for i, holder := range holders {
			for _, waiter := range waiters[i] {
				waiter.stillWaiting(t)
				release(t, holder)
				next := waiter.granted(t)
				rising(t, holder, next)
				holder = next
			}
		}
	})
}

func TestLeaseSpansSessions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &recordedOpens{Backend: memfake.New(memfake.WithSessionLimit(16))}
		m := newManager(t, b)
		var names []string
		for i := range 100 {
			names = append(names, fmt.Sprint(i))
		}
		lease, err := m.AcquireAll(t.Context(), names)
		must(t, err)
		if b.count.Load() < 100/16 {
			t.Fatalf("%d sessions hold 100 locks", b.count.Load())
		}
		ctx := lease.Context()
		must(t, (*b.last.Load()).Close(t.Context()))
		wantError(t, lease.Err(), lock.ErrLost)
		wantError(t, context.Cause(ctx), lock.ErrLost)
		synctest.Wait()
		held, err := m.Locks(t.Context(), "")
		must(t, err)
		equal(t, "locks still held", len(held), 0)
	})
}

func TestRequestPastTheLastSessionIsRefused(t *testing.T) {
	onSmallFake(t, func(t *testing.T, fake *memfake.Fake) {
		m, start := newManager(t, fake), time.Now()
		var leases []*lock.Lease
		var err error
		for i := 0; err == nil; i++ {
			var lease *lock.Lease
			if lease, err = m.Acquire(t.Context(), fmt.Sprint(i)); err == nil {
				leases = append(leases, lease)
			}
		}
		if wantError(t, err, lock.ErrLimit); !strings.Contains(err.Error(), "256 sessions") {
			t.Errorf("%q does not name the limit", err)
		}
		equal(t, "time", time.Since(start), 0)
		equal(t, "tickets of the first lock", len(inspect(t, m, "0")), 1)
		must(t, m.Ready(t.Context()))
		for _, lease := range leases[:8] {
			release(t, lease)
		}
		acquire(t, m, "x")
	})
}

// recordedOpens counts a backend's sessions. If doomed, it closes each as soon as it is open.
type recordedOpens struct {
	backend.Backend
	doomed atomic.Bool
	count  atomic.Int64
	last   atomic.Pointer[backend.Session]
}

func (b *recordedOpens) Open(changed func()) backend.Session {
	s := b.Backend.Open(changed)
	b.count.Add(1)
	if b.last.Store(&s); b.doomed.Load() {
		_ = s.Close(context.Background())
	}
	return s
}

func TestSessionsThatKeepEndingAreOpenedSlowly(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		b := &recordedOpens{Backend: fake}
		b.doomed.Store(true)
		m := newManager(t, b)
		waiter, ready := begin(t.Context(), m, "x"), inBackground(m.Ready)
		time.Sleep(time.Minute)
		if opened := b.count.Load(); opened < 60 || opened > 130 {
			t.Errorf("%d sessions in a minute, want one or two a second", opened)
		}
		b.doomed.Store(false)
		healed := time.Now()
		waiter.granted(t)
		must(t, <-ready)
		if took := time.Since(healed); took > time.Second {
			t.Errorf("recovery took %v", took)
		}
	})
}

func TestSessionThatOneLockFilledIsNotKeptUnused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &recordedOpens{Backend: memfake.New(memfake.WithSessionLimit(16))}
		m := newManager(t, b)
		var permits []*lock.Lease
		for range 16 {
			permits = append(permits, acquire(t, m, "pool", lock.Permits(100)))
		}
		_, err := m.Acquire(t.Context(), "pool", lock.Permits(100))
		wantError(t, err, lock.ErrLimit)
		for _, permit := range permits {
			release(t, permit)
		}
		for range 10 {
			time.Sleep(time.Minute)
			release(t, acquire(t, m, "x"))
		}
		equal(t, "sessions opened", b.count.Load(), 2)
	})
}
