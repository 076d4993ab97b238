//go:build linux

package faultrun

import (
	"context"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/lock"
)

// testThousandsOfLocks resets a busy manager's connection, so that it must watch every ticket again on a slow link.
// Meanwhile it is handed one lock, and inspects another. None of that may cost it a lease.
func testThousandsOfLocks(t *testing.T, c cluster) {
	locks, large := 2000, 20
	if testenv.Soak() {
		locks, large = 10_000, 200
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*testenv.Patience)
	defer cancel()
	links := c.newLinks(t)
	holder, rival := c.manager(t, addrsOf(links), 10*time.Second), c.manager(t, c.Addrs(), longTimeout)
	for _, link := range links {
		link.SetBandwidth(10_000_000)
		link.Delay(20 * time.Millisecond)
	}

	leases := make([]*lock.Lease, locks)
	var acquires errgroup.Group
	acquires.SetLimit(1000)
	for i := range leases {
		var options []lock.RequestOption
		if i < large {
			options = append(options, lock.WithData(largeData))
		}
		acquires.Go(func() (err error) {
			leases[i], err = holder.Acquire(ctx, fmt.Sprint("many/", i), options...)
			return err
		})
	}
	must(t, acquires.Wait())
	const name = "handed over"
	held := granted(t, request(t, rival, name))
	waiter := request(t, holder, name)
	awaitTickets(t, rival, name, 2)

	for _, link := range links {
		link.Drop()
	}
	held.release(t)
	next := granted(t, waiter)
	wantSuccession(t, held.record, next.record)
	t.Logf("with %d locks, the hand-off after a reset took %v", locks, (next.record.Granted - held.record.Released).Round(time.Millisecond))
	if tickets := inspect(t, holder, "many/0"); len(tickets) != 1 || len(tickets[0].Data) != len(largeData) {
		t.Errorf("a large ticket is listed as %.200v", tickets)
	}

	// The news can come only through a watch that was set again.
	evicted := leases[locks-1]
	must(t, rival.Break(ctx, inspect(t, rival, fmt.Sprint("many/", locks-1))[0]))
	testenv.Receive(t, evicted.Context().Done())
	awaitRenewal(t, leases[0], leases[0].Deadline())
	for _, lease := range leases[:locks-1] {
		must(t, lease.Err())
	}
}
