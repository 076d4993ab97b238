package etcdbackend

import (
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
)

func (c client) wantNoSlots() {
	c.t.Helper()
	c.slots.mu.Lock()
	defer c.slots.mu.Unlock()
	if c.slots.byQueue.Len() > 0 || c.slots.count != 0 {
		c.t.Fatalf("with no tickets, the session remembers %v", c.slots.byQueue)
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
		c.MustDelete(previous)
		key, _ := splitTicket(next)
		keys[key], previous = true, next
	}
	c.MustDelete(previous)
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
	gone := c.StartWatch(watched)
	c.WantQueue("watched", watched)
	breaker.MustDelete(listed)
	breaker.MustDelete(watched)
	c.WantQueue("listed")
	gone.Expect(nil)
	c.wantNoSlots()
}

func TestOldTicketIsNotTheNextWithItsKey(t *testing.T) {
	parallel(t)
	c := open(t, at(shared.Addr()))
	old := c.startCreate("a", make([]byte, backend.MaxPayload)).Expect(nil).Key
	c.MustDelete(old)
	next := c.create("a")
	c.StartWatch(old).Expect(nil)
	c.StartDelete(old).Expect(backend.ErrGone)
	key, created := splitTicket(next)
	c.slots.free(key, created) // a wrong guess
	last := c.create("a")
	c.WantQueue("a", next, last)
}

func TestWatchIgnoresTheDeleteOfAnEarlierTicket(t *testing.T) {
	fired := false
	watches := backendkit.NewWatches[int64, *target](backendkit.NewLife(func() {}), nil)
	w := watches.Add(1, &target{key: "key", revision: 7}, func(error) { fired = true })
	for _, revision := range []int64{6, 8} { // a member that lags sends both
		new(session).fired(w, []*mvccpb.Event{{Kv: &mvccpb.KeyValue{ModRevision: revision}}})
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
	open(t, config).MustDelete(c.create("a"))
	c.MustDelete(c.create("a"))
	c.wantNoSlots()
}

func TestOldNewsFreesNoSlot(t *testing.T) {
	const key = "a/v1.exclusive.beef.0"
	s := slots{infix: ".beef."}
	_, _, err := s.take("a/", maxTickets)
	check(t, err)
	s.keepOnly("a/", nil, 6)
	s.filled(key, 7)
	s.keepOnly("a/", nil, 6)
	s.free(key, 5)
	s.free("a/v1.exclusive.cafe.0", 9)
	if s.count != 1 {
		t.Fatalf("%d slots are in use, want the one that was filled at revision 7", s.count)
	}
}
