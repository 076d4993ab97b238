package lock_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

func TestAbandonedRequestsTakeNoMemoryInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := memfake.New(memfake.WithTraceLimit(0))
		client := fake.Client("a")
		m := newManager(t, client)
		must(t, m.Ready(t.Context()))
		client.Partition()
		churn := func(round, count int) {
			for i := range count {
				_, err := m.Acquire(t.Context(), fmt.Sprint(round, "/", i), lock.Wait(time.Duration(i%2)*time.Millisecond))
				wantOutage(t, err)
			}
			_, err := m.Inspect(within(t, time.Millisecond), "x")
			wantOutage(t, err)
		}
		churn(0, 100)
		before := heapInUse()
		churn(1, 30_000) // for longer than the session timeout
		if grown := heapInUse() - before; grown > 512<<10 {
			t.Errorf("the heap grew by %d bytes", grown)
		}
		client.Heal()
		time.Sleep(time.Minute)
		equal(t, "left", fake.Counts(), memfake.Counts{Sessions: 1})
	})
}

func TestAbandonedCreatesAreNeverSent(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		client := fake.Client("a")
		m := newManager(t, client)
		must(t, m.Ready(t.Context()))
		client.Partition()
		for i := range 40 { // before and after the manager notices
			_, err := m.Acquire(t.Context(), fmt.Sprint(i), lock.Wait(50*time.Millisecond))
			wantOutage(t, err)
		}
		client.Heal()
		time.Sleep(time.Second)
		if trace := fake.Trace().String(); strings.Contains(trace, string(memfake.OpCreate)) {
			t.Errorf("a ticket was made:\n%s", trace)
		}
	})
}

func TestTimeoutOnAFreeLockBlamesNoRival(t *testing.T) {
	m := newManager(t, memfake.New(memfake.WithTraceLimit(0)))
	for i := range 20_000 {
		names := []string{fmt.Sprint(i), fmt.Sprint(i, "b")}[:1+i%2]
		lease, err := m.AcquireAll(t.Context(), names, lock.Wait(time.Duration(1+i%20)*time.Microsecond))
		if errors.Is(err, lock.ErrBusy) {
			t.Fatalf("a lock that nobody holds gave %v", err)
		}
		_ = lease.Release(t.Context())
	}
}

// hosting returns a system whose middleware runs before, with the actor's own PID, ahead of each message to a lock actor.
func hosting(before func(self *actor.PID, message any)) *actor.ActorSystem {
	system := actor.NewActorSystem(actor.WithLoggerFactory(discardLogs))
	system.Root.WithSpawnMiddleware(func(next actor.SpawnFunc) actor.SpawnFunc {
		return func(s *actor.ActorSystem, id string, props *actor.Props, parent actor.SpawnerContext) (*actor.PID, error) {
			before(nil, nil)
			return next(s, id, props.Configure(actor.WithReceiverMiddleware(func(next actor.ReceiverFunc) actor.ReceiverFunc {
				return func(c actor.ReceiverContext, envelope *actor.MessageEnvelope) {
					before(c.Self(), envelope.Message)
					next(c, envelope)
				}
			})), parent)
		}
	})
	return system
}

func TestMiddlewareCannotCostALock(t *testing.T) {
	var system *actor.ActorSystem
	onMessages := func(do func(*actor.PID)) func(*actor.PID, any) {
		return func(self *actor.PID, _ any) {
			if self != nil {
				do(self)
			}
		}
	}
	for name, before := range map[string]func(*actor.PID, any){
		"spawn panics":   func(*actor.PID, any) { panic("middleware") },
		"receive panics": onMessages(func(*actor.PID) { panic("middleware") }),
		"receive exits":  onMessages(func(*actor.PID) { runtime.Goexit() }),
		"spawn exits":    func(*actor.PID, any) { runtime.Goexit() },
		"poison":         onMessages(func(self *actor.PID) { system.Root.Poison(self) }),
		"stop":           onMessages(func(self *actor.PID) { system.Root.Stop(self) }),
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, fake *memfake.Fake) {
				system = hosting(before)
				m := newManager(t, fake, lock.WithActorSystem(system))
				bystander, holder := acquire(t, m, "y"), acquire(t, m, "x")
				waiter := enqueue(t, m, "x", lock.Shared())
				release(t, holder)
				release(t, waiter.granted(t))
				must(t, bystander.Err())
				equal(t, "tickets", len(fake.Tickets("x")), 0)
			})
		})
	}
}

func TestBlockedMiddlewareHoldsUpOnlyItsOwnLock(t *testing.T) {
	for _, blockedCall := range []int64{1, 2, 3, 4} { // the spawn, Started, the request and the backend's reply
		onFake(t, func(t *testing.T, fake *memfake.Fake) {
			var calls atomic.Int64
			unblock := make(chan struct{})
			defer close(unblock)
			m := newManager(t, fake, lock.WithActorSystem(hosting(func(*actor.PID, any) {
				if calls.Add(1) == blockedCall {
					<-unblock
				}
			})))
			start := time.Now()
			_, err := m.Acquire(within(t, time.Second), "x")
			wantError(t, err, context.DeadlineExceeded, lock.ErrUnavailable)
			release(t, acquire(t, m, "y"))
			must(t, m.Close(t.Context()))
			equal(t, "time", time.Since(start), 1100*time.Millisecond)
			equal(t, "left", fake.Counts(), memfake.Counts{})
		})
	}
}

// gatedSession blocks whoever cancels a watch, as every lock's actor does when its session ends.
type gatedSession struct {
	backend.Session
	gate *sync.RWMutex
}

func (s gatedSession) WatchOwn(key string, done func(error)) func() {
	cancel := s.Session.WatchOwn(key, done)
	return func() {
		s.gate.RLock()
		defer s.gate.RUnlock()
		cancel()
	}
}

type backendFunc func(changed func()) backend.Session

func (f backendFunc) Open(changed func()) backend.Session { return f(changed) }

func TestErrRunsNoLockActor(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		var gate sync.RWMutex
		paused := pausable{fake, new(atomic.Pointer[backend.Session])}
		m := newManager(t, backendFunc(func(changed func()) backend.Session { return gatedSession{paused.Open(changed), &gate} }))
		leases := acquireMany(t, m, 10)
		time.Sleep(time.Second)
		gate.Lock()
		defer gate.Unlock()
		paused.stale.Store(new(backend.Session))
		for _, lease := range leases {
			wantError(t, lease.Err(), lock.ErrLost)
		}
	})
}

func TestGatheredTicketsOfTwoLocksAreBothOnTime(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		start := time.Now()
		acquire(t, m, "early")
		time.Sleep(60 * time.Millisecond)
		acquire(t, m, "late")
		for _, name := range []string{"late", "early"} {
			for i := range 3 {
				begin(t.Context(), m, name, lock.WithData([]byte{byte(i)}))
				synctest.Wait()
			}
			equal(t, "tickets of "+name+" while the last gathers", len(fake.Tickets(name)), 3)
		}
		time.Sleep(102*time.Millisecond - time.Since(start))
		equal(t, "tickets ten windows after the grant", len(fake.Tickets("early")), 4)
	})
}

func TestFollowersShareOneLookAtANewLeader(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		candidates, followers := newManager(t, fake), newManager(t, fake.Client("followers"))
		first := acquire(t, candidates, "x", lock.WithData([]byte("first")))
		var seen atomic.Int64
		for range 100 {
			go func() {
				for leader, err := range followers.Follow(t.Context(), "x") {
					if err == nil && leader != nil && string(leader.Data) == "second" {
						seen.Add(1)
					}
				}
			}()
		}
		synctest.Wait()
		before := len(fake.Trace())
		next := enqueue(t, candidates, "x", lock.WithData([]byte("second")))
		release(t, first)
		next.granted(t)
		synctest.Wait()
		equal(t, "followers that saw the new leader", seen.Load(), 100)
		var events []memfake.Op
		for _, event := range fake.Trace()[before:] {
			if event.Client == "followers" {
				events = append(events, event.Op)
			}
		}
		equal(t, "the followers' events", fmt.Sprint(events), "[notify list read watch]")
	})
}

// unreadable lists the head of each queue, and calls it gone when it is read, as a store does with a stray.
type unreadable struct{ backend.Session }

func (s unreadable) Read(key string, done func(backend.Contents, error)) func() {
	if !strings.HasSuffix(key, "#1") {
		return s.Session.Read(key, done)
	}
	done(backend.Contents{}, backend.ErrGone)
	return func() {}
}

func TestLeaderPassesOverAnEntryThatCannotBeRead(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, backendFunc(func(changed func()) backend.Session { return unreadable{fake.Open(changed)} }))
		acquire(t, m, "x")
		leader, err := m.Leader(t.Context(), "x")
		must(t, err)
		equal(t, "leader", leader, nil)
	})
}

func discardLogs(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }

func TestRetiringActorsLoseNoRequest(t *testing.T) {
	m := newManager(t, memfake.New(memfake.WithTraceLimit(0)))
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for range 2000 {
				if err := m.Do(t.Context(), "a", func(context.Context, *lock.Lease) error { return nil }); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	callers.Wait()
}
