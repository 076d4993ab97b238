//go:build linux

package faultrun

import (
	"context"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/rig/ensemble"
	"github.com/actorlock/actorlock/internal/rig/faultrun/history"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/lock"
)

// longTimeout is the session timeout of clients that must keep their sessions. An election takes far less than a third of it.
const longTimeout = 45 * time.Second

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
	c.Shun(server)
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
		successor.record.Granted-held.record.End(), c.Serves(server))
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
		server := c.Servers[(leader+i)%ensemble.Size]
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

// awaitRenewal waits until a lease's deadline has moved past an earlier one, and fails if the lease ends first.
func awaitRenewal(t *testing.T, lease *lock.Lease, deadline time.Time) {
	t.Helper()
	await(t, "a renewal", func() bool {
		must(t, lease.Err())
		return lease.Deadline().After(deadline)
	})
}

// wantSuccession checks that leases of one lock were valid one after the other, with rising tokens.
func wantSuccession(t *testing.T, leases ...history.Lease) {
	t.Helper()
	for i, lease := range leases {
		if !lease.WasValid() || i > 0 && lease.Granted < leases[i-1].Granted {
			t.Errorf("lease %d was never valid, or came out of turn: %+v", i, leases)
		}
	}
	for _, violation := range history.Check(history.History{Leases: leases}) {
		t.Error(violation)
	}
}

// manager returns a manager in the test's own process.
func (c cluster) manager(t *testing.T, addrs []string, timeout time.Duration) *lock.Manager {
	t.Helper()
	m, err := newManager(c.service, addrs, timeout)
	must(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
		defer cancel()
		must(t, unless(m.Close(ctx), lock.ErrUnavailable))
	})
	return m
}

// An outcome is the end of a request.
type outcome struct {
	lease  *lock.Lease
	record history.Lease
	err    error
}

func acquire(ctx context.Context, m *lock.Manager, name string) outcome {
	lease, err := m.Acquire(ctx, name)
	if err != nil {
		return outcome{err: err}
	}
	return outcome{lease: lease, record: describe(name, lease)}
}

// request asks for a lock in the background.
func request(t *testing.T, m *lock.Manager, name string) chan outcome {
	result := make(chan outcome, 1)
	go func() { result <- acquire(t.Context(), m, name) }()
	return result
}

func granted(t *testing.T, request chan outcome) outcome {
	t.Helper()
	await(t, "a grant", func() bool { return len(request) > 0 })
	result := <-request
	must(t, result.err)
	return result
}

func (o *outcome) release(t *testing.T) {
	t.Helper()
	must(t, observe(o.lease, &o.record))
	o.record.Released = now()
	must(t, o.lease.Release(t.Context()))
}

func inspect(t *testing.T, m *lock.Manager, name string) []lock.Ticket {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	tickets, err := m.Inspect(ctx, name)
	must(t, err)
	return tickets
}

func awaitTickets(t *testing.T, m *lock.Manager, name string, want int) {
	t.Helper()
	await(t, "requests to queue", func() bool { return len(inspect(t, m, name)) >= want })
}
