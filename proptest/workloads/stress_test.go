package workloads

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/chaos"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

// Goroutines make every kind of call as fast as they can, while others drain and close their managers. Nothing orders
// them, so this meets the races between two instructions that the simulator's steps are too coarse for.
//
// The bubble leaves Go's scheduler alone. It reports a hang or a leak at once, and its clock stands still while any
// work runs, so no lease is ever lost to a slow machine: any overlap is a fault.
func TestStress(t *testing.T) {
	rounds, seed, system := 60, testenv.Seed(t), chaos.NewActorSystem()
	if testenv.Soak() {
		rounds = 10_000
	}
	var works int64
	for round := 0; round < rounds && !t.Failed(); round++ {
		synctest.Test(t, func(t *testing.T) {
			s := &stress{T: t, system: system, rooms: map[string]*room{"x": {}, "y": {}}}
			s.run(rand.New(rand.NewPCG(seed, uint64(round))))
			works += s.works.Load()
		})
	}
	if t.Logf("%d pieces of work ran", works); works < int64(10*rounds) {
		t.Error("too few to show anything")
	}
}

type stress struct {
	*testing.T
	system *actor.ActorSystem
	rooms  map[string]*room
	works  atomic.Int64
}

// A room is what one lock protects. The race detector guards its token.
type room struct {
	inside atomic.Int32
	token  lock.Token
}

func (s *stress) run(random *rand.Rand) {
	fake := memfake.New(memfake.WithSessionLimit(random.IntN(3)), memfake.WithTraceLimit(0))
	var all sync.WaitGroup
	for process := range 3 {
		var options []lock.Option
		if random.IntN(3) == 0 {
			options = append(options, lock.WithActorSystem(s.system))
		}
		m, err := lock.New(fake.Client(fmt.Sprint(process)), options...)
		if err != nil {
			s.Fatal(err)
		}
		for range 4 {
			random := rand.New(rand.NewPCG(random.Uint64(), 0))
			all.Go(func() {
				// Some shut the manager down before their first call, and so race the opening of its session.
				for range random.IntN(60) {
					s.call(m, random)
				}
				s.shutDown(m, random)
			})
		}
		defer func() { s.allow(m.Close(context.Background())) }()
	}
	all.Wait()
	synctest.Sleep(time.Second)
	if left := fake.Counts(); left != (memfake.Counts{}) {
		s.Errorf("the managers are shut down, and the store has %+v", left)
	}
}

// allow fails the test on any error but those that breaks and shutting down cause.
func (s *stress) allow(err error) {
	for _, expected := range []error{nil, lock.ErrClosed, lock.ErrBusy, lock.ErrLost, lock.ErrGone, lock.ErrNeedsForce, context.Canceled} {
		if errors.Is(err, expected) {
			return
		}
	}
	s.Errorf("a call failed: %v", err)
}

func (s *stress) shutDown(m *lock.Manager, random *rand.Rand) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	switch random.IntN(3) {
	case 0:
		s.allow(m.Drain(ctx))
	case 1:
		s.allow(m.Close(ctx))
	default:
		cancel()
		s.allow(m.Close(ctx))
	}
}

// work does nothing unless it finds its lease valid, and then goes on whatever happens to that.
func (s *stress) work(lease *lock.Lease, names ...string) {
	if lease.Err() != nil {
		return
	}
	s.works.Add(1)
	for _, name := range names {
		r := s.rooms[name]
		if r.inside.Add(1) > 1 || lease.Token() < r.token {
			s.Errorf("work under %s with token %d meets work with token %d", name, lease.Token(), r.token)
		}
		r.token = lease.Token()
		defer r.inside.Add(-1)
	}
	for range 5 {
		runtime.Gosched()
	}
}

func (s *stress) call(m *lock.Manager, random *rand.Rand) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if random.IntN(8) == 0 {
		go cancel()
	}
	names := [][]string{{"x"}, {"y"}, {"y", "x"}}[random.IntN(3)]
	option := []lock.RequestOption{nil, nil, lock.Wait(0), lock.Linger(time.Hour)}[random.IntN(4)]
	switch name := names[0]; random.IntN(10) {
	case 0, 1:
		s.allow(m.Ready(ctx))
	case 2:
		tickets, err := m.Inspect(ctx, name)
		if m.Snapshot(); len(tickets) > 0 {
			err = m.Break(ctx, tickets[0])
		}
		s.allow(err)
	case 3:
		s.runActor(m.Guard(name, option), func(c actor.Context) {
			switch c.Message().(type) {
			case *actor.Started:
				c.Poison(c.Self())
			case *actor.Stopping:
				s.work(lock.LeaseOf(c), name)
			}
		})
	case 4:
		s.runActor(m.Owner(), func(c actor.Context) {
			switch message := c.Message().(type) {
			case *actor.Started:
				m.RequestAll(c, names, option)
			case *lock.Granted:
				s.work(message.Lease, names...)
				c.Stop(c.Self())
			case *lock.Failed:
				s.allow(message.Err)
				c.Stop(c.Self())
			}
		})
	default:
		s.allow(m.DoAll(ctx, names, func(_ context.Context, lease *lock.Lease) error {
			lease.Wanted()
			s.work(lease, names...)
			return nil
		}, option))
	}
}

// runActor returns when the actor has stopped.
func (s *stress) runActor(option actor.PropsOption, receive actor.ReceiveFunc) {
	stopped := make(chan struct{})
	s.system.Root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
		switch c.Message().(type) {
		case *actor.Started:
			c.Spawn(actor.PropsFromFunc(receive, option))
		case *actor.Terminated:
			c.Stop(c.Self())
		case *actor.Stopped:
			close(stopped)
		}
	}))
	<-stopped
}
