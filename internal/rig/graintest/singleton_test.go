package graintest

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/cluster"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/teststore"
	"github.com/actorlock/actorlock/lock"
)

func noKinds(*lock.Manager) []*cluster.Kind { return nil }

// spawnKeeper runs a singleton that answers each text with its node's address, after it has called handled.
func spawnKeeper(t testing.TB, n *node, handled func(string)) *actor.PID {
	keeper, err := n.manager.Singleton("x", actor.PropsFromFunc(func(c actor.Context) {
		if text, ok := c.Message().(*wrapperspb.StringValue); ok {
			handled(text.Value)
			c.Respond(wrapperspb.String(c.ActorSystem().Address()))
		}
	}))
	must(t, err)
	return n.ActorSystem.Root.Spawn(keeper)
}

func askKeeper(n *node, keeper *actor.PID, text string) (address string, err error) {
	reply, err := n.ActorSystem.Root.RequestFuture(keeper, wrapperspb.String(text), testenv.Patience).Result()
	answer, _ := reply.(*wrapperspb.StringValue)
	return answer.GetValue(), err
}

func singletonAcrossNodes(t *testing.T, store teststore.Store) func() {
	nodes := startNodes(t, store, 4, noKinds)
	return func() {
		var seen sync.Map
		var keepers []*actor.PID
		for i, n := range nodes {
			keepers = append(keepers, spawnKeeper(t, n, func(text string) {
				if _, again := seen.LoadOrStore(text, true); again {
					t.Errorf("%q was delivered twice", text)
				}
			}))
			awaitTickets(t, n, "x", i+1)
		}
		caller, own := nodes[3], keepers[3]
		runsOn := func(n *node) {
			t.Helper()
			address, err := askKeeper(caller, own, "is it "+n.ActorSystem.ID)
			must(t, err)
			equal(t, "the instance's node", address, n.ActorSystem.Address())
		}
		// Every call during a hand-over must be answered.
		callsDuring := func(name string, handOver func() error) {
			t.Helper()
			var calls errgroup.Group
			over := make(chan error, 1)
			for i := 0; len(over) == 0; i++ {
				calls.Go(func() error { _, err := askKeeper(caller, own, fmt.Sprint(name, i)); return err })
				if time.Sleep(2 * time.Millisecond); i == 10 {
					go func() { over <- handOver() }()
				}
			}
			must(t, <-over)
			must(t, calls.Wait())
		}

		runsOn(nodes[0])
		equal(t, "a message that cannot cross nodes", caller.ActorSystem.Root.RequestFuture(own, "text", testenv.Patience).Wait(), actor.ErrDeadLetter)
		callsDuring("poison", func() error { return nodes[0].ActorSystem.Root.PoisonFuture(keepers[0]).Wait() })
		runsOn(nodes[1])
		callsDuring("drain", func() error { return nodes[1].manager.Drain(patient(t)) })
		runsOn(nodes[2])

		// What is sent before the dropped connection is noticed may be lost. The rest waits out the dead node's session.
		nodes[2].kill()
		var last *actor.Future
		for i := 0; len(caller.manager.Snapshot().Leases) == 0; i++ {
			last = caller.ActorSystem.Root.RequestFuture(own, wrapperspb.String(fmt.Sprint("kill", i)), testenv.Patience)
			time.Sleep(500 * time.Millisecond)
		}
		must(t, last.Wait())
		runsOn(caller)
	}
}
