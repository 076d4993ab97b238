//go:build linux

package faultrun

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/lock"
)

// shortTimeout is the session timeout of clients that are meant to lose their sessions.
const shortTimeout = 2 * time.Second

// A deployment is a store's running servers.
type deployment interface {
	Addrs() []string
	// Leader waits until the servers are whole, and returns the index of the one that orders writes.
	Leader(t testing.TB) int
	// Heal mends the links between the servers.
	Heal()
}

// A service is all that the tests know of a backend.
type service struct {
	start   func(t testing.TB) deployment
	backend func(addrs []string, timeout time.Duration) (backend.Backend, error)
	// tests and faults act on the servers. Those that act on clients apply to every service.
	tests  []test
	faults []fault
}

type test struct {
	name string
	run  func(*testing.T, cluster)
}

// services is filled by each store's init.
var services = map[string]service{}

var clientTests = []test{
	{"PausedHolder", testPausedHolder},
	{"ThousandsOfLocksOnASlowLink", testThousandsOfLocks},
	{"RandomFaults", testRandomFaults},
}

func TestMain(m *testing.M) {
	if spec := os.Getenv(clientVariable); spec != "" {
		if err := runClient(spec); err != nil {
			fmt.Fprintf(os.Stderr, "%+v\n", err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

func TestEnsemble(t *testing.T) {
	testenv.Servers(t)
	for name, service := range services {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := cluster{deployment: service.start(t), service: name}
			for _, test := range slices.Concat(service.tests, clientTests) {
				// A failure can leave the ensemble broken, and the rest would only wait out their patience.
				if !t.Run(test.name, func(t *testing.T) { test.run(t, c) }) {
					return
				}
			}
		})
	}
}

// A cluster is a deployment of one of the services.
type cluster struct {
	deployment
	service string
}

func newManager(service string, addrs []string, timeout time.Duration, options ...lock.Option) (*lock.Manager, error) {
	b, err := services[service].backend(addrs, timeout)
	if err != nil {
		return nil, err
	}
	return lock.New(b, options...)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%+v", err)
	}
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	if !testenv.Eventually(holds) {
		t.Fatalf("waited %s for %s", testenv.Patience, what)
	}
}
