package zkbackend

import (
	"context"
	"encoding/binary"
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

	"github.com/actorlock/actorlock/backend"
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

	held, adopted := d.create("held"), d.create("adopted")
	_, err = client.Set(config.Root+"/adopted", []byte("data"), -1)
	must(t, err)
	d.delete(adopted.key)
	for range 3 {
		d.cycle("theirs")
	}
	for _, ticket := range d.createMany("x/%d/y", 100) {
		d.delete(ticket.key)
	}
	testenv.Until(t, "the idle directories are gone", func() bool { return !exists(t, client, config.Root+"/x") })

	d.delete(held.key)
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
	key := d.create("made").key
	proxy.Cut()
	d.await(backend.Interrupted)
	must(t, client.Delete(key, -1))
	d.ledger.gone(key)
	d.createMany("refused%d", 100)
	testenv.Until(t, "only what we made is remembered", func() bool {
		d.ledger.mu.Lock()
		defer d.ledger.mu.Unlock()
		return d.ledger.directories.Len() == 2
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
	if tickets, err := m.Inspect(patient(t), "a"); err != nil || len(tickets) != 1 {
		t.Errorf("beside a stray that cannot be read, Inspect gave %v, %v", tickets, err)
	}

	d := open(t, config)
	must(t, testenv.Receive(t, d.watch(dir+"/lockid0000000000")))
	has := func() bool {
		return slices.ContainsFunc(d.listing("a", backend.Plain).Tickets, func(t backend.Ticket) bool { return t.Key == dir+"/lockid0000000000" })
	}
	if has() {
		t.Error("a stray is listed after it was watched")
	}
	must(t, client.Delete(dir+"/lockid0000000000", -1))
	_, err = client.Create(dir+"/lockid0000000000", nil, zk.FlagEphemeral, openACL)
	must(t, err)
	if !has() {
		t.Error("a ticket that took a stray's name is not listed")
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
	for name, reject := range map[string]func(request) bool{
		"says so":  func(r request) bool { binary.BigEndian.PutUint32(r[4:], 9999); return true },
		"hangs up": func(request) bool { return false },
	} {
		t.Run(name, func(t *testing.T) {
			config := configFor(sharedServer(t).Addr())
			wire := newTap(t, config.Servers[0])
			var tries atomic.Int32
			wire.intercept(func(r request) bool { return r.opcode() != opContainer || tries.Add(1) > 0 && reject(r) })
			m := newManager(t, via(config, wire.addr))
			for i := range 10 {
				must(t, m.Do(patient(t), strconv.Itoa(i), func(context.Context, *lock.Lease) error { return nil }))
			}
			if tries.Load() == 0 || tries.Load() > maxStrikes {
				t.Errorf("it asked for a container %d times", tries.Load())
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
	be := binary.BigEndian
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
			wantError(t, d.tryCreate(name).err, "counter", "/locks/"+name)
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
	t.Run("the server collects what a session leaves", func(t *testing.T) {
		closed, kazoo := as(config, password), config
		closed.Root, kazoo.Root, kazoo.Dialect = "/closed", "/kazoo", Kazoo
		open(t, closed).cycle("a")
		open(t, kazoo).cycle("a")
		testenv.Until(t, "the closed root is empty", func() bool {
			_, root, err := client.Exists("/closed")
			return err == nil && root.NumChildren == 0
		})

		d := open(t, config)
		d.createMany("left/singly%d", freshRun)
		d.createMany("left/together%d", 100)
		must(t, d.close())
		testenv.Until(t, "the containers are gone", func() bool { return !exists(t, client, "/locks/left") })
		if !exists(t, client, "/closed") || !exists(t, client, "/kazoo/a") {
			t.Error("a directory that must last has gone with them")
		}
	})
}
