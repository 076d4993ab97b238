// Package ensemble runs three real servers for a test, with every link between them through a fault proxy.
package ensemble

import (
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/testserver"
)

// Size is the number of servers in an ensemble.
const Size = 3

// A Server is a member of an ensemble: a *zktest.Server or an *etcdtest.Server.
type Server interface {
	Addr() string
	PID() int
	Kill()
	Restart() error
	Stats() (map[string]string, error)
	Log() string
}

// An Ensemble is three servers that are closed when the test ends. Its methods take a server's index.
type Ensemble struct {
	// Servers have their own addresses, with no proxy in the way.
	Servers [Size]Server

	// links[from][to] carry the connections that one server opens to another.
	links [Size][Size][]*faultproxy.Proxy
	role  func(stats map[string]string) role
}

type role int

const (
	adrift role = iota
	follower
	leader
)

// Addrs returns the servers' own addresses.
func (e *Ensemble) Addrs() []string {
	var addrs []string
	for _, server := range e.Servers {
		addrs = append(addrs, server.Addr())
	}
	return addrs
}

// Leader waits until one server leads and both others follow, and returns the leader.
func (e *Ensemble) Leader(t testing.TB) int {
	t.Helper()
	var roles [Size]role
	whole := testenv.Eventually(func() bool {
		for i := range roles {
			roles[i] = e.roleOf(i)
		}
		return slices.Equal(slices.Sorted(slices.Values(roles[:])), []role{follower, follower, leader})
	})
	if !whole {
		t.Fatalf("the ensemble did not come together: roles %v", roles)
	}
	return slices.Index(roles[:], leader)
}

// Serves reports whether a server believes that it leads, or that it follows a leader.
func (e *Ensemble) Serves(server int) bool { return e.roleOf(server) != adrift }

// Isolate silences every link between a server and its peers. Its clients can still reach it.
func (e *Ensemble) Isolate(server int) {
	for peer := range Size {
		for _, link := range slices.Concat(e.links[server][peer], e.links[peer][server]) {
			link.Silence()
		}
	}
}

// Depose is like Isolate, but the peers see their connections to the server close, so they can move on
// while it still believes in them.
func (e *Ensemble) Depose(server int) {
	e.Isolate(server)
	for peer := range Size {
		for _, link := range e.links[peer][server] {
			link.HangUp()
		}
	}
}

// Heal ends all isolation.
func (e *Ensemble) Heal() {
	for from := range Size {
		for _, link := range slices.Concat(e.links[from][:]...) {
			link.Heal()
		}
	}
}

func (e *Ensemble) roleOf(server int) role {
	stats, err := e.Servers[server].Stats()
	if err != nil {
		return adrift
	}
	return e.role(stats)
}

// link adds a proxy for the connections that one server opens to an address of another.
func (e *Ensemble) link(t testing.TB, from, to int, target string) *faultproxy.Proxy {
	proxy := faultproxy.New(t, target)
	e.links[from][to] = append(e.links[from][to], proxy)
	return proxy
}

func (e *Ensemble) start(t testing.TB) {
	t.Helper()
	var starts errgroup.Group
	for _, server := range e.Servers {
		starts.Go(server.Restart)
	}
	if err := starts.Wait(); err != nil {
		t.Fatal(err)
	}
	e.Leader(t)
}

func reserveAddrs(t testing.TB) (addrs [Size]string) {
	t.Helper()
	for i := range addrs {
		port, err := testserver.ReservePort()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(port.Release)
		addrs[i] = port.Addr()
	}
	return addrs
}
