package workloads

import (
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/seeded"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/teststore"
	"github.com/actorlock/actorlock/proptest/internal/world"
)

func TestMain(m *testing.M) {
	defer teststore.StopServers()
	m.Run()
}

func TestProperties(t *testing.T) {
	seeded.Cases(t, 300, 10_000)
	seeded.Default(t, "steps", "60")
	total, systems := world.Tally{}, world.Systems{}
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			j := world.Run(t, systems, nil)
			total.Add(j)
			j.Judge(t)
		})
	})
	total.Demand(t, slices.Concat(world.OnTheFake, []string{"a removal wakes a waiter", "a removal wakes several readers or permits",
		"failed: timed out behind another", "failed: timed out in an outage", "failed: unavailable",
		"a session is full", "a function outlasts Close", "an actor is told Lost", "a waiter queues again", "a follower knows the leader"})...)
}

func TestPropertiesOnServers(t *testing.T) {
	seeded.Cases(t, 30, 300)
	seeded.Default(t, "steps", "60")
	demanded := world.CommonRecipes
	if testenv.Soak() {
		demanded = world.EveryRecipe
	}
	for _, server := range teststore.Servers {
		t.Run(server.Name, func(t *testing.T) {
			t.Parallel()
			total, systems := world.Tally{}, world.Systems{}
			var first sync.Once
			server.NewStore(t) // skips, or starts the server, outside rapid
			rapid.Check(t, func(rt *rapid.T) {
				store := server.NewStore(t)
				connect := func() backend.Backend {
					b, _ := store(world.SessionTimeout)
					return b
				}
				j := world.Run(rt, systems, connect)
				total.Add(j)
				if len(j.Violations()) > 0 {
					// A server's timing does not repeat, so the first story may be the only one.
					first.Do(func() { t.Logf("the first failure:\n%v", j) })
				}
				j.Judge(rt)
			})
			total.Demand(t, demanded...)
		})
	}
}
