package simulator

import (
	"encoding/json"
	"os"
	"os/exec"
	"path"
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

// A patch replaces text in a file of the library. BUG in the replacement is true when its bug is the chosen one.
type patch struct{ file, text, replacement string }

var deliberateBugs = []deliberateBug{
	{name: "watching the list", caughtBy: "one wake-up", because: "woken by a change to the list", wrapper: watchTheList},
	{name: "watching the head", caughtBy: "one wake-up", because: "woken by the removal of .* not directly in its way", wrapper: watchTheHead},
	{name: "polling in place of a watch", caughtBy: "one wake-up", because: "never fall silent", wrapper: poll},
	{name: "retrying a create blindly", caughtBy: "no orphans", because: "tickets are left", wrapper: retryBlindly},
	{name: "a deadline that runs late", caughtBy: "exclusion", because: "holds .* together with", wrapper: lateDeadline},
	{name: "granting on a wake-up without listing", caughtBy: "exclusion", because: "holds .* together with", patch: patch{
		"actor/machine/watches.go", "m.front = unjudged",
		"if m.front = unjudged; BUG && err == nil { m.hold(m.waiting[0], m.lastPosition+1); return }",
	}},
	{name: "not checking that our own ticket exists", caughtBy: "exclusion", because: "a listing that does not show its ticket", patch: patch{
		"actor/machine/listing.go", "} else if l.covers(t) {", "} else if l.covers(t) && !(BUG && t.phase == waiting && t.key != \"\") {",
	}},
	{name: "a token that repeats on a local hand-off", caughtBy: "fencing", because: "have the same token", patch: patch{
		"actor/machine/requests.go", "t.turn++", "if !BUG { t.turn++ }",
	}},
	{name: "forgetting a session that opens during Close", caughtBy: "good guest", because: "after Close the store has", patch: patch{
		"internal/session/session.go", "if tooLate {", "if tooLate && BUG { return } else if tooLate {",
	}},
	{name: "closing under a running function", caughtBy: "one at a time", because: "while .*Do.* still", patch: patch{
		"internal/claim/shutdown.go", "c.releaseUntended()", "if BUG { c.free() } else { c.releaseUntended() }",
	}},
	{name: "closing under an actor's message", caughtBy: "one at a time", because: "while .*Request.* still", patch: patch{
		"internal/owner/request.go", "r.owner.actor.WhenIdle(h.claim.Release)",
		"if BUG && h.work == nil { h.claim.Release() }; r.owner.actor.WhenIdle(h.claim.Release)",
	}},
	{name: "letting a marked ticket go under running work", caughtBy: "one at a time", because: "still", patch: patch{
		"internal/claim/holding.go", "c.setTimer(BreakGrace, c.endGrace)", "if BUG { c.free() } else { c.setTimer(BreakGrace, c.endGrace) }",
	}},
	{name: "handing on a ticket that nobody watches", caughtBy: "loss signal", because: "which nobody watches", patch: patch{
		"actor/machine/requests.go", "m.watchNow(t)", "if !BUG { m.watchNow(t) }",
	}},
	{name: "keeping creates that nobody wants", caughtBy: "good guest", because: "has not cancelled its create", patch: patch{
		"actor/calls.go", "return s.Create(ticket, done)", "if cancel := s.Create(ticket, done); !BUG { return cancel }; return nil",
	}},
	{name: "one lock's token for several", caughtBy: "fencing", because: "has the greater token|the same token", patch: patch{
		"internal/claim/asking.go", "p.grant.Token < c.token && !p.raising", "!BUG && p.grant.Token < c.token && !p.raising",
	}},
	{name: "handing on a ticket whose name was read", caughtBy: "fencing", because: "guards the transactions", patch: patch{
		"actor/machine/requests.go", "if e.Sealed {", "if e.Sealed && !BUG {",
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
	expected := regexp.MustCompile("^" + bug.caughtBy + ": .*(" + bug.because + ")")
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

// buildPatched builds these tests once, over a library that has all the patches.
func buildPatched(t *testing.T) (binary string) {
	must := func(err error) {
		if err != nil {
			t.Helper()
			t.Fatal(err)
		}
	}
	root, err := filepath.Abs(filepath.Join("..", ".."))
	must(err)
	sources := map[string]string{}
	for _, bug := range deliberateBugs {
		if bug.wrapper != nil {
			continue
		}
		p := bug.patch
		if sources[p.file] == "" {
			source, err := os.ReadFile(filepath.Join(root, p.file))
			must(err)
			sources[p.file] = string(source)
			dir := path.Dir(p.file)
			sources[dir+"/chosen.go"] = `package ` + path.Base(dir) + `; import "os"; var chosenBug = os.Getenv("` + bugVariable + `")`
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
		replace[filepath.Join(root, file)] = write(strings.ReplaceAll(file, "/", "-"), []byte(source))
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
