package grain

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/cluster"
	"github.com/asynkron/protoactor-go/remote"

	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

// The tests that need a running cluster are in internal/rig/graintest.

func TestIdentitiesNeverShareALock(t *testing.T) {
	c := &cluster.Cluster{Config: &cluster.Config{Name: "bank"}}
	for want, id := range map[string]*cluster.ClusterIdentity{
		"grains/bank/a%2Fb/c":   {Kind: "a/b", Identity: "c"},
		"grains/bank/a/b%2Fc":   {Kind: "a", Identity: "b/c"},
		"grains/bank/a/b%252Fc": {Kind: "a", Identity: "b%2Fc"},
		"grains/bank/a/Åsa 1":   {Kind: "a", Identity: "Åsa 1"},
	} {
		if got := lockName(c, id); got != want {
			t.Errorf("%v has the lock %q, want %q", id, got, want)
		}
	}
}

func TestGrainThatCannotWorkSaysWhy(t *testing.T) {
	for cause, mistake := range map[string]struct {
		identity string
		option   lock.RequestOption
	}{
		"for the Props of a cluster's kind": {},
		"needs the exclusive lock":          {identity: "x", option: lock.Shared()},
		"more than 1024":                    {identity: strings.Repeat("x", 1024)},
	} {
		synctest.Test(t, func(t *testing.T) {
			var log bytes.Buffer
			system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.NewTextHandler(&log, nil)) }))
			cluster.New(system, cluster.Configure("bank", nil, nil, remote.Configure("127.0.0.1", 0)))
			m, err := lock.New(memfake.New())
			if err != nil {
				t.Fatal(err)
			}
			props := actor.PropsFromFunc(func(c actor.Context) { t.Errorf("it got a %T", c.Message()) }, Guard(m, mistake.option))
			if mistake.identity != "" {
				props = cluster.WithClusterIdentity(props, cluster.NewClusterIdentity(mistake.identity, "account"))
			}
			pid := system.Root.Spawn(props)
			synctest.Wait()
			if _, running := system.ProcessRegistry.Get(pid); running || !strings.Contains(log.String(), cause) {
				t.Errorf("want it stopped with %q in the log; running: %v, log:\n%s", cause, running, &log)
			}
		})
	}
}
