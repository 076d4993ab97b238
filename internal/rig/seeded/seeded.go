// Package seeded sets rapid's flags for the length of a test. The flags are global, so the test must not be parallel.
package seeded

import (
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/actorlock/actorlock/internal/rig/testenv"
)

// Cases makes rapid try the same few cases every time, or many new ones in a soak. The user's own flags win.
func Cases(t *testing.T, few, many int) {
	if testenv.Soak() {
		few = many
	}
	Default(t, "checks", strconv.Itoa(few))
	Default(t, "seed", fmt.Sprint(testenv.Seed(t)))
	Default(t, "nofailfile", "true")
}

// Default sets a flag, unless the user has.
func Default(t *testing.T, name, value string) {
	if !UserSet(name) {
		Set(t, name, value)
	}
}

// UserSet reports whether the command line or the environment gives a flag.
func UserSet(name string) bool {
	given := os.Getenv("RAPID_"+strings.ToUpper(name)) != ""
	flag.Visit(func(f *flag.Flag) { given = given || f.Name == "rapid."+name })
	return given
}

// Set sets a flag.
func Set(t *testing.T, name, value string) {
	setting := flag.Lookup("rapid." + name).Value
	old := setting.String()
	t.Cleanup(func() { _ = setting.Set(old) })
	if err := setting.Set(value); err != nil {
		t.Fatal(err)
	}
}

// An Audience takes the place of a test that is meant to fail, and keeps what rapid tells it.
type Audience struct {
	*testing.T
	Told strings.Builder
}

// Errorf keeps the text, and fails nothing.
func (a *Audience) Errorf(format string, args ...any) { a.Logf(format, args...) }

// Logf keeps the text.
func (a *Audience) Logf(format string, args ...any) { fmt.Fprintf(&a.Told, format+"\n", args...) }

// Log keeps the text.
func (a *Audience) Log(args ...any) { fmt.Fprintln(&a.Told, args...) }
