package zkbackend

import (
	"context"
	"errors"
	"hash/adler32"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/google/uuid"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/drive"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/zkbackend/zktest"
)

func TestIdleDirectoriesGoIfTheyAreOurs(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	client, d := plainClient(t, config.Servers[0]), open(t, config)
	makeNodes(t, client, config.Root+"/theirs")
	_, before, err := client.Exists(config.Root + "/theirs")
	must(t, err)

	held, adopted := d.MustCreate("held"), d.MustCreate("adopted")
	_, err = client.Set(config.Root+"/adopted", []byte("data"), -1)
	must(t, err)
	d.MustDelete(adopted.Key)
	for range 3 {
		d.cycle("theirs")
	}
	for _, ticket := range d.createMany("x/%d/y", 100) {
		d.MustDelete(ticket.Key)
	}
	testenv.Until(t, "the idle directories are gone", func() bool { return !exists(t, client, config.Root+"/x") })

	d.MustDelete(held.Key)
	must(t, d.close())
	left := children(t, client, config.Root)
	if slices.Sort(left); !slices.Equal(left, []string{"adopted", "theirs"}) || d.ledger.directories.Len() > 0 {
		t.Errorf("Close left %v on the server, and %v in memory", left, d.ledger.directories)
	}
	if _, after, _ := client.Exists(config.Root + "/theirs"); after.Mzxid != before.Mzxid {
		t.Errorf("another's directory went from %+v to %+v", before, after)
	}
}

func TestAnOutagePutsTheSweepOff(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	client, proxy := plainClient(t, config.Servers[0]), newProxy(t, config)
	d := open(t, via(config, proxy.Addr()))
	key := d.MustCreate("made").Key
	proxy.Cut()
	d.Reach(backend.Interrupted)
	must(t, client.Delete(key, -1))
	d.ledger.gone(key)
	d.createMany("refused%d", 100)
	testenv.Until(t, "the ledger is empty", func() bool {
		d.ledger.mu.Lock()
		defer d.ledger.mu.Unlock()
		return d.ledger.directories.Len() == 0
	})
	proxy.Heal()
	testenv.Until(t, "the directories are gone", func() bool { return !exists(t, client, config.Root) })
}

func TestStraysAreIgnored(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	client, dir := plainClient(t, config.Servers[0]), config.Root+"/a"
	makeNodes(t, client, dir+"/config", dir+"/lockid0000000000", dir+"/x__lock__0000000000")
	m := newManager(t, config)
	for _, name := range []string{"a/b", "a/lock-0000000000", "a"} {
		_, err := m.TryAcquire(patient(t), name)
		must(t, err)
	}

	_, err := client.Create(dir+"/lockid0000000001", nil, zk.FlagPersistent, zk.DigestACL(zk.PermAll, "other", "secret"))
	must(t, err)
	tickets, err := m.Inspect(patient(t), "a")
	if _, _, denied := client.Exists(dir + "/lockid0000000001"); denied != nil { // nothing tells it from a ticket
		wantError(t, err, "permission denied")
	} else if err != nil || len(tickets) != 1 {
		t.Errorf("beside a stray that cannot be read, Inspect gave %v, %v", tickets, err)
	}

	d, stray := open(t, config), dir+"/lockid0000000000"
	copied := dir + "/" + Curator.stem(uuid.New(), backend.Mode{}) + "0000000000"
	makeNodes(t, client, copied)
	d.StartWatch(copied).Expect(nil)
	d.StartWatch(stray).Expect(nil)
	d.StartVerify(stray).Expect(backend.ErrGone)
	d.StartRead(stray).Expect(backend.ErrGone)
	d.StartMark(stray).Expect(backend.ErrGone)
	must(t, client.Delete(stray, -1))
	_, err = client.Create(stray, nil, zk.FlagEphemeral, openACL)
	must(t, err)
	d.StartVerify(stray).Expect(nil)
}

func TestLocksLooksPastStrays(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	client, d := plainClient(t, config.Servers[0]), open(t, config)
	for i := range 20 {
		stray := Curator.stem(uuid.New(), backend.Mode{}) + "0000000000"
		makeNodes(t, client, config.Root+"/a/"+stray, config.Root+"/idle"+strconv.Itoa(i)+"/"+stray)
	}
	d.MustCreate("a")
	if names := d.StartLocks("").Expect(nil).Names; !slices.Equal(names, []string{"a"}) {
		t.Errorf("the locks in use are %q", names)
	}
}

func TestDirectoriesGoAfterAnotherSessionsTicket(t *testing.T) {
	t.Parallel()
	const names = 300
	config := configFor(sharedServer(t).Addr())
	client, maker, other := plainClient(t, config.Servers[0]), open(t, config), open(t, config)
	first, second := succeeded(maker.createMany("x/%d/y", names)), succeeded(other.createMany("x/%d/y", names))
	replaced := config.Root + "/x/0/y"
	succeeded(startMany(names, func(i int) *drive.Call { return maker.StartDelete(first[i].Key) }))
	maker.cycle("sign")
	testenv.Until(t, "the maker has swept", func() bool { return !exists(t, client, config.Root+"/sign") })
	_, err := client.Multi(&zk.DeleteRequest{Path: second[0].Key, Version: -1}, &zk.DeleteRequest{Path: replaced, Version: -1},
		&zk.CreateRequest{Path: replaced, Acl: openACL})
	must(t, err)

	succeeded(startMany(names-1, func(i int) *drive.Call { return other.StartDelete(second[i+1].Key) }))
	testenv.Until(t, "the directories are gone", func() bool { return len(children(t, client, config.Root+"/x")) <= 1 })
	if must(t, maker.close()); !exists(t, client, replaced) {
		t.Error("another's directory has gone, because it had the name of ours")
	}
}

func TestDirectoriesInUseDoNotMakeTheSweepGoOneByOne(t *testing.T) {
	t.Parallel()
	const names = 600
	maker, wire, config := tapped(t)
	client, other := plainClient(t, config.Servers[0]), open(t, config)
	held := succeeded(maker.createMany("x/%d", names))
	other.MustCreate("x/7")
	other.MustCreate("x/500")
	succeeded(startMany(names, func(i int) *drive.Call { return maker.StartDelete(held[i].Key) }))
	testenv.Until(t, "the idle directories are gone", func() bool { return len(children(t, client, config.Root+"/x")) == 2 })
	looks := slices.DeleteFunc(wire.take("/x/"), func(r frame) bool { return r.opcode() != opExists })
	if len(looks) > names/10 {
		t.Errorf("the sweep looked at %d directories", len(looks))
	}
}

func TestASweepWhoseReplyIsLostSparesWhatWasMadeSince(t *testing.T) {
	t.Parallel()
	const names, connectionLoss = 40, -4
	maker, wire, config := tapped(t)
	client := plainClient(t, config.Servers[0])
	makeNodes(t, client, config.Root)
	held, remade := succeeded(maker.createMany("job%02d", names)), make(chan error, 1)
	var lost atomic.Bool
	var theirs atomic.Int64
	wire.rewrite(func(request, reply frame) frame {
		if !request.has("/job") || request.has("-lock-") || lost.Swap(true) {
			return reply
		}
		var nodes []any
		for _, ticket := range held {
			if dir, _ := splitPath(ticket.Key); request.has(dir) { // a tick among the releases leaves some to the next sweep
				nodes = append(nodes, &zk.CreateRequest{Path: dir, Acl: openACL})
			}
		}
		theirs.Store(int64(len(nodes)))
		_, err := client.Multi(nodes...)
		remade <- err
		return reply.failed(connectionLoss)
	})
	gathered(maker, func() {
		for _, ticket := range held {
			maker.StartDelete(ticket.Key)
		}
	})
	must(t, testenv.Receive(t, remade))
	testenv.Until(t, "the session has a new connection", func() bool { connection, _ := maker.conn.Reported(); return connection > 1 })
	maker.cycle("sign")
	testenv.Until(t, "a later sweep is done", func() bool { return !exists(t, client, config.Root+"/sign") })
	if left := children(t, client, config.Root); len(left) != int(theirs.Load()) {
		t.Errorf("of another program's %d nodes, %d are left", theirs.Load(), len(left))
	}
}

func TestDirectoryDeletedOverAndOver(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	client, d := plainClient(t, config.Servers[0]), open(t, config)
	var deletions atomic.Int32
	var deleter sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer deleter.Wait()
	defer stop()
	deleter.Go(func() {
		for ctx.Err() == nil {
			if client.Delete(config.Root+"/a/b", -1) == nil {
				deletions.Add(1)
			}
			_ = client.Delete(config.Root+"/a", -1) // it is often missing or in use
		}
	})
	for last := int64(0); deletions.Load() < 50; {
		position := d.cycle("a/b").Position
		if position <= last {
			t.Fatalf("position %d came after %d", position, last)
		}
		last = position
	}
}

func TestServerWithoutContainers(t *testing.T) {
	t.Parallel()
	const unimplemented = -6
	for name, reject := range map[string]func(request frame){
		"says so":             func(r frame) { be.PutUint32(r[4:], 9999) },
		"says so out of turn": func(r frame) { be.PutUint32(r[4:], opExists) },
	} {
		t.Run(name, func(t *testing.T) {
			config := configFor(sharedServer(t).Addr())
			wire := newTap(t, config.Servers[0])
			var tries atomic.Int32
			wire.intercept(func(r frame) bool {
				if r.opcode() == opContainer {
					tries.Add(1)
					reject(r)
				}
				return true
			})
			wire.rewrite(func(request, reply frame) frame {
				if request.opcode() == opExists && request.has("anyone") { // only a container's request has an ACL
					be.PutUint32(reply, uint32(reply.xid()+1))
					return reply.failed(unimplemented)
				}
				return reply
			})
			m := newManager(t, via(config, wire.addr))
			for i := range 10 {
				must(t, m.Do(patient(t), strconv.Itoa(i), func(context.Context, *lock.Lease) error { return nil }))
				if asked := tries.Swap(0); (asked > 0) != (i == 0) {
					t.Errorf("lock %d asked for a container %d times", i, asked)
				}
			}
			client := plainClient(t, config.Servers[0])
			testenv.Until(t, "the plain directories are gone", func() bool { return !exists(t, client, config.Root) })
		})
	}
}

// A stagedNode is a persistent node with a preset sequence counter.
type stagedNode struct {
	path, data string
	counter    uint32
}

// writeSnapshot writes a server's whole state, in the format of ZooKeeper's FileSnap.
func writeSnapshot(t *testing.T, server *zktest.Server, nodes ...stagedNode) {
	text := func(b []byte, s string) []byte { return append(be.AppendUint32(b, uint32(len(s))), s...) }
	file := be.AppendUint64(be.AppendUint32([]byte("ZKSN"), 2), math.MaxUint64)
	file = be.AppendUint64(file, 0) // no sessions and no ACLs
	system := []stagedNode{{path: ""}, {path: "/zookeeper"}, {path: "/zookeeper/config"}, {path: "/zookeeper/quota"}}
	for _, node := range append(system, nodes...) {
		file = be.AppendUint64(text(text(file, node.path), node.data), math.MaxUint64) // the open ACL
		file = append(file, make([]byte, 4*8+4)...)                                    // zxids, times and version
		file = append(be.AppendUint32(file, node.counter), make([]byte, 4+8)...)       // ACL version and owner
		file = be.AppendUint64(file, 1)                                                // Pzxid
	}
	file = text(file, "/")
	file = text(be.AppendUint64(file, uint64(adler32.Checksum(file))), "/")
	dir := filepath.Join(server.DataDir(), "version-2")
	must(t, os.MkdirAll(dir, 0o700))
	must(t, os.WriteFile(filepath.Join(dir, "snapshot.1"), file, 0o600))
}

func TestOnAStagedServer(t *testing.T) {
	t.Parallel()
	server := ownServer(t, zktest.Options{Stopped: true, JVMFlags: []string{"-Dznode.container.checkIntervalMs=100"}})
	writeSnapshot(t, server, stagedNode{path: "/locks"},
		stagedNode{path: "/locks/busy", counter: spentSuffix - 3},
		stagedNode{path: "/locks/lost", counter: spentSuffix},
		stagedNode{path: "/locks/data", counter: spentSuffix, data: "x"},
		stagedNode{path: "/locks/parent", counter: spentSuffix}, stagedNode{path: "/locks/parent/child"})
	must(t, server.Restart())
	config, client := Config{Servers: []string{server.Addr()}, SessionTimeout: longTimeout}, plainClient(t, server.Addr())

	t.Run("a spent counter starts again", func(t *testing.T) {
		var holders, last atomic.Int64
		var contenders sync.WaitGroup
		for range 4 {
			m := newManager(t, config)
			contenders.Go(func() {
				for range 5 {
					err := m.Do(patient(t), "busy", func(_ context.Context, lease *lock.Lease) error {
						defer holders.Add(-1)
						alone := holders.Add(1) == 1
						ticket, _ := parseTicket(lease.Ticket())
						time.Sleep(time.Millisecond)
						if !alone || ticket.suffix == spentSuffix || last.Swap(int64(lease.Token())) >= int64(lease.Token()) {
							return errors.New("a wrong grant on " + lease.Ticket())
						}
						return nil
					})
					if err != nil {
						t.Error(err)
					}
				}
			})
		}
		contenders.Wait()
	})
	t.Run("a spent counter that cannot start again is named", func(t *testing.T) {
		d := open(t, config)
		for _, name := range []string{"data", "parent"} {
			wantError(t, d.tryCreate(name).Err, "counter", "/locks/"+name)
			if left := d.listing(name, backend.Inspection).Tickets; len(left) > 0 {
				t.Errorf("%v is left", left)
			}
		}
	})
	t.Run("a spent suffix is not adopted", func(t *testing.T) {
		proxy := newProxy(t, config)
		d := open(t, via(config, proxy.Addr()))
		loseCreateReply(d, proxy, client, "lost")
		if got := d.listing("lost", backend.Plain).Tickets; len(got) > 0 || len(children(t, client, "/locks/lost")) > 0 {
			t.Fatalf("the queue is %v", got)
		}
		d.cycle("lost")
	})
	t.Run("resets do not make directories last", func(t *testing.T) {
		wire := newTap(t, server.Addr())
		var resets atomic.Int32
		wire.intercept(func(r frame) bool { return r.opcode() != opContainer || resets.Add(1) > 4 })
		d := open(t, via(config, wire.addr))
		testenv.Until(t, "a ticket is made", func() bool { return d.tryCreate("reset/a").Err == nil })
		must(t, d.close()) // as in a crash, the ticket keeps it from deleting the directories
		testenv.Until(t, "the directories are gone", func() bool { return !exists(t, client, "/locks/reset") })
	})
	t.Run("a directory goes though its reply was lost and its ticket never came", func(t *testing.T) {
		makeNodes(t, client, "/locks/theirs")
		d, wire, proxy := openTappedAndProxied(t, config)
		for _, name := range []string{"theirs", "unused/a"} {
			d.listing(name, backend.Plain)
			proxy.SilenceReplies()
			wire.intercept(func(r frame) bool {
				if !r.has("-lock-") {
					return true
				}
				testenv.Eventually(func() bool { found, _, _ := client.Exists("/locks/" + name); return found })
				proxy.Drop()
				return false
			})
			d.tryCreate(name).Expect(backend.ErrUnknown)
			proxy.Heal()
			d.listing(name, backend.Plain)
		}
		testenv.Until(t, "the directories are gone", func() bool { return !exists(t, client, "/locks/unused") })
		if left := children(t, client, "/locks/theirs"); !exists(t, client, "/locks/theirs") || len(left) > 0 {
			t.Errorf("another's directory has gone, or has %v", left)
		}
	})
	t.Run("the server collects what a session leaves", func(t *testing.T) {
		closed, kazoo := as(config, password), config
		closed.Root, kazoo.Root, kazoo.Dialect = "/closed", "/kazoo", Kazoo
		open(t, closed).cycle("a")
		open(t, kazoo).cycle("a")
		testenv.Until(t, "the closed root is empty", func() bool { return childCount(t, server.Addr(), "/closed") == 0 })

		d := open(t, config)
		d.createMany("left/singly%d", freshRun)
		d.createMany("left/together%d", 100)
		must(t, d.close())
		testenv.Until(t, "the containers are gone", func() bool { return !exists(t, client, "/locks/left") })
		if !slices.Contains(children(t, client, "/"), "closed") || !exists(t, client, "/kazoo/a") {
			t.Error("a directory that must last has gone with them")
		}
	})
}
