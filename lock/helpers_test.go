package lock_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/teststore"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

const (
	// longSession never runs out in a test, and shortSession is for those that wait for that.
	longSession  = 30 * time.Second
	shortSession = 3 * time.Second
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(stoppingServers{m})
}

type stoppingServers struct{ *testing.M }

func (s stoppingServers) Run() int {
	defer teststore.StopServers()
	return s.M.Run()
}

// onFake runs a test in a bubble, and then demands that the fake is left empty.
func onFake(t *testing.T, test func(*testing.T, *memfake.Fake), options ...memfake.Option) {
	synctest.Test(t, func(t *testing.T) {
		fake := memfake.New(options...)
		t.Cleanup(func() {
			time.Sleep(time.Minute) // for the sessions that were closed while cut off
			if left := fake.Counts(); left != (memfake.Counts{}) {
				t.Errorf("left in the store: %+v", left)
			}
		})
		test(t, fake)
	})
}

func newManager(t *testing.T, b backend.Backend, options ...lock.Option) *lock.Manager {
	t.Helper()
	m, err := lock.New(b, options...)
	must(t, err)
	t.Cleanup(func() { _ = m.Close(context.Background()) })
	return m
}

// connect returns a ready manager that stands for one process.
func connect(t *testing.T, store teststore.Store, timeout time.Duration) (*lock.Manager, teststore.Link) {
	t.Helper()
	b, link := store(timeout)
	m := newManager(t, b)
	must(t, m.Ready(patient(t)))
	return m, link
}

func process(t *testing.T, store teststore.Store) *lock.Manager {
	t.Helper()
	m, _ := connect(t, store, longSession)
	return m
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func patient(t *testing.T) context.Context { return within(t, testenv.Patience) }

func dead() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got error %v, want one that matches %q", err, target)
		}
	}
}

func wantOutage(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, lock.ErrUnavailable) || errors.Is(err, lock.ErrBusy) {
		t.Fatalf("got error %v, want an outage", err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func rising(t *testing.T, leases ...*lock.Lease) {
	t.Helper()
	for i := 1; i < len(leases); i++ {
		if leases[i].Token() <= leases[i-1].Token() {
			t.Fatalf("token %d follows token %d", leases[i].Token(), leases[i-1].Token())
		}
	}
}

func acquire(t *testing.T, m *lock.Manager, name string, options ...lock.RequestOption) *lock.Lease {
	t.Helper()
	lease, err := m.Acquire(patient(t), name, options...)
	must(t, err)
	return lease
}

func release(t *testing.T, lease *lock.Lease) {
	t.Helper()
	must(t, lease.Release(patient(t)))
}

type outcome struct {
	lease *lock.Lease
	err   error
}

// pending is an Acquire on another goroutine.
type pending chan outcome

func begin(ctx context.Context, m *lock.Manager, name string, options ...lock.RequestOption) pending {
	p := make(pending, 1)
	go func() {
		lease, err := m.Acquire(ctx, name, options...)
		p <- outcome{lease, err}
	}()
	return p
}

// enqueue begins an Acquire that must get a ticket of its own, and waits until it has.
func enqueue(t *testing.T, m *lock.Manager, name string, options ...lock.RequestOption) pending {
	t.Helper()
	before := len(inspect(t, m, name))
	p := begin(t.Context(), m, name, options...)
	awaitTickets(t, m, name, before+1)
	return p
}

func (p pending) granted(t *testing.T) *lock.Lease {
	t.Helper()
	result := testenv.Receive(t, p)
	must(t, result.err)
	return result.lease
}

func (p pending) stillWaiting(t *testing.T) {
	t.Helper()
	if len(p) > 0 {
		t.Fatalf("a request that should wait got %+v", <-p)
	}
}

func inspect(t *testing.T, m *lock.Manager, name string) []lock.Ticket {
	t.Helper()
	tickets, err := m.Inspect(patient(t), name)
	must(t, err)
	return tickets
}

func awaitTickets(t *testing.T, m *lock.Manager, name string, count int) (tickets []lock.Ticket) {
	t.Helper()
	if !testenv.Eventually(func() bool {
		tickets = inspect(t, m, name)
		return len(tickets) == count
	}) {
		t.Fatalf("lock %q has tickets %+v, want %d", name, tickets, count)
	}
	return tickets
}

func awaitWaiters(t *testing.T, m *lock.Manager, count int) {
	t.Helper()
	testenv.Until(t, "the requests wait", func() bool { return len(m.Snapshot().Waiters) == count })
}
