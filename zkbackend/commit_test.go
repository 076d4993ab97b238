package zkbackend

import (
	"bytes"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

// holdSweeps keeps a session from forgetting an idle directory, by making it the parent of one in use.
func holdSweeps(d driver, lock string) {
	d.t.Helper()
	own, err := d.ledger.reserve(d.root.directory(lock+"/child"), [16]byte{}, 0, d.maxTicketBytes)
	must(d.t, err)
	d.t.Cleanup(func() { d.ledger.release(own) })
}

func TestRequestsOfAnUncontendedLock(t *testing.T) {
	t.Parallel()
	d, wire, config := tapped(t)
	client := plainClient(t, config.Servers[0])
	holdSweeps(d, "a")
	for i, want := range [][]int32{
		{opContainer, opContainer, opCreate},
		{opGet, opCreate, opChildren},
		{opCreate},
		{opCreate},
	} {
		got := d.create("a")
		if sent := opcodes(wire.take(config.Root)); !slices.Equal(sent, want) {
			t.Errorf("create %d sent %v, want %v", i, sent, want)
		}
		_, stat, err := client.Exists(config.Root + "/a")
		must(t, err)
		if got.Position != stat.Pzxid {
			t.Errorf("create %d has position %d, but the directory's Pzxid is %d", i, got.Position, stat.Pzxid)
		}
		d.delete(got.key)
		wire.take("")
	}
}

func TestListingDoesNotWaitForTheCreatesReply(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	open(t, config).create("a")
	proxy := newProxy(t, config)
	wire := newTap(t, proxy.Addr())
	d := open(t, via(config, wire.addr))
	d.create("a")

	listed := make(chan bool, 1)
	wire.intercept(func(r request) bool {
		if r.opcode() == opChildren {
			listed <- true
		}
		return true
	})
	proxy.SilenceReplies()
	result := d.startCreate(backend.NewTicket{Lock: "a"})
	testenv.Receive(t, listed)
	proxy.Heal()
	if got := testenv.Receive(t, result); got.err != nil || len(got.Tickets) != 3 || got.Tickets[2].Key != got.key {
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
			rival := open(t, config).create("a")
			for range 2 {
				got := d.create("a")
				if len(got.Tickets) != 2 || got.Tickets[0].Key != rival.key {
					t.Fatalf("the queue behind %s is %+v", rival.key, got.Tickets)
				}
				d.delete(got.key)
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
		if got := d.create("a"); len(got.Tickets) != n {
			t.Fatalf("the queue of %d is %+v", n, got.Tickets)
		}
	}
}

// gathered holds the session's transactions up while start runs, so that its writes form one batch.
func gathered(d driver, wire *tap, round string, start func()) {
	gate := make(chan struct{})
	wire.intercept(func(request) bool {
		<-gate
		return true
	})
	for i := range writeLimits.InFlight {
		d.startCreate(backend.NewTicket{Lock: "filler" + round + strconv.Itoa(i)})
		testenv.Until(d.t, "a batch is under way", func() bool {
			d.ledger.mu.Lock()
			defer d.ledger.mu.Unlock()
			return d.ledger.directories.Get(d.root.directory("filler" + round + strconv.Itoa(i))).exists
		})
	}
	start()
	close(gate)
}

func TestWritesShareATransaction(t *testing.T) {
	t.Parallel()
	d, wire, _ := tapped(t)
	held := d.createMany("old%d", 50)
	wire.take("")
	var done sync.WaitGroup
	gathered(d, wire, "", func() {
		for i, ticket := range held {
			deleted, created := d.startDelete(ticket.key), d.startCreate(backend.NewTicket{Lock: "new" + strconv.Itoa(i)})
			done.Go(func() {
				if err, got := <-deleted, <-created; err != nil || got.err != nil {
					t.Error(err, got.err)
				}
			})
		}
	})
	done.Wait()
	if got := slices.DeleteFunc(wire.take("-lock-"), func(r request) bool { return r.has("filler") }); len(got) != 1 {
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
		var results []<-chan outcome
		gathered(d, wire, prefix, func() {
			for i := range locks {
				results = append(results, d.startCreate(backend.NewTicket{Lock: prefix + "-" + strconv.Itoa(i)}))
			}
		})
		for _, result := range results {
			must(t, testenv.Receive(t, result).err)
		}
		return len(wire.take(prefix + "-"))
	}
	if requests := createAll("new"); requests != 2 {
		t.Errorf("%d new locks took %d requests", locks, requests)
	}

	makeNodes(t, client, config.Root+"/mixed-7")
	createAll("mixed")
	for _, name := range children(t, client, config.Root) {
		d.delete(d.listing(name, backend.Plain).Tickets[0].Key)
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
		must(t, client.Delete(broken[i].key, -1))
		must(t, client.Delete(vanished[i].key, -1))
		must(t, client.Delete(config.Root+"/vanished"+strconv.Itoa(i), -1))
	}
	wire.take("")

	var checks []func()
	gathered(d, wire, "", func() {
		for i := range each {
			n := strconv.Itoa(i)
			gone, deleted := d.startDelete(broken[i].key), d.startDelete(held[i].key)
			denied := d.startCreate(backend.NewTicket{Lock: "closed/" + n})
			remade, made := d.startCreate(backend.NewTicket{Lock: "vanished" + n}), d.startCreate(backend.NewTicket{Lock: "new" + n})
			checks = append(checks, func() {
				wantIs(t, testenv.Receive(t, gone), backend.ErrGone)
				must(t, testenv.Receive(t, deleted))
				wantError(t, testenv.Receive(t, denied).err, "permission denied", config.Root+"/closed/"+n)
				must(t, testenv.Receive(t, remade).err)
				must(t, testenv.Receive(t, made).err)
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
	d, wire, _ := tapped(t)
	var results []<-chan outcome
	gathered(d, wire, "", func() {
		for i := range 20 {
			results = append(results, d.startCreate(backend.NewTicket{Lock: strconv.Itoa(i), Payload: make([]byte, backend.MaxPayload)}))
		}
	})
	for _, result := range results {
		must(t, testenv.Receive(t, result).err)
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
	d.create("a")
	wantIs(t, d.tryCreate("a").err, backend.ErrLimit)
	wantIs(t, d.tryCreate("b").err, backend.ErrLimit)
}
