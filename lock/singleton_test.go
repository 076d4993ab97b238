package lock_test

import (
	"context"
	"strings"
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

				synctest.Sleep(time.Minute)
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

func singleton(t *testing.T, m *lock.Manager, props *actor.Props, options ...lock.RequestOption) *actor.Props {
	keeper, err := m.Singleton("x", props, options...)
	must(t, err)
	return keeper
}

func TestSingletonStepsDownWhoeverPanicsWhileItStops(t *testing.T) {
	for name, props := range badStops() {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, fake *memfake.Fake) {
				system := quietSystem()
				keeper := system.Root.Spawn(singleton(t, newManager(t, fake), props))
				synctest.Wait()
				rival := enqueue(t, newManager(t, fake), "x")
				must(t, system.Root.PoisonFuture(keeper).Wait())
				rival.granted(t)
			})
		})
	}
}

func TestStandbyKeeperForwardsThroughAHandOver(t *testing.T) {
	for name, end := range map[string]func(scene){
		"poison": func(s scene) { s.root.Poison(s.pid) },
		"drain":  func(s scene) { go func() { _ = s.m.Drain(context.Background()) }() },
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, fake *memfake.Fake) {
				system, a, onA, onB := quietSystem(), newManager(t, fake), &record{}, &record{}
				letters := collectDeadLetters(system)
				active := system.Root.Spawn(singleton(t, a, diarist(onA)))
				synctest.Wait()
				standby := system.Root.Spawn(singleton(t, newManager(t, fake), diarist(onB)))
				sendNumbers(system, standby, 0, 2)
				synctest.Wait()
				end(scene{m: a, root: system.Root, pid: active})
				synctest.Wait()
				sendNumbers(system, standby, 2, 4)
				time.Sleep(2500 * time.Millisecond) // half way through the old keeper's last second
				system.Root.Send(active, 4)
				time.Sleep(time.Minute)

				onA.is(t, "[Started 0 1 Stopping Stopped]")
				onB.is(t, "[Started 2 3 4]")
				letters.is(t, "[]")
				_, running := system.ProcessRegistry.Get(active)
				equal(t, "the old keeper runs", running, false)
			})
		})
	}
}

type twoNumbers struct{}

func (twoNumbers) GetMessages() []any { return []any{1, 2} }

func TestKeeperPassesMessagesOnAsTheyAre(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		system, diary := quietSystem(), &record{}
		active := system.Root.Spawn(singleton(t, newManager(t, fake), diarist(diary)))
		synctest.Wait()
		standby := system.Root.Spawn(singleton(t, newManager(t, fake), diarist(diary)))

		reply := actor.NewFuture(system, time.Hour)
		system.Root.Send(standby, &actor.MessageEnvelope{Header: map[string]string{"trace": "7"}, Sender: reply.PID(),
			Message: func(c actor.Context) { c.Respond(c.MessageHeader().Get("trace")) }})
		header, err := reply.Result()
		must(t, err)
		equal(t, "header", header.(string), "7")
		touched, err := system.Root.RequestFuture(standby, &actor.Touch{}, time.Hour).Result()
		must(t, err)
		equal(t, "the instance answers a Touch", strings.HasPrefix(touched.(*actor.Touched).Who.Id, active.Id+"/"), true)
		system.Root.Send(standby, twoNumbers{})
		time.Sleep(time.Minute)
		diary.is(t, "[Started Touch 1 2 lock_test.twoNumbers]")
	})
}

func TestKeeperInAnotherSystemWithNoRemoteIsOutOfReach(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		here, there, diary := quietSystem(), quietSystem(), &record{}
		there.Root.Spawn(singleton(t, newManager(t, fake), diarist(diary), lock.WithData([]byte("the user's"))))
		synctest.Wait()
		m := newManager(t, fake)
		standby := here.Root.Spawn(singleton(t, m, diarist(diary)))
		wantError(t, here.Root.RequestFuture(standby, 1, time.Hour).Wait(), actor.ErrDeadLetter)
		diary.is(t, "[Started]")
		equal(t, "data", string(inspect(t, m, "x")[0].Data), "the user's")
	})
}

func TestInstancesMessageToItsParentDoesNotComeBack(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		system, diary, toParent := quietSystem(), &record{}, &record{}
		letters := collectDeadLetters(system)
		keeper := singleton(t, newManager(t, fake), diarist(diary, before(func(c actor.Context, message any) {
			if _, ok := message.(*actor.Started); ok {
				c.Send(c.Parent(), "ready")
			}
		})))
		orphan := system.Root.Spawn(keeper.Clone(actor.WithGuardian(actor.DefaultSupervisorStrategy())))
		letters.is(t, "[ready]")
		must(t, system.Root.StopFuture(orphan).Wait())

		system.Root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
			if _, ok := c.Message().(*actor.Started); ok {
				c.Spawn(keeper)
			} else {
				toParent.add(c.Message())
			}
		}))
		toParent.is(t, "[ready]")
		diary.is(t, "[Started Stopping Stopped Started]")
	})
}

func TestSingletonHearsThatItIsWanted(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		diary := &record{}
		quietSystem().Root.Spawn(singleton(t, newManager(t, fake), diarist(diary), lock.NotifyWanted()))
		diary.is(t, "[Started]")
		enqueue(t, newManager(t, fake), "x")
		diary.is(t, "[Started *lock.Wanted]")
	})
}

func TestRestartedKeeperContendsAfresh(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		system, m, diary := quietSystem(), newManager(t, fake), &record{}
		keeper := system.Root.Spawn(singleton(t, m, diarist(diary)).Configure(before(panicIfA[string])))
		synctest.Wait()
		system.Root.Send(keeper, "boom")
		system.Root.Send(keeper, 1)
		synctest.Wait()
		must(t, m.Drain(patient(t)))
		diary.is(t, "[Started Stopping Stopped Started 1 Stopping Stopped]")
	})
}
