package memfake_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/chaos"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

func newManager(t *testing.T, b backend.Backend) *lock.Manager {
	t.Helper()
	m, err := lock.New(b)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func acquire(t *testing.T, m *lock.Manager) *lock.Lease {
	t.Helper()
	lease, err := m.Acquire(t.Context(), "orders")
	wantErr(t, "Acquire", err, nil)
	return lease
}

// queueUp returns once the manager waits for the lock.
func queueUp(t *testing.T, m *lock.Manager) <-chan *lock.Lease {
	granted := make(chan *lock.Lease, 1)
	go func() { granted <- acquire(t, m) }()
	synctest.Wait()
	return granted
}

func TestLeasesAreLostWhenExpireReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // the manager waits longer and longer between such short sessions
		fake := memfake.New()
		m := newManager(t, fake.Client("a"))
		for range 200 {
			lease := acquire(t, m)
			ctx := lease.Context()
			fake.Client("a").Expire()
			wantErr(t, "cause", context.Cause(ctx), lock.ErrLost)
			wantErr(t, "Err", lease.Err(), lock.ErrLost)
			if left := fake.Tickets("orders"); len(left) > 0 {
				t.Fatalf("Expire left %v", left)
			}
		}
		wantErr(t, "Close", m.Close(t.Context()), nil)
		wantCounts(t, fake, memfake.Counts{})
	})
}

// A bubble panics if it ends with a goroutine blocked.
func TestABubbleNeedsNoCleanUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := memfake.New()
		lease := acquire(t, newManager(t, fake.Client("a")))
		time.Sleep(24 * time.Hour)
		wantErr(t, "Err", lease.Err(), nil)
		fake.Client("a").Partition()
	})
}

func TestActorsInABubbleNeedNoCleanUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake, heard := memfake.New(), make(chan string, 8)
		acquire(t, newManager(t, fake))
		m, root := newManager(t, fake), chaos.NewActorSystem().Root
		root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
			switch message := c.Message().(type) {
			case *actor.Started:
				m.RequestLeader(c, "orders")
			case *lock.LeaderChanged:
				heard <- message.Leader.Key
			}
		}, m.Owner()))
		if leader := <-heard; leader != "orders#1" {
			t.Errorf("the leader is %s", leader)
		}

		never := func(actor.Context) { t.Error("an actor ran without its lock") }
		root.Send(root.Spawn(actor.PropsFromFunc(never, m.Guard("orders"))), "to a guard that waits")
		standby, err := m.Singleton("orders", actor.PropsFromFunc(never))
		wantErr(t, "Singleton", err, nil)
		_, err = root.RequestFuture(root.Spawn(standby), "to a standby keeper", time.Minute).Result()
		wantErr(t, "a message that cannot be forwarded", err, actor.ErrDeadLetter)
	})
}

func TestAPausedHolderLearnsOfItsLossFromTheClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := memfake.New()
		first := acquire(t, newManager(t, fake.Client("a")))
		fake.Client("a").Pause()
		second := acquire(t, newManager(t, fake.Client("b")))
		wantErr(t, "Err", first.Err(), lock.ErrLost)
		if second.Token() <= first.Token() {
			t.Errorf("token %d follows %d", second.Token(), first.Token())
		}
	})
}

func TestACrashedProcessRestartsBehindItsOldTicket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake, start := memfake.New(), time.Now()
		old := newManager(t, fake.Client("a"))
		lease := acquire(t, old)
		fake.Client("a").Crash()
		wantErr(t, "Err", lease.Err(), lock.ErrLost)
		if _, err := old.Acquire(t.Context(), "invoices"); err == nil || !strings.Contains(err.Error(), "crashed") {
			t.Errorf("the crashed manager's Acquire returned %v", err)
		}
		if acquire(t, newManager(t, fake.Client("a"))); time.Since(start) != timeout {
			t.Errorf("the lock passed on after %v", time.Since(start))
		}
	})
}

// A timer that kept the clock running would turn this report into a hang.
func TestADeadlockedTestIsReportedAsOne(t *testing.T) {
	defer func() {
		if report := fmt.Sprint(recover()); !strings.Contains(report, "deadlock") {
			t.Errorf("got %s, want a deadlock", report)
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		fake := memfake.New()
		acquire(t, newManager(t, fake))
		acquire(t, newManager(t, fake))
	})
}

// playFaults passes a lock on by each kind of fault, and returns all that it saw.
func playFaults(t *testing.T) string {
	fake, start := memfake.New(), time.Now()
	a, b, c := newManager(t, fake.Client("a")), newManager(t, fake.Client("b")), newManager(t, fake.Client("c"))
	var story strings.Builder
	holder := acquire(t, a)
	_, err := c.Acquire(t.Context(), "invoices") // two grants at one instant must not set timers that race
	wantErr(t, "Acquire", err, nil)
	passTo := func(granted <-chan *lock.Lease) {
		next := <-granted
		synctest.Sleep(time.Second)
		wantErr(t, "the former holder", holder.Err(), lock.ErrLost)
		if next.Token() <= holder.Token() {
			t.Errorf("token %d follows %d", next.Token(), holder.Token())
		}
		holder = next
		fmt.Fprintln(&story, time.Since(start), next.Ticket(), next.Token())
	}

	fake.Client("b").LoseReply(memfake.OpCreate)
	toB, toC := queueUp(t, b), queueUp(t, c)
	synctest.Sleep(time.Second)
	fake.Client("a").Expire()
	passTo(toB)

	toA := queueUp(t, a)
	fake.Client("a").Partition()
	fake.Client("b").Partition()
	passTo(toC)
	fake.Client("b").Heal()
	fake.Client("a").Heal()
	synctest.Sleep(time.Second)

	fake.Break("orders")
	passTo(toA)
	fake.Client("a").LoseReply(memfake.OpDelete)
	wantErr(t, "Release", holder.Release(t.Context()), nil)
	acquire(t, a)
	toB = queueUp(t, b)
	synctest.Sleep(time.Second)
	wantErr(t, "Close", a.Close(t.Context()), nil)
	<-toB
	synctest.Sleep(time.Second)
	for _, m := range []*lock.Manager{b, c} {
		wantErr(t, "Close", m.Close(t.Context()), nil)
	}
	wantCounts(t, fake, memfake.Counts{})
	return story.String() + fake.Trace().String()
}

func TestAScenarioPlaysTheSameAThousandTimes(t *testing.T) {
	var first string
	for run := 0; run < 1000 && !t.Failed(); run++ {
		synctest.Test(t, func(t *testing.T) {
			if story := playFaults(t); run == 0 {
				first = story
			} else if story != first {
				t.Errorf("run %d:\n%s\nthe first run:\n%s", run, story, first)
			}
		})
	}
}

func TestTokensExceedTheOffset(t *testing.T) {
	const offset = 1<<40 + 1023
	b, err := backend.Open(fmt.Sprint("mem://?token_offset=", int64(offset)))
	wantErr(t, "Open", err, nil)
	m := newManager(t, b)
	defer m.Close(t.Context())
	if token := acquire(t, m).Token(); token <= offset {
		t.Errorf("token %d does not exceed the offset", token)
	}
}

func TestEachURLIsANewStore(t *testing.T) {
	for range 2 {
		b, err := backend.Open("mem://")
		wantErr(t, "Open", err, nil)
		m := newManager(t, b)
		defer m.Close(t.Context())
		_, err = m.TryAcquire(t.Context(), "orders")
		wantErr(t, "TryAcquire", err, nil)
	}
}

func TestABadOptionIsNamed(t *testing.T) {
	for want, option := range map[string]memfake.Option{
		"SessionTimeout": memfake.WithSessionTimeout(10),
		"session limit":  memfake.WithSessionLimit(-1),
		"TokenOffset":    memfake.WithTokenOffset(-1),
		"trace limit":    memfake.WithTraceLimit(-1),
	} {
		m := newManager(t, memfake.New(option))
		if _, err := m.Acquire(t.Context(), "orders"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that names the %s", err, want)
		}
		wantErr(t, "Close", m.Close(t.Context()), nil)
	}
}
