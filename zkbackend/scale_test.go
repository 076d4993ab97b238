package zkbackend

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/zkbackend/zktest"
)

// These read the server's counters or the process's heap, so they share neither.
func TestAtScale(t *testing.T) {
	server := ownServer(t, zktest.Options{})
	t.Run("one wake-up for each release", func(t *testing.T) { testWakeUps(t, server) })
	t.Run("nothing piles up", func(t *testing.T) { testChurn(t, server) })
	t.Run("an idle session is small", func(t *testing.T) { testSessionMemory(t, server) })
	t.Run("a full session", func(t *testing.T) { testFullSession(t, server) })
}

func testWakeUps(t *testing.T, server *zktest.Server) {
	const sessions = 50
	config := configFor(server.Addr())
	wire := newTap(t, server.Addr())
	first := open(t, config)
	held := first.MustCreate("a")
	leases := make(chan *lock.Lease, sessions)
	for range sessions {
		m := newManager(t, via(config, wire.addr))
		go func() {
			lease, err := m.Acquire(patient(t), "a")
			if err != nil {
				t.Error(err)
			}
			leases <- lease
		}()
	}
	testenv.Until(t, "all are waiting", func() bool { return stat(t, server, "zk_watch_count") == sessions })
	_, err := server.Command("srst")
	must(t, err)
	wire.take("")

	first.MustDelete(held.Key)
	for range sessions {
		must(t, testenv.Receive(t, leases).Release(patient(t)))
	}

	// On a slow machine a hold may last long enough for the holder to watch its own ticket, which the server counts too.
	sent := map[int32]int{}
	for _, code := range opcodes(wire.take(config.Root + "/a")) {
		sent[code]++
	}
	own := sent[opSetWatches]
	largest, sum := stat(t, server, "zk_max_node_deleted_watch_count"), stat(t, server, "zk_sum_node_deleted_watch_count")
	if largest > 1+min(own, 1) || sum < sessions || sum > sessions+own || sent[opChildren] != sessions {
		t.Errorf("%d releases woke %d, at most %d at once, and led to %d listings and %d new watches",
			sessions, sum, largest, sent[opChildren], own)
	}
	if lists := stat(t, server, "zk_sum_node_children_watch_count"); lists != 0 {
		t.Errorf("%d watches on a list fired", lists)
	}
}

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func testSessionMemory(t *testing.T, server *zktest.Server) {
	const sessions = 10
	config, heap := configFor(server.Addr()), heapInUse()
	for range sessions {
		open(t, config).cycle("a")
	}
	each := (heapInUse() - heap) / sessions
	if t.Log(each, "bytes each"); each > 200<<10 {
		t.Fail()
	}
}

func testFullSession(t *testing.T, server *zktest.Server) {
	config := configFor(server.Addr())
	proxy := newProxy(t, config)
	d := open(t, via(config, proxy.Addr()))
	d.cycle("warm-up")
	heap, goroutines := heapInUse(), runtime.NumGoroutine()

	var keys []string
	var watching sync.WaitGroup
	for _, got := range d.createMany("orders/%d", 13_000) {
		if !errors.Is(got.Err, backend.ErrLimit) {
			must(t, got.Err)
			keys = append(keys, got.Key)
			watching.Add(1)
			d.WatchOwn(got.Key, func(error) { watching.Done() })
		}
	}
	if len(keys) < 10_000 || len(keys) == 13_000 {
		t.Fatalf("%d tickets fit", len(keys))
	}
	wantError(t, d.tryCreate("orders/"+strconv.Itoa(1e6)).Expect(backend.ErrSessionFull).Err, "MaxTicketBytes")
	allWatched := func() bool { return stat(t, server, "zk_watch_count") == len(keys) }
	testenv.Until(t, "all are watched", allWatched)
	testenv.Until(t, "the goroutines are gone", func() bool { return runtime.NumGoroutine() <= goroutines })
	testenv.Until(t, "the refused locks are forgotten", func() bool { return heapInUse()-heap < 700*int64(len(keys)) })
	t.Logf("%d locks with watches, %d bytes each", len(keys), (heapInUse()-heap)/int64(len(keys)))

	proxy.Cut()
	testenv.Until(t, "the server forgets the watches", func() bool { return stat(t, server, "zk_watch_count") == 0 })
	proxy.Heal()
	testenv.Until(t, "all are watched again", allWatched)
	d.MustDelete(d.MustCreate("orders/0").Key) // there is still room in a queue that the session is in
	d.MustDelete(keys[0])
	d.MustCreate("orders/x")

	must(t, d.close())
	watching.Wait()
	must(t, server.Restart())
	if left := stat(t, server, "zk_ephemerals_count"); left != 0 {
		t.Errorf("%d tickets are left after a restart", left)
	}
}

// testChurn times out many waits behind one long holder, and uses many names once.
func testChurn(t *testing.T, server *zktest.Server) {
	const callers, waits = 100, 10_000
	names := 10_000
	if testenv.Soak() {
		names = 100_000
	}
	config := configFor(server.Addr())
	open(t, config).MustCreate("long")
	managers := []*lock.Manager{newManager(t, config), newManager(t, config)}
	many := func(n int, do func(m *lock.Manager, i int)) {
		var running sync.WaitGroup
		for caller := range callers {
			running.Go(func() {
				for i := caller; i < n; i += callers {
					do(managers[caller%len(managers)], i)
				}
			})
		}
		running.Wait()
	}
	churn := func(waits, names int) {
		many(waits, func(m *lock.Manager, _ int) {
			if _, err := m.Acquire(t.Context(), "long", lock.Wait(20*time.Millisecond)); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("a wait behind the holder ended with %v", err)
			}
		})
		many(names, func(m *lock.Manager, i int) {
			if err := m.Do(t.Context(), "once-"+strconv.Itoa(i), func(context.Context, *lock.Lease) error { return nil }); err != nil {
				t.Error(err)
			}
		})
	}
	for _, m := range managers {
		// A session is live before the client has started all its goroutines, which a reply shows that it has.
		_, err := m.Inspect(patient(t), "long")
		must(t, err)
	}
	nodes, goroutines := stat(t, server, "zk_znode_count"), runtime.NumGoroutine()
	settled := func() {
		testenv.Until(t, "the nodes are gone", func() bool { return stat(t, server, "zk_znode_count") <= nodes })
		// The server keeps each session's watch on the holder's ticket until that goes.
		testenv.Until(t, "the watches are gone", func() bool { return stat(t, server, "zk_watch_count") <= len(managers) })
		testenv.Until(t, "the goroutines are gone", func() bool { return runtime.NumGoroutine() <= goroutines })
	}
	churn(callers, callers)
	settled()
	heap := heapInUse()
	churn(waits, names)
	settled()
	testenv.Until(t, "the memory is given back", func() bool { return heapInUse()-heap < 1<<20 })
}
