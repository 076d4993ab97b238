package zkbackend

import (
	"slices"
	"strings"
	"testing"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/drive"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

func TestWatchOutlastsChangesOfData(t *testing.T) {
	t.Parallel()
	d, wire, config := tapped(t)
	client, key := plainClient(t, config.Servers[0]), d.MustCreate("a").Key
	gone := d.StartWatch(key)
	for range 3 {
		testenv.Until(t, "the watch is set", func() bool { return slices.Contains(opcodes(wire.take(key)), opSetWatches) })
		d.listing("a", backend.Plain) // its reply follows the watch's
		_, err := client.Set(key, nil, -1)
		must(t, err)
	}
	if d.listing("a", backend.Plain); !gone.Pending() {
		t.Fatalf("a change of data reported %v", gone.Err)
	}
	must(t, client.Delete(key, -1))
	must(t, gone.Wait().Err)
}

// Watches share a request only if no mark can lie between their zxids.
func TestMarkIsSeenAmongLaterTickets(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	proxy := newProxy(t, config)
	d := open(t, via(config, proxy.Addr()))
	loseCreateReply(d, proxy, plainClient(t, config.Servers[0]), "adopted")
	keys := []string{d.MustCreate("early").Key, d.MustCreate("marked").Key, d.listing("adopted", backend.Plain).Tickets[0].Key}
	d.StartMark(keys[1]).Expect(nil)
	keys = append(keys, d.MustCreate("late").Key)

	proxy.Cut()
	d.Reach(backend.Interrupted)
	watches := startMany(len(keys), func(i int) *drive.Call { return d.StartWatchOwn(keys[i]) })
	proxy.Heal()
	watches[1].Expect(backend.ErrMarked)
	reconnect(d, proxy)
	for _, i := range []int{0, 2, 3} {
		if d.listing("early", backend.Plain); !watches[i].Pending() {
			t.Fatalf("%v reported %v", watches[i], watches[i].Err)
		}
		d.StartMark(keys[i]).Expect(nil)
		watches[i].Expect(backend.ErrMarked)
	}
}

func TestOnlyAWatchOnThisConnectionVouches(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	config.TokenOffset = 1 << 40
	proxy := newProxy(t, config)
	d := open(t, via(config, proxy.Addr()))
	key := d.MustCreate("a").Key
	position := d.MustCreate("b").Position
	if d.Outlived(key, position) {
		t.Fatal("it vouches with no watch")
	}
	d.StartWatchOwn(key)
	testenv.Until(t, "it vouches", func() bool { return d.Outlived(key, position) })
	proxy.Cut()
	if d.Reach(backend.Interrupted); d.Outlived(key, position) {
		t.Fatal("it vouches with no connection")
	}
	proxy.Heal()
	testenv.Until(t, "it vouches again", func() bool { return d.Outlived(key, position) })
}

func TestWatchOnAMissingTicketLeavesNoneOnTheServer(t *testing.T) {
	t.Parallel()
	d := open(t, configFor(sharedServer(t).Addr()))
	key := d.cycle("a").Key
	d.StartWatch(key).Expect(nil)
	d.StartWatchOwn(key).Expect(nil)
	if watches, err := sharedServer(t).Command("wchp"); err != nil || strings.Contains(watches, key) {
		t.Errorf("the server has a watch on %s, or %v", key, err)
	}
}
