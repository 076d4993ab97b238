package zkbackend

import (
	"slices"
	"testing"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

func TestWatchOutlastsChangesOfData(t *testing.T) {
	t.Parallel()
	d, wire, config := tapped(t)
	client, key := plainClient(t, config.Servers[0]), d.create("a").key
	gone := d.watch(key)
	for range 3 {
		testenv.Until(t, "the watch is set", func() bool { return slices.Contains(opcodes(wire.take(key)), opGet) })
		d.listing("a", backend.Plain) // its reply follows the watch's
		_, err := client.Set(key, nil, -1)
		must(t, err)
	}
	if d.listing("a", backend.Plain); len(gone) > 0 {
		t.Fatalf("a change of data reported %v", <-gone)
	}
	must(t, client.Delete(key, -1))
	must(t, testenv.Receive(t, gone))
}
