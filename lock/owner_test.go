package lock_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

func panicOn[M any](c actor.Context) { panicIfA[M](c, c.Message()) }

// before returns middleware that calls f ahead of the actor.
func before(f func(c actor.Context, message any)) actor.PropsOption {
	return actor.WithReceiverMiddleware(func(next actor.ReceiverFunc) actor.ReceiverFunc {
		return func(c actor.ReceiverContext, envelope *actor.MessageEnvelope) {
			f(c.(actor.Context), envelope.Message)
			next(c, envelope)
		}
	})
}

func onStart(f func(actor.Context)) actor.ReceiveFunc {
	return func(c actor.Context) {
		if _, ok := c.Message().(*actor.Started); ok {
			f(c)
		}
	}
}

// badStops are actors whose stop Proto.Actor would never finish.
func badStops() map[string]*actor.Props {
	parentOf := func(props *actor.Props) *actor.Props {
		return actor.PropsFromFunc(onStart(func(c actor.Context) { c.Spawn(props) }))
	}
	return map[string]*actor.Props{
		"in Stopping":   actor.PropsFromFunc(panicOn[*actor.Stopping]),
		"in a child":    parentOf(actor.PropsFromFunc(panicOn[*actor.Stopping])),
		"in a leaf":     parentOf(parentOf(actor.PropsFromFunc(panicOn[*actor.Stopped]))),
		"on Terminated": parentOf(actor.PropsFromFunc(func(actor.Context) {})).Configure(before(panicIfA[*actor.Terminated])),
		"in middleware": actor.PropsFromFunc(func(actor.Context) {}, before(panicIfA[*actor.Stopping])),
	}
}

func panicIfA[M any](_ actor.Context, message any) {
	if _, ok := message.(M); ok {
		panic("boom")
	}
}

func TestOwnerThatPanicsWhileStoppingFreesItsLock(t *testing.T) {
	for _, directive := range []actor.Directive{actor.StopDirective, actor.ResumeDirective, actor.RestartDirective} {
		for name, props := range badStops() {
			t.Run(fmt.Sprint(name, " ", directive), func(t *testing.T) {
				onFake(t, func(t *testing.T, fake *memfake.Fake) {
					m, system := newManager(t, fake), quietSystem()
					strategy := actor.NewOneForOneStrategy(10, time.Second, func(any) actor.Directive { return directive })
					pid := system.Root.Spawn(props.Configure(m.Owner(), actor.WithGuardian(strategy), before(func(c actor.Context, message any) {
						if message == "lock" {
							m.Request(c, "x")
						}
					})))
					system.Root.Send(pid, "lock")
					synctest.Wait()
					equal(t, "tickets", fake.Counts().Tickets, 1)
					must(t, system.Root.StopFuture(pid).Wait())
					equal(t, "tickets", fake.Counts().Tickets, 0)
				})
			})
		}
	}
}

func TestOwnersPlaceAmongTheOptionsDoesNotMatter(t *testing.T) {
	for _, order := range []string{"owner asker", "asker owner", "owner owner asker", "owner asker owner", "asker owner mailbox", "asker owner spawner", "spawner mailbox owner asker"} {
		t.Run(order, func(t *testing.T) {
			onFake(t, func(t *testing.T, fake *memfake.Fake) {
				m := newManager(t, fake)
				var asked *lock.Request
				p := newProbe(t, optionsIn(order, map[string]actor.PropsOption{
					"owner": m.Owner(), "mailbox": actor.WithMailbox(actor.Unbounded()), "spawner": actor.WithSpawnFunc(actor.DefaultSpawner),
					"asker": before(func(c actor.Context, message any) {
						if _, ok := message.(*actor.Started); ok {
							asked = m.Request(c, "x")
						}
					}),
				})...)
				for range 3 {
					granted := hear[*lock.Granted](p)
					p.hearsNothing()
					equal(t, "request", granted.Request, asked)
					must(t, granted.Lease.Err())
					p.do(func(actor.Context) { panic("restart") })
					wantError(t, granted.Lease.Err(), lock.ErrReleased)
				}
			})
		})
	}
}

func TestRequestMayBeMadeBeforeStarted(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		hear[*lock.Granted](newProbe(t, m.Owner(), actor.WithOnInit(func(c actor.Context) { m.Request(c, "x") })))
	})
}

func optionsIn(order string, named map[string]actor.PropsOption) (options []actor.PropsOption) {
	for name := range strings.FieldsSeq(order) {
		options = append(options, named[name])
	}
	return options
}

// A lossyMailbox drops every user message while it is full. Proto.Actor's own spins for good once it has dropped one.
type lossyMailbox struct {
	actor.Mailbox
}

func (m lossyMailbox) PostUserMessage(message any) {
	if m.UserMessageCount() < 2 {
		m.Mailbox.PostUserMessage(message)
	}
}

func TestAnswersSurviveAMailboxThatDrops(t *testing.T) {
	for _, order := range []string{"owner mailbox", "mailbox owner"} {
		onFake(t, func(t *testing.T, fake *memfake.Fake) {
			m := newManager(t, fake)
			holder := acquire(t, m, "x")
			p := newProbe(t, optionsIn(order, map[string]actor.PropsOption{
				"owner": m.Owner(), "mailbox": actor.WithMailbox(func() actor.Mailbox { return lossyMailbox{actor.Unbounded()()} }),
			})...)
			whileFull := func(event func()) {
				for range 5 {
					p.do(func(actor.Context) { time.Sleep(time.Second) })
				}
				event()
			}
			p.request(m, "x")
			whileFull(func() { release(t, holder) })
			hear[*lock.Granted](p)
			whileFull(func() { fake.Break("x") })
			hear[*lock.Lost](p)
			p.hearsNothing()
		})
	}
}

func TestLockNeverPassesOnUnderARunningActor(t *testing.T) {
	const length = 800 * time.Millisecond // under the second that a break allows
	work := func() { time.Sleep(length) }
	works := map[string]func(actor.Context){
		"message": func(actor.Context) { work() },
		"continuation": func(c actor.Context) {
			c.ReenterAfter(actor.NewFuture(c.ActorSystem(), 0), func(any, error) { work() })
		},
		"nothing": func(actor.Context) {},
	}
	for cause, end := range map[string]func(*lock.Manager, *memfake.Fake){
		"close":             func(m *lock.Manager, _ *memfake.Fake) { _ = m.Close(dead()) },
		"another lock lost": func(_ *lock.Manager, fake *memfake.Fake) { fake.Break("y") },
		"break": func(m *lock.Manager, _ *memfake.Fake) {
			tickets, _ := m.Inspect(context.Background(), "x")
			_ = m.Break(context.Background(), tickets[0])
		},
	} {
		for running, start := range works {
			t.Run(cause+" during "+running, func(t *testing.T) {
				onFake(t, func(t *testing.T, fake *memfake.Fake) {
					m := newManager(t, fake)
					p := newProbe(t, m.Owner())
					p.do(func(c actor.Context) { m.RequestAll(c, []string{"x", "y"}) })
					lease := hear[*lock.Granted](p).Lease
					rival := enqueue(t, newManager(t, fake), "x")
					time.Sleep(time.Second)

					p.do(start)
					began, want := time.Now(), length
					if running == "nothing" {
						want = 0
					}
					go end(m, fake)
					synctest.Wait()
					wantError(t, lease.Err(), lock.ErrLost)
					rival.granted(t)
					equal(t, "time until the lock passed on", time.Since(began), want)
					hear[*lock.Lost](p)
				})
			})
		}
	}
}

func TestActorMayCloseItsOwnManager(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m, ticketsAfterClose := newManager(t, fake), make(chan int, 1)
		p := newProbe(t, m.Owner())
		p.request(m, "x")
		hear[*lock.Granted](p)
		p.do(func(actor.Context) {
			_ = m.Close(context.Background())
			ticketsAfterClose <- fake.Counts().Tickets
		})
		equal(t, "tickets while the message runs", testenv.Receive(t, ticketsAfterClose), 1)
		hear[*lock.Lost](p)
		synctest.Wait()
		equal(t, "left", fake.Counts(), memfake.Counts{})
	})
}

func TestWaitingFunctionOfAPoisonedActorIsADeadLetter(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m, system := newManager(t, fake), quietSystem()
		acquire(t, m, "x")
		pid := system.Root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
			if c.Message() == "call" {
				m.RequestFunc(c, "x", func(*lock.Lease, error) { c.Respond("ran") })
			}
		}, m.Owner()))
		reply := system.Root.RequestFuture(pid, "call", time.Hour)
		system.Root.Poison(pid)
		wantError(t, reply.Wait(), actor.ErrDeadLetter)
	})
}

func TestAnswersDoNotStarveTheMailbox(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m, system := newManager(t, fake), quietSystem()
		pid := system.Root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
			switch message := c.Message().(type) {
			case *actor.Started:
				m.Request(c, "x")
			case *lock.Granted:
				message.Request.Cancel()
				m.Request(c, "x")
			}
		}, m.Owner()))
		must(t, system.Root.PoisonFuture(pid).Wait())
	})
}

func TestAnswerWaitsForTheSupervisor(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		p := newProbe(t, m.Owner(), actor.WithGuardian(actor.NewOneForOneStrategy(1, time.Second, func(any) actor.Directive { return actor.ResumeDirective })))
		p.do(func(c actor.Context) { m.Request(c, "x"); panic("resumed") })
		hear[*lock.Granted](p)

		p = newProbe(t, m.Owner(), actor.WithGuardian(actor.NewExponentialBackoffStrategy(time.Hour, time.Second)))
		p.do(func(c actor.Context) { m.Request(c, "y"); panic("restarted later") })
		p.hearsNothing()
	})
}
