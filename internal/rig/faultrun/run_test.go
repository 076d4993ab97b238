//go:build linux

package faultrun

import (
	"fmt"
	"math/rand/v2"
	"slices"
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
	evictions   []history.Eviction
	ticketsLeft []string
}

// A client is a worker's process, and its link to each server.
type client struct {
	*process
	id    int
	links []*faultproxy.Proxy
}

func testRandomFaults(t *testing.T, c cluster) {
	rounds, faults := 1, slices.Concat(clientFaults, services[c.service].faults)
	if testenv.Soak() {
		rounds = (soakFaults + len(faults) - 1) / len(faults)
	}
	r := &run{cluster: c, t: t, random: rand.New(rand.NewPCG(testenv.Seed(t), 0)), recorder: startRecorder(t)}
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

// newLinks returns a proxy for each server.
func (c cluster) newLinks(t *testing.T) (links []*faultproxy.Proxy) {
	for _, addr := range c.Addrs() {
		links = append(links, faultproxy.New(t, addr))
	}
	return links
}

func addrsOf(links []*faultproxy.Proxy) (addrs []string) {
	for _, link := range links {
		addrs = append(addrs, link.Addr())
	}
	return addrs
}

func (r *run) addClient() {
	c := &client{links: r.newLinks(r.t)}
	r.startWorker(c)
	r.clients = append(r.clients, c)
}

func (r *run) startWorker(c *client) {
	r.lastID++
	spec := clientSpec{Role: "worker", Service: r.service, Servers: addrsOf(c.links), Recorder: r.recorder.addr, ID: r.lastID}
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
func (r *run) holdLock(c *client) { r.hold(c, false) }

func (r *run) hold(c *client, inFunction bool) {
	r.recorder.keepNextLease(c.id, inFunction)
	r.await("the victim to hold a lock", func() bool { return r.recorder.keptLock() != "" })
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
			link.SetBandwidth(0)
			link.Delay(0)
		}
		calm.Clients = append(calm.Clients, c.id)
	}
	r.recorder.keepNextLease(0, false)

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
	h.Calms, h.Evictions, h.TicketsLeft = r.calms, r.evictions, r.ticketsLeft
	violations := history.Check(h)
	for _, violation := range violations[:min(len(violations), 10)] {
		r.t.Error(violation)
	}

	lapsed := count(h.Leases, func(l history.Lease) bool { return l.Released == 0 || l.Certain < l.Released })
	updates := count(h.Accesses, func(a history.Access) bool { return a.Wrote != 0 })
	refusals := count(h.Accesses, func(a history.Access) bool { return a.Refused })
	works := count(h.Leases, func(l history.Lease) bool { return l.Kept })
	var slowest time.Duration
	for _, calm := range h.Calms {
		slowest = max(slowest, calm.To-calm.From)
	}
	r.t.Logf("%d faults, %d leases (%d lost), %d functions that kept their lock, %d updates, %d stale calls refused, slowest recovery %s, %d violations",
		len(h.Calms), len(h.Leases), lapsed, works, updates, refusals, slowest.Round(time.Millisecond), len(violations))
	if !r.t.Failed() && (lapsed == 0 || refusals == 0 || updates == 0 || works == 0) {
		r.t.Error("the run proves nothing unless it has functions, updates, lost leases and refusals")
	}
}

func count[T any](items []T, matches func(T) bool) int {
	return len(items) - len(slices.DeleteFunc(slices.Clone(items), matches))
}
