package simulator

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/actorlock/actorlock/internal/chaos"
	"github.com/actorlock/actorlock/internal/rig/seeded"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/proptest/internal/world"
)

// rareBranches are the situations that the simulator exists to reach.
var rareBranches = []string{
	"a call " + string(chaos.NotSent), "a call " + string(chaos.ReplyLost), "a call " + string(chaos.InLimbo), "a call " + string(chaos.Denied),
	chaos.AppliedLate, chaos.SettledLate, "a listing has a stray",
	"a ticket goes between the listing and the watch", "a release finds its ticket gone", "a session is refused",
	"a lock actor panics", "an actor ends while it holds", "an actor is told Lost", "a singleton runs again",
	"a holder rides out a short outage", "a paused holder learns of its loss from the clock alone",
	"a lease is lost before its user hears of it", "only tokens keep a broken holder from its successor",
	"a waiter queues again", "a request for several locks queues again", "a waiter whose ticket was broken goes to the back",
	"a removal wakes several readers or permits", "a follower knows the leader",
	"failed: timed out in an outage", "failed: timed out behind another", "failed: unavailable", "failed: closed",
	"a session is full", "a lease spans sessions", "a manager is closed while it opens a session", "Ready is refused",
	"a function outlasts Close", "a manager is closed under a running message", "Break refuses a ticket that waits",
	"a lingering ticket serves a later request", "a guarded actor's message is handled", "a guarded actor's message is a dead letter",
}

const soakSteps = 1_000_000

func TestSimulator(t *testing.T) {
	seeded.Cases(t, 500, 5_000)
	total, simulate := world.Tally{}, world.Simulator(t, nil)
	rapid.Check(t, func(t *rapid.T) {
		j := simulate(world.Scripts.Draw(t, "script"))
		total.Add(j)
		j.Judge(t)
	})
	total.Demand(t, slices.Concat(world.OnTheFake, rareBranches)...)
	if testenv.Soak() && !seeded.UserSet("checks") && total["steps"] < soakSteps {
		t.Errorf("a soak must take %d steps or more", soakSteps)
	}
}
