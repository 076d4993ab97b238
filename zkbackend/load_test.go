package zkbackend

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/drive"
	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

const megabit = 1_000_000

// onSlowLink runs a load that takes longer than the timeout, and demands that the deadline never passes.
func onSlowLink(t *testing.T, bitsPerSecond int, prepare func(driver, *faultproxy.Proxy) (load func() []*drive.Call)) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	config.SessionTimeout = 5 * time.Second
	proxy := newProxy(t, config)
	d := open(t, via(config, proxy.Addr()))
	d.MustCreate("kept")
	load := prepare(d, proxy)
	proxy.SetBandwidth(bitsPerSecond)
	for _, call := range load() {
		testenv.Until(t, "the load is over", func() bool {
			if now, status := time.Now(), d.Status(); status.Deadline.Before(now) {
				t.Fatalf("the deadline has passed: %+v", status)
			}
			return !call.Pending()
		})
		call.Expect(nil)
	}
}

func TestOwnTrafficCostsNoLease(t *testing.T) {
	t.Parallel()
	size := 120
	if testenv.Soak() {
		size = 200
	}
	createLarge := func(d driver, n int) []*drive.Call {
		return startMany(n, func(i int) *drive.Call {
			return d.StartCreate(backend.NewTicket{Lock: strconv.Itoa(i), Payload: make([]byte, backend.MaxPayload)})
		})
	}
	t.Run("watching large tickets again", func(t *testing.T) {
		onSlowLink(t, 2*megabit, func(d driver, proxy *faultproxy.Proxy) func() []*drive.Call {
			held := succeeded(createLarge(d, size))
			watches := startMany(size, func(i int) *drive.Call { return d.StartWatchOwn(held[i].Key) })
			return func() []*drive.Call {
				reconnect(d, proxy)
				return append(startMany(size, func(i int) *drive.Call { return d.StartDelete(held[i].Key) }), watches...)
			}
		})
	})
	t.Run("reading large tickets", func(t *testing.T) {
		onSlowLink(t, 10*megabit, func(d driver, _ *faultproxy.Proxy) func() []*drive.Call {
			held := succeeded(createLarge(d, size))
			return func() []*drive.Call {
				return startMany(size, func(i int) *drive.Call { return d.StartRead(held[i].Key) })
			}
		})
	})
	t.Run("creating large tickets", func(t *testing.T) {
		onSlowLink(t, 3*megabit/2, func(d driver, _ *faultproxy.Proxy) func() []*drive.Call {
			return func() []*drive.Call { return createLarge(d, size/7) }
		})
	})
	t.Run("names of 1,000 levels", func(t *testing.T) {
		onSlowLink(t, 10*megabit, func(d driver, _ *faultproxy.Proxy) func() []*drive.Call {
			return func() []*drive.Call {
				return startMany(2, func(i int) *drive.Call {
					return d.StartCreate(backend.NewTicket{Lock: strconv.Itoa(i) + strings.Repeat("/", 1000)})
				})
			}
		})
	})
}

func TestReleaseOvertakesNewTickets(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(driver) (last *drive.Call){
		"many": func(d driver) *drive.Call {
			return startMany(100, func(i int) *drive.Call {
				return d.StartCreate(backend.NewTicket{Lock: strconv.Itoa(i), Payload: make([]byte, backend.MaxPayload)})
			})[99]
		},
		"deep": func(d driver) *drive.Call {
			return d.StartCreate(backend.NewTicket{Lock: "a" + strings.Repeat("/a", 500)})
		},
	} {
		t.Run(name, func(t *testing.T) {
			d, wire, proxy := openTappedAndProxied(t, configFor(sharedServer(t).Addr()))
			held := d.MustCreate("held")
			wire.take("")
			proxy.SilenceReplies()
			last := start(d)
			var sent []frame
			testenv.Until(t, "the creates are under way", func() bool {
				sent = wire.take(string(d.root))
				return len(sent) > 0
			})
			released := d.StartDelete(held.Key)
			proxy.Heal()
			released.Expect(nil)
			last.Expect(nil)
			sent = append(sent, wire.take(string(d.root))...)
			if release := slices.IndexFunc(sent, func(r frame) bool { return r.has(held.Key) }); release > len(sent)*3/4 {
				t.Errorf("the release was request %d of %d", release, len(sent))
			}
		})
	}
}

func TestAbandonedCreatesAreNeverSent(t *testing.T) {
	t.Parallel()
	const abandoned = 2000
	config := configFor(sharedServer(t).Addr())
	config.MaxTicketBytes = 32 << 10 // room for 400
	d, wire, proxy := openTappedAndProxied(t, config)
	proxy.SilenceReplies()
	for i := range abandoned {
		d.StartCreate(backend.NewTicket{Lock: strconv.Itoa(i)}).Cancel()
	}
	proxy.Heal()
	d.MustCreate("free")
	sent := 0
	for _, r := range wire.take("-lock-") {
		sent += strings.Count(string(r), "-lock-")
	}
	if sent > 100 {
		t.Errorf("%d of %d abandoned creates were sent", sent, abandoned)
	}
}
