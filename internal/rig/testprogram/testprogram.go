// Package testprogram runs whole programs in tests, against the shared servers of teststore.
package testprogram

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/testserver"
	"github.com/actorlock/actorlock/internal/rig/teststore"
)

// Main runs a package's tests, and stops the servers that they used.
func Main(m *testing.M) {
	defer teststore.StopServers()
	// These tests mostly wait for sessions to time out, so more can run at once than there are cores.
	_ = flag.Set("test.parallel", "8")
	// The race detector would hold every program for a second as it exits.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0")
	// A shell's & and nohup leave these ignored, which the programs would inherit.
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGHUP} {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	m.Run()
}

// GoFlags returns a GOFLAGS setting for building a program. It has the race detector if this test does, which also
// lets the two share compiled packages.
func GoFlags() string {
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	return fmt.Sprint("GOFLAGS=-buildvcs=false -ldflags=-s -race=", race)
}

var roots atomic.Int64

// A Store is an empty root on a real server.
type Store struct {
	scheme, root string
	backends     teststore.Store
}

// NewStore returns a Store on the server for "zk", "etcd" or "postgres", or skips the test if it may not use servers.
func NewStore(t testing.TB, scheme string) Store {
	t.Helper()
	server := teststore.Servers[map[string]int{"zk": 0, "etcd": 1, "postgres": 2}[scheme]]
	return Store{scheme, fmt.Sprint("program", roots.Add(1)), server.NewStore(t)}
}

// URL returns a URL for the store, and the proxy of its own that it leads through.
func (s Store) URL(sessionTimeout time.Duration) (string, *faultproxy.Proxy) {
	_, link := s.backends(sessionTimeout)
	proxy := link.(*faultproxy.Proxy)
	if s.scheme == "postgres" {
		return fmt.Sprintf("postgres://postgres@%s/postgres?sslmode=disable&schema=%s&session_timeout=%v", proxy.Addr(), s.root, sessionTimeout), proxy
	}
	return fmt.Sprintf("%s://%s/%s?session_timeout=%v", s.scheme, proxy.Addr(), s.root, sessionTimeout), proxy
}

// A Program is a process whose output is kept. It is killed when the test ends.
type Program struct {
	*os.Process
	t     testing.TB
	cmd   *exec.Cmd
	child *testserver.Child
	// Log is the file that gets the output, unless the command sends it elsewhere.
	Log *os.File
}

// Start starts a command.
func Start(t testing.TB, cmd *exec.Cmd) *Program {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { log.Close() })
	if cmd.Stdout == nil {
		cmd.Stdout, cmd.Stderr = log, log
	}
	child, err := testserver.StartChild(cmd)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(child.Kill)
	return &Program{cmd.Process, t, cmd, child, log}
}

// Output returns what the program has printed so far.
func (p *Program) Output() string {
	p.t.Helper()
	output, err := os.ReadFile(p.Log.Name())
	if err != nil {
		p.t.Fatal(err)
	}
	return string(output)
}

// Await waits until the output matches a regular expression, and returns the match's last group.
func (p *Program) Await(pattern string) string {
	p.t.Helper()
	var match []string
	expression := regexp.MustCompile(pattern)
	if !testenv.Eventually(func() bool { match = expression.FindStringSubmatch(p.Output()); return match != nil }) {
		p.t.Fatalf("%q never printed %q, but:\n%s", p.cmd.Args, pattern, p.Output())
	}
	return match[len(match)-1]
}

// Exits waits for the program to end with a status, which is -1 for a signal, and returns its output.
func (p *Program) Exits(status int) string {
	p.t.Helper()
	select {
	case <-p.child.Exited():
	case <-time.After(testenv.Patience):
		p.t.Fatalf("%q did not end, and printed:\n%s", p.cmd.Args, p.Output())
	}
	if got := p.cmd.ProcessState.ExitCode(); got != status {
		p.t.Fatalf("%q ended with status %d, want %d, and printed:\n%s", p.cmd.Args, got, status, p.Output())
	}
	return p.Output()
}
