package etcdbackend

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/pkg/errors"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/etcdbackend/etcdtest"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

// calm is a session timeout that no load on the machine comes near.
const calm = 10 * time.Minute

var shared *etcdtest.Server

func TestMain(m *testing.M) {
	var err error
	if testenv.HasServers() {
		if shared, err = etcdtest.Start(etcdtest.Options{}); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	code := m.Run()
	if shared != nil {
		shared.Close()
		if err := goleak.Find(); err != nil && code == 0 {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

// parallel starts a test that needs servers.
func parallel(t *testing.T) {
	t.Helper()
	testenv.Servers(t)
	t.Parallel()
}

// at configures a new root on these servers.
func at(endpoints ...string) Config {
	return Config{Endpoints: endpoints, Root: "/" + uuid.NewString(), SessionTimeout: calm}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

// admin connects etcd's own client.
func admin(t testing.TB, addr string, config *tls.Config) *clientv3.Client {
	t.Helper()
	return adminWith(t, clientv3.Config{Endpoints: []string{addr}, TLS: config})
}

func adminWith(t testing.TB, config clientv3.Config) *clientv3.Client {
	t.Helper()
	config.Logger = zap.NewNop()
	client, err := clientv3.New(config)
	check(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// did checks a call of etcd's own client, as in did(t)(client.Put(...)).
func did(t testing.TB) func(any, error) {
	return func(_ any, err error) {
		t.Helper()
		check(t, err)
	}
}

func metric(t testing.TB, server interface {
	Stats() (map[string]string, error)
}, name string,
) int {
	t.Helper()
	stats, err := server.Stats()
	check(t, err)
	value, err := strconv.ParseFloat(stats[name], 64)
	check(t, err)
	return int(value)
}

const (
	watchersMetric = "etcd_debugging_mvcc_watcher_total"
	slowMetric     = "etcd_debugging_mvcc_slow_watcher_total"
)

// A client is a session with calls that block.
type client struct {
	*session
	t testing.TB
}

type listing struct {
	backend.Queue
	err error
}

func open(t testing.TB, config Config) client {
	t.Helper()
	b, err := New(config)
	check(t, err)
	s := b.Open(func() {}).(*session)
	t.Cleanup(func() { _ = s.Close(context.Background()) })
	return client{s, t}
}

func (c client) reach(state backend.State) backend.Status {
	c.t.Helper()
	var status backend.Status
	testenv.Eventually(func() bool { status = c.Status(); return status.State == state || status.State.Over() })
	if status.State != state {
		c.t.Fatalf("the session is %v (%v), want %v", status.State, status.Err, state)
	}
	return status
}

// liveSince waits for a heartbeat that was sent after a moment.
func (c client) liveSince(moment time.Time) {
	c.t.Helper()
	testenv.Until(c.t, "the deadline moves", func() bool {
		return c.reach(backend.Live).Deadline.After(moment.Add(c.timeout()))
	})
}

func (c client) startCreate(lock string, payload []byte) <-chan listing {
	done := make(chan listing, 1)
	c.Create(backend.NewTicket{Lock: lock, ID: uuid.New(), Payload: payload}, func(q backend.Queue, err error) { done <- listing{q, err} })
	return done
}

// create returns the new ticket's key.
func (c client) create(lock string) string {
	c.t.Helper()
	return lastKey(c.t, testenv.Receive(c.t, c.startCreate(lock, nil)))
}

func lastKey(t testing.TB, l listing) string {
	t.Helper()
	check(t, l.err)
	return l.Tickets[len(l.Tickets)-1].Key
}

func (c client) list(lock string) listing {
	c.t.Helper()
	done := make(chan listing, 1)
	c.List(lock, backend.Plain, func(q backend.Queue, err error) { done <- listing{q, err} })
	return testenv.Receive(c.t, done)
}

func (c client) wantQueue(lock string, want ...string) {
	c.t.Helper()
	l := c.list(lock)
	check(c.t, l.err)
	if !slices.EqualFunc(l.Tickets, want, func(t backend.Ticket, key string) bool { return t.Key == key }) {
		c.t.Fatalf("%q has %v, want %q", lock, l.Tickets, want)
	}
}

func (c client) startDelete(key string) <-chan error {
	done := make(chan error, 1)
	c.Delete(key, func(err error) { done <- err })
	return done
}

func (c client) delete(key string) error {
	c.t.Helper()
	return testenv.Receive(c.t, c.startDelete(key))
}

func (c client) watch(key string) <-chan error {
	done := make(chan error, 1)
	c.Watch(key, func(err error) { done <- err })
	return done
}

// together makes the writes that calls starts share transactions, by keeping every slot busy meanwhile.
func (c client) together(calls func()) {
	busy, resume := make(chan error), make(chan struct{})
	defer close(resume)
	for range batchLimits.InFlight {
		c.Delete(c.layout.queuePrefix("mine")+"none@1", func(err error) { busy <- err; <-resume })
		wantErr(c.t, testenv.Receive(c.t, busy), backend.ErrGone)
	}
	calls()
}
