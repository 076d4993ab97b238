// Package teststore lets one test run on every backend.
package teststore

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/etcdbackend"
	"github.com/actorlock/actorlock/etcdbackend/etcdtest"
	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/memfake"
	"github.com/actorlock/actorlock/pgbackend"
	"github.com/actorlock/actorlock/pgbackend/pgtest"
	"github.com/actorlock/actorlock/zkbackend"
	"github.com/actorlock/actorlock/zkbackend/zktest"
)

// A Link is the network between one backend and its store.
type Link interface {
	Silence()
	Heal()
}

// A Store starts empty. Each call returns a backend on it with this session timeout, behind a link of its own.
type Store func(timeout time.Duration) (backend.Backend, Link)

// A Server is a real one, which starts on first use and serves all of a package's tests.
type Server struct {
	Name string
	addr func() (string, error)
	open func(addr, root string, timeout time.Duration) (backend.Backend, error)
}

// Servers has one of each kind.
var Servers = []Server{
	{
		Name: "zookeeper",
		addr: once(func() (*zktest.Server, error) { return zktest.Start(zktest.Options{}) }),
		open: func(addr, root string, timeout time.Duration) (backend.Backend, error) {
			return zkbackend.New(zkbackend.Config{Servers: []string{addr}, Root: root, SessionTimeout: timeout})
		},
	},
	{
		Name: "etcd",
		addr: once(func() (*etcdtest.Server, error) { return etcdtest.Start(etcdtest.Options{}) }),
		open: func(addr, root string, timeout time.Duration) (backend.Backend, error) {
			return etcdbackend.New(etcdbackend.Config{Endpoints: []string{addr}, Root: root, SessionTimeout: timeout})
		},
	},
	{
		Name: "postgres",
		addr: once(func() (*pgtest.Server, error) {
			return pgtest.Start(pgtest.Options{Settings: []string{"max_connections=500"}})
		}),
		open: func(addr, root string, timeout time.Duration) (backend.Backend, error) {
			url := "postgres://postgres@" + addr + "/postgres?sslmode=disable"
			return pgbackend.New(pgbackend.Config{URL: url, Schema: root[1:], SessionTimeout: timeout})
		},
	},
}

var (
	roots   atomic.Int64
	started = make(chan func(), 3)
)

type process interface {
	Addr() string
	Close()
}

func once[P process](start func() (P, error)) func() (string, error) {
	return sync.OnceValues(func() (string, error) {
		server, err := start()
		if err != nil {
			return "", err
		}
		started <- server.Close
		return server.Addr(), nil
	})
}

// StopServers stops those that have started. TestMain calls it.
func StopServers() {
	for len(started) > 0 {
		(<-started)()
	}
}

// NewStore returns an empty Store on the server, or skips the test if it may not use servers.
func (s Server) NewStore(t testing.TB) Store {
	t.Helper()
	testenv.Servers(t)
	addr, err := s.addr()
	if err != nil {
		t.Fatal(err)
	}
	root := fmt.Sprint("/store", roots.Add(1))
	return func(timeout time.Duration) (backend.Backend, Link) {
		proxy := faultproxy.New(t, addr)
		b, err := s.open(proxy.Addr(), root, timeout)
		if err != nil {
			t.Fatal(err)
		}
		return b, proxy
	}
}

// Each runs test on every backend, in parallel. On memfake it runs in a synctest bubble, and the first
// backend's session timeout is that of all.
func Each(t *testing.T, test func(*testing.T, Store)) {
	t.Parallel()
	t.Run("memfake", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, newFakeStore()) })
	})
	for _, server := range Servers {
		t.Run(server.Name, func(t *testing.T) {
			t.Parallel()
			test(t, server.NewStore(t))
		})
	}
}

type partition struct{ *memfake.Client }

func (p partition) Silence() { p.Partition() }

func newFakeStore() Store {
	var fake *memfake.Fake
	clients := 0
	return func(timeout time.Duration) (backend.Backend, Link) {
		if fake == nil {
			fake = memfake.New(memfake.WithSessionTimeout(timeout))
		}
		clients++
		client := fake.Client(fmt.Sprint("client", clients))
		return client, partition{client}
	}
}
