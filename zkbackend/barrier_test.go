package zkbackend

import (
	"slices"
	"strconv"
	"testing"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

func TestCurrentListingsShareABarrier(t *testing.T) {
	t.Parallel()
	const locks = 1280
	d, wire, _ := tapped(t)
	results := make(chan error, locks)
	for i := range locks {
		d.List(strconv.Itoa(i), backend.Current, func(_ backend.Queue, err error) { results <- err })
	}
	for range locks {
		must(t, testenv.Receive(t, results))
	}
	writes := len(slices.DeleteFunc(opcodes(wire.take("")), func(code int32) bool { return code != opMulti }))
	if writes == 0 || writes > locks/2 {
		t.Errorf("%d listings took %d writes", locks, writes)
	}
}

func TestCurrentListingJoinsNoEarlierBarrier(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	proxy := newProxy(t, config)
	wire := newTap(t, proxy.Addr())
	d := open(t, via(config, wire.addr))
	d.Reach(backend.Live)

	results := make(chan error, 2)
	proxy.SilenceReplies()
	for _, name := range []string{"first", "second"} {
		d.List(name, backend.Current, func(_ backend.Queue, err error) { results <- err })
		var sent []frame
		testenv.Until(t, "the listing is sent", func() bool {
			sent = append(sent, wire.take("")...)
			return slices.Contains(opcodes(sent), opChildren)
		})
		if codes := opcodes(sent); !slices.Contains(codes[:slices.Index(codes, opChildren)], opMulti) {
			t.Errorf("the %s listing sent %v", name, codes)
		}
	}
	proxy.Heal()
	for range 2 {
		must(t, testenv.Receive(t, results))
	}
}
