package etcdbackend

import (
	"crypto/tls"
	"fmt"
	"os"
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
	"github.com/actorlock/actorlock/internal/rig/drive"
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
	drive.Driver
	t testing.TB
}

func newStore(t testing.TB, config Config) *store {
	t.Helper()
	b, err := New(config)
	check(t, err)
	return b.(*store)
}

func open(t testing.TB, config Config) client {
	t.Helper()
	return openOn(t, newStore(t, config))
}

func openOn(t testing.TB, b backend.Backend) client {
	s, driver := drive.Open(t, b)
	return client{s.(*session), driver, t}
}

// spareLink is one that the session does not know of.
func (c client) spareLink() *link {
	l, err := c.newLink(c.t.Context(), 0, calm)
	check(c.t, err)
	c.t.Cleanup(l.close)
	return l
}

// liveSince waits for a heartbeat that was sent after a moment.
func (c client) liveSince(moment time.Time) {
	c.t.Helper()
	testenv.Until(c.t, "the deadline moves", func() bool {
		return c.Reach(backend.Live).Deadline.After(moment.Add(c.timeout()))
	})
}

func (c client) startCreate(lock string, payload []byte) *drive.Call {
	return c.StartCreate(backend.NewTicket{Lock: lock, Payload: payload})
}

// create returns the new ticket's key.
func (c client) create(lock string) string {
	c.t.Helper()
	return c.MustCreate(lock).Key
}

// createMany makes a ticket on each of n locks at once.
func (c client) createMany(n int, prefix string, payload []byte) (keys []string) {
	c.t.Helper()
	var creates []*drive.Call
	for i := range n {
		creates = append(creates, c.startCreate(prefix+strconv.Itoa(i), payload))
	}
	for _, created := range creates {
		keys = append(keys, created.Expect(nil).Key)
	}
	return keys
}

func (c client) list(lock string) *drive.Call {
	c.t.Helper()
	return c.StartList(lock, backend.Plain).Expect(nil)
}

// together makes the writes that calls starts share transactions, by keeping every slot busy meanwhile.
func (c client) together(calls func()) {
	busy, resume := make(chan error), make(chan struct{})
	defer close(resume)
	for range writeLimits.LightLoad {
		c.Delete(c.layout.queuePrefix("mine")+"none@1", func(err error) { busy <- err; <-resume })
		wantErr(c.t, testenv.Receive(c.t, busy), backend.ErrGone)
	}
	calls()
}
