package proptest

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/teststore"
)

// commonRecipes come up so often that even a few cases on a server reach them, whatever its timing.
var commonRecipes = []string{
	"granted: Acquire", "granted: Do", "granted: Request", "granted: RequestFunc",
	"granted: a read lock, to a blocking call", "granted: a read lock, to an actor", "several hold together: shared",
	"granted: a permit, to a blocking call", "granted: a permit, to an actor", "several hold together: permits",
	"granted: several locks, to a blocking call", "granted: several locks, to an actor",
	"a local hand-off on one ticket", "failed: busy", "failed: cancelled", "Inspect shows a holder",
}

// everyRecipe is what a full run on any backend must reach.
var everyRecipe = slices.Concat(commonRecipes, []string{
	"granted: Campaign", "granted: leadership, to an actor", "Leader names the holder",
	"granted: RunSingleton", "granted: Singleton", "failed: disagreement about permits",
	"Locks names a held lock", "Break deletes a ticket",
})

func TestProperties(t *testing.T) {
	seedCases(t, 300, 10_000)
	setDefault(t, "steps", "60")
	total, systems := tally{}, systems{}
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			fake := newFake()
			connect := func(p *process) backend.Backend { return fake.Client(p.name) }
			j := runProperties(t, setting{connect: connect, systems: systems, fake: fake}, slices.Concat(faults, fakeFaults))
			total.add(j)
			j.judge(t)
		})
	})
	total.demand(t, slices.Concat(everyRecipe, []string{"a removal wakes a waiter", "a removal wakes several readers or permits",
		"failed: timed out behind another", "failed: timed out in an outage", "failed: unavailable",
		"an actor is told Lost", "a waiter queues again", "a follower knows the leader"})...)
}

func TestPropertiesOnServers(t *testing.T) {
	seedCases(t, 30, 300)
	setDefault(t, "steps", "60")
	demanded := commonRecipes
	if testenv.Soak() {
		demanded = everyRecipe
	}
	for _, server := range teststore.Servers {
		t.Run(server.Name, func(t *testing.T) {
			t.Parallel()
			total, systems := tally{}, systems{}
			var first sync.Once
			server.NewStore(t) // skips, or starts the server, outside rapid
			rapid.Check(t, func(rt *rapid.T) {
				store := server.NewStore(t)
				connect := func(*process) backend.Backend {
					b, _ := store(sessionTimeout)
					return b
				}
				j := runProperties(rt, setting{connect: connect, systems: systems}, faults)
				total.add(j)
				if j.failed() {
					// A server's timing does not repeat, so the first story may be the only one.
					first.Do(func() { t.Logf("the first failure:\n%v", j) })
				}
				j.judge(rt)
			})
			total.demand(t, demanded...)
		})
	}
}

// runProperties is a rapid state machine over real managers, with their own mailboxes and goroutines.
func runProperties(t *rapid.T, s setting, faults []action) *journal {
	draw := func(t *rapid.T) chooser {
		return func(label string, n int) int { return rapid.IntRange(0, n-1).Draw(t, label) }
	}
	w := newWorld(s, newJournal(), draw(t))
	defer w.tearDown()
	actions := map[string]func(*rapid.T){}
	for _, a := range slices.Concat(workload, someOf(draw(t), faults)) {
		for i := range a.weight {
			actions[fmt.Sprint(i, " ", a.name)] = func(t *rapid.T) { w.act(a, draw(t)) }
		}
	}
	t.Repeat(actions)
	w.finish()
	return w.journal
}

// someOf leaves out about half of the faults. Each excuses some outcomes, so cases without it are judged more strictly.
func someOf[T any](choose chooser, faults []T) []T {
	return filter(faults, func(T) bool { return choose.oneIn(2, "with this fault") })
}
