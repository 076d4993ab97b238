package lock_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/teststore"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

// spawnKeeper runs a singleton whose instances report their lease when they start, and run the functions sent to them.
func spawnKeeper(t *testing.T, system *actor.ActorSystem, m *lock.Manager, started chan<- *lock.Lease, stopping func()) *actor.PID {
	props, err := m.Singleton("x", actor.PropsFromFunc(func(c actor.Context) {
		switch message := c.Message().(type) {
		case *actor.Started:
			started <- lock.LeaseOf(c)
		case *actor.Stopping:
			stopping()
		case func(actor.Context):
			message(c)
		}
	}))
	must(t, err)
	return system.Root.Spawn(props)
}

func TestSingletonMovesAndContendsAgain(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		a, b, system := process(t, store), process(t, store), quietSystem()
		onA, onB := make(chan *lock.Lease, 2), make(chan *lock.Lease, 2)
		spawnKeeper(t, system, a, onA, func() {})
		first := testenv.Receive(t, onA)
		must(t, first.Err())
		spawnKeeper(t, system, b, onB, func() {})

		must(t, b.Break(patient(t), awaitTickets(t, b, "x", 2)[0]))
		second := testenv.Receive(t, onB)
		awaitTickets(t, b, "x", 2)
		wantError(t, first.Err(), lock.ErrLost)
		equal(t, "instances on a", len(onA), 0)

		must(t, b.Close(patient(t)))
		rising(t, first, second, testenv.Receive(t, onA))
	})
}

func TestSingletonDropsItsBacklogOnLoss(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		client, system := fake.Client("a"), quietSystem()
		started := make(chan *lock.Lease, 2)
		keeper := spawnKeeper(t, system, newManager(t, client), started, func() {})
		testenv.Receive(t, started)
		done := make(chan int, 10)
		for i := range 10 {
			system.Root.Send(keeper, func(actor.Context) {
				if time.Sleep(time.Second); i == 2 {
					client.Expire()
				}
				done <- i
			})
		}
		testenv.Receive(t, started)
		time.Sleep(time.Minute)
		equal(t, "jobs done", len(done), 3)
	})
}

func TestSingletonStopsBeforeItsLockIsGivenUp(t *testing.T) {
	for name, end := range map[string]func(*actor.RootContext, *actor.PID, *lock.Manager){
		"keeper stops":   func(root *actor.RootContext, keeper *actor.PID, _ *lock.Manager) { root.Stop(keeper) },
		"manager closes": func(_ *actor.RootContext, _ *actor.PID, m *lock.Manager) { _ = m.Close(context.Background()) },
		"instance stops": func(root *actor.RootContext, keeper *actor.PID, _ *lock.Manager) {
			root.Send(keeper, func(c actor.Context) { c.Stop(c.Self()) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, fake *memfake.Fake) {
				m, system := newManager(t, fake), quietSystem()
				started := make(chan *lock.Lease, 2)
				keeper := spawnKeeper(t, system, m, started, func() { time.Sleep(10 * time.Second) })
				testenv.Receive(t, started)
				rival := enqueue(t, newManager(t, fake), "x")
				start := time.Now()
				go end(system.Root, keeper, m)
				rival.granted(t)
				equal(t, "time until the lock passed on", time.Since(start), 10*time.Second)

				time.Sleep(time.Minute)
				synctest.Wait()
				equal(t, "contends again", len(fake.Tickets("x")) == 2, name == "instance stops")
			})
		})
	}
}

func TestIdleKeeperAnswersWithADeadLetter(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m, system := newManager(t, fake), quietSystem()
		acquire(t, m, "x")
		keeper := spawnKeeper(t, system, m, nil, nil)
		wantError(t, system.Root.RequestFuture(keeper, "hello", time.Hour).Wait(), actor.ErrDeadLetter)
	})
}

func TestSingletonThatPanicsWhileStoppingStillStepsDown(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		client, system := fake.Client("a"), quietSystem()
		started := make(chan *lock.Lease, 20)
		props, err := newManager(t, client).Singleton("x", actor.PropsFromFunc(func(c actor.Context) {
			switch c.Message().(type) {
			case *actor.Started:
				started <- lock.LeaseOf(c)
			case *actor.Stopping, *actor.Stopped:
				panic("while stopping")
			}
		}, actor.WithGuardian(actor.DefaultSupervisorStrategy())))
		must(t, err)
		keeper := system.Root.Spawn(props)
		first := testenv.Receive(t, started)
		client.Expire()
		rising(t, first, testenv.Receive(t, started))

		must(t, system.Root.StopFuture(keeper).Wait())
		equal(t, "tickets", len(fake.Tickets("x")), 0)
		equal(t, "further starts", len(started), 0)
	})
}

func TestSingletonIsNotRestartedWithoutItsLease(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		client, system := fake.Client("a"), quietSystem()
		started := make(chan error, 20)
		props, err := newManager(t, client).Singleton("x", actor.PropsFromFunc(func(c actor.Context) {
			switch c.Message().(type) {
			case *actor.Started:
				started <- lock.LeaseOf(c).Err()
			case *actor.Restarting:
				client.Expire()
			case string:
				panic("at work")
			}
		}))
		must(t, err)
		keeper := system.Root.Spawn(props)
		must(t, testenv.Receive(t, started))
		system.Root.Send(keeper, "work")
		must(t, testenv.Receive(t, started))
	})
}

func TestSingletonOutlastsAProducerThatPanics(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		tries, made := 0, make(chan time.Time, 1)
		props, err := newManager(t, fake).Singleton("x", actor.PropsFromProducer(func() actor.Actor {
			if tries++; tries <= 15 {
				panic("not yet")
			}
			made <- time.Now()
			return actor.ReceiveFunc(func(actor.Context) {})
		}))
		must(t, err)
		start := time.Now()
		quietSystem().Root.Spawn(props)
		equal(t, "time to the start", testenv.Receive(t, made).Sub(start), 15*time.Second)
	})
}

func TestSingletonIgnoresASpawnFunction(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		started := make(chan *lock.Lease, 1)
		props, err := newManager(t, fake).Singleton("x", actor.PropsFromFunc(func(c actor.Context) {
			if _, ok := c.Message().(*actor.Started); ok {
				started <- lock.LeaseOf(c)
			}
		}, actor.WithSpawnFunc(func(*actor.ActorSystem, string, *actor.Props, actor.SpawnerContext) (*actor.PID, error) {
			panic("a router would run here")
		})))
		must(t, err)
		quietSystem().Root.Spawn(props)
		must(t, testenv.Receive(t, started).Err())
	})
}

func TestDeposedSingletonRunsNoWaitingFunction(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		inner := acquire(t, m, "inner")
		var ran atomic.Bool
		first := true
		props, err := m.Singleton("x", actor.PropsFromFunc(func(c actor.Context) {
			if _, ok := c.Message().(*actor.Started); ok && first {
				first = false
				m.RequestFunc(c, "inner", func(*lock.Lease, error) { ran.Store(true) })
				c.Spawn(actor.PropsFromFunc(func(c actor.Context) {
					if _, ok := c.Message().(*actor.Stopping); ok {
						time.Sleep(10 * time.Second)
					}
				}))
			}
		}, m.Owner()))
		must(t, err)
		quietSystem().Root.Spawn(props)
		synctest.Wait()
		equal(t, "held", fake.Break("x"), true)
		time.Sleep(2 * time.Second)
		release(t, inner)
		acquire(t, m, "inner")
		equal(t, "the function ran", ran.Load(), false)
	})
}
