package etcdbackend

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

func (c client) wantNoSlots() {
	c.t.Helper()
	c.slots.mu.Lock()
	defer c.slots.mu.Unlock()
	if c.slots.taken.Len() > 0 || c.slots.count != 0 {
		c.t.Fatalf("with no tickets, the session remembers %v", c.slots.taken)
	}
}

// A listing walks over every key that was deleted since the last compaction, so new keys would slow it for ever.
func TestKeysFollowTheTicketsInUse(t *testing.T) {
	parallel(t)
	c := open(t, at(shared.Addr()))
	keys := map[string]bool{}
	previous := c.create("a")
	for range 20 {
		next := c.create("a")
		check(t, c.delete(previous))
		key, _ := splitTicket(next)
		keys[key], previous = true, next
	}
	check(t, c.delete(previous))
	if len(keys) != 2 {
		t.Fatalf("two tickets at a time took %d keys", len(keys))
	}
	c.wantNoSlots()
}

func TestBrokenTicketsFreeTheirSlots(t *testing.T) {
	parallel(t)
	config := at(shared.Addr())
	c, breaker := open(t, config), open(t, config)
	listed, watched := c.create("listed"), c.create("watched")
	gone := c.watch(watched)
	c.wantQueue("watched", watched)
	check(t, breaker.delete(listed))
	check(t, breaker.delete(watched))
	c.wantQueue("listed")
	check(t, testenv.Receive(t, gone))
	c.wantNoSlots()
}

func TestOldTicketIsNotTheNextWithItsKey(t *testing.T) {
	parallel(t)
	c := open(t, at(shared.Addr()))
	old := lastKey(t, testenv.Receive(t, c.startCreate("a", make([]byte, backend.MaxPayload))))
	check(t, c.delete(old))
	next := c.create("a")
	check(t, testenv.Receive(t, c.watch(old)))
	wantErr(t, c.delete(old), backend.ErrGone)
	key, created := splitTicket(next)
	c.slots.free(key, created) // a wrong guess
	last := c.create("a")
	c.wantQueue("a", next, last)
}

func TestWatchIgnoresTheDeleteOfAnEarlierTicket(t *testing.T) {
	fired := false
	s := &session{}
	s.watches.byID.Put(1, &watch{ticket: "key@7", request: &pb.WatchCreateRequest{}, done: func(error) { fired = true }})
	for _, revision := range []int64{6, 8} { // a member that lags sends both
		s.watchFired(&pb.WatchResponse{WatchId: 1, Events: []*mvccpb.Event{{Kv: &mvccpb.KeyValue{ModRevision: revision}}}})
		if fired != (revision > 7) {
			t.Fatalf("after a delete at revision %d, fired is %v", revision, fired)
		}
	}
}

// The caller deletes no ticket that a listing has shown to be gone, and a create's listing may be the only one.
func TestCreateFreesTheSlotOfABrokenTicket(t *testing.T) {
	parallel(t)
	config := at(shared.Addr())
	c := open(t, config)
	check(t, open(t, config).delete(c.create("a")))
	check(t, c.delete(c.create("a")))
	c.wantNoSlots()
}

func TestOldNewsFreesNoSlot(t *testing.T) {
	var s slots
	key, _ := s.take("a/", "n")
	s.keepOnly("a/", result{revision: 6})
	s.filled(key, 7)
	s.keepOnly("a/", result{revision: 6})
	s.free(key, 5)
	if s.count != 1 {
		t.Fatalf("%d slots are in use, want the one that was filled at revision 7", s.count)
	}
}
