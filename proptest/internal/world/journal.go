package world

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/actorlock/actorlock/internal/chaos"
	"github.com/actorlock/actorlock/internal/rig/seeded"
)

// A check is named for the promise that it guards.
type check string

const (
	exclusion  check = "exclusion"
	fencing    check = "fencing"
	oneWakeUp  check = "one wake-up"
	order      check = "order"
	noOrphans  check = "no orphans"
	progress   check = "progress"
	goodGuest  check = "good guest"
	oneOutcome check = "one outcome"
	lossSignal check = "loss signal"
	ownership  check = "ownership"
	inspection check = "inspection"
	oneAtATime check = "one at a time"
	shutdown   check = "shutdown"
	wanted     check = "wanted"
	delivery   check = "delivery"
)

// A Journal is what a run leaves: its story, the checks that failed, and the situations that it reached.
type Journal struct {
	*chaos.Story

	mu         sync.Mutex
	violations []string
	reached    Tally
}

func newJournal() *Journal { return &Journal{Story: chaos.NewStory(), reached: Tally{}} }

// Note adds an effect of the step under way.
func (j *Journal) Note(format string, args ...any) { j.Story.Note("  -> "+format, args...) }

func (j *Journal) fail(c check, format string, args ...any) {
	violation := string(c) + ": " + fmt.Sprintf(format, args...)
	j.Note("VIOLATION of %s", violation)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.violations = append(j.violations, violation)
}

func (j *Journal) reach(situation string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.reached[situation]++
}

// Violations returns the checks that failed, each with its reason.
func (j *Journal) Violations() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Sorted(slices.Values(j.violations))
}

// Judge fails a case that broke a promise, with its story.
func (j *Journal) Judge(t *rapid.T) {
	if len(j.Violations()) > 0 {
		t.Log("\n" + j.String())
		t.Fatal("a promise is broken")
	}
}

func (j *Journal) String() string {
	return strings.Join(append([]string{j.Story.String()}, j.Violations()...), "\n")
}

// A Tally counts situations, to show that the checks had something to judge.
type Tally map[string]int

// Add counts a run.
func (total Tally) Add(j *Journal) {
	j.mu.Lock()
	defer j.mu.Unlock()
	total["cases"]++
	total["steps"] += j.Steps()
	for situation, n := range j.reached {
		total[situation] += n
	}
}

// Demand logs the tally, and fails if a situation is missing from it. A number of cases that the user chose, as
// to replay one, need not reach anything.
func (total Tally) Demand(t *testing.T, situations ...string) {
	t.Helper()
	for _, situation := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%9d %s", total[situation], situation)
	}
	for _, situation := range situations {
		if total[situation] == 0 && !seeded.UserSet("checks") {
			t.Errorf("no case reached %q", situation)
		}
	}
}
