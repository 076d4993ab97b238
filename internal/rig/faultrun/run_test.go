//go:build linux

package faultrun

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/internal/rig/faultrun/history"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

const (
	clientCount = 3
	// soakFaults is the least that a soak inflicts. It runs whole rounds, each with one fault of every kind.
	soakFaults = 100
)

// A run inflicts faults, one at a time, on an ensemble and its busy clients.
type run struct {
	cluster
	t        *testing.T
	random   *rand.Rand
	recorder *recorder
	clients  []*client
	lastID   int
	round    int

	calms       []history.Calm
	ticketsLeft []string
}

// A client is a worker's process, and its link to each server.
type client struct {
	*process
	id    int
	links []*faultproxy.Proxy
}

func testRandomFaults(t *testing.T, c cluster) {
	rounds, seed := 1, uint64(1)
	if testenv.Soak() {
		rounds, seed = (soakFaults+len(faults)-1)/len(faults), rand.Uint64()
	}
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("ACTORLOCK_SEED"), fmt.Sprint(seed)), 10, 64)
	must(t, err)
	t.Logf("ACTORLOCK_SEED=%d", seed)

	r := &run{cluster: c, t: t, random: rand.New(rand.NewPCG(seed, 0)), recorder: startRecorder(t)}
	defer r.judge() // Even a run that gets stuck has a history worth reading.
	for range clientCount {
		r.addClient()
	}
	for ; r.round < rounds; r.round++ {
		for _, i := range r.random.Perm(len(faults)) {
			victim := r.clients[r.random.IntN(clientCount)]
			t.Logf("%s: %s (client %d holds)", now(), faults[i].name, victim.id)
			faults[i].inflict(r, victim)
			r.heal(faults[i].name)
		}
	}
	r.finish()
}

func (r *run) addClient() {
	c := &client{}
	for _, addr := range r.Addrs() {
		c.links = append(c.links, faultproxy.New(r.t, addr))
	}
	r.startWorker(c)
	r.clients = append(r.clients, c)
}

func (r *run) startWorker(c *client) {
	r.lastID++
	spec := clientSpec{Role: "worker", Service: r.service, Recorder: r.recorder.addr, ID: r.lastID}
	for _, link := range c.links {
		spec.Servers = append(spec.Servers, link.Addr())
	}
	c.id, c.process = spec.ID, startProcess(r.t, spec)
}

// await waits for a state, and ends the run early if a client has failed.
func (r *run) await(what string, holds func() bool) {
	r.t.Helper()
	await(r.t, what, func() bool {
		for _, c := range r.clients {
			if c.hasExited() {
				r.t.Fatalf("client %d ended with %s", c.id, c.cmd.ProcessState)
			}
		}
		return holds()
	})
}

// holdLock returns once a client holds a lock, which it keeps until the fault has healed.
func (r *run) holdLock(c *client) {
	r.recorder.keepNextLease(c.id)
	r.await("the victim to hold a lock", r.recorder.isLeaseKept)
}

// letTimePass gives a fault a length on either side of the session timeout.
func (r *run) letTimePass() {
	time.Sleep(time.Duration(r.random.Int64N(int64(shortTimeout * 5 / 4))))
}

// outlastOrNot keeps a fault up until the victim's lock has passed to another. After the first round it
// sometimes stops sooner, so that healing races the session's expiry.
func (r *run) outlastOrNot() {
	if r.round > 0 && r.random.IntN(2) == 0 {
		r.letTimePass()
		return
	}
	r.await("the victim's lock to pass to another", r.recorder.isKeptLockTakenOver)
}

func (r *run) heal(fault string) {
	calm := history.Calm{After: fault}
	r.Heal()
	for _, c := range r.clients {
		for _, link := range c.links {
			link.Heal()
		}
		calm.Clients = append(calm.Clients, c.id)
	}
	r.recorder.keepNextLease(0)

	calm.From = now()
	defer func() {
		calm.To = now()
		r.calms = append(r.calms, calm)
	}()
	r.await("progress", func() bool { return r.recorder.allServedSince(calm.From, calm.Clients) })
	r.Leader(r.t)
}

// finish looks for tickets once the clients are idle, before closing their sessions would sweep them away.
func (r *run) finish() {
	for _, c := range r.clients {
		c.cue(r.t)
		hear[string](r.t, c.process)
	}
	inspector := r.manager(r.t, r.Addrs(), longTimeout)
	testenv.Eventually(func() bool {
		r.ticketsLeft = nil
		for _, name := range lockNames {
			for _, ticket := range inspect(r.t, inspector, name) {
				r.ticketsLeft = append(r.ticketsLeft, fmt.Sprintf("%+v", ticket))
			}
		}
		return r.ticketsLeft == nil
	})
	for _, c := range r.clients {
		c.finish(r.t)
	}
}

func (r *run) judge() {
	h := r.recorder.history()
	h.Calms, h.TicketsLeft = r.calms, r.ticketsLeft
	violations := history.Check(h)
	for _, violation := range violations[:min(len(violations), 10)] {
		r.t.Error(violation)
	}

	lapsed := count(h.Leases, func(l history.Lease) bool { return l.Released == 0 || l.Certain < l.Released })
	updates := count(h.Accesses, func(a history.Access) bool { return a.Wrote != 0 })
	refusals := count(h.Accesses, func(a history.Access) bool { return a.Refused })
	var slowest time.Duration
	for _, calm := range h.Calms {
		slowest = max(slowest, calm.To-calm.From)
	}
	r.t.Logf("%d faults, %d leases (%d lost), %d updates, %d stale calls refused, slowest recovery %s, %d violations",
		len(h.Calms), len(h.Leases), lapsed, updates, refusals, slowest.Round(time.Millisecond), len(violations))
	if !r.t.Failed() && (lapsed == 0 || refusals == 0 || updates == 0) {
		r.t.Error("the run proves nothing unless it has updates, lost leases and refusals")
	}
}

func count[T any](items []T, matches func(T) bool) int {
	return len(items) - len(slices.DeleteFunc(slices.Clone(items), matches))
}
