package proptest

import (
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

// A script decides a whole simulation. Each move has random choices of its own, so that it keeps its meaning as
// far as it can when rapid removes others.
type script struct {
	world uint64
	moves []uint64
}

// scripts nests its slices, which makes them long and lets rapid remove many moves at a time.
var scripts = rapid.Custom(func(t *rapid.T) script {
	s := script{world: rapid.Uint64().Draw(t, "world")}
	for _, act := range rapid.SliceOf(rapid.SliceOf(rapid.SliceOf(rapid.Uint64()))).Draw(t, "moves") {
		s.moves = append(s.moves, slices.Concat(act...)...)
	}
	return s
})

func (s script) chooser(move uint64) chooser {
	random := rand.New(rand.NewPCG(s.world, move))
	return func(_ string, n int) int { return random.IntN(n) }
}

// A simulator runs scripts, one at a time.
type simulator struct {
	t       *testing.T
	systems systems
	bug     func(backend.Backend) backend.Backend
}

func (sim simulator) run(s script) (j *journal) {
	defer func() {
		// A bubble panics if it ends with a goroutine still blocked.
		if reason := recover(); reason != nil {
			j.fail(goodGuest, "%v", reason)
		}
	}()
	synctest.Test(sim.t, func(*testing.T) {
		j = newJournal()
		choose := s.chooser(0)
		sch := &scheduler{choose: choose, mishaps: slices.Concat(someOf(choose, mishaps)...), strays: choose.oneIn(2, "strays")}
		w := newWorld(setting{connect: sch.connect, systems: sim.systems, fake: newFake(), scheduler: sch, bug: sim.bug}, j, choose)
		sch.world = w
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
	return j
}

// mix returns one case's actions, each repeated for its weight in that case.
func mix(choose chooser) (actions []action) {
	pause := action{"pause", 1, (*world).pauseOne}
	for _, a := range slices.Concat(workload, someOf(choose, slices.Concat(faults, fakeFaults, []action{pause}))) {
		actions = append(actions, slices.Repeat([]action{a}, a.weight*(1+choose("emphasis", 3)))...)
	}
	return actions
}

// advance lets up to n events happen: at random, or the newest first, which keeps the oldest waiting for long.
func (s *scheduler) advance(n int) {
	newest := s.choose.oneIn(3, "newest first")
	for range n {
		s.step(func(ready []*event) *event {
			if newest {
				return ready[len(ready)-1]
			}
			return pick(s.choose, "event", ready...)
		})
	}
}

// rareBranches are the situations that the simulator exists to reach.
var rareBranches = []string{
	"a call " + string(notSent), "a call " + string(replyLost), "a call " + string(inLimbo), "a call " + string(denied),
	"a write is applied after it has timed out", "a listing settles a create as not done", "a listing has a stray",
	"a ticket goes between the listing and the watch", "a release finds its ticket gone", "a session is refused",
	"a lock actor panics", "an actor ends while it holds", "an actor is told Lost", "a singleton runs again",
	"a holder rides out a short outage", "a paused holder learns of its loss from the clock alone",
	"a lease is lost before its user hears of it", "only tokens keep a broken holder from its successor",
	"a waiter queues again", "a request for several locks queues again", "a waiter whose ticket was broken goes to the back",
	"a removal wakes several readers or permits", "a follower knows the leader",
	"failed: timed out in an outage", "failed: timed out behind another", "failed: unavailable", "failed: closed",
}

const soakSteps = 1_000_000

func TestSimulator(t *testing.T) {
	seedCases(t, 500, 5_000)
	total, sim := tally{}, simulator{t: t, systems: systems{}}
	rapid.Check(t, func(t *rapid.T) {
		j := sim.run(scripts.Draw(t, "script"))
		total.add(j)
		j.judge(t)
	})
	total.demand(t, slices.Concat(everyRecipe, rareBranches)...)
	if testenv.Soak() && !userSet("checks") && total["steps"] < soakSteps {
		t.Errorf("a soak must take %d steps or more", soakSteps)
	}
}
