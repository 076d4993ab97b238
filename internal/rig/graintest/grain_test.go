// Package graintest tests locks in a Proto.Actor cluster. It stands apart because a cluster leaves
// goroutines behind, which the tests of package lock forbid.
package graintest

import (
	"fmt"
	"log/slog"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/cluster"
	"github.com/asynkron/protoactor-go/cluster/clusterproviders/test"
	"github.com/asynkron/protoactor-go/cluster/identitylookup/disthash"
	"github.com/asynkron/protoactor-go/remote"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

func TestGrainLocksForEachCallAndAnswersItsSender(t *testing.T) {
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(slog.DiscardHandler)
	}))
	m, err := lock.New(memfake.New(), lock.WithActorSystem(system))
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close(t.Context())

	balance := 0 // several grains change it, and only the lock keeps them apart
	grain := actor.PropsFromFunc(func(c actor.Context) {
		if _, ok := c.Message().(*wrapperspb.StringValue); !ok {
			return
		}
		// Generated grains get this kind of context.
		g := cluster.NewGrainContext(c, cluster.GetClusterIdentity(c), cluster.GetCluster(system))
		m.RequestFunc(g, "balance", func(_ *lock.Lease, err error) {
			balance++
			g.Respond(wrapperspb.String(fmt.Sprint(g.Identity(), " ", g.Message().(*wrapperspb.StringValue).Value, " ", err)))
		})
	}, m.Owner())
	member := cluster.New(system, cluster.Configure("test", test.NewTestProvider(test.NewInMemAgent()), disthash.New(),
		remote.Configure("127.0.0.1", 0), cluster.WithKinds(cluster.NewKind("teller", grain))))
	member.StartMember()
	defer member.Shutdown(false)

	var callers errgroup.Group
	for i := range 100 {
		callers.Go(func() error {
			teller, call := fmt.Sprint("teller", i%5), fmt.Sprint("call", i)
			reply, err := member.Request(teller, "teller", wrapperspb.String(call))
			if err != nil {
				return err
			}
			if got, want := reply.(*wrapperspb.StringValue).Value, teller+" "+call+" <nil>"; got != want {
				return fmt.Errorf("got %q, want %q", got, want)
			}
			return nil
		})
	}
	if err := callers.Wait(); err != nil {
		t.Fatal(err)
	}
	if balance != 100 {
		t.Errorf("the balance is %d, want 100", balance)
	}
}
