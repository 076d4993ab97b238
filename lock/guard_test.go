package lock_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/teststore"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

// diarist records its messages, with a "!" if it has no valid lease. It spends a second on each number, and runs
// the functions that it is sent.
func diarist(diary *record, options ...actor.PropsOption) *actor.Props {
	return actor.PropsFromFunc(func(c actor.Context) {
		entry := strings.TrimPrefix(fmt.Sprintf("%T", c.Message()), "*actor.")
		switch message := c.Message().(type) {
		case func(actor.Context):
			message(c)
			return
		case int:
			defer time.Sleep(time.Second)
			entry = fmt.Sprint(message)
		}
		if lock.LeaseOf(c).Err() != nil {
			entry += "!"
		}
		diary.add(entry)
	}, options...)
}

func sendNumbers(system *actor.ActorSystem, pid *actor.PID, from, to int) {
	for i := from; i < to; i++ {
		system.Root.Send(pid, i)
	}
}

func TestGuardedActorsTakeTurns(t *testing.T) {
	teststore.Each(t, func(t *testing.T, store teststore.Store) {
		system, started := quietSystem(), make(chan *lock.Lease, 2)
		spawn := func(m *lock.Manager) *actor.PID {
			return system.Root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
				switch c.Message().(type) {
				case *actor.Started:
					started <- lock.LeaseOf(c)
				case *lock.Wanted:
					c.Poison(c.Self())
				case string:
					c.Respond(lock.LeaseOf(c))
				}
			}, m.Guard("x", lock.NotifyWanted())))
		}
		spawn(process(t, store))
		first := testenv.Receive(t, started)
		second, err := system.Root.RequestFuture(spawn(process(t, store)), "lease?", testenv.Patience).Result()
		must(t, err)
		wantError(t, first.Err(), lock.ErrReleased)
		rising(t, first, second.(*lock.Lease))
	})
}

func TestGuardHoldsMessagesUntilItsGrant(t *testing.T) {
	for _, order := range []string{"guard", "spy guard", "guard spy", "guard guard owner", "owner guard mailbox", "inline guard"} {
		t.Run(order, func(t *testing.T) {
			onFake(t, func(t *testing.T, fake *memfake.Fake) {
				m, system, diary, spied := newManager(t, fake), quietSystem(), &record{}, &record{}
				holder := acquire(t, m, "x")
				pid := system.Root.Spawn(diarist(diary, optionsIn(order, map[string]actor.PropsOption{
					"guard": m.Guard("x"), "owner": m.Owner(), "mailbox": actor.WithMailbox(actor.Unbounded()),
					"inline": actor.WithDispatcher(actor.NewSynchronizedDispatcher(10)),
					"spy":    before(func(_ actor.Context, message any) { spied.add(message) }),
				})...))
				sendNumbers(system, pid, 0, 3)
				diary.is(t, "[]")
				spied.is(t, "[]")
				release(t, holder)
				synctest.Wait()
				sendNumbers(system, pid, 3, 5)
				must(t, system.Root.PoisonFuture(pid).Wait())
				diary.is(t, "[Started 0 1 2 3 4 Stopping Stopped]")
				equal(t, "tickets", fake.Counts().Tickets, 0)
			})
		})
	}
}

func TestGuardHoldsTenThousandMessages(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m, system, handled := newManager(t, fake), quietSystem(), &record{}
		holder, letters := acquire(t, m, "x"), collectDeadLetters(system)
		sendNumbers(system, system.Root.Spawn(actor.PropsFromFunc(func(c actor.Context) { handled.add(c.Message()) }, m.Guard("x"))), 0, 10_002)
		letters.is(t, "[10000 10001]")
		release(t, holder)
		synctest.Wait()
		equal(t, "messages, with Started", len(handled.all()), 10_001)
		equal(t, "in order", slices.IsSortedFunc(handled.all()[1:], func(a, b any) int { return a.(int) - b.(int) }), true)
	})
}

type scene struct {
	m      *lock.Manager
	client *memfake.Client
	root   *actor.RootContext
	pid    *actor.PID
}

// Each ending comes while the actor is at the second of five messages.
func TestNoMessageVanishes(t *testing.T) {
	const finished, none = "[Started 0 1 2 3 4 Stopping Stopped]", "[]"
	const stopped, lost, rest = "[Started 0 1 Stopping Stopped]", "[Started 0 1 Stopping! Stopped!]", "[2 3 4]"
	endings := map[string]struct {
		end            func(scene)
		diary, letters string
	}{
		"poison": {func(s scene) { s.root.Poison(s.pid) }, finished, none},
		"drain":  {func(s scene) { _ = s.m.Drain(context.Background()) }, finished, none},
		"stop":   {func(s scene) { s.root.Stop(s.pid) }, stopped, rest},
		"close":  {func(s scene) { _ = s.m.Close(context.Background()) }, lost, rest},
		"loss":   {func(s scene) { s.client.Partition(); s.client.Expire() }, lost, rest},
	}
	for name, ending := range endings {
		for _, form := range []string{"guard", "guard that waited", "singleton", "singleton that waited"} {
			t.Run(form+", "+name, func(t *testing.T) {
				onFake(t, func(t *testing.T, fake *memfake.Fake) {
					client, system, diary := fake.Client("a"), quietSystem(), &record{}
					m, letters := newManager(t, client), collectDeadLetters(system)
					props := diarist(diary, m.Guard("x"))
					if strings.HasPrefix(form, "singleton") {
						props, _ = m.Singleton("x", diarist(diary))
					}
					if strings.HasSuffix(form, "waited") {
						client.SetLatency(time.Millisecond)
					}
					pid := system.Root.Spawn(props)
					sendNumbers(system, pid, 0, 5)
					time.Sleep(1500 * time.Millisecond)
					ending.end(scene{m, client, system.Root, pid})
					time.Sleep(time.Minute)
					diary.is(t, ending.diary)
					letters.is(t, ending.letters)
					equal(t, "tickets", fake.Counts().Tickets, 0)
				})
			})
		}
	}
}

// Here the senders race the ending, so it is open which messages are handled, but not that each is counted once.
func TestEveryMessageIsHandledOrADeadLetter(t *testing.T) {
	const senders, each = 3, 100
	for round := range 60 {
		onFake(t, func(t *testing.T, fake *memfake.Fake) {
			client, system := fake.Client("a"), quietSystem()
			m, outcomes := newManager(t, client), collectDeadLetters(system)
			props := actor.PropsFromFunc(func(c actor.Context) {
				outcomes.add(c.Message())
				if c.Message() == each/2 {
					panic("restart")
				}
			})
			if round%2 == 0 {
				props.Configure(m.Guard("x"))
			} else {
				props = singleton(t, m, props)
			}
			pid := system.Root.Spawn(props)
			if round%3 == 0 && round%2 == 1 {
				system.Root.Spawn(singleton(t, newManager(t, fake), actor.PropsFromFunc(func(c actor.Context) { outcomes.add(c.Message()) })))
			}
			for i := range senders {
				go sendNumbers(system, pid, i*each, (i+1)*each)
			}
			for len(outcomes.all()) < round {
				runtime.Gosched()
			}
			[]func(){
				func() { system.Root.Poison(pid) }, func() { system.Root.Stop(pid) }, client.Expire,
				func() { must(t, m.Drain(t.Context())) }, func() { must(t, m.Close(t.Context())) },
			}[round%5]()
			time.Sleep(time.Minute)

			var numbers []int
			for _, outcome := range outcomes.all() {
				if n, ok := outcome.(int); ok {
					numbers = append(numbers, n)
				}
			}
			equal(t, "outcomes", len(numbers), senders*each)
			slices.Sort(numbers)
			equal(t, "distinct outcomes", len(slices.Compact(numbers)), senders*each)
		})
	}
}

func TestWaitingGuardStopsWithoutHavingStarted(t *testing.T) {
	for name, end := range map[string]func(scene){
		"poison":  func(s scene) { s.root.Poison(s.pid) },
		"stop":    func(s scene) { s.root.Stop(s.pid) },
		"drain":   func(s scene) { _ = s.m.Drain(context.Background()) },
		"close":   func(s scene) { _ = s.m.Close(context.Background()) },
		"timeout": func(scene) { time.Sleep(time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, fake *memfake.Fake) {
				m, system, diary := newManager(t, fake), quietSystem(), &record{}
				acquire(t, newManager(t, fake), "x")
				letters := collectDeadLetters(system)
				pid := system.Root.Spawn(diarist(diary, m.Guard("x", lock.Wait(time.Minute))))
				sendNumbers(system, pid, 0, 2)
				synctest.Wait()
				end(scene{m: m, root: system.Root, pid: pid})
				letters.is(t, "[0 1]")
				diary.is(t, "[]")
				_, running := system.ProcessRegistry.Get(pid)
				equal(t, "running", running, false)
				equal(t, "tickets", fake.Counts().Tickets, 1)
			})
		})
	}
}

func TestGuardKeepsItsLeaseAndBacklogThroughARestart(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m, system, diary := newManager(t, fake), quietSystem(), &record{}
		holder := acquire(t, m, "x")
		pid := system.Root.Spawn(diarist(diary, m.Guard("x"), actor.WithGuardian(actor.NewExponentialBackoffStrategy(time.Hour, time.Second))))
		system.Root.Send(pid, func(actor.Context) { panic("boom") })
		sendNumbers(system, pid, 0, 2)
		synctest.Wait()
		release(t, holder)
		time.Sleep(time.Minute)
		diary.is(t, "[Started Restarting Started 0 1]")
	})
}

func TestGuardThatItsSupervisorStopsReportsItsBacklog(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m, system := newManager(t, fake), quietSystem()
		holder, letters := acquire(t, m, "x"), collectDeadLetters(system)
		pid := system.Root.Spawn(diarist(&record{}, m.Guard("x"), actor.WithGuardian(actor.NewOneForOneStrategy(0, 0, actor.DefaultDecider))))
		system.Root.Send(pid, func(c actor.Context) {
			sendNumbers(system, c.Self(), 2, 4)
			panic("boom")
		})
		sendNumbers(system, pid, 0, 2)
		synctest.Wait()
		release(t, holder)
		letters.is(t, "[0 1 2 3]")
		equal(t, "tickets", fake.Counts().Tickets, 0)
	})
}

func TestGuardRunsNoContinuationAfterALoss(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		client, system, diary := fake.Client("a"), quietSystem(), &record{}
		pid := system.Root.Spawn(diarist(diary, newManager(t, client).Guard("x")))
		system.Root.Send(pid, func(c actor.Context) {
			c.ReenterAfter(actor.NewFuture(system, 0), func(any, error) { diary.add("continued") })
			time.Sleep(time.Second)
			client.Expire()
		})
		time.Sleep(time.Minute)
		diary.is(t, "[Started Stopping! Stopped!]")
	})
}

func TestDrainServesAWorkingGuardsRequests(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m, system, diary := newManager(t, fake), quietSystem(), &record{}
		pid := system.Root.Spawn(diarist(diary, m.Guard("x")))
		system.Root.Send(pid, 0)
		system.Root.Send(pid, func(c actor.Context) {
			m.RequestFunc(c, "y", func(_ *lock.Lease, err error) { diary.add(err) })
		})
		synctest.Wait()
		must(t, m.Drain(t.Context()))
		diary.is(t, "[Started 0 <nil> Stopping Stopped]")
	})
}

func TestDrainSaysWantedOnceAndBeforeItsPill(t *testing.T) {
	for round := range 40 {
		onFake(t, func(t *testing.T, fake *memfake.Fake) {
			m, diary := newManager(t, fake), &record{}
			props := diarist(diary, m.Guard("x", lock.NotifyWanted()))
			if round%2 == 1 {
				props = singleton(t, m, diarist(diary), lock.NotifyWanted())
			}
			quietSystem().Root.Spawn(props)
			synctest.Wait()
			must(t, m.Drain(t.Context()))
			diary.is(t, "[Started *lock.Wanted Stopping Stopped]")
		})
	}
}

func TestGuardThatCannotWorkSaysWhy(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		for cause, options := range map[string][]actor.PropsOption{
			"invalid name":       {m.Guard("")},
			"did not come from":  {(*lock.Manager)(nil).Guard("x")},
			"only one guard":     {m.Guard("x"), m.Guard("y")},
			"could not be wrapp": {m.Guard("x"), actor.WithMailbox(actor.Unbounded()), actor.WithSpawnFunc(nil)},
		} {
			var log bytes.Buffer
			system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.NewTextHandler(&log, nil)) }))
			diary := &record{}
			pid := system.Root.Spawn(diarist(diary, options...))
			diary.is(t, "[]")
			_, running := system.ProcessRegistry.Get(pid)
			equal(t, "running", running, false)
			equal(t, "the log says "+cause, strings.Contains(log.String(), cause), true)
		}
	})
}

// bothForms returns the Props of a guarded actor and of a singleton, each for the lock "x".
var bothForms = map[string]func(*testing.T, *lock.Manager, *actor.Props, ...lock.RequestOption) *actor.Props{
	"guard": func(_ *testing.T, m *lock.Manager, props *actor.Props, options ...lock.RequestOption) *actor.Props {
		return props.Configure(m.Guard("x", options...))
	},
	"singleton": singleton,
}

// An evictingMailbox drops its oldest user message for a new one while it is full.
type evictingMailbox struct {
	actor.Mailbox
	actor.MessageInvoker
	mu   sync.Mutex
	held []any
}

func (m *evictingMailbox) RegisterHandlers(invoker actor.MessageInvoker, dispatcher actor.Dispatcher) {
	m.MessageInvoker = invoker
	m.Mailbox.RegisterHandlers(m, dispatcher)
}

func (m *evictingMailbox) PostUserMessage(message any) {
	m.mu.Lock()
	m.held = append(m.held, message)
	full := len(m.held) > 2
	if full {
		m.held = m.held[1:]
	}
	m.mu.Unlock()
	if !full {
		m.Mailbox.PostUserMessage("take one")
	}
}

func (m *evictingMailbox) InvokeUserMessage(any) {
	m.mu.Lock()
	message := m.held[0]
	m.held = m.held[1:]
	m.mu.Unlock()
	m.MessageInvoker.InvokeUserMessage(message)
}

func TestDrainGetsThroughAMailboxThatDrops(t *testing.T) {
	for kind, mailbox := range map[string]actor.MailboxProducer{
		"newest": func() actor.Mailbox { return lossyMailbox{actor.Unbounded()()} },
		"oldest": func() actor.Mailbox { return &evictingMailbox{Mailbox: actor.Unbounded()()} },
	} {
		for form, guarded := range bothForms {
			for _, flood := range []time.Duration{0, time.Second / 2, time.Minute} {
				t.Run(fmt.Sprint(form, " drops the ", kind, " for ", flood), func(t *testing.T) {
					onFake(t, func(t *testing.T, fake *memfake.Fake) {
						m, system, diary, selves := newManager(t, fake), quietSystem(), &record{}, make(chan *actor.PID, 1)
						pid := system.Root.Spawn(guarded(t, m, diarist(diary, actor.WithMailbox(mailbox)), lock.NotifyWanted()))
						synctest.Wait()
						system.Root.Send(pid, func(c actor.Context) { selves <- c.Self() })
						self := testenv.Receive(t, selves)
						for i := range 3 {
							system.Root.Send(self, i)
							synctest.Wait()
						}
						drained := inBackground(func(context.Context) error { return m.Drain(within(t, 10*time.Second)) })
						for end := time.Now().Add(flood); time.Now().Before(end) && len(drained) == 0; {
							time.Sleep(70 * time.Millisecond)
							if _, alive := system.ProcessRegistry.Get(self); alive {
								system.Root.Send(self, 9)
							}
						}
						must(t, testenv.Receive(t, drained))
						if got := fmt.Sprint(diary.all()); !strings.HasPrefix(got, "[Started 0 *lock.Wanted ") && kind == "oldest" ||
							!strings.HasPrefix(got, "[Started 0 *lock.Wanted 1 2 ") && kind == "newest" || !strings.HasSuffix(got, "Stopping Stopped]") {
							t.Fatalf("the actor got %s", got)
						}
					})
				})
			}
		}
	}
}

// placesToCall run a function from the places in a guarded actor that its stop has to wait for.
var placesToCall = map[string]func(c actor.Context, m *lock.Manager, f func()){
	"message": func(_ actor.Context, _ *lock.Manager, f func()) { f() },
	"continuation": func(c actor.Context, _ *lock.Manager, f func()) {
		c.ReenterAfter(actor.NewFuture(c.ActorSystem(), 0), func(any, error) { f() })
	},
	"function": func(c actor.Context, m *lock.Manager, f func()) {
		m.RequestFunc(c, "inner", func(*lock.Lease, error) { f() })
	},
	"child": func(c actor.Context, _ *lock.Manager, f func()) {
		c.Spawn(actor.PropsFromFunc(onStart(func(actor.Context) { f() })))
	},
	"guarded child": func(c actor.Context, m *lock.Manager, f func()) {
		c.Spawn(actor.PropsFromFunc(onStart(func(actor.Context) { f() }), m.Guard("inner")))
	},
}

// busySingleton runs a singleton that is in the middle of a message for some seconds.
func busySingleton(t *testing.T, m *lock.Manager, system *actor.ActorSystem) (diary *record) {
	diary = &record{}
	keeper, err := m.Singleton("other", diarist(diary))
	must(t, err)
	system.Root.Send(system.Root.Spawn(keeper), func(actor.Context) { time.Sleep(5 * time.Second) })
	synctest.Wait()
	return diary
}

func TestCloseFromAGuardedActorWaitsForAllButItself(t *testing.T) {
	for form, guarded := range bothForms {
		for place, call := range placesToCall {
			t.Run(form+", "+place, func(t *testing.T) {
				onFake(t, func(t *testing.T, fake *memfake.Fake) {
					m, system := newManager(t, fake), quietSystem()
					other, closed, carryOn := busySingleton(t, m, system), make(chan error, 1), make(chan struct{})
					letGo := sync.OnceFunc(func() { close(carryOn) })
					defer letGo()
					pid := system.Root.Spawn(guarded(t, m, diarist(&record{})))
					system.Root.Send(pid, func(c actor.Context) {
						call(c, m, func() {
							closed <- m.Close(within(t, 10*time.Second))
							<-carryOn
						})
					})
					must(t, testenv.Receive(t, closed))
					other.is(t, "[Started Stopping! Stopped!]")

					wantError(t, m.Close(within(t, time.Minute)), context.DeadlineExceeded) // any other caller waits for it
					equal(t, "tickets while it runs", len(fake.Tickets("x")), 1)
					letGo()
					synctest.Wait()
					equal(t, "left", fake.Counts(), memfake.Counts{})
				})
			})
		}
	}
}

func TestGuardedActorsThatAllCloseDoNotWaitForEachOther(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m, system, closed := newManager(t, fake), quietSystem(), make(chan error, 3)
		for i := range cap(closed) {
			system.Root.Spawn(actor.PropsFromFunc(onStart(func(actor.Context) {
				time.Sleep(time.Second)
				closed <- m.Close(within(t, 10*time.Second))
			}), m.Guard(fmt.Sprint(i))))
		}
		for range cap(closed) {
			must(t, testenv.Receive(t, closed))
		}
	})
}

func TestGuardedActorThatClosesAnotherManagerWaitsForAllOfIt(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m, system, closed := newManager(t, fake), quietSystem(), make(chan error, 1)
		other := busySingleton(t, m, system)
		system.Root.Spawn(singleton(t, newManager(t, fake), actor.PropsFromFunc(onStart(func(actor.Context) { closed <- m.Close(patient(t)) }))))
		must(t, testenv.Receive(t, closed))
		other.is(t, "[Started Stopping! Stopped!]")
	})
}

func TestDrainFromAGuardedActorDoesNotWaitForIt(t *testing.T) {
	for form, guarded := range bothForms {
		t.Run(form, func(t *testing.T) {
			onFake(t, func(t *testing.T, fake *memfake.Fake) {
				m, system, diary, drained := newManager(t, fake), quietSystem(), &record{}, make(chan error, 1)
				system.Root.Send(system.Root.Spawn(guarded(t, m, diarist(diary))), func(actor.Context) { drained <- m.Drain(within(t, 10*time.Second)) })
				if err := testenv.Receive(t, drained); !strings.Contains(fmt.Sprint(err), "drains all the same") {
					t.Fatalf("got error %v", err)
				}
				diary.is(t, "[Started Stopping Stopped]")
			})
		})
	}
}

// In a mailbox that blocks, an actor that sends to itself would wait for good if pills took up the room.
func TestDrainDoesNotFillTheMailbox(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m, system, mailbox, sizes := newManager(t, fake), quietSystem(), actor.Unbounded()(), &record{}
		pid := system.Root.Spawn(diarist(&record{}, m.Guard("x"), actor.WithMailbox(func() actor.Mailbox { return mailbox })))
		synctest.Wait()
		for range 4 {
			system.Root.Send(pid, func(actor.Context) {
				time.Sleep(time.Second)
				sizes.add(mailbox.UserMessageCount())
			})
		}
		must(t, m.Drain(t.Context()))
		sizes.is(t, "[4 3 2 1]")
	})
}
