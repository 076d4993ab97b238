package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

// callers is how many goroutines take or release many locks.
const callers = 256

// A store is a backend for the scale runs.
type store struct {
	title   string
	backend backend.Backend
	// interrupt breaks the connection and mends it. It returns once the client can know of the break.
	interrupt func()
}

// A scaleRun prints its tables as it goes. A row that fails says so, and the run goes on.
type scaleRun struct {
	out     io.Writer
	failure error
}

func runScale(out io.Writer, o options) error {
	var stores []store
	if o.backends.has("mem") {
		client := newFake().Client("holder")
		stores = append(stores, store{"memfake", client, func() { client.Partition(); client.Heal() }})
	}
	for _, svc := range services {
		if !o.backends.has(svc.scheme) || !o.parts.has("hold") {
			continue
		}
		o.progress("starting %s", svc.title)
		s, err := svc.start()
		if err != nil {
			return err
		}
		defer s.close()
		proxy, err := faultproxy.Start(s.addr())
		if err != nil {
			return err
		}
		defer proxy.Close()
		b, err := backend.Open(urlOf(svc.scheme, proxy.Addr(), "/scale"))
		if err != nil {
			return err
		}
		stores = append(stores, store{svc.title, b, proxy.Drop})
	}
	if err := o.measuring(); err != nil {
		return err
	}
	r := &scaleRun{out: out}
	if o.parts.has("hold") {
		r.hold(stores, o.size)
	}
	if o.parts.has("waiters") && o.backends.has("mem") {
		r.waiters(o.size)
	}
	if o.parts.has("loss") && o.backends.has("mem") {
		r.loss(o.size)
	}
	return r.failure
}

func (r *scaleRun) section(title, about string, headings ...string) table {
	fmt.Fprintf(r.out, "\n## %s\n\n%s\n", title, about)
	return newTable(r.out, headings...)
}

// measure gives f a new manager, and returns the cells of a row.
func (r *scaleRun) measure(b backend.Backend, f func(context.Context, *lock.Manager) ([]string, error), options ...lock.Option) []string {
	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	defer cancel()
	runtime.GC()
	var cells []string
	m, err := lock.New(b, options...)
	if err == nil {
		defer closeManager(m)
		err = m.Ready(ctx)
	}
	if err == nil {
		cells, err = f(ctx, m)
	}
	if err != nil {
		r.failure = cmp.Or(r.failure, err)
		return []string{"**failed**: " + err.Error()}
	}
	return cells
}

func newFake(options ...memfake.Option) *memfake.Fake {
	return memfake.New(append(options, memfake.WithTraceLimit(0))...)
}

// each calls f for 0 to n-1, from many goroutines, and returns how long that took.
func each(n int, f func(i int) error) (time.Duration, error) {
	var next atomic.Int64
	var group errgroup.Group
	began := time.Now()
	for range callers {
		group.Go(func() (err error) {
			for i := int(next.Add(1)); i <= n && err == nil; i = int(next.Add(1)) {
				err = f(i - 1)
			}
			return err
		})
	}
	err := group.Wait()
	return time.Since(began), err
}

// acquireEach fills leases with a lock of each name.
func acquireEach(ctx context.Context, m *lock.Manager, names []string, leases []*lock.Lease) (time.Duration, error) {
	return each(len(names), func(i int) (err error) {
		leases[i], err = m.Acquire(ctx, names[i])
		return err
	})
}

func inMilliseconds(d time.Duration) string { return number(milliseconds(d)) }
