package etcdbackend

import (
	"context"
	"runtime"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/actorlock/actorlock/etcdbackend/etcdtest"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/lock"
)

// It measures memory, so it runs alone.
func TestManagerHoldsMoreThanASession(t *testing.T) {
	testenv.Servers(t)
	sizes := []int{1500}
	if testenv.Soak() {
		sizes = []int{10_000, 100_000}
	}
	for _, user := range []string{"root", "app"} {
		for _, size := range sizes {
			t.Run(user+"/"+strconv.Itoa(size), func(t *testing.T) {
				server, config := secured(t, etcdtest.Options{}, "")
				config.Username, config.SessionTimeout = user, 0
				holdMany(t, server, config, size)
			})
		}
	}
}

func holdMany(t *testing.T, server *etcdtest.Server, config Config, size int) {
	before, start := memoryInUse(), time.Now()
	m, err := lock.New(newStore(t, config))
	check(t, err)
	defer func() { check(t, m.Close(context.Background())) }()
	leases := make([]*lock.Lease, size)
	var callers errgroup.Group
	callers.SetLimit(1000)
	for i := range leases {
		callers.Go(func() (err error) {
			leases[i], err = m.Acquire(t.Context(), strconv.Itoa(i))
			return err
		})
	}
	check(t, callers.Wait())
	took := time.Since(start)
	testenv.Until(t, "every ticket is watched", func() bool { return metric(t, server, watchersMetric) == size })
	each := (memoryInUse() - before) / size
	t.Logf("%v, %d bytes a lock, %d leases of etcd", took, each, metric(t, server, "etcd_debugging_lease_granted_total"))
	if size >= 100_000 && each > 3500 {
		t.Errorf("a lock takes %d bytes", each)
	}
	if logins := metric(t, server, started("Auth", "Authenticate")); logins != 1 {
		t.Errorf("%d logins", logins)
	}
	for _, lease := range leases {
		check(t, lease.Err())
	}
}

func memoryInUse() int {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc + stats.StackInuse)
}
