package graintest

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/cluster"
	"github.com/asynkron/protoactor-go/plugin"
	"github.com/asynkron/protoactor-go/protobuf/protoc-gen-go-grain/test/hello"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/grain"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/teststore"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

// A greeter counts its calls, and saves the count only when it ends.
type greeter struct {
	saved *atomic.Int64
	calls int64
}

func (g *greeter) Init(cluster.GrainContext) { g.calls = g.saved.Load() }

func (g *greeter) Terminate(c cluster.GrainContext) {
	if time.Sleep(50 * time.Millisecond); lock.LeaseOf(c).Err() == nil {
		g.saved.Store(g.calls)
	}
}

func (g *greeter) ReceiveDefault(c cluster.GrainContext) {
	panic(fmt.Sprintf("unexpected %T", c.Message()))
}

func (g *greeter) SayHello(*emptypb.Empty, cluster.GrainContext) (*hello.SayHelloResponse, error) {
	g.calls++
	return &hello.SayHelloResponse{Message: fmt.Sprint(g.calls)}, nil
}

func generatedGrain(t *testing.T, store teststore.Store) func() {
	var saved atomic.Int64
	nodes := startNodes(t, store, 2, func(m *lock.Manager) []*cluster.Kind {
		return []*cluster.Kind{hello.NewHelloKind(func() hello.Hello { return &greeter{saved: &saved} }, 0, grain.Guard(m))}
	})
	return func() {
		together(nodes...)
		for i := range 6 {
			n := nodes[i%2]
			reply, err := hello.GetHelloGrainClient(n.Cluster, "world").SayHello(&emptypb.Empty{})
			must(t, err)
			equal(t, "calls", reply.Message, fmt.Sprint(i+1))
			// This is what it does when it is idle. Its own timer is not safe under the race detector.
			n.ActorSystem.Root.Poison(n.Get("world", "Hello"))
		}

		// One that never got its lock has had no Init, and would crash in Terminate.
		n := nodes[0]
		_, err := n.manager.Acquire(patient(t), "grains/test/Hello/a%2Fb")
		must(t, err)
		waiting := placedBy(n, "a/b", "Hello")
		awaitTickets(t, n, "grains/test/Hello/a%2Fb", 2)
		must(t, n.ActorSystem.Root.PoisonFuture(waiting).Wait())
	}
}

type sleeper struct{ plugin.PassivationHolder }

func (*sleeper) Receive(c actor.Context) { tellToken(c) }

func tellToken(c actor.Context) {
	if _, ok := c.Message().(*emptypb.Empty); ok {
		c.Respond(wrapperspb.Int64(int64(lock.LeaseOf(c).Token())))
	}
}

func tokenTeller(m *lock.Manager) []*cluster.Kind {
	return []*cluster.Kind{cluster.NewKind("teller", actor.PropsFromFunc(tellToken, grain.Guard(m)))}
}

func askToken(t testing.TB, n *node, identity string) int64 {
	t.Helper()
	reply, err := n.Request(identity, "teller", &emptypb.Empty{})
	must(t, err)
	return reply.(*wrapperspb.Int64Value).Value
}

func passivationPlugin(t *testing.T, store teststore.Store) func() {
	n := startNodes(t, store, 1, func(m *lock.Manager) []*cluster.Kind {
		return []*cluster.Kind{cluster.NewKind("teller", actor.PropsFromProducer(func() actor.Actor { return &sleeper{} },
			actor.WithReceiverMiddleware(plugin.Use(&plugin.PassivationPlugin{Duration: 500 * time.Millisecond})), grain.Guard(m)))}
	})[0]
	return func() {
		together(n)
		first := askToken(t, n, "x")
		testenv.Until(t, "its lock is free", func() bool { return len(n.manager.Snapshot().Leases) == 0 })
		if second := askToken(t, n, "x"); second <= first {
			t.Errorf("token %d follows token %d", second, first)
		}
	}
}

func holderOutOfView(t *testing.T, store teststore.Store) func() {
	nodes := startNodes(t, store, 3, tokenTeller)
	return func() {
		a, b, blind := nodes[0], nodes[1], nodes[2]
		together(a)
		together(b)
		holder := a.Get("x", "teller")
		equal(t, "found by a node that places it elsewhere", b.Get("x", "teller").Equal(holder), true)
		equal(t, "found by a node with no view", blind.Get("x", "teller").Equal(holder), true)
		equal(t, "a grain that nobody can place", blind.Get("y", "teller"), nil)

		reply, err := b.ActorSystem.Root.RequestFuture(placedBy(b, "x", "teller"), &emptypb.Empty{}, testenv.Patience).Result()
		must(t, err)
		equal(t, "token through the activation that waits", reply.(*wrapperspb.Int64Value).Value, askToken(t, a, "x"))
	}
}

func callsToAnActiveGrain(t *testing.T, _ teststore.Store) func() {
	fake := memfake.New()
	nodes := startNodes(t, func(time.Duration) (backend.Backend, teststore.Link) { return fake, nil }, 3, tokenTeller)
	return func() {
		together(nodes...)
		askToken(t, nodes[0], "x")
		equal(t, "listings for an activation with no rival", slices.ContainsFunc(fake.Trace(), func(e memfake.Event) bool { return e.Op == memfake.OpList }), false)
		callsSoFar := func() (count int) {
			for _, event := range fake.Trace() {
				if event.Op != memfake.OpWatch { // the holder's watch on its own ticket is put off for a moment
					count++
				}
			}
			return count
		}
		before := callsSoFar()
		for i := range 30 {
			askToken(t, nodes[i%3], "x")
		}
		equal(t, "backend calls", callsSoFar(), before)
	}
}

func lockForEachCall(t *testing.T, store teststore.Store) func() {
	balance := 0 // several grains change it, and only the lock keeps them apart
	n := startNodes(t, store, 1, func(m *lock.Manager) []*cluster.Kind {
		return []*cluster.Kind{cluster.NewKind("teller", actor.PropsFromFunc(func(c actor.Context) {
			if _, ok := c.Message().(*wrapperspb.StringValue); !ok {
				return
			}
			// Generated grains get this kind of context.
			g := cluster.NewGrainContext(c, cluster.GetClusterIdentity(c), cluster.GetCluster(c.ActorSystem()))
			m.RequestFunc(g, "balance", func(_ *lock.Lease, err error) {
				balance++
				g.Respond(wrapperspb.String(fmt.Sprint(g.Identity(), " ", g.Message().(*wrapperspb.StringValue).Value, " ", err)))
			})
		}, m.Owner()))}
	})[0]
	return func() {
		together(n)
		var callers errgroup.Group
		for i := range 100 {
			callers.Go(func() error {
				teller, call := fmt.Sprint("teller", i%5), fmt.Sprint("call", i)
				reply, err := n.Request(teller, "teller", wrapperspb.String(call))
				if err != nil {
					return err
				}
				if got, want := reply.(*wrapperspb.StringValue).Value, teller+" "+call+" <nil>"; got != want {
					return fmt.Errorf("got %q, want %q", got, want)
				}
				return nil
			})
		}
		must(t, callers.Wait())
		equal(t, "balance", balance, 100)
	}
}
