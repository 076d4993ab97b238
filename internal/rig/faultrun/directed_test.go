//go:build linux

package faultrun

import (
	"context"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/rig/faultrun/history"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/lock"
)

// longTimeout is the session timeout of clients that must keep their sessions. An election takes far less than a third of it.
const longTimeout = 45 * time.Second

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
