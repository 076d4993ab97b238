package etcdbackend

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/etcdbackend/etcdtest"
	"github.com/actorlock/actorlock/internal/rig/drive"
	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

const tenMegabits = 10_000_000

func started(service, method string) string {
	return `grpc_server_started_total{grpc_method="` + method + `",grpc_service="etcdserverpb.` + service + `",grpc_type="unary"}`
}

// behindProxy opens a session through a proxy, and another on the same root without.
func behindProxy(t *testing.T, config Config) (c client, proxy *faultproxy.Proxy, direct client) {
	direct, proxy = open(t, config), faultproxy.New(t, config.Endpoints[0])
	config.Endpoints = []string{proxy.Addr()}
	return open(t, config), proxy, direct
}

// With no reply coming back, whatever reaches the server was sent in the first round trip.
func TestCallsOnDifferentLocksShareARoundTrip(t *testing.T) {
	parallel(t)
	const locks = 30
	server := etcdtest.New(t, etcdtest.Options{})
	c, proxy, _ := behindProxy(t, at(server.Addr()))
	c.create("first")
	keys := make([]string, locks)
	for _, start := range []func(i int) *drive.Call{
		func(i int) *drive.Call { return c.startCreate(strconv.Itoa(i), nil) },
		func(i int) *drive.Call { return c.StartList(strconv.Itoa(i), backend.Current) },
		func(i int) *drive.Call { return c.StartDelete(keys[i]) },
	} {
		proxy.SilenceReplies()
		var calls []*drive.Call
		before := metric(t, server, started("KV", "Txn"))
		for i := range locks {
			calls = append(calls, start(i)) // one at a time, the worst case for batching
			testenv.Until(t, "the server has "+calls[i].String(), func() bool { return metric(t, server, started("KV", "Txn")) > before+i })
		}
		proxy.Heal()
		for i, call := range calls {
			if call.Expect(nil).Key != "" {
				keys[i] = call.Key
			}
		}
	}
}

// It takes up to ten round trips. The rest of the bound is for a busy machine, which counts for less in the soak.
func TestHoldersHearSoonAmongManyWatches(t *testing.T) {
	parallel(t)
	const tickets = 10_000
	roundTrip, most := 300*time.Millisecond, time.Duration(32)
	if testenv.Soak() {
		roundTrip, most = time.Second, 12
	}
	c, proxy, direct := behindProxy(t, Config{Endpoints: []string{etcdtest.New(t, etcdtest.Options{}).Addr()}, SessionTimeout: calm})
	keys := c.createMany(tickets, "orders-", nil)
	proxy.Cut() // the server has sized this connection's window for no delay
	c.Reach(backend.Interrupted)
	proxy.Delay(roundTrip)
	proxy.Heal()
	c.Reach(backend.Live)
	var watches []*drive.Call
	wantHeard := func(when string, start time.Time, gone []*drive.Call) {
		for _, w := range gone {
			w.Expect(nil)
		}
		trips := time.Since(start) / roundTrip
		if t.Logf("%s: %d round trips", when, trips); trips > most {
			t.Errorf("%s, holders heard after %d round trips", when, trips)
		}
	}

	direct.MustDelete(keys[tickets-1])
	start := time.Now()
	for _, key := range keys {
		watches = append(watches, c.StartWatchOwn(key))
	}
	wantHeard("at first", start, watches[tickets-1:])
	c.list("orders-0")

	proxy.Cut()
	for _, key := range keys[:20] { // watches are set again in any order
		direct.MustDelete(key)
	}
	proxy.Heal()
	wantHeard("after a reset", time.Now(), watches[:20])
}

func TestBulkOnASlowLinkCostsNoSession(t *testing.T) {
	parallel(t)
	tickets, long := 60, make([]byte, 64<<10)
	if testenv.Soak() {
		tickets = 200
	}
	for name, bulk := range map[string]func(c, direct client){
		"creates":    func(c, _ client) { c.createMany(tickets, "", long) },
		"long names": func(c, _ client) { c.createMany(4*tickets, strings.Repeat("a/", 500), nil) },
		"reads": func(c, direct client) {
			var reads []*drive.Call
			for _, key := range direct.createMany(tickets, "", long) {
				reads = append(reads, c.StartRead(key))
			}
			for _, read := range reads {
				if got := len(read.Expect(nil).Contents.Payload); got != len(long) {
					c.t.Fatalf("read %d bytes", got)
				}
			}
		},
		"one long reply": func(c, direct client) {
			direct.createMany(tickets*64, strings.Repeat("a", 1000), nil)
			if got := len(c.StartLocks("a").Expect(nil).Names); got != tickets*64 {
				c.t.Fatalf("found %d locks", got)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, proxy, direct := behindProxy(t, briskAt(shared.Addr()))
			held := c.create("held")
			proxy.SetBandwidth(tenMegabits)
			bulk(c, direct)
			c.WantQueue("held", held)
		})
	}
}

func TestAbandonedCreatesAreNeverSent(t *testing.T) {
	parallel(t)
	const tries = 5000
	c, proxy, direct := behindProxy(t, at(shared.Addr()))
	held := c.create("held")
	proxy.Silence()
	var creates []*drive.Call
	for i := range tries {
		creates = append(creates, c.startCreate(strconv.Itoa(i), nil))
		creates[i].Cancel()
	}
	released, free := c.StartDelete(held), c.startCreate("free", nil)
	proxy.Heal()
	released.Expect(nil)
	free.Expect(nil)
	sent := slices.DeleteFunc(creates, func(c *drive.Call) bool { return c.Is(backend.ErrUnavailable) })
	if made := len(direct.StartLocks("").Expect(nil).Names) - 1; made != len(sent) || made > tries/10 {
		t.Fatalf("%d abandoned creates were sent, and made %d tickets", len(sent), made)
	}
}

func TestReleaseGoesAheadOfCreates(t *testing.T) {
	parallel(t)
	const backlog = 8000
	c, proxy, direct := behindProxy(t, at(shared.Addr()))
	held := c.create("held")
	c.createMany(1000, "", nil) // after which the session knows its quota
	proxy.Delay(100 * time.Millisecond)
	var done atomic.Int64
	for i := range backlog {
		c.Create(backend.NewTicket{Lock: "more" + strconv.Itoa(i)}, func(backend.Queue, error) { done.Add(1) })
	}
	before, ahead := done.Load(), make(chan int64, 1)
	c.Delete(held, func(error) { ahead <- done.Load() - before })
	if n := testenv.Receive(t, ahead); n > backlog/2 {
		t.Fatalf("the release waited for %d creates", n)
	}
	direct.WantQueue("held")
}

func TestSlowLoginsAreNotRepeated(t *testing.T) {
	parallel(t)
	const sessions = 5
	server, config := secured(t, etcdtest.Options{}, "")
	proxy := faultproxy.New(t, server.Addr())
	proxy.Delay(600 * time.Millisecond) // longer than a session waits before it tries another member
	config.SessionTimeout, config.Endpoints = brisk, []string{proxy.Addr(), strings.Replace(proxy.Addr(), "127.0.0.1", "localhost", 1)}
	b := newStore(t, config)
	var clients []client
	for range sessions {
		clients = append(clients, openOn(t, b))
	}
	for _, c := range clients {
		testenv.Until(t, "the session is live", func() bool { return c.Status().State == backend.Live })
	}
	if logins := metric(t, server, started("Auth", "Authenticate")); logins != 1 {
		t.Fatalf("%d logins for %d sessions of one backend", logins, sessions)
	}
}

// A server that is busy with logins is slow to greet a new connection.
func TestSlowFirstConnectionIsNotGivenUp(t *testing.T) {
	parallel(t)
	proxy := faultproxy.New(t, shared.Addr())
	proxy.Silence()
	c := open(t, briskAt(proxy.Addr()))
	created := c.startCreate("a", nil)
	if err := c.Reach(backend.Interrupted).Err; !strings.Contains(err.Error(), proxy.Addr()) {
		t.Errorf("the server's address is missing from: %v", err)
	}
	proxy.Heal()
	created.Expect(nil)
}

// The server checks passwords at its default cost, which takes this test seconds of CPU.
func TestFleetWithAPasswordStartsTogether(t *testing.T) {
	parallel(t)
	if !testenv.Soak() {
		t.Skip("runs in the soak")
	}
	const fleet = 80
	server, config := secured(t, etcdtest.Options{Flags: []string{"--bcrypt-cost=10"}}, "")
	config.SessionTimeout = 30 * time.Second // other tests may leave the server a fraction of a core
	holder := open(t, config)
	config.SessionTimeout = 0
	held := holder.create("held")
	var creates []*drive.Call
	for i := range fleet {
		creates = append(creates, open(t, config).startCreate(strconv.Itoa(i), nil))
	}
	for _, created := range creates {
		created.Expect(nil)
	}
	holder.WantQueue("held", held)
	logins := metric(t, server, started("Auth", "Authenticate"))
	if t.Logf("%d logins", logins); logins > fleet+fleet/4 {
		t.Fatalf("%d logins for %d processes", logins, fleet)
	}
}

// fill makes tickets until the session is full.
func (c client) fill(prefix string, tries int) (keys []string) {
	var creates []*drive.Call
	for i := range tries {
		creates = append(creates, c.startCreate(prefix+strconv.Itoa(i), nil))
	}
	for _, created := range creates {
		if created.Is(nil) {
			keys = append(keys, created.Key)
		} else {
			wantLasting(c.t, created.Expect(backend.ErrSessionFull).Err, "at most", c.Root)
		}
	}
	return keys
}

func TestSessionQuota(t *testing.T) {
	parallel(t)
	server, config := secured(t, etcdtest.Options{}, "")
	b := newStore(t, config)
	app := openOn(t, b)
	keys := app.fill("app", 600)
	if len(keys) != 448 {
		t.Fatalf("a user without the root role got %d locks in a session", len(keys))
	}
	app.MustDelete(keys[0])
	app.create("room")
	app.startCreate("none", nil).Expect(backend.ErrSessionFull)
	app.WantQueue("none")
	for range 64 {
		app.create("room")
	}
	app.startCreate("room", nil).Expect(backend.ErrSessionFull)

	openOn(t, b).fill("more", 500)
	if asked := metric(t, server, started("Auth", "RoleList")); asked != 1 {
		t.Fatalf("the backend asked for its limit %d times", asked)
	}

	config.Username = "root"
	root := open(t, config)
	if keys := root.fill("root", 14_100); len(keys) != 14_000 {
		t.Fatalf("root got %d locks in a session", len(keys))
	}
	start := time.Now()
	check(t, root.Close(context.Background()))
	t.Logf("revoking a full lease took %v", time.Since(start))
}
