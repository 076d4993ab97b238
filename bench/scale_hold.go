package main

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"strconv"
	"time"

	"github.com/pkg/errors"
	"golang.org/x/sync/errgroup"

	"github.com/actorlock/actorlock/lock"
)

// ownWatchSet is long enough after a grant for the holder to have watched its own ticket.
const ownWatchSet = time.Second

func (r *scaleRun) hold(stores []store, most int) {
	t := r.section("Many locks", fmt.Sprintf("One manager holds them all, taken and released by %d goroutines. "+
		"The heap is read once each holder watches its own ticket; on memfake it includes the store. "+
		"Then all are taken again, and released under Drain. Growth is that of the three times together; linear is 10x.", callers),
		"Backend", "Locks", "Heap a lock, bytes", "More goroutines", "Kept across a reconnect", "Acquire, ms", "Release, ms", "Drain, ms", "Growth")
	for _, s := range stores {
		// A cold server would make the smaller run slow, and the growth look good.
		r.measure(s.backend, func(ctx context.Context, m *lock.Manager) ([]string, error) {
			cells, _, err := holdMany(ctx, m, most/10, s.interrupt)
			return cells, err
		})
		var before time.Duration
		for _, n := range []int{most / 10, most} {
			t.row(append([]string{s.title, strconv.Itoa(n)}, r.measure(s.backend, func(ctx context.Context, m *lock.Manager) ([]string, error) {
				cells, took, err := holdMany(ctx, m, n, s.interrupt)
				growth := ""
				if before > 0 {
					growth = times(float64(took) / float64(before))
				}
				before = took
				return append(cells, growth), err
			})...)...)
		}
	}
}

func holdMany(ctx context.Context, m *lock.Manager, n int, interrupt func()) (cells []string, took time.Duration, _ error) {
	names, leases := numberedNames(n), make([]*lock.Lease, n)
	heap, goroutines := liveHeap(), runtime.NumGoroutine()
	acquiring, err := acquireEach(ctx, m, names, leases)
	if err != nil {
		return nil, 0, err
	}
	time.Sleep(ownWatchSet)
	if err := cycleOnce(ctx, m); err != nil { // it queues behind the watches
		return nil, 0, err
	}
	heap, goroutines = liveHeap()-heap, runtime.NumGoroutine()-goroutines

	interrupt()
	if err := cycleOnce(ctx, m); err != nil {
		return nil, 0, errors.WithMessage(err, "after the reconnect")
	}
	if kept, err := m.Locks(ctx, "n"); err != nil || len(kept) != n {
		return nil, 0, cmp.Or(err, errors.Errorf("the store kept %d locks across the reconnect", len(kept)))
	}
	// Release fails if the lease was lost meanwhile.
	release := func(i int) error { return leases[i].Release(ctx) }
	releasing, err := each(n, release)
	if err != nil {
		return nil, 0, errors.WithMessage(err, "after the reconnect")
	}

	if _, err := acquireEach(ctx, m, names, leases); err != nil {
		return nil, 0, err
	}
	var both errgroup.Group
	began := time.Now()
	both.Go(func() error { return m.Drain(ctx) })
	<-leases[0].Wanted()
	_, err = each(n, release)
	err = cmp.Or(err, both.Wait())
	draining := time.Since(began)
	return []string{fmt.Sprint(heap / int64(n)), fmt.Sprint(goroutines), "all", inMilliseconds(acquiring), inMilliseconds(releasing), inMilliseconds(draining)},
		acquiring + releasing + draining, errors.WithMessage(err, "under Drain")
}

func cycleOnce(ctx context.Context, m *lock.Manager) error {
	return m.Do(ctx, "other", func(context.Context, *lock.Lease) error { return nil })
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the second empties sync.Pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
