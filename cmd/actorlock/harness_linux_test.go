package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/testprogram"
	"github.com/actorlock/actorlock/lock"
)

// TestMain makes this binary the command when it is run under that name, which saves building one.
func TestMain(m *testing.M) {
	serveIfWatchdog()
	if filepath.Base(os.Args[0]) == "actorlock" {
		main()
		return
	}
	testprogram.Main(m)
}

const (
	// steady is a session timeout that no test waits for.
	steady = time.Minute
	// brief is one that tests do wait for.
	brief = 4 * time.Second
)

// A site is a directory and an empty store, where shell lines run with actorlock on the PATH.
type site struct {
	*testing.T
	dir     string
	store   testprogram.Store
	url     string
	network *faultproxy.Proxy
}

func newSite(t *testing.T, scheme string, sessionTimeout time.Duration) *site {
	t.Parallel()
	s := &site{T: t, dir: t.TempDir(), store: testprogram.NewStore(t, scheme)}
	s.url, s.network = s.store.URL(sessionTimeout)
	self, err := os.Executable()
	s.check(err)
	s.check(os.Symlink(self, filepath.Join(s.dir, "actorlock")))
	return s
}

func (s *site) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// command runs in a new session, away from the terminal of whoever runs the tests.
func (s *site) command(args ...string) *exec.Cmd {
	cmd := exec.Command("setsid", args...)
	cmd.Dir = s.dir
	cmd.Env = append(os.Environ(), "PATH="+s.dir+":"+os.Getenv("PATH"), "ACTORLOCK_URL="+s.url, "TERM=dumb", "PS1=$ ", "HISTFILE=")
	return cmd
}

// start runs one shell command in place of the shell, so that the program is actorlock itself.
func (s *site) start(line string) *testprogram.Program {
	s.Helper()
	return testprogram.Start(s.T, s.command("sh", "-c", "exec "+line))
}

// expect runs a line to its end, and checks its status and that it printed each of the texts.
func (s *site) expect(line string, status int, texts ...string) string {
	s.Helper()
	output := s.start(line).Exits(status)
	s.contains(output, texts...)
	return output
}

func (s *site) contains(output string, texts ...string) {
	s.Helper()
	for _, text := range texts {
		if !strings.Contains(output, text) {
			s.Errorf("want %q in:\n%s", text, output)
		}
	}
}

func (s *site) script(name, text string) {
	s.check(os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o700))
}

// manager returns one whose link is not the site's network.
func (s *site) manager() *lock.Manager {
	url, _ := s.store.URL(steady)
	b, err := backend.Open(url)
	s.check(err)
	m, err := lock.New(b)
	s.check(err)
	s.Cleanup(func() { m.Close(context.Background()) })
	return m
}

func (s *site) hold(m *lock.Manager, name string, options ...lock.RequestOption) *lock.Lease {
	s.Helper()
	lease, err := m.Acquire(s.Context(), name, append(options, lock.Wait(testenv.Patience))...)
	s.check(err)
	return lease
}

func (s *site) awaitTickets(m *lock.Manager, name string, n int) (tickets []lock.Ticket) {
	s.Helper()
	if !testenv.Eventually(func() bool { tickets, _ = m.Inspect(s.Context(), name); return len(tickets) == n }) {
		s.Fatalf("want %d tickets, got %v", n, tickets)
	}
	return tickets
}

// A console is an interactive shell on a terminal of its own.
type console struct {
	*testprogram.Program
	site     *site
	keyboard *os.File
}

func (s *site) console() console {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	s.check(err)
	s.check(unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	s.check(err)
	screen, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	s.check(err)
	defer screen.Close()
	s.Cleanup(func() { master.Close() })

	cmd := s.command("--ctty", "bash", "--norc", "--noediting", "-i")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = screen, screen, screen
	c := console{testprogram.Start(s.T, cmd), s, master}
	go func() { _, _ = io.Copy(c.Log, master) }()
	c.Await(`\$ `)
	return c
}

// press types keys, and waits for the screen to match a pattern.
func (c console) press(keys, pattern string) {
	c.site.Helper()
	_, err := c.keyboard.WriteString(keys)
	c.site.check(err)
	c.Await(pattern)
}
