package proptest

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/actorlock/actorlock/internal/rig/testenv"
)

func TestSimulationsRepeatExactly(t *testing.T) {
	cases := 30
	if testenv.Soak() {
		cases = 1000
	}
	sim := simulator{t: t, systems: systems{}}
	for seed := range cases {
		s := scripts.Example(seed)
		first, second := strings.Split(sim.run(s).String(), "\n"), strings.Split(sim.run(s).String(), "\n")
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

// audience takes the place of a test that is meant to fail, and keeps what rapid tells it.
type audience struct {
	*testing.T
	told strings.Builder
}

func (a *audience) Errorf(format string, args ...any) { a.Logf(format, args...) }
func (a *audience) Logf(format string, args ...any)   { fmt.Fprintf(&a.told, format+"\n", args...) }
func (a *audience) Log(args ...any)                   { fmt.Fprintln(&a.told, args...) }

func TestFailureShrinksAndReplaysFromItsSeed(t *testing.T) {
	setFlag(t, "nofailfile", "true")
	setFlag(t, "checks", "100")
	setFlag(t, "shrinktime", "1h")
	sim := simulator{t: t, systems: systems{}, bug: watchTheList}
	failures := func(seed string, budget int) (stories []*journal, told string) {
		setFlag(t, "seed", seed)
		a, tried := &audience{T: t}, map[string]*journal{}
		rapid.Check(a, func(t *rapid.T) {
			// A budget of runs, unlike rapid's time limit, shrinks as far on a busy machine as on an idle one.
			s := scripts.Draw(t, "script")
			key := fmt.Sprint(s)
			if tried[key] == nil && len(tried) < budget {
				tried[key] = sim.run(s)
			}
			if j := tried[key]; j != nil && j.failed() {
				stories = append(stories, j)
				j.judge(t)
			}
		})
		if len(stories) == 0 {
			t.Fatalf("seed %s found no failure", seed)
		}
		return stories, a.told.String()
	}

	stories, told := failures("1", 150)
	found, shrunk := stories[0], stories[len(stories)-1]
	t.Logf("%d steps shrank to %d", found.steps, shrunk.steps)
	if shrunk.steps >= found.steps || !strings.Contains(told, shrunk.String()) {
		t.Error("the output lacks a shorter story")
	}
	seed := regexp.MustCompile(`-rapid\.seed=(\d+)`).FindStringSubmatch(told)
	if seed == nil {
		t.Fatal("the output names no seed")
	}
	setFlag(t, "shrinktime", "0s")
	if again, _ := failures(seed[1], 1); again[0].String() != found.String() {
		t.Errorf("the seed gave another story:\n%v\nin place of:\n%v", again[0], found)
	}
}
