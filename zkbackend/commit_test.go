package zkbackend

import (
	"bytes"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/drive"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

// holdSweeps keeps a session from forgetting an idle directory, by making it the parent of one in use.
func holdSweeps(d driver, lock string) {
	d.t.Helper()
	own, err := d.ledger.reserve(d.root.directory(lock+"/child"), [16]byte{}, 0, d.quota)
	must(d.t, err)
	d.t.Cleanup(func() { d.ledger.release(own) })
}

func TestRequestsOfAnUncontendedLock(t *testing.T) {
	t.Parallel()
	d, wire, config := tapped(t)
	client := plainClient(t, config.Servers[0])
	holdSweeps(d, "a")
	d.Reach(backend.Live)
	wire.take("")
	for i, want := range [][]int32{
		{opContainer, opContainer, opCreate},
		{opSetWatches, opCreate, opChildren},
		{opCreate},
		{opCreate},
	} {
		got := d.MustCreate("a")
		if sent := opcodes(wire.take(config.Root)); !slices.Equal(sent, want) {
			t.Errorf("create %d sent %v, want %v", i, sent, want)
		}
		_, stat, err := client.Exists(config.Root + "/a")
		must(t, err)
		if got.Position != stat.Pzxid {
			t.Errorf("create %d has position %d, but the directory's Pzxid is %d", i, got.Position, stat.Pzxid)
		}
		d.MustDelete(got.Key)
		wire.take("")
	}
}

func TestListingDoesNotWaitForTheCreatesReply(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	open(t, config).MustCreate("a")
	proxy := newProxy(t, config)
	wire := newTap(t, proxy.Addr())
	d := open(t, via(config, wire.addr))
	d.MustCreate("a")

	listed := make(chan bool, 1)
	wire.intercept(func(r frame) bool {
		if r.opcode() == opChildren {
			listed <- true
		}
		return true
	})
	proxy.SilenceReplies()
	result := d.StartCreate(backend.NewTicket{Lock: "a"})
	testenv.Receive(t, listed)
	proxy.Heal()
	if got := result.Wait(); got.Err != nil || len(got.Tickets) != 3 || got.Tickets[2].Key != got.Key {
		t.Fatalf("got %+v", got)
	}
}

func TestStreakNeverHidesATicket(t *testing.T) {
	t.Parallel()
	// Each rival leaves a ticket ahead. The later ones also leave the counter just where the streak expects it.
	const streak = 3
	remake := func(t *testing.T, client *zk.Conn, dir string) {
		must(t, client.Delete(dir, -1))
		makeNodes(t, client, dir)
		for range streak - 1 {
			makeNodes(t, client, dir+"/x")
			must(t, client.Delete(dir+"/x", -1))
		}
	}
	for name, meddle := range map[string]func(*testing.T, *zk.Conn, string, func()){
		"same directory": func(*testing.T, *zk.Conn, string, func()) {},
		"new directory":  func(t *testing.T, client *zk.Conn, dir string, _ func()) { remake(t, client, dir) },
		"new directory after its watch is spent": func(t *testing.T, client *zk.Conn, dir string, _ func()) {
			_, err := client.Set(dir, nil, -1)
			must(t, err)
			remake(t, client, dir)
		},
		"new directory and new connection": func(t *testing.T, client *zk.Conn, dir string, reconnect func()) {
			reconnect()
			remake(t, client, dir)
		},
	} {
		t.Run(name, func(t *testing.T) {
			config := configFor(sharedServer(t).Addr())
			proxy := newProxy(t, config)
			d := open(t, via(config, proxy.Addr()))
			holdSweeps(d, "a")
			for range streak {
				d.cycle("a")
			}
			meddle(t, plainClient(t, config.Servers[0]), config.Root+"/a", func() { reconnect(d, proxy) })
			rival := open(t, config).MustCreate("a")
			for range 2 {
				got := d.MustCreate("a")
				if len(got.Tickets) != 2 || got.Tickets[0].Key != rival.Key {
					t.Fatalf("the queue behind %s is %+v", rival.Key, got.Tickets)
				}
				d.MustDelete(got.Key)
			}
		})
	}
}

func TestStreakNeverHidesOurOwnTicket(t *testing.T) {
	t.Parallel()
	d := open(t, configFor(sharedServer(t).Addr()))
	d.cycle("a")
	d.cycle("a")
	for n := 1; n <= 3; n++ {
		if got := d.MustCreate("a"); len(got.Tickets) != n {
			t.Fatalf("the queue of %d is %+v", n, got.Tickets)
		}
	}
}

// gathered keeps the session from sending while start runs, so that its calls form one batch.
func gathered(d driver, start func()) {
	d.Reach(backend.Live)
	d.life.Update(func(status *backend.Status) { status.State = backend.Connecting })
	start()
	d.life.Update(func(status *backend.Status) { status.State = backend.Live })
}

func TestAWriteServesAsTheBarrierOfAListing(t *testing.T) {
	t.Parallel()
	d, wire, _ := tapped(t)
	first, second := d.MustCreate("job").Key, d.MustCreate("job").Key
	d.listing("job", backend.Current) // the first has the check of tokens
	deleteAndList := func(outcome error) (sent []int32) {
		wire.take("")
		var listed, deleted *drive.Call
		gathered(d, func() { listed, deleted = d.StartList("job", backend.Current), d.StartDelete(first) })
		deleted.Expect(outcome)
		if tickets := listed.Expect(nil).Tickets; len(tickets) != 1 || tickets[0].Key != second {
			t.Errorf("the listing shows %v", tickets)
		}
		return opcodes(wire.take("/job"))
	}
	if sent := deleteAndList(nil); !slices.Equal(sent, []int32{opDelete, opChildren}) {
		t.Errorf("the requests were %v", sent)
	}
	if sent := deleteAndList(backend.ErrGone); !slices.Equal(sent, []int32{opDelete, opChildren, opChildren}) {
		t.Errorf("behind a write that failed, the requests were %v", sent)
	}
}

func TestWritesShareATransaction(t *testing.T) {
	t.Parallel()
	d, wire, _ := tapped(t)
	held := d.createMany("old%d", 50)
	wire.take("")
	var done sync.WaitGroup
	gathered(d, func() {
		for i, ticket := range held {
			deleted, created := d.StartDelete(ticket.Key), d.StartCreate(backend.NewTicket{Lock: "new" + strconv.Itoa(i)})
			done.Go(func() {
				if err, got := deleted.Wait().Err, created.Wait(); err != nil || got.Err != nil {
					t.Error(err, got.Err)
				}
			})
		}
	})
	done.Wait()
	if got := wire.take("-lock-"); len(got) != 1 {
		t.Fatalf("100 writes took %v", opcodes(got))
	}
}

func TestNewDirectoriesShareATransaction(t *testing.T) {
	t.Parallel()
	const locks = 50
	d, wire, config := tapped(t)
	client := plainClient(t, config.Servers[0])
	d.createMany("first%d", freshRun)
	createAll := func(prefix string) (requests int) {
		var results []*drive.Call
		gathered(d, func() {
			for i := range locks {
				results = append(results, d.StartCreate(backend.NewTicket{Lock: prefix + "-" + strconv.Itoa(i)}))
			}
		})
		for _, result := range results {
			must(t, result.Wait().Err)
		}
		return len(wire.take(prefix + "-"))
	}
	if requests := createAll("new"); requests != 2 {
		t.Errorf("%d new locks took %d requests", locks, requests)
	}

	makeNodes(t, client, config.Root+"/mixed-7")
	createAll("mixed")
	for _, name := range children(t, client, config.Root) {
		d.MustDelete(d.listing(name, backend.Plain).Tickets[0].Key)
	}
	testenv.Until(t, "only another's directory is left", func() bool {
		return slices.Equal(children(t, client, config.Root), []string{"mixed-7"})
	})
}

func TestFailuresInABatchStayWithTheirLocks(t *testing.T) {
	t.Parallel()
	const each = 40
	d, wire, config := tapped(t)
	client := plainClient(t, config.Servers[0])
	makeNodes(t, client, config.Root)
	_, err := client.Create(config.Root+"/closed", nil, 0, zk.WorldACL(zk.PermRead))
	must(t, err)
	held, broken, vanished := d.createMany("held%d", each), d.createMany("broken%d", each), d.createMany("vanished%d", each)
	for i := range each {
		must(t, client.Delete(broken[i].Key, -1))
		must(t, client.Delete(vanished[i].Key, -1))
		must(t, client.Delete(config.Root+"/vanished"+strconv.Itoa(i), -1))
	}
	wire.take("")

	var checks []func()
	gathered(d, func() {
		for i := range each {
			n := strconv.Itoa(i)
			gone, deleted := d.StartDelete(broken[i].Key), d.StartDelete(held[i].Key)
			denied := d.StartCreate(backend.NewTicket{Lock: "closed/" + n})
			remade, made := d.StartCreate(backend.NewTicket{Lock: "vanished" + n}), d.StartCreate(backend.NewTicket{Lock: "new" + n})
			checks = append(checks, func() {
				wantIs(t, gone.Wait().Err, backend.ErrGone)
				must(t, deleted.Wait().Err)
				wantError(t, denied.Wait().Err, "permission denied", config.Root+"/closed/"+n)
				must(t, remade.Wait().Err)
				must(t, made.Wait().Err)
			})
		}
	})
	for _, check := range checks {
		check()
	}
	sent := 0
	for _, r := range wire.take("-lock-") {
		sent += bytes.Count(r, []byte("-lock-"))
	}
	if writes := 5 * each; sent > 4*writes {
		t.Errorf("%d writes were sent %d times", writes, sent)
	}
}

func TestLargePayloadsAreSplitAmongTransactions(t *testing.T) {
	t.Parallel()
	d := open(t, configFor(sharedServer(t).Addr()))
	var results []*drive.Call
	gathered(d, func() {
		for i := range 20 {
			results = append(results, d.StartCreate(backend.NewTicket{Lock: strconv.Itoa(i), Payload: make([]byte, backend.MaxPayload)}))
		}
	})
	for _, result := range results {
		must(t, result.Wait().Err)
	}
}

func TestQuotaIsALimit(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	client, quota := plainClient(t, config.Servers[0]), "/zookeeper/quota"+config.Root
	makeNodes(t, client, config.Root+"/a", quota)
	for _, node := range [][2]string{{"limits", "count=-1,bytes=-1=;countHardLimit=3"}, {"stats", "count=0,bytes=0"}} {
		_, err := client.Create(quota+"/zookeeper_"+node[0], []byte(node[1]), 0, openACL)
		must(t, err)
	}
	d := open(t, config)
	d.MustCreate("a")
	wantIs(t, d.tryCreate("a").Err, backend.ErrLimit)
	wantIs(t, d.tryCreate("b").Err, backend.ErrLimit)
}
