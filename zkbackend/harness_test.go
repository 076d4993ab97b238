package zkbackend

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/google/uuid"
	"go.uber.org/goleak"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/zkbackend/zktest"
)

// shortTimeout is for tests that wait for a session to end. The others use one that a busy machine cannot reach.
const (
	shortTimeout = 3 * time.Second
	longTimeout  = 40 * time.Second
)

var shared struct {
	once   sync.Once
	server *zktest.Server
	err    error
}

type stopsServer struct{ *testing.M }

func (m stopsServer) Run() int {
	code := m.M.Run()
	if shared.server != nil {
		shared.server.Close()
	}
	return code
}

func TestMain(m *testing.M) {
	if strings.Contains(strings.Join(os.Args, " "), "-test.fuzz") { // the fuzzer keeps a goroutine of its own
		os.Exit(stopsServer{m}.Run())
	}
	goleak.VerifyTestMain(stopsServer{m})
}

func sharedServer(t testing.TB) *zktest.Server {
	t.Helper()
	testenv.Servers(t)
	shared.once.Do(func() {
		shared.server, shared.err = zktest.Start(zktest.Options{TLS: true, Config: []string{"enforceQuota=true"}})
	})
	must(t, shared.err)
	return shared.server
}

func ownServer(t testing.TB, options zktest.Options) *zktest.Server {
	t.Helper()
	testenv.Servers(t)
	return zktest.New(t, options)
}

// configFor returns a configuration with a root of its own.
func configFor(addr string) Config {
	return Config{Servers: []string{addr}, Root: "/" + rand.Text()[:8], SessionTimeout: longTimeout}
}

func via(config Config, addrs ...string) Config {
	config.Servers = addrs
	return config
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError fails unless err is final, and has each of the words.
func wantError(t testing.TB, err error, words ...string) {
	t.Helper()
	if err == nil || backend.Transient(err) {
		t.Fatalf("got %v, want a final error with %q", err, words)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("the error lacks %q: %v", word, err)
		}
	}
}

func wantIs(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func stat(t testing.TB, server *zktest.Server, name string) int {
	t.Helper()
	stats, err := server.Stats()
	must(t, err)
	value, err := strconv.Atoi(stats[name])
	must(t, err)
	return value
}

type silent struct{}

func (silent) Printf(string, ...any) {}

var openACL = zk.WorldACL(zk.PermAll)

// plainClient looks at the server without going through the backend.
func plainClient(t testing.TB, addr string) *zk.Conn {
	t.Helper()
	client, _, err := zk.Connect([]string{addr}, longTimeout, zk.WithLogger(silent{}))
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

// makeNodes makes persistent nodes, with any ancestors that are missing.
func makeNodes(t testing.TB, client *zk.Conn, paths ...string) {
	t.Helper()
	for _, path := range paths {
		if parent, _ := splitPath(path); parent != "" {
			makeNodes(t, client, parent)
		}
		if _, err := client.Create(path, nil, 0, openACL); !errors.Is(err, zk.ErrNodeExists) {
			must(t, err)
		}
	}
}

func exists(t testing.TB, client *zk.Conn, path string) bool {
	t.Helper()
	found, _, err := client.Exists(path)
	must(t, err)
	return found
}

func children(t testing.TB, client *zk.Conn, path string) []string {
	t.Helper()
	names, _, err := client.Children(path)
	if !errors.Is(err, zk.ErrNoNode) {
		must(t, err)
	}
	return names
}

// driver makes a session's calls block.
type driver struct {
	*session
	t testing.TB
}

func mustStore(t testing.TB, config Config) *store {
	t.Helper()
	b, err := newStore(config)
	must(t, err)
	return b
}

func open(t testing.TB, config Config) driver { return openOn(t, mustStore(t, config)) }

func openOn(t testing.TB, b backend.Backend) driver {
	d := driver{b.Open(func() {}).(*session), t}
	t.Cleanup(func() { _ = d.close() })
	return d
}

func (d driver) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return d.Close(ctx)
}

func (d driver) await(state backend.State) {
	d.t.Helper()
	testenv.Until(d.t, "the session is "+state.String(), func() bool { return d.Status().State == state })
}

type outcome struct {
	backend.Queue
	key string // of the new ticket
	err error
}

func (d driver) startCreate(ticket backend.NewTicket) <-chan outcome {
	result := make(chan outcome, 1)
	ticket.ID = uuid.New()
	d.Create(ticket, func(queue backend.Queue, err error) {
		got := outcome{Queue: queue, err: err}
		for _, listed := range queue.Tickets {
			if listed.ID == ticket.ID {
				got.key = listed.Key
			}
		}
		result <- got
	})
	return result
}

func (d driver) tryCreate(lock string) outcome {
	d.t.Helper()
	return testenv.Receive(d.t, d.startCreate(backend.NewTicket{Lock: lock}))
}

func (d driver) create(lock string) outcome {
	d.t.Helper()
	got := d.tryCreate(lock)
	must(d.t, got.err)
	return got
}

// createMany starts creates on n locks together.
func (d driver) createMany(format string, n int) []outcome {
	d.t.Helper()
	results, outcomes := make([]<-chan outcome, n), make([]outcome, n)
	for i := range n {
		results[i] = d.startCreate(backend.NewTicket{Lock: fmt.Sprintf(format, i)})
	}
	for i := range n {
		outcomes[i] = testenv.Receive(d.t, results[i])
	}
	return outcomes
}

// tryList retries through an outage, as the manager does.
func (d driver) tryList(lock string, rigor backend.Rigor) (got outcome) {
	d.t.Helper()
	testenv.Until(d.t, "a listing is answered", func() bool {
		result := make(chan outcome, 1)
		d.List(lock, rigor, func(queue backend.Queue, err error) { result <- outcome{Queue: queue, err: err} })
		got = testenv.Receive(d.t, result)
		return !errors.Is(got.err, backend.ErrUnavailable)
	})
	return got
}

func (d driver) listing(lock string, rigor backend.Rigor) backend.Queue {
	d.t.Helper()
	got := d.tryList(lock, rigor)
	must(d.t, got.err)
	return got.Queue
}

func (d driver) startDelete(key string) <-chan error {
	result := make(chan error, 1)
	d.Delete(key, func(err error) { result <- err })
	return result
}

func (d driver) delete(key string) {
	d.t.Helper()
	must(d.t, testenv.Receive(d.t, d.startDelete(key)))
}

func (d driver) watch(key string) <-chan error {
	result := make(chan error, 1)
	d.Watch(key, func(err error) { result <- err })
	return result
}

// cycle takes and gives up a lock that nobody else wants.
func (d driver) cycle(lock string) outcome {
	d.t.Helper()
	got := d.create(lock)
	if len(got.Tickets) != 1 || !got.Verified {
		d.t.Fatalf("the queue of a free lock is %+v", got.Queue)
	}
	d.delete(got.key)
	return got
}

func newProxy(t testing.TB, config Config) *faultproxy.Proxy {
	return faultproxy.New(t, config.Servers[0])
}

// reconnect returns once the session is on a new connection.
func reconnect(d driver, proxy *faultproxy.Proxy) {
	d.t.Helper()
	proxy.Cut()
	d.await(backend.Interrupted)
	proxy.Heal()
	d.await(backend.Live)
}

func newManager(t testing.TB, config Config) *lock.Manager {
	t.Helper()
	m, err := lock.New(mustStore(t, config))
	must(t, err)
	t.Cleanup(func() { must(t, m.Close(context.Background())) })
	return m
}

// patient returns a context that ends only in a failing test.
func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	t.Cleanup(cancel)
	return ctx
}

// loopback resolves every name without asking anybody.
func loopback(context.Context, string) ([]string, error) { return []string{"127.0.0.1"}, nil }
