package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/lock"
)

const (
	callRuns = 5
	// slowLink is a round trip beside which the work of client and server is small.
	slowLink = 100 * time.Millisecond
)

// A callRun measures single calls on one server. After a failure it does nothing more.
type callRun struct {
	table
	ctx      context.Context
	server   server
	proxy    *faultproxy.Proxy
	url      string
	managers []*lock.Manager
	err      error
}

// timeCalls measures the calls whose cost could grow with a queue of n, or with 4n locks.
func timeCalls(out io.Writer, svc service, s server, n int) error {
	proxy, err := faultproxy.Start(s.addr())
	if err != nil {
		return err
	}
	defer proxy.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	defer cancel()
	fmt.Fprintf(out, "\n## %s, single calls\n\nTime is the median of %d calls on loopback. Requests include heartbeats, and whatever else "+
		"the clients send meanwhile. Round trips are the time of one call over a link of %v, divided by that, so they include some work.\n", svc.title, callRuns, slowLink)
	r := &callRun{
		table: newTable(out, "Call", "Time, ms", "Requests", "Round trips"), ctx: ctx, server: s, proxy: proxy,
		url: urlOf(svc.scheme, proxy.Addr(), "/calls") + "&session_timeout=40s", // for few heartbeats
	}
	for _, scene := range []func(){
		func() { r.onQueue(n) }, func() { r.onManyLocks(4 * n) }, func() { r.onElection(n, min(n, cmp.Or(svc.mostSessions, n))) },
	} {
		if r.err == nil {
			scene()
		}
		_, _ = each(len(r.managers), func(i int) error { closeManager(r.managers[i]); return nil })
	}
	return errors.WithMessage(r.err, svc.title)
}

// open replaces the managers with n new ones, and reports whether all are ready.
func (r *callRun) open(n int) bool {
	r.managers = make([]*lock.Manager, n)
	r.forEach(n, func(i int) error {
		b, err := backend.Open(r.url)
		if err == nil {
			r.managers[i], err = lock.New(b)
		}
		return cmp.Or(err, r.managers[i].Ready(r.ctx))
	})
	return r.err == nil
}

func (r *callRun) forEach(n int, f func(i int) error) {
	if r.err == nil {
		_, r.err = each(n, f)
	}
}

func (r *callRun) measure(title string, call func() error) {
	if r.err != nil {
		return
	}
	time.Sleep(2 * slowLink) // Watches are set a little after a grant.
	before, beforeErr := r.server.counters()
	took, err := medianTime(callRuns, call)
	after, afterErr := r.server.counters()
	r.proxy.Delay(slowLink)
	slow, slowErr := medianTime(1, call)
	r.proxy.Delay(0)
	if r.err = errors.WithMessage(cmp.Or(beforeErr, err, afterErr, slowErr), title); r.err == nil {
		r.row(title, inMilliseconds(took), number((after.requests-before.requests)/callRuns), number(float64(slow)/float64(slowLink)))
	}
}

func (r *callRun) onQueue(n int) {
	if !r.open(2) {
		return
	}
	m, readers := r.managers[0], r.managers[1]
	r.measure(fmt.Sprintf("Take and release %d free locks together", together), func() error {
		return m.DoAll(r.ctx, numberedNames(together), func(context.Context, *lock.Lease) error { return nil })
	})
	// Readers with different data have a ticket each.
	r.forEach(n, func(i int) error {
		_, err := readers.Acquire(r.ctx, "queue", lock.Shared(), lock.WithData(fmt.Append(nil, i)))
		return err
	})
	r.measure(fmt.Sprint("A failed try, on a queue of ", n), func() error {
		if _, err := m.TryAcquire(r.ctx, "queue"); !errors.Is(err, lock.ErrBusy) {
			return errors.Errorf("got %v, and not a busy lock", err)
		}
		return nil
	})
	r.measure(fmt.Sprint("`Leader`, on a queue of ", n), func() error {
		if leader, err := m.Leader(r.ctx, "queue"); leader == nil {
			return cmp.Or(err, errors.New("there is no leader"))
		}
		return nil
	})
	r.measure(fmt.Sprint("`Inspect`, on a queue of ", n), func() error {
		tickets, err := m.Inspect(r.ctx, "queue")
		return cmp.Or(err, listed(len(tickets), n))
	})
}

func (r *callRun) onManyLocks(n int) {
	dir, err := os.MkdirTemp("", "actorlock-")
	if r.err = errors.WithStack(err); !r.open(2) {
		return
	}
	defer os.RemoveAll(dir)
	if output, err := exec.Command("go", "build", "-o", dir, "github.com/actorlock/actorlock/cmd/actorlock").CombinedOutput(); err != nil {
		r.err = errors.Wrapf(err, "build the command: %s", output)
		return
	}
	command := func(lines int, args ...string) error {
		output, err := exec.CommandContext(r.ctx, filepath.Join(dir, "actorlock"), append([]string{"--url", r.url}, args...)...).CombinedOutput()
		return cmp.Or(errors.Wrapf(err, "%.200s", output), listed(strings.Count(string(output), "\n"), lines))
	}
	r.measure("`actorlock run job true`, from start to exit", func() error { return command(0, "run", "job", "true") })

	_, err = acquireEach(r.ctx, r.managers[1], numberedNames(n), make([]*lock.Lease, n))
	r.err = cmp.Or(r.err, err)
	r.measure(fmt.Sprintf("`Locks`, with %d in use", n), func() error {
		names, err := r.managers[0].Locks(r.ctx, "n")
		return cmp.Or(err, listed(len(names), n))
	})
	r.measure(fmt.Sprintf("`actorlock ls`, with %d in use, from start to exit", n), func() error { return command(1+n, "ls") })
}

func (r *callRun) onElection(n, processes int) {
	if !r.open(processes) {
		return
	}
	elected, informed := make(chan *lock.Lease, n), make(chan error, n)
	for i := range n {
		m := r.managers[i%processes]
		go func() {
			lease, _ := m.Campaign(r.ctx, "election", fmt.Append(nil, i)) // After a failure, Release fails.
			elected <- lease
		}()
		go func() {
			for leader, err := range m.Follow(r.ctx, "election") {
				if leader != nil || err != nil {
					informed <- err
				}
			}
		}()
	}
	awaitFollowers := func() error {
		_, err := each(n, func(int) error { return <-informed })
		return err
	}
	r.err = awaitFollowers()
	for queue := []lock.Ticket{}; r.err == nil && len(queue) < n; time.Sleep(slowLink) {
		queue, r.err = r.managers[0].Inspect(r.ctx, "election")
	}
	r.measure(fmt.Sprintf("A change of leader, until all know: %d candidates and as many followers, in %d managers", n, processes), func() error {
		if err := (<-elected).Release(r.ctx); err != nil {
			return err
		}
		return awaitFollowers()
	})
}

func listed(got, want int) error {
	if got != want {
		return errors.Errorf("it listed %d, and not %d", got, want)
	}
	return nil
}
