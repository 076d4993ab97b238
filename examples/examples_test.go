package examples

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/drive"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/testprogram"
)

const sessionTimeout = 4 * time.Second

var binaries string

func TestMain(m *testing.M) {
	var err error
	if binaries, err = os.MkdirTemp("", "examples"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(binaries)
	testprogram.Main(m)
}

var build = sync.OnceValues(func() ([]byte, error) {
	cmd := exec.Command("go", "build", "-o", binaries, "./...")
	cmd.Env = append(os.Environ(), testprogram.GoFlags())
	return cmd.CombinedOutput()
})

func start(t *testing.T, name string, args ...string) *testprogram.Program {
	t.Helper()
	if output, err := build(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return testprogram.Start(t, exec.Command(filepath.Join(binaries, name), args...))
}

// tells checks that output has these patterns in order, and returns their groups.
func tells(t *testing.T, output string, patterns ...string) []string {
	t.Helper()
	match := regexp.MustCompile("(?s)" + strings.Join(patterns, ".*")).FindStringSubmatch(output)
	if match == nil {
		t.Fatalf("want %q in order, got:\n%s", patterns, output)
	}
	return match[1:]
}

func rising(t *testing.T, tokens ...string) {
	t.Helper()
	for i := 1; i < len(tokens); i++ {
		if fmt.Sprintf("%20s", tokens[i-1]) >= fmt.Sprintf("%20s", tokens[i]) {
			t.Errorf("tokens %v do not rise", tokens)
		}
	}
}

// serves waits until a page has a status and matches every pattern, and returns it.
func serves(t *testing.T, url string, status int, patterns ...string) (page string) {
	t.Helper()
	if !testenv.Eventually(func() bool {
		response, err := http.Get(url)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		page = string(body)
		return response.StatusCode == status && !slices.ContainsFunc(patterns, func(p string) bool { return !regexp.MustCompile(p).Match(body) })
	}) {
		t.Fatalf("%s never gave status %d with %q, but:\n%s", url, status, patterns, page)
	}
	return page
}

// terminate sends SIGTERM, and returns the output of a program that then ends well.
func terminate(t *testing.T, p *testprogram.Program) string {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("needs SIGTERM")
	}
	if err := p.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	return p.Exits(0)
}

func TestDemo(t *testing.T) {
	t.Parallel()
	tells(t, start(t, "demo").Exits(0), "accepts alice", "bob tries: [^\n]*held by another", "told her: [^\n]*lease lost", "accepts bob", "REFUSES alice")
}

func TestCounter(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"zk", "etcd", "postgres", "mem"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			url, file := "mem://", filepath.Join(t.TempDir(), "count")
			if scheme != "mem" {
				url, _ = testprogram.NewStore(t, scheme).URL(sessionTimeout)
			}
			tells(t, start(t, "counter", "-url", url, "-file", file).Exits(0), "victim hangs", "killing it", "exact")
			if count, err := os.ReadFile(file); string(count) != "200" {
				t.Errorf("the file holds %q (%v), want 4 workers times 50", count, err)
			}
		})
	}
}

func TestCounterLeavesNoTicketOnSIGTERM(t *testing.T) {
	t.Parallel()
	url, _ := testprogram.NewStore(t, "zk").URL(testenv.Patience)
	b, err := backend.Open(url)
	if err != nil {
		t.Fatal(err)
	}
	_, store := drive.Open(t, b)
	// The victim stays in the queue behind this ticket, so the program cannot finish by itself.
	blocker := store.MustCreate("counter")
	counter := start(t, "counter", "-url", url)
	if !testenv.Eventually(func() bool { return len(store.StartList("counter", backend.Current).Wait().Tickets) == 2 }) {
		t.Fatalf("the victim never queued:\n%s", counter.Output())
	}
	tells(t, terminate(t, counter), "stopped")
	store.WantQueue("counter", blocker.Key)
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	program := start(t, "metrics", "-listen", "127.0.0.1:0")
	url := program.Await(`serving (\S+)/metrics\n`)
	page := serves(t, url+"/metrics", http.StatusOK,
		`actorlock_requests_total\{.*outcome="granted".*\} [1-9]`, `actorlock_requests_total\{.*outcome="timeout".*\} [1-9]`,
		`actorlock_wait_duration_seconds_count.* [1-9]`, `actorlock_hold_duration_seconds_count.* [1-9]`,
		`actorlock_holders\{.*\} 1\n`, `actorlock_waiters\{.*\} [1-3]\n`)
	if strings.Contains(page, "orders/42") {
		t.Errorf("a lock's name is a label:\n%s", page)
	}
	serves(t, url+"/debug/locks", http.StatusOK, `holds \["orders/42"\] \(exclusive\) for \S+, token [1-9]\d*, data "worker \d"\nwaits for \["orders/42"\]`)
	tells(t, terminate(t, program), "stopped")
}

func TestNightly(t *testing.T) {
	t.Parallel()
	// With so long a session, only a clean stop can hand the lock on in time.
	store, dir := testprogram.NewStore(t, "zk"), t.TempDir()
	url, _ := store.URL(testenv.Patience)
	halfADayAgo := time.Duration(time.Now().UTC().Hour()+12) % 24 * time.Hour
	machine := func(url, length string) *testprogram.Program {
		return start(t, "nightly", "-url", url, "-dir", dir, "-listen", "127.0.0.1:0", "-at", halfADayAgo.String(), "-length", length, "-grace", "10ms")
	}

	first := machine(url, "1h")
	first.Await("started")
	flaky, network := store.URL(testenv.Patience)
	second, third := machine(url, "10ms"), machine(flaky, "10ms")
	probe := third.Await(`serving (\S+)\n`)
	serves(t, probe, http.StatusOK)
	network.Cut()
	serves(t, probe, http.StatusServiceUnavailable)
	network.Heal()
	serves(t, probe, http.StatusOK)

	tells(t, terminate(t, first), "not done", "stopped")
	outcomes := []string{second.Await("already|finished"), third.Await("already|finished")}
	if slices.Sort(outcomes); !slices.Equal(outcomes, []string{"already", "finished"}) {
		t.Errorf("want the job done once, got:\n%s%s", terminate(t, second), terminate(t, third))
	}
	if markers, _ := filepath.Glob(filepath.Join(dir, "*.done")); len(markers) != 1 {
		t.Errorf("want one marker, got %v", markers)
	}
}

func TestNightlyFinishesItsJobOnSIGTERM(t *testing.T) {
	t.Parallel()
	url, _ := testprogram.NewStore(t, "zk").URL(testenv.Patience)
	nightly := start(t, "nightly", "-url", url, "-dir", t.TempDir(), "-listen", "127.0.0.1:0", "-length", "2s")
	nightly.Await("started")
	tells(t, terminate(t, nightly), "finished", "stopped")
}
