//go:build linux

package faultrun

import (
	"maps"
	"net"
	"net/rpc"
	"slices"
	"sync"
	"testing"

	"github.com/actorlock/actorlock/internal/rig/faultrun/history"
	"github.com/actorlock/actorlock/internal/rig/testserver"
)

// A recorder is the store that workers write to, and the keeper of their history. Its exported methods
// are their remote calls.
type recorder struct {
	addr string

	mu       sync.Mutex
	counters map[string]int64
	fences   map[string]int64
	accesses []history.Access
	leases   map[leaseKey]history.Lease
	// The latest valid grants.
	byClient map[int]history.Lease
	byLock   map[string]history.Lease
	// Most holds are far shorter than a fault, so one client at a time is made to keep a lease.
	wantedClient   int
	wantedFunction bool
	kept           leaseKey
}

type leaseKey struct {
	client  int
	lock    string
	token   int64
	granted history.Time
}

func startRecorder(t *testing.T) *recorder {
	r := &recorder{
		counters: map[string]int64{},
		fences:   map[string]int64{},
		leases:   map[leaseKey]history.Lease{},
		byClient: map[int]history.Lease{},
		byLock:   map[string]history.Lease{},
	}
	for _, name := range lockNames {
		r.counters[name] = 0
	}
	server := rpc.NewServer()
	must(t, server.RegisterName("recorder", r))
	r.addr = testserver.Listen(t, func(conn *net.TCPConn) { server.ServeConn(conn) })
	return r
}

// Access reads a lock's counter, or writes it if access.Wrote is set. It refuses a token below one it has seen.
func (r *recorder) Access(access history.Access, counter *int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	access.At = now()
	if access.Token < r.fences[access.Lock] {
		access.Refused, access.Wrote = true, 0
	} else {
		r.fences[access.Lock] = access.Token
	}
	if access.Wrote != 0 {
		r.counters[access.Lock] = access.Wrote
	}
	*counter = r.counters[access.Lock]
	r.accesses = append(r.accesses, access)
	return nil
}

// Note records the latest that is known of a lease, and tells its holder whether to keep it.
func (r *recorder) Note(lease history.Lease, keep *bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := leaseKey{lease.Client, lease.Lock, lease.Token, lease.Granted}
	if _, known := r.leases[key]; !known && lease.WasValid() {
		if lease.Granted > r.byClient[lease.Client].Granted {
			r.byClient[lease.Client] = lease
		}
		if lease.Granted > r.byLock[lease.Lock].Granted {
			r.byLock[lease.Lock] = lease
		}
		if lease.Client == r.wantedClient && !lease.Shared && (lease.Function || !r.wantedFunction) {
			r.wantedClient, r.kept = 0, key
		}
	}
	r.leases[key] = lease
	*keep = key == r.kept
	return nil
}

// keepNextLease makes a client keep its next exclusive lease, or the next that a function holds.
// With 0 it only lets the kept lease go.
func (r *recorder) keepNextLease(client int, function bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wantedClient, r.wantedFunction, r.kept = client, function, leaseKey{}
}

// keptLock returns the name of the kept lease's lock, or "".
func (r *recorder) keptLock() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.kept.lock
}

func (r *recorder) isKeptLockTakenOver() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byLock[r.kept.lock].Granted > r.kept.granted
}

func (r *recorder) allServedSince(since history.Time, clients []int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !slices.ContainsFunc(clients, func(client int) bool { return r.byClient[client].Granted < since }) &&
		!slices.ContainsFunc(lockNames, func(name string) bool { return r.byLock[name].Granted < since })
}

func (r *recorder) history() history.History {
	r.mu.Lock()
	defer r.mu.Unlock()
	return history.History{
		Leases:   slices.Collect(maps.Values(r.leases)),
		Accesses: slices.Clone(r.accesses),
		Counters: maps.Clone(r.counters),
	}
}
