package world

import (
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/chaos"
)

// A Script decides a whole simulation. Each move has random choices of its own, so that it keeps its meaning as
// far as it can when rapid removes others.
type Script struct {
	world uint64
	moves []uint64
}

// Scripts nests its slices, which makes them long and lets rapid remove many moves at a time.
var Scripts = rapid.Custom(func(t *rapid.T) Script {
	s := Script{world: rapid.Uint64().Draw(t, "world")}
	for _, act := range rapid.SliceOf(rapid.SliceOf(rapid.SliceOf(rapid.Uint64()))).Draw(t, "moves") {
		s.moves = append(s.moves, slices.Concat(act...)...)
	}
	return s
})

func (s Script) chooser(move uint64) chooser {
	random := rand.New(rand.NewPCG(s.world, move))
	return func(_ string, n int) int { return random.IntN(n) }
}

// Simulator returns a function that runs scripts, one at a time. bug, if set, stands between each manager and its backend.
func Simulator(t *testing.T, bug func(backend.Backend) backend.Backend) func(Script) *Journal {
	systems := Systems{}
	return func(s Script) *Journal { return s.run(t, setting{systems: systems, bug: bug}) }
}

func (s Script) run(t *testing.T, where setting) (j *Journal) {
	err := chaos.Bubble(t, func() {
		j = newJournal()
		choose := s.chooser(0)
		sch := &scheduler{choose: choose, mishaps: slices.Concat(someOf(choose, mishaps)...), strays: choose.oneIn(2, "strays")}
		where.scheduler = sch
		w := newWorld(where, j, choose)
		actions := mix(choose)
		pace := pick(choose, "pace", 4, 12, 40)
		for _, move := range s.moves {
			sch.choose = s.chooser(move + 1)
			w.act(pick(sch.choose, "action", actions...), sch.choose)
			sch.advance(sch.choose("steps", pace))
		}
		sch.choose = choose
		w.finish()
	})
	if err != nil {
		j.fail(goodGuest, "%v", err)
	}
	return j
}

// mix returns one case's actions, each repeated for its weight in that case.
func mix(choose chooser) (actions []action) {
	for _, a := range slices.Concat(workload, someOf(choose, slices.Concat(faults, fakeFaults, simulatedFaults))) {
		actions = append(actions, slices.Repeat([]action{a}, a.weight*(1+choose("emphasis", 3)))...)
	}
	return actions
}
