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
	"go.uber.org/goleak"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/drive"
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

// childCount looks at a closed node as its owner. From ZooKeeper 3.8.4, others cannot even see that it exists.
func childCount(t testing.TB, addr, path string) int {
	t.Helper()
	owner := plainClient(t, addr)
	defer owner.Close()
	must(t, owner.AddAuth("digest", []byte("app:"+password)))
	names, _, err := owner.Children(path)
	must(t, err)
	return len(names)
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
	drive.Driver
	t testing.TB
}

func mustStore(t testing.TB, config Config) *store {
	t.Helper()
	b, err := newStore(config)
	must(t, err)
	return b
}

func open(t testing.TB, config Config) driver { return openOn(t, mustStore(t, config)) }

// openOn outlasts a handshake that a busy machine makes too slow.
func openOn(t testing.TB, b backend.Backend) driver {
	t.Helper()
	d := startOpening(t, b)
	testenv.Until(t, "a server answers", func() bool { return d.Status().State == backend.Live || d.Status().State.Over() })
	return d
}

func startOpening(t testing.TB, b backend.Backend) driver {
	opened, d := drive.Open(t, b)
	return driver{opened.(*session), d, t}
}

func (d driver) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return d.Close(ctx)
}

func (d driver) tryCreate(lock string) *drive.Call {
	d.t.Helper()
	return d.StartCreate(backend.NewTicket{Lock: lock}).Wait()
}

// createMany starts creates on n locks together.
func (d driver) createMany(format string, n int) []*drive.Call {
	d.t.Helper()
	calls := startMany(n, func(i int) *drive.Call { return d.StartCreate(backend.NewTicket{Lock: fmt.Sprintf(format, i)}) })
	for _, call := range calls {
		call.Wait()
	}
	return calls
}

func startMany(n int, start func(i int) *drive.Call) []*drive.Call {
	calls := make([]*drive.Call, n)
	for i := range calls {
		calls[i] = start(i)
	}
	return calls
}

func succeeded(calls []*drive.Call) []*drive.Call {
	for _, call := range calls {
		call.Expect(nil)
	}
	return calls
}

// tryList retries through an outage, as the manager does.
func (d driver) tryList(lock string, rigor backend.Rigor) (got *drive.Call) {
	d.t.Helper()
	testenv.Until(d.t, "a listing is answered", func() bool {
		got = d.StartList(lock, rigor)
		return !got.Is(backend.ErrUnavailable)
	})
	return got
}

func (d driver) listing(lock string, rigor backend.Rigor) backend.Queue {
	d.t.Helper()
	return d.tryList(lock, rigor).Expect(nil).Queue
}

// cycle takes and gives up a lock that nobody else wants.
func (d driver) cycle(lock string) *drive.Call {
	d.t.Helper()
	got := d.MustCreate(lock)
	if len(got.Tickets) != 1 || !got.Verified {
		d.t.Fatalf("the queue of a free lock is %+v", got.Queue)
	}
	d.MustDelete(got.Key)
	return got
}

func newProxy(t testing.TB, config Config) *faultproxy.Proxy {
	return faultproxy.New(t, config.Servers[0])
}

// reconnect returns once the session is on a new connection.
func reconnect(d driver, proxy *faultproxy.Proxy) {
	d.t.Helper()
	proxy.Cut()
	d.Reach(backend.Interrupted)
	proxy.Heal()
	d.Reach(backend.Live)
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
