package proptest

import (
	"flag"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/teststore"
)

func TestMain(m *testing.M) {
	defer teststore.StopServers()
	m.Run()
}

// setDefault sets one of rapid's flags for a test, unless the user has. The flags are global, so the test must
// not be parallel.
func setDefault(t *testing.T, name, value string) {
	if !userSet(name) {
		setFlag(t, name, value)
	}
}

func userSet(name string) bool {
	given := os.Getenv("RAPID_"+strings.ToUpper(name)) != ""
	flag.Visit(func(f *flag.Flag) { given = given || f.Name == "rapid."+name })
	return given
}

func setFlag(t *testing.T, name, value string) {
	setting := flag.Lookup("rapid." + name).Value
	old := setting.String()
	t.Cleanup(func() { _ = setting.Set(old) })
	if err := setting.Set(value); err != nil {
		t.Fatal(err)
	}
}

// seedCases makes rapid try the same cases every time: a few, or many in a soak.
func seedCases(t *testing.T, few, many int) {
	if testenv.Soak() {
		few = many
	}
	setDefault(t, "checks", strconv.Itoa(few))
	setDefault(t, "seed", "1")
	setDefault(t, "nofailfile", "true")
}

// A chooser returns a number below n. Zero is the plainest choice, which is what a failure shrinks to.
type chooser func(label string, n int) int

func (choose chooser) oneIn(n int, label string) bool { return choose(label, n) == n-1 }

func pick[T any](choose chooser, label string, items ...T) T { return items[choose(label, len(items))] }

func filter[T any](items []T, keep func(T) bool) (kept []T) {
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
