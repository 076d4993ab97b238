package zkbackend

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/drive"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/testserver"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/zkbackend/zktest"
)

// These tests are about servers that differ from the usual one, by their version or their settings.

func TestNewSessionOnAReconnectEndsTheSession(t *testing.T) {
	t.Parallel()
	d, wire, proxy := openTappedAndProxied(t, configFor(sharedServer(t).Addr()))
	d.MustCreate("a")
	wire.renew.Store(true)
	proxy.Drop()
	testenv.Until(t, "it has reconnected", func() bool { return proxy.Accepted() > 1 })
	if err := d.tryList("a", backend.Plain).Expect(backend.ErrSessionEnded).Err; !strings.Contains(err.Error(), "new session") {
		t.Error(err)
	}
}

// ignoreDeletions gives each listing the Pzxid of the latest create, as long as nobody else writes.
func ignoreDeletions(wire *tap) {
	var created atomic.Uint64
	wire.rewrite(func(request, reply frame) frame {
		switch zxid := reply[4:12]; {
		case request.opcode() == opCreate:
			created.Store(be.Uint64(zxid))
		case request.opcode() == opChildren && len(reply) > 16:
			be.PutUint64(reply[len(reply)-8:], min(created.Load(), be.Uint64(reply[len(reply)-8:])))
		}
		return reply
	})
}

func TestServerWhoseTokensWouldNotRiseIsRefused(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	client, wire, first := plainClient(t, config.Servers[0]), newTap(t, config.Servers[0]), open(t, config)
	ignoreDeletions(wire)
	held := first.MustCreate("a")
	var waiters sync.WaitGroup
	for i := range 3 {
		m := newManager(t, via(config, wire.addr))
		waiters.Go(func() {
			lease, err := m.Acquire(patient(t), "a")
			if err == nil {
				must(t, lease.Release(patient(t)))
			}
			if !strings.Contains(fmt.Sprint(err), "tokens would not rise") {
				t.Errorf("a waiter got %v", err)
			}
		})
		testenv.Until(t, "it has queued", func() bool { return len(children(t, client, config.Root+"/a")) == i+2 })
	}
	first.MustDelete(held.Key)
	waiters.Wait()
	if left := children(t, client, config.Root); len(left) > 1 {
		t.Errorf("%v is left", left)
	}
}

func TestInterruptedCheckOfTokensLeavesNothing(t *testing.T) {
	t.Parallel()
	d, wire, config := tapped(t)
	client := plainClient(t, config.Servers[0])
	d.MustCreate("a")
	var dropped atomic.Bool
	wire.intercept(func(r frame) bool {
		if r.opcode() != opDelete || dropped.Swap(true) {
			return true
		}
		testenv.Eventually(func() bool { found, _, _ := client.Exists(r.path()); return found })
		return false
	})
	if d.listing("a", backend.Plain); !dropped.Load() || !d.positionsChecked.Load() {
		t.Fatalf("the check was interrupted: %t, and made again: %t", dropped.Load(), d.positionsChecked.Load())
	}
	testenv.Until(t, "only the lock is left", func() bool { return len(children(t, client, config.Root)) == 1 })
}

func TestCheckOfTokensThatARefusalCutsShortDoesNotCount(t *testing.T) {
	t.Parallel()
	d, wire, _ := tapped(t)
	d.MustCreate("a")
	wire.intercept(func(r frame) bool {
		if r.has(checkPrefix) {
			d.life.End(backend.Refused, errors.New("another check has failed"))
		}
		return !r.has(checkPrefix)
	})
	if wantError(t, d.StartList("a", backend.Plain).Wait().Err, "another check"); d.positionsChecked.Load() {
		t.Error("the backend's next session would trust the server")
	}
}

func TestLimitOnSessionsIsKnownBeforeAnyServerAnswers(t *testing.T) {
	t.Parallel()
	mute := testserver.Listen(t, func(conn *net.TCPConn) {
		defer conn.Close()
		_, _ = io.Copy(io.Discard, conn)
	})
	if status := startOpening(t, mustStore(t, configFor(mute))).Status(); status.MaxSessions != 32 {
		t.Errorf("the status is %+v", status)
	}
}

func TestMuteServerIsPassedOverWhateverTheTimeout(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	config.SessionTimeout = time.Minute
	waited := make(chan time.Duration, 10)
	mute := testserver.Listen(t, func(conn *net.TCPConn) {
		defer conn.Close()
		start := time.Now()
		_, _ = io.Copy(io.Discard, conn)
		waited <- time.Since(start)
	})
	proxy := newProxy(t, config)
	proxy.Retarget(mute)
	d := startOpening(t, mustStore(t, via(config, proxy.Addr())))
	for _, connection := range []string{"first", "next"} {
		if took := testenv.Receive(t, waited); took > 7*time.Second { // a sixth of the timeout would be 10 s
			t.Errorf("the %s connection waited %v", connection, took)
		}
		proxy.Retarget(config.Servers[0])
		d.Reach(backend.Live)
		for len(waited) > 0 {
			<-waited
		}
		proxy.Retarget(mute)
		proxy.Drop()
	}
	proxy.Cut()
}

func TestStatusShowsAClampedTimeout(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	config.SessionTimeout = time.Hour
	if status := open(t, config).Reach(backend.Live); status.Timeout != time.Minute || status.Root != config.Root {
		t.Errorf("the status is %+v", status)
	}
}

func TestLocalSessionsAreNamed(t *testing.T) {
	t.Parallel()
	const ephemeralOnLocalSession = -120
	d, wire, _ := tapped(t)
	wire.rewrite(func(request, reply frame) frame {
		if request.has("-lock-") {
			return reply.failed(ephemeralOnLocalSession)
		}
		return reply
	})
	for _, got := range d.createMany("%d", 40) {
		wantError(t, got.Err, "localSessionsUpgradingEnabled")
	}
}

func TestServerWithASmallBuffer(t *testing.T) {
	t.Parallel()
	server := ownServer(t, zktest.Options{JVMFlags: []string{"-Djute.maxbuffer=8192"}})
	config := configFor(server.Addr())
	proxy := newProxy(t, config)
	m := newManager(t, via(config, proxy.Addr()))
	kept, err := m.Acquire(patient(t), "kept")
	must(t, err)
	_, err = m.Acquire(patient(t), "large", lock.WithData(make([]byte, 20_000)))
	wantError(t, err, "jute.maxbuffer")
	if must(t, kept.Err()); proxy.Accepted() > 5 {
		t.Errorf("that took %d connections", proxy.Accepted())
	}

	// Small tickets fit, though the transaction that they would share does not.
	var callers sync.WaitGroup
	for i := range 60 {
		callers.Go(func() {
			if _, err := m.Acquire(patient(t), strconv.Itoa(i), lock.WithData(make([]byte, 1000))); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
}

// From ZooKeeper 3.8.4, exists is denied like any other read.
func TestServerWhoseExistsChecksACLs(t *testing.T) {
	t.Parallel()
	const noAuth = -102
	d, wire, config := tapped(t)
	client, stray := plainClient(t, config.Servers[0]), config.Root+"/a/lockid0000000000"
	makeNodes(t, client, config.Root+"/a", config.Root+"/closed/b")
	_, err := client.Create(stray, nil, 0, zk.DigestACL(zk.PermAll, "other", "secret"))
	must(t, err)
	wire.rewrite(func(request, reply frame) frame {
		if request.opcode() == opExists && (request.has(stray) || request.has("/closed")) {
			return reply.failed(noAuth)
		}
		return reply
	})
	// Such a server would not tell us of the node's deletion either, so a wait must fail.
	for _, call := range []*drive.Call{d.StartWatch(stray), d.StartVerify(stray), d.StartRead(stray)} {
		wantError(t, call.Wait().Err, "permission denied", stray)
	}
	d.MustCreate("b")
	if names := d.StartLocks("").Expect(nil).Names; fmt.Sprint(names) != "[a b]" {
		t.Errorf("the locks in use are %q", names)
	}
}
