package graintest

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/cluster"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/actorlock/actorlock/grain"
	"github.com/actorlock/actorlock/internal/rig/teststore"
	"github.com/actorlock/actorlock/lock"
)

const accounts = 30

// A bank is a store with no tokens, and the books that show whether it lost an update.
type bank struct {
	mu                sync.Mutex
	balances          map[string]int
	working           map[string]*account
	deposits          int
	secondActivations int
}

// An account reads its balance once, and writes it after each deposit.
type account struct {
	bank    *bank
	name    string
	balance int
	lease   *lock.Lease
}

func (a *account) Receive(c actor.Context) {
	if _, stopped := c.Message().(*actor.Stopped); stopped {
		time.Sleep(20 * time.Millisecond) // meanwhile the ticket and the placement both name a PID that is gone
	}
	b := a.bank
	b.mu.Lock()
	defer b.mu.Unlock()
	switch message := c.Message().(type) {
	case *cluster.ClusterInit:
		a.name, a.lease = message.Identity.Identity, lock.LeaseOf(c)
		if other := b.working[a.name]; other != nil && (other.lease == nil || other.lease.Err() == nil) {
			b.secondActivations++
		}
		a.balance, b.working[a.name] = b.balances[a.name], a
	case *emptypb.Empty:
		a.balance++
		b.balances[a.name] = a.balance
		b.deposits++
		c.Respond(message)
	case *actor.Stopped:
		if b.working[a.name] == a {
			delete(b.working, a.name)
		}
	}
}

func openBank(t *testing.T, store teststore.Store, guard func(*lock.Manager) []actor.PropsOption) (*bank, []*node) {
	b := &bank{balances: map[string]int{}, working: map[string]*account{}}
	return b, startNodes(t, store, 3, func(m *lock.Manager) []*cluster.Kind {
		return []*cluster.Kind{cluster.NewKind("account", actor.PropsFromProducer(func() actor.Actor { return &account{bank: b} }, guard(m)...))}
	})
}

// depositDuring has each caller pay into every account, while an event happens and once more after it.
// Every call must succeed, with the cluster's usual three tries.
func depositDuring(t *testing.T, event func(), callers ...*node) {
	t.Helper()
	var calls errgroup.Group
	over := make(chan struct{})
	for _, n := range callers {
		for i := range accounts {
			calls.Go(func() error {
				for last := false; !last; time.Sleep(10 * time.Millisecond) {
					select {
					case <-over:
						last = true
					default:
					}
					if _, err := n.Request(fmt.Sprint(i*7919), "account", &emptypb.Empty{}); err != nil {
						return fmt.Errorf("account %d: %w", i, err)
					}
				}
				return nil
			})
		}
	}
	event()
	close(over)
	must(t, calls.Wait())
}

func (b *bank) audit() (secondActivations, lostUpdates int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	lostUpdates = b.deposits
	for _, balance := range b.balances {
		lostUpdates -= balance
	}
	return b.secondActivations, lostUpdates
}

func joinAndSplit(t *testing.T, a, b, c *node) {
	together(a, b)
	depositDuring(t, func() {}, a, b)
	depositDuring(t, func() { together(a, b, c) }, a, b)
	depositDuring(t, func() { together(a); together(b, c) }, a, b, c)
	depositDuring(t, func() {}, a, b, c)
	depositDuring(t, func() { together(a, b, c) }, a, b, c)
}

func guardedAccounts(t *testing.T, store teststore.Store) func() {
	books, nodes := openBank(t, store, func(m *lock.Manager) []actor.PropsOption { return []actor.PropsOption{grain.Guard(m)} })
	a, b, c := nodes[0], nodes[1], nodes[2]
	return func() {
		joinAndSplit(t, a, b, c)
		depositDuring(t, func() {
			must(t, b.manager.Drain(patient(t)))
			together(a, c)
		}, a, c)
		c.kill()
		together(a)
		depositDuring(t, func() {}, a)

		second, lost := books.audit()
		t.Logf("%d deposits", books.deposits)
		equal(t, "second activations", second, 0)
		equal(t, "lost updates", lost, 0)
	}
}

func unguardedAccounts(t *testing.T, store teststore.Store) func() {
	books, nodes := openBank(t, store, func(*lock.Manager) []actor.PropsOption { return nil })
	return func() {
		a, b, c := nodes[0], nodes[1], nodes[2]
		together(a, b, c)
		depositDuring(t, func() {}, a, b, c)
		depositDuring(t, func() { together(a); together(b, c) }, a, b, c)
		depositDuring(t, func() {}, a, b, c)
		second, lost := books.audit()
		t.Logf("%d second activations, and %d of %d deposits lost", second, lost, books.deposits)
		if second == 0 || lost == 0 {
			t.Error("the views split and no harm was found, so the test of the guard shows nothing")
		}
	}
}
