package etcdbackend

import (
	"runtime"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/etcdbackend/etcdtest"
	"github.com/actorlock/actorlock/internal/rig/drive"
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
	deletedGone, keptGone := c.StartWatch(deleted), c.StartWatch(kept)
	testenv.Until(t, "the watches are set", func() bool { return metric(t, server, watchersMetric) == 2 })

	proxy.Cut()
	c.Reach(backend.Interrupted)
	did(t)(etcd.Delete(t.Context(), c.layout.queuePrefix("deleted"), clientv3.WithPrefix()))
	later, err := etcd.Put(t.Context(), "other", "")
	check(t, err)
	did(t)(etcd.Compact(t.Context(), later.Header.Revision, clientv3.WithCompactPhysical()))
	proxy.Heal()
	c.Reach(backend.Live)

	c.wantGone(deleted, deletedGone)
	c.StartWatchQueue("deleted", position).Expect(nil)
	if keptGone.Succeeded() {
		t.Fatal("a ticket that exists was reported as gone")
	}
}

// wantGone waits for a watch. As any caller would, it sets it again if an outage caught it half set.
func (c client) wantGone(key string, gone *drive.Call) {
	c.t.Helper()
	if err := gone.Wait().Err; err != nil {
		wantErr(c.t, err, backend.ErrUnavailable)
		c.Reach(backend.Live)
		c.StartWatch(key).Expect(nil)
	}
}

// It counts goroutines, so it runs alone.
func TestManyWatches(t *testing.T) {
	testenv.Servers(t)
	const tickets = 2000
	server := etcdtest.New(t, etcdtest.Options{})
	c := open(t, at(server.Addr()))
	keys := c.createMany(tickets, "", nil)
	goroutines := runtime.NumGoroutine()
	var watches []*drive.Call
	for _, key := range keys {
		watches = append(watches, c.StartWatch(key))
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
		c.StartDelete(key)
	}
	for _, gone := range watches {
		gone.Expect(nil)
	}
	testenv.Until(t, "the server has no watch left", func() bool { return metric(t, server, watchersMetric) == 0 })
}

func TestWatchThatRacesTheDelete(t *testing.T) {
	parallel(t)
	config := at(shared.Addr())
	holder, waiter := open(t, config), open(t, config)
	for i := range 200 {
		key := holder.create("a")
		gone := waiter.StartWatch(key)
		time.Sleep(time.Duration(i) * 2 * time.Microsecond) // walks the delete across the steps of the watch
		holder.MustDelete(key)
		gone.Expect(nil)
	}
}

// The watches of a link that was replaced, and is not closed yet, must be served by its successor.
func TestWatchesFollowTheLink(t *testing.T) {
	parallel(t)
	proxy := faultproxy.New(t, shared.Addr())
	config := at(proxy.Addr())
	c := open(t, config)
	key := c.create("a")
	gone := c.StartWatch(key)
	c.StartWatch(key + "0").Expect(nil) // the stream is up
	config.Endpoints = []string{shared.Addr()}
	other := open(t, config)
	next := other.spareLink()
	check(t, c.prove(t.Context(), next, false))
	proxy.Silence()
	c.adopt(next)
	other.MustDelete(key)
	c.wantGone(key, gone)
}

// A put takes a key off its lease, while its holder may still be at work.
func TestTicketOverwrittenFromOutsideKeepsItsPlace(t *testing.T) {
	parallel(t)
	c := open(t, at(shared.Addr()))
	held := c.create("a")
	key, _ := splitTicket(held)
	did(t)(admin(t, shared.Addr(), nil).Put(t.Context(), key, "edited"))
	next := c.create("a")
	c.WantQueue("a", held, next)
	gone := c.StartWatch(held)
	c.MustDelete(held)
	gone.Expect(nil)
}

func TestQueueWatchIsServedAtOnce(t *testing.T) {
	parallel(t)
	server := etcdtest.New(t, etcdtest.Options{})
	c := open(t, at(server.Addr()))
	for range 20 {
		held := c.MustCreate("a")
		c.MustDelete(c.create("elsewhere")) // so that the position is in the past
		c.StartMark(held.Key).Expect(nil)
		wanted := c.StartWatchQueue("a", held.Position)
		testenv.Until(t, "the watch is set", func() bool {
			if metric(t, server, slowMetric) > 0 || !wanted.Pending() {
				t.Fatal("the watch is among those that the server serves only every 100 ms, or has reported no change")
			}
			return metric(t, server, watchersMetric) == 1
		})
		c.StartMark(held.Key).Expect(nil)
		c.WantQueue("a", held.Key)
		if !wanted.Pending() {
			t.Fatal("a mark counts as a change")
		}
		next := c.create("a")
		wanted.Expect(nil)

		// Changes that came before the watch.
		position := c.list("a").Position
		c.MustDelete(next)
		c.StartWatchQueue("a", position).Expect(nil)
		next = c.create("a")
		c.StartWatchQueue("a", position).Expect(nil)
		c.MustDelete(next)
		c.MustDelete(held.Key)
		testenv.Until(t, "the watches are gone", func() bool { return metric(t, server, watchersMetric) == 0 })
	}
}
