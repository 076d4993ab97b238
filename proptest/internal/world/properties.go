package world

import (
	"fmt"
	"slices"

	"pgregory.net/rapid"

	"github.com/actorlock/actorlock/backend"
)

// CommonRecipes come up so often that even a few cases on a server reach them, whatever its timing.
var CommonRecipes = []string{
	"granted: Acquire", "granted: Do", "granted: Request", "granted: RequestFunc",
	"granted: a read lock, to a blocking call", "granted: a read lock, to an actor", "several hold together: shared",
	"granted: a permit, to a blocking call", "granted: a permit, to an actor", "several hold together: permits",
	"granted: several locks, to a blocking call", "granted: several locks, to an actor",
	"a local hand-off on one ticket", "failed: busy", "failed: cancelled", "Inspect shows a holder",
}

// EveryRecipe is what a full run on any backend must reach.
var EveryRecipe = slices.Concat(CommonRecipes, []string{
	"granted: Campaign", "granted: leadership, to an actor", "Leader names the holder",
	"granted: RunSingleton", "granted: Singleton", "failed: disagreement about permits",
	"Locks names a held lock", "Break deletes a ticket", "a holder gives up a marked ticket", "granted: Guard",
	"Ready succeeds", "Drain finishes",
})

// OnTheFake adds what only a view of the store, or of a world at rest, can show.
var OnTheFake = slices.Concat(EveryRecipe, []string{"a holder hears that it is wanted", "a sealed ticket goes before the next lease"})

// Run is a rapid state machine over real managers, with their own mailboxes and goroutines. server returns a way to
// a real store. If it is nil, the run is on the fake, and must be in a synctest bubble.
func Run(t *rapid.T, systems Systems, server func() backend.Backend) *Journal {
	possible := faults
	if server == nil {
		possible = slices.Concat(faults, fakeFaults)
	}
	draw := func(t *rapid.T) chooser {
		return func(label string, n int) int { return rapid.IntRange(0, n-1).Draw(t, label) }
	}
	w := newWorld(setting{systems: systems, server: server}, newJournal(), draw(t))
	defer w.tearDown()
	actions := map[string]func(*rapid.T){}
	for _, a := range slices.Concat(workload, someOf(draw(t), possible)) {
		for i := range a.weight {
			actions[fmt.Sprint(i, " ", a.name)] = func(t *rapid.T) { w.act(a, draw(t)) }
		}
	}
	t.Repeat(actions)
	w.finish()
	return w.Journal
}

// someOf leaves out about half of the faults. Each excuses some outcomes, so cases without it are judged more strictly.
func someOf[T any](choose chooser, faults []T) []T {
	return filter(faults, func(T) bool { return choose.oneIn(2, "with this fault") })
}
