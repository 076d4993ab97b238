package etcdbackend

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/actorlock/actorlock/backend"
)

func TestMutexThatCannotSeeOurTickets(t *testing.T) {
	parallel(t)
	etcd := admin(t, shared.Addr(), nil)
	for _, c := range []struct{ mutex, lock string }{
		{"orders/42", "orders/42"}, {"orders/42/", "orders/42"}, {"a/", "a"}, {"a//", "a"}, {"a/", "a/"}, {"50%", "50%"}, {"a%2Fb", "a%2Fb"},
	} {
		config := at(shared.Addr())
		ours, mutex := open(t, config), newMutex(t, etcd, config.Root+"/"+c.mutex)
		earlier := ours.create(c.lock)
		check(t, mutex.TryLock(t.Context()))
		wantLasting(t, ours.startCreate(c.lock, nil).Wait().Err, mutex.Key(), "IgnoreMutexes", "ignore_mutexes")
		wantLasting(t, ours.StartList(c.lock, backend.Plain).Wait().Err, mutex.Key())
		if left := ours.StartList(c.lock, backend.Inspection).Expect(nil).Tickets; len(left) != 1 || left[0].Key != earlier {
			t.Fatalf("%+v: the queue has %v, want only %q", c, left, earlier)
		}

		config.IgnoreMutexes = true
		migrating := open(t, config)
		migrating.MustDelete(migrating.create(c.lock))
		check(t, mutex.Unlock(t.Context()))
		ours.WantQueue(c.lock, earlier, ours.create(c.lock))
	}
}

func TestMutexOfAnotherNameIsNoConflict(t *testing.T) {
	parallel(t)
	config, etcd := at(shared.Addr()), admin(t, shared.Addr(), nil)
	for _, name := range []string{"orders", "orders/4", "orders/42/1", "orders/420", "a/b"} {
		check(t, newMutex(t, etcd, config.Root+"/"+name).TryLock(t.Context()))
	}
	did(t)(etcd.Put(t.Context(), config.Root+"/orders/42/0", "no lease"))
	c := open(t, config)
	for _, lock := range []string{"orders/42", "a", "orders/"} {
		c.WantQueue(lock, c.create(lock))
	}
}

func TestLostCreateIsNotGrantedBesideAMutex(t *testing.T) {
	parallel(t)
	config := at(shared.Addr())
	c := open(t, config)
	check(t, newMutex(t, admin(t, shared.Addr(), nil), config.Root+"/a/b").TryLock(t.Context()))
	c.timeOut(c.intercept(), "a/b")()
	c.StartList("a/b", backend.Plain).Expect(backend.ErrUnavailable)
	c.WantQueue("a/b")
}

// The delete that got no answer may still land, under a holder.
func TestTicketThatWasBeingWithdrawnIsNeverListed(t *testing.T) {
	parallel(t)
	config := at(shared.Addr())
	c, mutex := open(t, config), newMutex(t, admin(t, shared.Addr(), nil), config.Root+"/a/b")
	check(t, mutex.TryLock(t.Context()))
	kv := c.intercept()
	kv.onNext(func(*pb.TxnRequest) error {
		kv.onNext(func(*pb.TxnRequest) error { return rpctypes.ErrGRPCTimeout })
		return nil
	})
	c.startCreate("a/b", nil).Expect(backend.ErrUnknown)
	check(t, mutex.Unlock(t.Context()))
	c.StartList("a/b", backend.Plain).Expect(backend.ErrUnavailable)
	c.WantQueue("a/b")
	c.wantNoSlots()
}
