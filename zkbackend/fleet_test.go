package zkbackend

import (
	"context"
	"fmt"
	"os"
	"strings"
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

func TestMixedFleets(t *testing.T) {
	t.Parallel()
	addr := sharedServer(t).Addr()
	classpath, err := zktest.Classpath()
	must(t, err)
	curator := startPeer(t, "java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dzookeeper.sasl.client=false",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=off",
		"-cp", "/usr/share/java/curator-recipes.jar"+string(os.PathListSeparator)+classpath, "testdata/Peer.java", addr)
	kazoo := startPeer(t, "/usr/bin/python3", "testdata/peer.py", addr)

	for _, f := range []fleet{
		{"go-zookeeper", goPeer(plainClient(t, addr)), "mutex", Curator},
		{"textbook", textbookPeer(plainClient(t, addr)), "mutex", Curator},
		{"kazoo Lock", kazoo, "mutex", Kazoo},
		{"kazoo ReadLock and WriteLock", kazoo, "write", Kazoo},
		{"InterProcessMutex", curator, "mutex", Curator},
		{"InterProcessReadWriteLock", curator, "write", CuratorReadWrite},
	} {
		t.Run(f.name, func(t *testing.T) {
			config := configFor(addr)
			config.Dialect = f.dialect
			f.testTheyExcludeUs(t, config)
			f.testWeExcludeThem(t, config)
			f.testCounter(t, config)
			f.testTheyOutliveUs(t, config)
			if f.name != "textbook" { // it sees every dialect
				f.testWrongDialect(t, config)
			}
			if f.exclusive == "write" {
				f.testReaders(t, config)
			}
		})
	}
}

type fleet struct {
	name      string
	peer      peer
	exclusive string
	dialect   Dialect
}

func (f fleet) expect(t *testing.T, want, verb, kind, path string) {
	t.Helper()
	if got := f.peer(verb, kind, path); got != want {
		t.Errorf("%s %s %s: got %q, want %q", verb, kind, path, got, want)
	}
}

var modes = map[string][]lock.RequestOption{"exclusive": nil, "shared": {lock.Shared()}, "permits": {lock.Permits(3)}}

func (f fleet) testTheyExcludeUs(t *testing.T, config Config) {
	m, path := newManager(t, config), config.Root+"/theirs"
	f.expect(t, "done", "acquire", f.exclusive, path)
	for mode, options := range modes {
		if _, err := m.TryAcquire(patient(t), "theirs", options...); mode == "permits" {
			wantError(t, err, "the holder has exclusive")
		} else {
			wantIs(t, err, lock.ErrBusy)
		}
	}
	f.expect(t, "done", "release", f.exclusive, path)
	_, err := m.TryAcquire(patient(t), "theirs")
	must(t, err)
}

func (f fleet) testWeExcludeThem(t *testing.T, config Config) {
	m, server, client := newManager(t, config), sharedServer(t), plainClient(t, config.Servers[0])
	for mode, options := range modes {
		if mode == "shared" && f.name == "kazoo Lock" { // it ignores even kazoo's own readers
			continue
		}
		lease, err := m.Acquire(patient(t), mode, options...)
		must(t, err)
		path := config.Root + "/" + mode
		_, stat, err := client.Exists(lease.Ticket())
		must(t, err)
		holder := fmt.Sprintf("%#x", stat.EphemeralOwner)
		var acquiring sync.WaitGroup
		acquiring.Go(func() { f.expect(t, "done", "acquire", f.exclusive, path) })
		// The list of watches has a line for each session under each path. One of them may be the holder's own.
		testenv.Until(t, "the peer waits for our "+mode+" ticket", func() bool {
			watches, _ := server.Command("wchp")
			_, after, _ := strings.Cut(watches, lease.Ticket()+"\n")
			sessions, _, _ := strings.Cut(after, "/")
			return strings.Contains(strings.ReplaceAll(sessions, holder, ""), "0x")
		})
		must(t, lease.Release(patient(t)))
		acquiring.Wait()
		f.expect(t, "done", "release", f.exclusive, path)
	}
}

func (f fleet) testCounter(t *testing.T, config Config) {
	const each = 25
	var counter atomic.Int32
	increment := func() {
		seen := counter.Load()
		time.Sleep(time.Millisecond) // room for a second holder to lose an update
		counter.Store(seen + 1)
	}
	var contenders sync.WaitGroup
	for range 2 {
		m := newManager(t, config)
		contenders.Go(func() {
			for range each {
				if err := m.Do(patient(t), "counter", func(context.Context, *lock.Lease) error { increment(); return nil }); err != nil {
					t.Error(err)
				}
			}
		})
	}
	for range each {
		f.expect(t, "done", "acquire", f.exclusive, config.Root+"/counter")
		increment()
		f.expect(t, "done", "release", f.exclusive, config.Root+"/counter")
	}
	if contenders.Wait(); counter.Load() != 3*each {
		t.Errorf("the count is %d, want %d", counter.Load(), 3*each)
	}
}

func (f fleet) testWrongDialect(t *testing.T, config Config) {
	path := config.Root + "/foreign"
	f.expect(t, "done", "acquire", f.exclusive, path)
	config.Dialect = (f.dialect + 1) % Dialect(len(dialects))
	m := newManager(t, config)
	_, err := m.Acquire(patient(t), "foreign")
	wantError(t, err, "zkbackend."+f.dialect.String()+" ")
	if tickets, err := m.Inspect(patient(t), "foreign"); err != nil || len(tickets) != 1 {
		t.Errorf("the queue is %v, %v", tickets, err)
	}
	f.expect(t, "done", "release", f.exclusive, path)
}

// A kazoo lock makes sure of its directory once, and fails for good if that is deleted afterwards.
func (f fleet) testTheyOutliveUs(t *testing.T, config Config) {
	d, path := open(t, config), config.Root+"/ours"
	d.cycle("ours")
	for range 2 {
		f.expect(t, "done", "acquire", f.exclusive, path)
		f.expect(t, "done", "release", f.exclusive, path)
		must(t, d.close())
	}
}

func (f fleet) testReaders(t *testing.T, config Config) {
	m, path := newManager(t, config), config.Root+"/readers"
	f.expect(t, "done", "acquire", "read", path)
	_, err := m.TryAcquire(patient(t), "readers")
	wantIs(t, err, lock.ErrBusy)
	_, err = m.Acquire(patient(t), "readers", lock.Shared())
	must(t, err)
	f.expect(t, "done", "release", "read", path)
	f.expect(t, "done", "try", "read", path)
	f.expect(t, "done", "release", "read", path)

	_, err = m.Acquire(patient(t), "writer")
	must(t, err)
	f.expect(t, "busy", "try", "read", config.Root+"/writer")
}

func TestWeWaitBehindATextbookTicket(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	client := plainClient(t, config.Servers[0])
	makeNodes(t, client, config.Root+"/write_lock")
	for dialect := range dialects {
		key, err := client.Create(config.Root+"/write_lock/lockid", nil, zk.FlagEphemeralSequential, openACL)
		must(t, err)
		config.Dialect = Dialect(dialect)
		d := open(t, config)
		got := d.MustCreate("write_lock")
		if len(got.Tickets) != 2 || got.Tickets[0].Key != key {
			t.Fatalf("the queue is %v", got.Tickets)
		}
		gone := d.StartWatch(key)
		must(t, client.Delete(key, -1))
		must(t, gone.Wait().Err)
		must(t, d.close())
	}
}

func TestForeignTicketBehindOursFailsTheWait(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	client, d, dir := plainClient(t, config.Servers[0]), open(t, config), config.Root+"/a"
	d.MustCreate("a")
	_, err := client.Create(dir+"/"+hexID+"__lock__", nil, zk.FlagEphemeralSequential, openACL)
	must(t, err)
	wantError(t, d.tryList("a", backend.Plain).Err, "zkbackend.Kazoo")
	if got := children(t, client, dir); len(got) != 2 {
		t.Errorf("%s has %v", dir, got)
	}
}

func TestForeignTicketAndALostReplyCostNoOtherLock(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	client, wire, dir := plainClient(t, config.Servers[0]), newTap(t, config.Servers[0]), config.Root+"/theirs"
	makeNodes(t, client, dir)
	_, err := client.Create(dir+"/"+hexID+"__lock__", nil, zk.FlagEphemeralSequential, openACL)
	must(t, err)
	m := newManager(t, via(config, wire.addr))
	other, err := m.Acquire(patient(t), "other")
	must(t, err)

	var listings atomic.Int32
	wire.intercept(func(r frame) bool { return r.opcode() != opChildren || listings.Add(1) > 1 })
	_, err = m.Acquire(patient(t), "theirs")
	wantError(t, err, "zkbackend.Kazoo")
	if got := children(t, client, dir); len(got) != 1 {
		t.Errorf("%s has %v", dir, got)
	}
	must(t, other.Release(patient(t)))
}
