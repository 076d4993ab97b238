//go:build linux

package faultrun

import (
	"context"
	"reflect"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/etcdbackend"
	"github.com/actorlock/actorlock/internal/rig/ensemble"
	"github.com/actorlock/actorlock/internal/rig/faultrun/history"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/zkbackend"
)

// ZooKeeper and etcd both run as three servers with a leader, and share their tests and faults.
func init() {
	services["zookeeper"] = service{
		start: func(t testing.TB) deployment { return ensemble.ZooKeeper(t) },
		backend: func(addrs []string, timeout time.Duration) (backend.Backend, error) {
			return zkbackend.New(zkbackend.Config{Servers: addrs, SessionTimeout: timeout})
		},
		tests:  quorumTests,
		faults: append([]fault{{"freeze the leader", freezeLeader}}, quorumFaults...),
	}
	services["etcd"] = service{
		start: func(t testing.TB) deployment { return ensemble.Etcd(t) },
		backend: func(addrs []string, timeout time.Duration) (backend.Backend, error) {
			return etcdbackend.New(etcdbackend.Config{Endpoints: addrs, SessionTimeout: timeout})
		},
		tests:  quorumTests,
		faults: append([]fault{{"freeze the leader", freezeEtcdLeader}}, quorumFaults...),
	}
}

func (c cluster) ensemble() *ensemble.Ensemble { return c.deployment.(*ensemble.Ensemble) }

var quorumTests = []test{
	{"HolderOnCutOffFollower", testHolderOnCutOffFollower},
	{"HolderOnIsolatedLeader", testHolderOnIsolatedLeader},
	{"ElectionsKeepLeasesAndPlaces", testElectionsKeepLeasesAndPlaces},
}

func testHolderOnCutOffFollower(t *testing.T, c cluster) {
	testStrandedHolder(t, c, "follower", (c.Leader(t)+1)%ensemble.Size)
}

func testHolderOnIsolatedLeader(t *testing.T, c cluster) {
	testStrandedHolder(t, c, "leader", c.Leader(t))
}

func testStrandedHolder(t *testing.T, c cluster, name string, server int) {
	holder := c.manager(t, c.Addrs()[server:server+1], shortTimeout)
	rival := c.manager(t, slices.Delete(c.Addrs(), server, server+1), longTimeout)
	held := granted(t, request(t, holder, name))
	rivalsRequest := request(t, rival, name)
	awaitTickets(t, rival, name, 2)
	// The first deadline rests on the session's opening. It is the renewals that a stranded server could fake.
	awaitRenewal(t, held.lease, held.lease.Deadline())

	defer c.Heal()
	c.ensemble().Depose(server)
	await(t, "the rival's grant", func() bool {
		_ = observe(held.lease, &held.record)
		return len(rivalsRequest) > 0
	})
	if err := context.Cause(held.lease.Context()); !errors.Is(err, lock.ErrLost) {
		t.Errorf("after the rival's grant, the holder's context has %v", err)
	}
	successor := granted(t, rivalsRequest)
	wantSuccession(t, held.record, successor.record)
	t.Logf("the lease ended %s before the rival's grant; its server still claims a quorum: %t",
		successor.record.Granted-held.record.End(), c.ensemble().Serves(server))
}

func testElectionsKeepLeasesAndPlaces(t *testing.T, c cluster) {
	const name = "elections"
	holder := c.manager(t, c.Addrs(), longTimeout)
	held := granted(t, request(t, holder, name))
	managers := []*lock.Manager{holder}
	var waiters []chan outcome
	for range 2 {
		m := c.manager(t, c.Addrs(), longTimeout)
		managers, waiters = append(managers, m), append(waiters, request(t, m, name))
		awaitTickets(t, holder, name, len(managers))
	}
	before := inspect(t, holder, name)

	leader, firstDeadline := c.Leader(t), held.lease.Deadline()
	for i := range ensemble.Size {
		server := c.ensemble().Servers[(leader+i)%ensemble.Size]
		server.Kill()
		for _, m := range managers {
			if after := inspect(t, m, name); !reflect.DeepEqual(before, after) {
				t.Fatalf("the queue went from %+v to %+v", before, after)
			}
		}
		must(t, server.Restart())
		c.Leader(t)
	}
	awaitRenewal(t, held.lease, firstDeadline)

	for _, waiter := range waiters {
		held.release(t)
		next := granted(t, waiter)
		wantSuccession(t, held.record, next.record)
		held = next
	}
}

var quorumFaults = []fault{
	{"kill the leader", func(r *run, victim *client) {
		leader := r.ensemble().Servers[r.Leader(r.t)]
		r.holdLock(victim)
		leader.Kill()
		r.letTimePass()
		must(r.t, leader.Restart())
	}},
	{"isolate the leader", func(r *run, victim *client) {
		r.strand(victim, r.Leader(r.t))
	}},
	{"cut a follower off", func(r *run, victim *client) {
		r.strand(victim, r.anyFollower())
	}},
	{"restart the servers in turn", func(r *run, victim *client) {
		r.holdLock(victim)
		for _, i := range r.random.Perm(ensemble.Size) {
			must(r.t, r.ensemble().Servers[i].Restart())
			r.Leader(r.t)
		}
	}},
	{"freeze a follower", func(r *run, victim *client) {
		follower := r.anyFollower()
		r.holdLock(victim)
		r.freeze(follower, r.letTimePass)
	}},
}

// freezeLeader outlasts an election and every session. It returns once the old leader follows, or leads again.
func freezeLeader(r *run, victim *client) {
	leader := r.Leader(r.t)
	r.holdLock(victim)
	r.freeze(leader, func() { time.Sleep(shortTimeout + 2*time.Second) })
	r.Leader(r.t)
}

// freezeEtcdLeader allows for a bug of the server. When it resumes it may revoke leases that its successor has renewed.
func freezeEtcdLeader(r *run, victim *client) {
	from := now() + shortTimeout
	defer func() {
		r.evictions = append(r.evictions, history.Eviction{From: from, To: now(), Notice: time.Second})
	}()
	freezeLeader(r, victim)
	time.Sleep(shortTimeout) // until the deadlines of those leases have passed
}

func (r *run) freeze(server int, wait func()) {
	pid := r.ensemble().Servers[server].PID()
	must(r.t, syscall.Kill(pid, syscall.SIGSTOP))
	wait()
	must(r.t, syscall.Kill(pid, syscall.SIGCONT))
}

func (r *run) anyFollower() int {
	return (r.Leader(r.t) + 1 + r.random.IntN(ensemble.Size-1)) % ensemble.Size
}

// strand leaves a client with one server, and that server with no peers.
func (r *run) strand(victim *client, server int) {
	for i, link := range victim.links {
		if i != server {
			link.Cut()
		}
	}
	r.holdLock(victim)
	if r.random.IntN(2) == 0 {
		r.ensemble().Isolate(server)
	} else {
		r.ensemble().Depose(server)
	}
	r.outlastOrNot()
}
