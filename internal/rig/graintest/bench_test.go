package graintest

import (
	"fmt"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/cluster"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/actorlock/actorlock/internal/rig/teststore"
	"github.com/actorlock/actorlock/lock"
)

func onEachStore(b *testing.B, measure func(*testing.B, teststore.Store)) {
	b.Run("memfake", func(b *testing.B) { measure(b, onFake(b)) })
	for _, server := range teststore.Servers {
		b.Run(server.Name, func(b *testing.B) { measure(b, server.NewStore(b)) })
	}
}

// BenchmarkMessage times one message of a stream to an actor that is running.
func BenchmarkMessage(b *testing.B) {
	n := startNodes(b, onFake(b), 1, noKinds)[0]
	root := n.ActorSystem.Root
	for _, form := range []string{"plain", "owner", "guard", "singleton"} {
		b.Run(form, func(b *testing.B) {
			props := actor.PropsFromFunc(tellToken)
			switch form {
			case "owner":
				props.Configure(n.manager.Owner())
			case "guard":
				props.Configure(n.manager.Guard("x"))
			case "singleton":
				props, _ = n.manager.Singleton("x", props)
			}
			pid, message := root.Spawn(props), &struct{ int }{}
			for i := 0; b.Loop(); i++ {
				if root.Send(pid, message); i%1000 == 0 {
					must(b, root.RequestFuture(pid, &emptypb.Empty{}, -1).Wait())
				}
			}
			must(b, root.PoisonFuture(pid).Wait())
		})
	}
}

// BenchmarkGuardedLife times a spawn, a first answer and a stop.
func BenchmarkGuardedLife(b *testing.B) {
	onEachStore(b, func(b *testing.B, store teststore.Store) {
		n := startNodes(b, store, 1, noKinds)[0]
		must(b, n.manager.Ready(patient(b)))
		root := n.ActorSystem.Root
		for i := 0; b.Loop(); i++ {
			pid := root.Spawn(actor.PropsFromFunc(tellToken, n.manager.Guard(fmt.Sprint("x", i))))
			must(b, root.RequestFuture(pid, &emptypb.Empty{}, -1).Wait())
			must(b, root.PoisonFuture(pid).Wait())
		}
	})
}

// BenchmarkActivation times the first call to a grain on another node.
func BenchmarkActivation(b *testing.B) {
	measure := func(b *testing.B, store teststore.Store, kinds func(*lock.Manager) []*cluster.Kind) {
		nodes := startNodes(b, store, 2, kinds)
		together(nodes[1])
		nodes[0].sees(nodes[1])
		askToken(b, nodes[0], "first")
		for i := 0; b.Loop(); i++ {
			askToken(b, nodes[0], fmt.Sprint(i))
		}
	}
	b.Run("unguarded", func(b *testing.B) {
		measure(b, onFake(b), func(*lock.Manager) []*cluster.Kind {
			return []*cluster.Kind{cluster.NewKind("teller", actor.PropsFromFunc(tellToken))}
		})
	})
	onEachStore(b, func(b *testing.B, store teststore.Store) { measure(b, store, tokenTeller) })
}

// BenchmarkForwarding times a call to a singleton on another node.
func BenchmarkForwarding(b *testing.B) {
	nodes := startNodes(b, onFake(b), 2, noKinds)
	active := spawnKeeper(b, nodes[0], func(string) {})
	_, err := askKeeper(nodes[0], active, "")
	must(b, err)
	for name, keeper := range map[string]*actor.PID{
		"direct":  actor.NewPID(active.Address, active.Id),
		"standby": spawnKeeper(b, nodes[1], func(string) {}),
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := askKeeper(nodes[1], keeper, "")
				must(b, err)
			}
		})
	}
}

// BenchmarkHandOver times a singleton's move, from its keeper's Poison until the next instance has answered a
// call that was sent to the old keeper.
func BenchmarkHandOver(b *testing.B) {
	onEachStore(b, func(b *testing.B, store teststore.Store) {
		nodes := startNodes(b, store, 2, noKinds)
		active := spawnKeeper(b, nodes[0], func(string) {})
		_, err := askKeeper(nodes[0], active, "")
		must(b, err)
		for i := 0; b.Loop(); i++ {
			b.StopTimer()
			from, to := nodes[i%2], nodes[1-i%2]
			next := spawnKeeper(b, to, func(string) {})
			awaitTickets(b, to, "x", 2)
			b.StartTimer()
			from.ActorSystem.Root.Poison(active)
			address, err := askKeeper(from, active, "")
			must(b, err)
			equal(b, "the instance's node", address, to.ActorSystem.Address())
			b.StopTimer()
			must(b, from.ActorSystem.Root.StopFuture(active).Wait()) // or hundreds would be forwarding at once
			b.StartTimer()
			active = next
		}
	})
}
