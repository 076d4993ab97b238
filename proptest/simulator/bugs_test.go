package simulator

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/proptest/internal/world"
)

// A deliberateBug breaks the recipe in one way, with either a wrapper or a patch.
type deliberateBug struct {
	name string
	// caughtBy is the check that must fail, and because matches its reason.
	caughtBy string
	because  string
	wrapper  func(backend.Backend) backend.Backend
	patch    patch
}

// A patch replaces text in a file of the machine. BUG in the replacement is true when its bug is the chosen one.
type patch struct{ file, text, replacement string }

var deliberateBugs = []deliberateBug{
	{name: "watching the list", caughtBy: "one wake-up", because: "woken by a change to the list", wrapper: watchTheList},
	{name: "watching the head", caughtBy: "one wake-up", because: "woken by the removal of .* not directly in its way", wrapper: watchTheHead},
	{name: "polling in place of a watch", caughtBy: "one wake-up", because: "never fall silent", wrapper: poll},
	{name: "retrying a create blindly", caughtBy: "no orphans", because: "tickets are left", wrapper: retryBlindly},
	{name: "a deadline that runs late", caughtBy: "exclusion", because: "holds .* together with", wrapper: lateDeadline},
	{name: "granting on a wake-up without listing", caughtBy: "exclusion", because: "holds .* together with", patch: patch{
		"watches.go", "if e.Err != nil && !backend.Transient(e.Err) {",
		"if BUG && e.Err == nil { m.hold(m.waiting[0], m.lastPosition+1, 0) } else if e.Err != nil && !backend.Transient(e.Err) {",
	}},
	{name: "not checking that our own ticket exists", caughtBy: "exclusion", because: "a listing that does not show its ticket", patch: patch{
		"listing.go", "} else if l.covers(t) {", "} else if l.covers(t) && !(BUG && t.phase == waiting && t.key != \"\") {",
	}},
	{name: "a token that repeats on a local hand-off", caughtBy: "fencing", because: "have the same token", patch: patch{
		"requests.go", "t.turn++", "if !BUG { t.turn++ }",
	}},
}

// bugVariable names the patch to switch on. It is set only for a test binary that was built with the patches.
const bugVariable = "ACTORLOCK_DELIBERATE_BUG"

func TestDeliberateBugs(t *testing.T) {
	if chosen := os.Getenv(bugVariable); chosen != "" {
		deliberateBugs[slices.IndexFunc(deliberateBugs, func(b deliberateBug) bool { return b.name == chosen })].hunt(t)
		return
	}
	patched := buildPatched(t)
	for _, bug := range deliberateBugs {
		t.Run(bug.name, func(t *testing.T) {
			if bug.wrapper != nil {
				bug.hunt(t)
				return
			}
			run := exec.CommandContext(t.Context(), patched, "-test.run=^TestDeliberateBugs$", "-test.v")
			run.Env = append(os.Environ(), bugVariable+"="+bug.name)
			output, err := run.CombinedOutput()
			if t.Logf("%s", output); err != nil || !strings.Contains(string(output), "caught in case") {
				t.Errorf("the patched binary did not catch it: %v", err)
			}
		})
	}
}

// hunt simulates until the expected check fails. TestSimulator shows that none does without a bug.
func (bug deliberateBug) hunt(t *testing.T) {
	const cases = 500
	expected := regexp.MustCompile("^" + bug.caughtBy + ": .*" + bug.because)
	simulate := world.Simulator(t, bug.wrapper)
	for seed := range cases {
		violations := simulate(world.Scripts.Example(seed)).Violations()
		if i := slices.IndexFunc(violations, expected.MatchString); i >= 0 {
			t.Logf("caught in case %d by %s", seed+1, violations[i])
			return
		}
	}
	t.Errorf("%d cases gave no violation like %q", cases, expected)
}

// buildPatched builds these tests once, over a machine that has all the patches.
func buildPatched(t *testing.T) (binary string) {
	must := func(err error) {
		if err != nil {
			t.Helper()
			t.Fatal(err)
		}
	}
	machine, err := filepath.Abs(filepath.Join("..", "..", "actor", "machine"))
	must(err)
	sources := map[string]string{"chosen.go": `package machine; import "os"; var chosenBug = os.Getenv("` + bugVariable + `")`}
	for _, bug := range deliberateBugs {
		if bug.wrapper != nil {
			continue
		}
		p := bug.patch
		if sources[p.file] == "" {
			source, err := os.ReadFile(filepath.Join(machine, p.file))
			must(err)
			sources[p.file] = string(source)
		}
		if strings.Count(sources[p.file], p.text) != 1 {
			t.Fatalf("the patch for %q no longer applies: %s must have %q exactly once", bug.name, p.file, p.text)
		}
		replacement := strings.ReplaceAll(p.replacement, "BUG", `(chosenBug == "`+bug.name+`")`)
		sources[p.file] = strings.Replace(sources[p.file], p.text, replacement, 1)
	}

	dir := t.TempDir()
	write := func(name string, content []byte) string {
		must(os.WriteFile(filepath.Join(dir, name), content, 0o600))
		return filepath.Join(dir, name)
	}
	replace := map[string]string{}
	for file, source := range sources {
		replace[filepath.Join(machine, file)] = write(file, []byte(source))
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{replace})
	must(err)

	binary = filepath.Join(dir, "patched.exe")
	args := []string{"test", "-c", "-vet=off", "-ldflags=-w", "-o", binary, "-overlay", write("overlay.json", overlay)}
	// The same choice as this binary's finds the dependencies in the build cache.
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if output, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput(); err != nil {
		t.Fatalf("build the patched tests: %v\n%s", err, output)
	}
	return binary
}
