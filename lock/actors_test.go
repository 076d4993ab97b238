package lock_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

func quietSystem() *actor.ActorSystem {
	return actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(slog.DiscardHandler)
	}))
}

// A record is a list that actors add to.
type record struct {
	mu    sync.Mutex
	items []any
}

func (r *record) add(item any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.items = append(r.items, item)
}

func (r *record) all() []any {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.items)
}

// is checks the record once the bubble is at rest.
func (r *record) is(t *testing.T, want string) {
	t.Helper()
	synctest.Wait()
	equal(t, "record", fmt.Sprint(r.all()), want)
}

func collectDeadLetters(system *actor.ActorSystem) *record {
	letters := &record{}
	system.EventStream.Subscribe(func(event any) {
		if letter, ok := event.(*actor.DeadLetterEvent); ok {
			letters.add(letter.Message)
		}
	})
	return letters
}

// A probe is an actor that runs the functions sent to it, and records what the manager tells it.
type probe struct {
	t      *testing.T
	system *actor.ActorSystem
	pid    *actor.PID
	heard  chan any
	// mayDie lets the actor make dead letters, which otherwise fail the test.
	mayDie bool
	// onStage, if set, sees the messages about the actor's life.
	onStage func(actor.Context)
}

func newProbe(t *testing.T, options ...actor.PropsOption) *probe {
	p := &probe{t: t, system: quietSystem(), heard: make(chan any, 100)}
	p.system.EventStream.Subscribe(func(event any) {
		if letter, ok := event.(*actor.DeadLetterEvent); ok && !p.mayDie {
			t.Errorf("dead letter: %#v", letter.Message)
		}
	})
	p.pid = p.system.Root.Spawn(actor.PropsFromFunc(p.receive, options...))
	synctest.Wait()
	return p
}

func (p *probe) receive(c actor.Context) {
	switch message := c.Message().(type) {
	case func(actor.Context):
		message(c)
	case *lock.Granted, *lock.Failed, *lock.Lost, *lock.Wanted, *lock.LeaderChanged:
		p.heard <- message
	default:
		if p.onStage != nil {
			p.onStage(c)
		}
	}
}

func (p *probe) do(f func(actor.Context)) {
	p.system.Root.Send(p.pid, f)
	synctest.Wait()
}

func (p *probe) request(m *lock.Manager, name string, options ...lock.RequestOption) (r *lock.Request) {
	p.do(func(c actor.Context) { r = m.Request(c, name, options...) })
	return r
}

func hear[M any](p *probe) M {
	p.t.Helper()
	message := testenv.Receive(p.t, p.heard)
	typed, ok := message.(M)
	if !ok {
		p.t.Fatalf("got %#v, want a %T", message, typed)
	}
	return typed
}

func (p *probe) hearsNothing() {
	p.t.Helper()
	time.Sleep(time.Minute)
	if len(p.heard) > 0 {
		p.t.Fatalf("got %#v, want nothing", <-p.heard)
	}
}

func TestEachRequestHasOneOutcome(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		client := fake.Client("a")
		m := newManager(t, client)
		p := newProbe(t, m.Owner())

		holder := p.request(m, "x")
		granted := hear[*lock.Granted](p)
		if granted.Request != holder || granted.Name != "x" || granted.Lease.Err() != nil {
			t.Fatalf("got %+v", granted)
		}
		p.request(m, "x", lock.Wait(0))
		wantError(t, hear[*lock.Failed](p).Err, lock.ErrBusy)
		p.request(m, "x", lock.Wait(time.Second))
		wantError(t, hear[*lock.Failed](p).Err, context.DeadlineExceeded)
		p.request(m, "")
		wantError(t, hear[*lock.Failed](p).Err, lock.ErrInvalidName)
		withdrawn := p.request(m, "x")
		withdrawn.Cancel()
		withdrawn.Cancel()
		equal(t, "request", hear[*lock.Failed](p).Request, withdrawn)

		client.Expire()
		client.Expire()
		lost := hear[*lock.Lost](p)
		equal(t, "request", lost.Request, holder)
		wantError(t, lost.Err, lock.ErrLost)
		holder.Cancel()

		released := p.request(m, "x")
		hear[*lock.Granted](p)
		released.Cancel()
		p.hearsNothing()
		equal(t, "tickets", len(fake.Tickets("x")), 0)

		p.request(m, "x")
		hear[*lock.Granted](p)
		must(t, m.Close(t.Context()))
		wantError(t, hear[*lock.Lost](p).Err, lock.ErrClosed)
	})
}

func TestCancelOvertakesAGrantInTheMailbox(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		p := newProbe(t, m.Owner())
		p.do(func(c actor.Context) { m.Request(c, "x").Cancel() })
		wantError(t, hear[*lock.Failed](p).Err, context.Canceled)
		p.hearsNothing()
		equal(t, "tickets", len(fake.Tickets("x")), 0)
	})
}

func TestLeaseOutlastsItsActorsWork(t *testing.T) {
	for name, end := range map[string]func(actor.Context){
		"stop":    func(c actor.Context) { c.Stop(c.Self()) },
		"restart": func(actor.Context) { panic("boom") },
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, fake *memfake.Fake) {
				m := newManager(t, fake)
				acquire(t, newManager(t, fake), "busy")
				p := newProbe(t, m.Owner())
				p.request(m, "busy")
				p.request(m, "x")
				lease := hear[*lock.Granted](p).Lease

				var seen []string
				p.onStage = func(c actor.Context) { seen = append(seen, fmt.Sprintf("%T %v", c.Message(), lease.Err() == nil)) }
				p.do(func(c actor.Context) {
					c.Spawn(actor.PropsFromFunc(func(c actor.Context) {
						if _, ok := c.Message().(*actor.Stopping); ok {
							time.Sleep(time.Second)
						}
					}))
					m.Request(c, "granted too late")
					end(c)
				})
				time.Sleep(time.Minute)

				want := "[*actor.Stopping true *actor.Terminated true *actor.Stopped true]"
				if name == "stop" {
					hear[*lock.Granted](p) // an actor that waits for its children still works
				} else {
					want = "[*actor.Restarting true *actor.Terminated true *actor.Started false]"
				}
				synctest.Wait()
				equal(t, "stages, and whether the lease was held", fmt.Sprint(seen), want)
				p.hearsNothing()
				equal(t, "tickets", fake.Counts().Tickets, 1)
			})
		})
	}
}

func TestLeaseEndsHoweverAStopGoesWrong(t *testing.T) {
	for _, panicIn := range []string{"*lock.Granted", "*actor.Stopped"} {
		onFake(t, func(t *testing.T, fake *memfake.Fake) {
			m := newManager(t, fake)
			// Proto.Actor itself sends dead letters about this actor, so it cannot be a probe.
			quietSystem().Root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
				switch c.Message().(type) {
				case *actor.Started:
					m.Request(c, "x")
				case *lock.Granted:
					c.Stop(c.Self())
				}
				if fmt.Sprintf("%T", c.Message()) == panicIn {
					panic("boom")
				}
			}, m.Owner()))
			synctest.Wait()
			equal(t, "left after a panic in "+panicIn, fake.Counts(), memfake.Counts{Sessions: 1})
		})
	}
}

func TestRequestWithoutOwnerIsReported(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		p := newProbe(t)
		p.request(m, "x").Cancel()
		reports := []error{hear[*lock.Failed](p).Err}
		p.do(func(c actor.Context) {
			m.RequestFunc(c, "x", func(_ *lock.Lease, err error) { reports = append(reports, err) })
		})
		equal(t, "reports that name Owner", strings.Count(errors.Join(reports...).Error(), "Owner"), 2)
		equal(t, "calls made", len(fake.Trace()), 0)
	})
}

func TestRequestFuncAnswersTheOriginalSender(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m, system := newManager(t, fake), quietSystem()
		inTheWay := acquire(t, newManager(t, fake), "a")
		pid := system.Root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
			if name, ok := c.Message().(string); ok {
				m.RequestFunc(c, name, func(outer *lock.Lease, _ error) {
					held := outer.Err() == nil
					m.RequestAllFunc(c, []string{name, "other"}, func(inner *lock.Lease, err error) {
						c.Respond(fmt.Sprint(c.Message(), " ", held, " ", outer.Err(), " ", inner.Err(), err))
					})
				})
			}
		}, m.Owner()))
		slow, quick := system.Root.RequestFuture(pid, "a", time.Hour), system.Root.RequestFuture(pid, "b", time.Hour)
		expect := func(future *actor.Future, want string) {
			reply, err := future.Result()
			must(t, err)
			equal(t, "reply", reply.(string), want+" true lease released <nil> <nil>")
		}
		expect(quick, "b")
		release(t, inTheWay)
		expect(slow, "a")
		synctest.Wait()
		equal(t, "tickets", fake.Counts().Tickets, 0)
	})
}

func TestRequestFuncNeverRunsWithoutTheLock(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		client := fake.Client("a")
		m := newManager(t, client)
		p := newProbe(t, m.Owner())
		calls := make(chan outcome, 10)
		then := func(lease *lock.Lease, err error) { calls <- outcome{lease, err} }

		p.do(func(c actor.Context) { m.RequestFunc(c, "x", then); client.Expire() })
		wantError(t, testenv.Receive(t, calls).err, lock.ErrLost)
		p.do(func(c actor.Context) { m.RequestFunc(c, "x", then).Cancel() })
		wantError(t, testenv.Receive(t, calls).err, context.Canceled)
		p.mayDie = true
		letters := collectDeadLetters(p.system)
		p.do(func(c actor.Context) { m.RequestFunc(c, "x", then); panic("boom") })
		p.do(func(c actor.Context) { m.RequestFunc(c, "x", func(*lock.Lease, error) { panic("boom") }) })
		p.do(func(c actor.Context) { m.RequestFunc(c, "x", then); c.Stop(c.Self()) })
		p.hearsNothing()
		equal(t, "calls for incarnations that had ended", len(calls), 0)
		equal(t, "dead letters for them", len(letters.all()), 2)
		equal(t, "tickets", fake.Counts().Tickets, 0)
	})
}

func TestActorWithASynchronizedDispatcherMayBlock(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		holder, released := acquire(t, m, "x"), make(chan error, 1)
		quietSystem().Root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
			switch message := c.Message().(type) {
			case *actor.Started:
				m.Request(c, "x")
			case *lock.Granted:
				released <- message.Lease.Release(t.Context())
			}
		}, m.Owner(), actor.WithDispatcher(actor.NewSynchronizedDispatcher(10))))
		release(t, holder)
		must(t, testenv.Receive(t, released))
	})
}

func TestActorObservesAndBreaks(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		p := newProbe(t, m.Owner())
		var following *lock.Request
		p.do(func(c actor.Context) { following = m.RequestLeader(c, "db") })
		equal(t, "leader", hear[*lock.LeaderChanged](p).Leader, nil)
		acquire(t, newManager(t, fake), "db", lock.WithData([]byte("a")))
		equal(t, "leader", string(hear[*lock.LeaderChanged](p).Leader.Data), "a")

		broken := make(chan error, 1)
		p.do(func(c actor.Context) {
			m.LocksFunc(c, "", func(names []string, _ error) {
				m.InspectFunc(c, names[0], func(tickets []lock.Ticket, _ error) {
					m.BreakFunc(c, tickets[0], func(err error) { broken <- err })
				})
			})
		})
		must(t, testenv.Receive(t, broken))
		equal(t, "leader", hear[*lock.LeaderChanged](p).Leader, nil)
		following.Cancel()
		wantError(t, hear[*lock.Failed](p).Err, context.Canceled)
		equal(t, "watches", fake.Counts().Watches, 0)
	})
}

func TestLockActorsRunInTheGivenSystem(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		system := quietSystem()
		var spawned []*actor.PID
		system.Root.WithSpawnMiddleware(func(next actor.SpawnFunc) actor.SpawnFunc {
			return func(s *actor.ActorSystem, id string, props *actor.Props, parent actor.SpawnerContext) (*actor.PID, error) {
				pid, err := next(s, id, props, parent)
				spawned = append(spawned, pid)
				return pid, err
			}
		})
		m := newManager(t, fake, lock.WithActorSystem(system))
		first, second := acquire(t, m, "x", lock.Shared()), acquire(t, m, "x", lock.Shared())
		equal(t, "actors for one lock", len(spawned), 1)
		for _, lease := range []*lock.Lease{first, second} {
			release(t, lease)
			synctest.Wait()
			_, running := system.ProcessRegistry.Get(spawned[0])
			equal(t, "actor runs", running, lease == first)
		}
	})
}

// Proto.Actor's own middleware propagator changes the Props that it is given.
func TestSpawnMiddlewareMayChangeALockActorsProps(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		system, starts := quietSystem(), 0
		system.Root.WithSpawnMiddleware(func(next actor.SpawnFunc) actor.SpawnFunc {
			return func(s *actor.ActorSystem, id string, props *actor.Props, parent actor.SpawnerContext) (*actor.PID, error) {
				return next(s, id, props.Configure(actor.WithOnInit(func(actor.Context) { starts++ })), parent)
			}
		})
		m := newManager(t, fake, lock.WithActorSystem(system))
		for range 3 {
			release(t, acquire(t, m, "x"))
			synctest.Wait() // for the lock actor to stop
		}
		equal(t, "starts", starts, 3)
	})
}

func TestActorBreaksAWaiterOnlyByForce(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		acquire(t, m, "x")
		enqueue(t, newManager(t, fake), "x")
		p, waiter, results := newProbe(t, m.Owner()), inspect(t, m, "x")[1], make(chan error, 1)
		p.do(func(c actor.Context) { m.BreakFunc(c, waiter, func(err error) { results <- err }) })
		wantError(t, <-results, lock.ErrNeedsForce)
		p.do(func(c actor.Context) { m.BreakFunc(c, waiter, func(err error) { results <- err }, lock.Force()) })
		must(t, <-results)
	})
}

func TestActorHearsOnceThatItsLockIsWanted(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m := newManager(t, fake)
		p := newProbe(t, m.Owner())
		p.request(m, "quiet")
		hear[*lock.Granted](p)
		r := p.request(m, "x", lock.NotifyWanted())
		lease := hear[*lock.Granted](p).Lease
		enqueue(t, newManager(t, fake), "quiet")
		p.hearsNothing()

		rival := enqueue(t, newManager(t, fake), "x")
		equal(t, "message", *hear[*lock.Wanted](p), lock.Wanted{Request: r, Name: "x", Lease: lease})
		enqueue(t, newManager(t, fake), "x")
		p.hearsNothing()
		must(t, lease.Err())
		r.Cancel()
		rival.granted(t)
	})
}

func TestDrainWaitsForAnOwnerAndServesItsRunningFunction(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		m, results := newManager(t, fake), &record{}
		p := newProbe(t, m.Owner())
		held := p.request(m, "held", lock.NotifyWanted())
		lease := hear[*lock.Granted](p).Lease
		p.do(func(c actor.Context) {
			m.RequestFunc(c, "held", func(_ *lock.Lease, err error) { results.add(errors.Is(err, lock.ErrClosed)) })
			m.RequestFunc(c, "outer", func(outer *lock.Lease, _ error) {
				time.Sleep(time.Second)
				results.add(outer.Err())
				m.RequestFunc(c, "inner", func(_ *lock.Lease, err error) { results.add(err) })
			})
		})
		drained := inBackground(m.Drain)
		hear[*lock.Wanted](p)
		time.Sleep(2 * time.Second)
		results.is(t, "[<nil> true <nil>]")
		p.request(m, "late")
		wantError(t, hear[*lock.Failed](p).Err, lock.ErrClosed)
		p.hearsNothing()
		must(t, lease.Err())
		equal(t, "drained early", len(drained), 0)
		held.Cancel()
		must(t, testenv.Receive(t, drained))
	})
}

// These bubbles end with no clean-up, and panic if a goroutine is left in them.
func TestActorsNeedNoCleanUpInABubble(t *testing.T) {
	for name, start := range map[string]func(*testing.T, *lock.Manager, *actor.ActorSystem){
		"following a leader": func(t *testing.T, m *lock.Manager, _ *actor.ActorSystem) {
			p := newProbe(t, m.Owner())
			p.do(func(c actor.Context) { m.RequestLeader(c, "x") })
			hear[*lock.LeaderChanged](p)
		},
		"a message to a standby keeper": func(t *testing.T, m *lock.Manager, system *actor.ActorSystem) {
			letters := collectDeadLetters(system)
			system.Root.Send(spawnKeeper(t, system, m, nil, nil), "hello")
			letters.is(t, "[hello]")
		},
		"a message to a waiting guard": func(_ *testing.T, m *lock.Manager, system *actor.ActorSystem) {
			system.Root.Send(system.Root.Spawn(actor.PropsFromFunc(func(actor.Context) {}, m.Guard("x"))), "hello")
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m, err := lock.New(memfake.New())
				must(t, err)
				acquire(t, m, "x")
				start(t, m, quietSystem())
			})
		})
	}
}
