//go:build linux

package faultrun

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/etcdbackend"
	"github.com/actorlock/actorlock/internal/rig/ensemble"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/zkbackend"
)

// shortTimeout is the session timeout of clients that are meant to lose their sessions.
const shortTimeout = 2 * time.Second

// services is all that the tests know of a backend.
var services = map[string]struct {
	start   func(t testing.TB, settings ...string) *ensemble.Ensemble
	backend func(addrs []string, timeout time.Duration) (backend.Backend, error)
}{
	"zookeeper": {ensemble.ZooKeeper, func(addrs []string, timeout time.Duration) (backend.Backend, error) {
		return zkbackend.New(zkbackend.Config{Servers: addrs, SessionTimeout: timeout})
	}},
	"etcd": {ensemble.Etcd, func(addrs []string, timeout time.Duration) (backend.Backend, error) {
		return etcdbackend.New(etcdbackend.Config{Endpoints: addrs, SessionTimeout: timeout})
	}},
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
			c := cluster{Ensemble: service.start(t), service: name}
			for _, test := range []struct {
				name string
				run  func(*testing.T, cluster)
			}{
				{"HolderOnCutOffFollower", testHolderOnCutOffFollower},
				{"HolderOnIsolatedLeader", testHolderOnIsolatedLeader},
				{"PausedHolder", testPausedHolder},
				{"ElectionsKeepLeasesAndPlaces", testElectionsKeepLeasesAndPlaces},
				{"RandomFaults", testRandomFaults},
			} {
				// A failure can leave the ensemble broken, and the rest would only wait out their patience.
				if !t.Run(test.name, func(t *testing.T) { test.run(t, c) }) {
					return
				}
			}
		})
	}
}

// A cluster is a running ensemble of one of the services.
type cluster struct {
	*ensemble.Ensemble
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
