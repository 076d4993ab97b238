package etcdbackend

import (
	"runtime"
	"strconv"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/etcdbackend/etcdtest"
	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

func TestWatchAcrossACompaction(t *testing.T) {
	parallel(t)
	server := etcdtest.New(t, etcdtest.Options{})
	proxy, etcd := faultproxy.New(t, server.Addr()), admin(t, server.Addr(), nil)
	c := open(t, at(proxy.Addr()))
	deleted, kept := c.create("deleted"), c.create("kept")
	position := c.list("deleted").Position
	deletedGone, keptGone := c.watch(deleted), c.watch(kept)
	testenv.Until(t, "the watches are set", func() bool { return metric(t, server, watchersMetric) == 2 })

	proxy.Cut()
	c.reach(backend.Interrupted)
	did(t)(etcd.Delete(t.Context(), c.layout.queuePrefix("deleted"), clientv3.WithPrefix()))
	later, err := etcd.Put(t.Context(), "other", "")
	check(t, err)
	did(t)(etcd.Compact(t.Context(), later.Header.Revision, clientv3.WithCompactPhysical()))
	proxy.Heal()
	c.reach(backend.Live)

	c.wantGone(deleted, deletedGone)
	changed := make(chan error, 1)
	c.WatchQueue("deleted", position, func(err error) { changed <- err })
	check(t, testenv.Receive(t, changed))
	if len(keptGone) > 0 && <-keptGone == nil {
		t.Fatal("a ticket that exists was reported as gone")
	}
}

// wantGone waits for a watch. As any caller would, it sets it again if an outage caught it half set.
func (c client) wantGone(key string, gone <-chan error) {
	c.t.Helper()
	if err := testenv.Receive(c.t, gone); err != nil {
		wantErr(c.t, err, backend.ErrUnavailable)
		c.reach(backend.Live)
		check(c.t, testenv.Receive(c.t, c.watch(key)))
	}
}

// It counts goroutines, so it runs alone.
func TestManyWatches(t *testing.T) {
	testenv.Servers(t)
	const tickets = 2000
	server := etcdtest.New(t, etcdtest.Options{})
	c := open(t, at(server.Addr()))
	var creates []<-chan listing
	for i := range tickets {
		creates = append(creates, c.startCreate(strconv.Itoa(i), nil))
	}
	var keys []string
	for _, created := range creates {
		keys = append(keys, lastKey(t, testenv.Receive(t, created)))
	}
	goroutines := runtime.NumGoroutine()
	var watches []<-chan error
	for _, key := range keys {
		watches = append(watches, c.watch(key))
		c.Watch(key, func(error) { t.Error("a cancelled watch reported") })()
	}
	testenv.Until(t, "the watches are set", func() bool {
		if metric(t, server, slowMetric) > 0 {
			t.Fatal("a watch is among those that the server serves only every 100 ms")
		}
		return metric(t, server, watchersMetric) == tickets
	})
	if more := runtime.NumGoroutine() - goroutines; more > 20 {
		t.Errorf("%d watches take %d goroutines", tickets, more)
	}
	for _, key := range keys {
		c.startDelete(key)
	}
	for _, gone := range watches {
		check(t, testenv.Receive(t, gone))
	}
	testenv.Until(t, "the server has no watch left", func() bool { return metric(t, server, watchersMetric) == 0 })
}

func TestWatchThatRacesTheDelete(t *testing.T) {
	parallel(t)
	config := at(shared.Addr())
	holder, waiter := open(t, config), open(t, config)
	for i := range 200 {
		key := holder.create("a")
		gone := waiter.watch(key)
		time.Sleep(time.Duration(i) * 2 * time.Microsecond) // walks the delete across the steps of the watch
		check(t, holder.delete(key))
		check(t, testenv.Receive(t, gone))
	}
}

// The goroutine of a link that was replaced may run only after that of its successor.
func TestLateStreamOfAnOldLinkTakesNoWatches(t *testing.T) {
	parallel(t)
	c := open(t, at(shared.Addr()))
	key := c.create("a")
	check(t, testenv.Receive(t, c.watch(key+"0"))) // the session's own stream is up
	old, err := newLink(&c.Config, 0)
	check(t, err)
	stream := func() *watchStream {
		c.watches.mu.Lock()
		defer c.watches.mu.Unlock()
		return c.watches.stream
	}
	own, ended := stream(), make(chan error, 1)
	go func() { ended <- c.serveWatches(old) }()
	testenv.Until(t, "the old link has had its turn", func() bool { return len(ended) > 0 || stream() != own })
	old.close()
	_ = testenv.Receive(t, ended)

	gone := c.watch(key)
	check(t, c.delete(key))
	check(t, testenv.Receive(t, gone))
}

// A put takes a key off its lease, and no watch tells the holder.
func TestTicketOverwrittenFromOutsideKeepsItsPlace(t *testing.T) {
	parallel(t)
	c := open(t, at(shared.Addr()))
	held := c.create("a")
	key, _ := splitTicket(held)
	did(t)(admin(t, shared.Addr(), nil).Put(t.Context(), key, "edited"))
	next := c.create("a")
	c.wantQueue("a", held, next)
	gone := c.watch(held)
	check(t, c.delete(held))
	check(t, testenv.Receive(t, gone))
}
