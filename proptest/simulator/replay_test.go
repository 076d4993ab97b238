package simulator

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/actorlock/actorlock/internal/rig/seeded"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/proptest/internal/world"
)

func TestSimulationsRepeatExactly(t *testing.T) {
	cases := 30
	if testenv.Soak() {
		cases = 1000
	}
	simulate, start := world.Simulator(t, nil), int(testenv.Seed(t)%1e9)
	for seed := start; seed < start+cases; seed++ {
		s := world.Scripts.Example(seed)
		first, second := strings.Split(simulate(s).String(), "\n"), strings.Split(simulate(s).String(), "\n")
		for i := range max(len(first), len(second)) {
			if i == min(len(first), len(second)) || first[i] != second[i] {
				t.Fatalf("case %d, after\n%s\nwent on with\n%s\nand then with\n%s", seed,
					excerpt(first, i-20, i), excerpt(first, i, i+5), excerpt(second, i, i+5))
			}
		}
	}
}

func excerpt(lines []string, from, to int) string {
	return strings.Join(lines[max(from, 0):min(to, len(lines))], "\n")
}

func TestFailureShrinksAndReplaysFromItsSeed(t *testing.T) {
	seeded.Set(t, "nofailfile", "true")
	seeded.Set(t, "checks", "100")
	seeded.Set(t, "shrinktime", "1h")
	simulate := world.Simulator(t, watchTheList)
	failures := func(seed string, budget int) (stories []*world.Journal, told string) {
		seeded.Set(t, "seed", seed)
		a, tried := &seeded.Audience{T: t}, map[string]*world.Journal{}
		rapid.Check(a, func(t *rapid.T) {
			// A budget of runs, unlike rapid's time limit, shrinks as far on a busy machine as on an idle one.
			s := world.Scripts.Draw(t, "script")
			key := fmt.Sprint(s)
			if tried[key] == nil && len(tried) < budget {
				tried[key] = simulate(s)
			}
			if j := tried[key]; j != nil && len(j.Violations()) > 0 {
				stories = append(stories, j)
				j.Judge(t)
			}
		})
		if len(stories) == 0 {
			t.Fatalf("seed %s found no failure", seed)
		}
		return stories, a.Told.String()
	}

	stories, told := failures("1", 150)
	found, shrunk := stories[0], stories[len(stories)-1]
	t.Logf("%d steps shrank to %d", found.Steps(), shrunk.Steps())
	if shrunk.Steps() >= found.Steps() || !strings.Contains(told, shrunk.String()) {
		t.Error("the output lacks a shorter story")
	}
	seed := regexp.MustCompile(`-rapid\.seed=(\d+)`).FindStringSubmatch(told)
	if seed == nil {
		t.Fatal("the output names no seed")
	}
	seeded.Set(t, "shrinktime", "0s")
	if again, _ := failures(seed[1], 1); again[0].String() != found.String() {
		t.Errorf("the seed gave another story:\n%v\nin place of:\n%v", again[0], found)
	}
}
