package zkbackend

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/google/uuid"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/ensemble"
	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/testserver"
	"github.com/actorlock/actorlock/zkbackend/zktest"
)

func openTappedAndProxied(t *testing.T, config Config) (driver, *tap, *faultproxy.Proxy) {
	wire := newTap(t, config.Servers[0])
	proxy := faultproxy.New(t, wire.addr)
	return open(t, via(config, proxy.Addr())), wire, proxy
}

// loseCreateReply has a create applied, and the session told that its outcome is unknown.
func loseCreateReply(d driver, proxy *faultproxy.Proxy, client *zk.Conn, lock string) {
	d.t.Helper()
	d.Reach(backend.Live)
	proxy.SilenceReplies()
	result := d.StartCreate(backend.NewTicket{Lock: lock})
	testenv.Until(d.t, "the create is applied", func() bool { return len(children(d.t, client, d.root.directory(lock))) > 0 })
	proxy.Drop()
	proxy.Heal()
	wantIs(d.t, result.Wait().Err, backend.ErrUnknown)
}

func TestLostReplyAndLostRecovery(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	d, wire, proxy := openTappedAndProxied(t, config)
	var listings atomic.Int32
	wire.intercept(func(r frame) bool { return r.opcode() != opChildren || listings.Add(1) > 3 })
	loseCreateReply(d, proxy, plainClient(t, config.Servers[0]), "a")
	tickets := d.listing("a", backend.Plain).Tickets
	if len(tickets) != 1 {
		t.Fatalf("the queue is %v", tickets)
	}
	d.MustDelete(tickets[0].Key)
	if d.ledger.holding() {
		t.Error("the ticket still counts against the limit")
	}
}

func TestCreateWithoutItsListingIsUnknown(t *testing.T) {
	t.Parallel()
	d, wire, config := tapped(t)
	open(t, config).MustCreate("a")
	wire.intercept(func(r frame) bool { return r.opcode() != opChildren })
	wantIs(t, d.tryCreate("a").Err, backend.ErrUnknown)
	wire.intercept(nil)
	if tickets := d.listing("a", backend.Plain).Tickets; len(tickets) != 2 {
		t.Fatalf("the queue is %v", tickets)
	}
}

// Left to itself, go-zookeeper would open another session and carry on.
func TestExpiryIsFinal(t *testing.T) {
	t.Parallel()
	d, wire, config := tapped(t)
	d.MustCreate("a")
	wire.intercept(func(r frame) bool {
		if r.has("fatal") {
			binary.BigEndian.PutUint32(r[4:], opClose)
		}
		return true
	})
	d.StartDelete(config.Root + "/fatal/lockid0000000000")
	d.Reach(backend.Ended)
	wantIs(t, d.tryCreate("b").Err, backend.ErrSessionEnded)
	if status := d.Status(); !strings.Contains(status.Err.Error(), "expired") || !status.Deadline.IsZero() {
		t.Errorf("the status is %+v", status)
	}
	must(t, d.close())
}

func TestShorterTimeoutOnAReconnectEndsTheSession(t *testing.T) {
	t.Parallel()
	d, wire, proxy := openTappedAndProxied(t, configFor(sharedServer(t).Addr()))
	d.MustCreate("a")
	wire.timeout.Store(1000)
	proxy.Drop()
	d.Reach(backend.Ended)
	if err := d.Status().Err; !strings.Contains(err.Error(), "cut the timeout") {
		t.Error(err)
	}
}

func TestCreateThatNeverArrivedStopsCounting(t *testing.T) {
	t.Parallel()
	d, wire, _ := tapped(t)
	wire.intercept(func(r frame) bool { return !r.has("-lock-") })
	wantIs(t, d.tryCreate("a").Err, backend.ErrUnknown)
	if tickets := d.listing("a", backend.Plain).Tickets; len(tickets) > 0 || d.ledger.holding() {
		t.Errorf("the queue is %v, and holding is %t", tickets, d.ledger.holding())
	}
}

// A caller that misses a ticket in a Create's queue forgets it, and will neither list nor delete for its sake.
func TestTicketThatACreateShowsGoneStopsCounting(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	client, d := plainClient(t, config.Servers[0]), open(t, config)
	for _, remade := range []bool{false, true} {
		must(t, client.Delete(d.MustCreate("a").Key, -1))
		if remade {
			must(t, client.Delete(config.Root+"/a", -1))
		}
		first, second := d.MustCreate("a"), d.MustCreate("a")
		if d.MustDelete(second.Key); !d.ledger.holding() {
			t.Fatal("a ticket that exists does not count against the limit")
		}
		if d.MustDelete(first.Key); d.ledger.holding() {
			t.Fatalf("a broken ticket still counts against the limit (directory made again: %t)", remade)
		}
	}
}

func TestAcrossAnEnsemble(t *testing.T) {
	t.Parallel()
	testenv.Servers(t)
	e := ensemble.ZooKeeper(t)
	leader := e.Leader(t)
	follower := (leader + 1) % ensemble.Size
	config := configFor(e.Servers[leader].Addr())
	client, proxy := plainClient(t, config.Servers[0]), newProxy(t, config)
	d, other := open(t, via(config, proxy.Addr())), open(t, config)
	d.Reach(backend.Live)
	proxy.Retarget(e.Servers[follower].Addr())
	loseCreateReply(d, proxy, client, "a")
	if tickets := d.listing("a", backend.Plain).Tickets; len(tickets) != 1 {
		t.Fatalf("another server settles a lost create as %v", tickets)
	}

	testCreateArrivesAfterTheSessionMoved(t, config, e.Servers[(leader+2)%ensemble.Size])

	// Only a reply's header tells the position of a ticket that has no listing.
	for i := range 200 {
		other.StartCreate(backend.NewTicket{Lock: "noise" + strconv.Itoa(i)})
	}
	beside := plainClient(t, e.Servers[follower].Addr()) // even the leader may apply a write later than this server
	for i := range 20 {
		got := d.MustCreate("fresh" + strconv.Itoa(i))
		_, stat, err := beside.Exists(got.Key)
		if must(t, err); stat.Czxid != got.Position {
			t.Fatalf("a follower gave position %d to a ticket made at %d", got.Position, stat.Czxid)
		}
	}
	beside.Close()

	// The follower goes on answering reads from what it has, until it gives its leader up.
	e.Isolate(follower)
	other.MustCreate("a")
	d.StartList("a", backend.Inspection).Expect(backend.ErrUnavailable)
}

// The old server has not noticed that its client left, and passes the create on to the leader.
func testCreateArrivesAfterTheSessionMoved(t *testing.T, config Config, old ensemble.Server) {
	d, wire, proxy := openTappedAndProxied(t, via(config, old.Addr()))
	d.MustCreate("late")
	held, settled, over := make(chan struct{}), make(chan struct{}), make(chan struct{})
	defer close(over)
	wire.intercept(func(r frame) bool {
		if r.has("-lock-") {
			close(held)
			select {
			case <-settled:
			case <-over:
			}
		} else if r.opcode() == opChildren {
			<-over // keeps the connection open, or the server might drop the create unread
		}
		return true
	})
	result := d.StartCreate(backend.NewTicket{Lock: "late"})
	testenv.Receive(t, held)
	proxy.Retarget(config.Servers[0])
	proxy.Drop()
	wantIs(t, result.Wait().Err, backend.ErrUnknown)
	before := d.listing("late", backend.Plain).Tickets

	close(settled)
	testenv.Until(t, "the old server refuses the create and hangs up", func() bool {
		connections, err := old.(*zktest.Server).Command("cons")
		return err == nil && !strings.Contains(connections, "sid=")
	})
	if after := d.listing("late", backend.Inspection).Tickets; len(before) != 1 || len(after) != 1 {
		t.Fatalf("the queue was settled as %v, and then is %v", before, after)
	}
}

func TestListingOnANewConnectionFollowsAWrite(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	d, wire, proxy := openTappedAndProxied(t, config)
	writes := func() (n int) {
		d.listing("a", backend.Plain)
		for _, code := range opcodes(wire.take("")) {
			if code == opMulti {
				n++
			}
		}
		return n
	}
	first := writes()
	reconnect(d, proxy)
	if second, third := writes(), writes(); first != 0 || second != 1 || third != 0 {
		t.Errorf("three listings took %d, %d and %d writes, want 0, 1 and 0", first, second, third)
	}
}

func TestDeadlineRestsOnAnEarlierRequest(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	config.SessionTimeout = 2 * shortTimeout
	d, wire, proxy := openTappedAndProxied(t, config)
	var requests atomic.Int32
	wire.intercept(func(frame) bool { return requests.Add(1) > 0 })
	testenv.Until(t, "the session has idled for over its timeout", func() bool { return requests.Load() > 15 })
	for _, r := range wire.take("") {
		if r.opcode() == opMulti {
			t.Fatal("an idle session wrote")
		}
	}
	if deadline := d.Status().Deadline; !deadline.IsZero() {
		t.Fatalf("reads alone gave a deadline of %v", deadline)
	}

	d.MustCreate("a")
	ahead := time.Until(d.Status().Deadline)
	// A new connection would have a newer anchor, its handshake.
	if ahead <= 0 || ahead > config.SessionTimeout*3/4 && proxy.Accepted() == 1 {
		t.Fatalf("after the first create, the deadline is %v away", ahead)
	}
}

func TestDeadlineFollowsTheNegotiatedTimeout(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	config.SessionTimeout = time.Hour
	d := open(t, config)
	d.MustCreate("a")
	if ahead := time.Until(d.Status().Deadline); ahead <= 0 || ahead > time.Minute {
		t.Fatalf("the server allows a minute, and the deadline is %v away", ahead)
	}
}

func TestUnusableServersArePassedOver(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	config.SessionTimeout = shortTimeout
	mute := testserver.Listen(t, func(conn *net.TCPConn) {
		defer conn.Close()
		_, _ = io.Copy(io.Discard, conn)
	})
	web := testserver.Listen(t, func(conn *net.TCPConn) {
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
		_, _ = io.Copy(io.Discard, conn)
	})
	_, port, err := net.SplitHostPort(config.Servers[0])
	must(t, err)

	// The one real server's name leads nowhere until all have been tried.
	var moved atomic.Bool
	b := mustStore(t, via(config, mute, web, "unknown:1", "moving:"+port))
	b.connection.Lookup = func(_ context.Context, host string) ([]string, error) {
		if host == "127.0.0.1" || host == "moving" && moved.Load() {
			return []string{"127.0.0.1"}, nil
		}
		return nil, &net.DNSError{Err: "no such host", Name: host}
	}
	d := startOpening(t, b)
	wantIs(t, d.tryCreate("a").Err, backend.ErrUnavailable)
	moved.Store(true)
	d.Reach(backend.Live)
}

func TestNameIsResolvedAgainForEachConnection(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	proxy := newProxy(t, config)
	var moving atomic.Bool
	b := mustStore(t, via(config, strings.Replace(proxy.Addr(), "127.0.0.1", "host", 1)))
	b.connection.Lookup = func(ctx context.Context, host string) ([]string, error) {
		if moving.Load() {
			return nil, nil
		}
		return loopback(ctx, host)
	}
	d := openOn(t, b)
	held := d.MustCreate("a")
	moving.Store(true)
	proxy.Drop()
	testenv.Until(t, "the old address is forgotten", func() bool { return strings.Contains(fmt.Sprint(d.Status().Err), "no address") })
	moving.Store(false)
	d.Reach(backend.Live)
	d.MustDelete(held.Key)
}

// go-zookeeper has data races on a reconnect with watches, and between CreateContainer and Close.
func TestDropsAndCloseAmidTraffic(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	proxy := newProxy(t, config)
	for round := range 12 {
		d := open(t, via(config, proxy.Addr()))
		var unreported, names, created atomic.Int32
		var chain func()
		chain = func() {
			unreported.Add(1)
			name := fmt.Sprint(round, "/", names.Add(1))
			d.Create(backend.NewTicket{Lock: name, ID: uuid.New()}, func(queue backend.Queue, err error) {
				defer unreported.Add(-1)
				if err == nil {
					created.Add(1)
					unreported.Add(1)
					d.Watch(queue.Tickets[0].Key, func(error) { unreported.Add(-1) })
				}
				if !errors.Is(err, backend.ErrSessionEnded) {
					chain()
				}
			})
		}
		for range 4 {
			chain()
		}
		for drops := range int32(round % 3) {
			testenv.Until(t, "tickets are made", func() bool { return created.Load() > 4*(drops+1) })
			proxy.Drop()
		}
		ctx, cancel := context.WithCancel(t.Context())
		if round%2 == 0 {
			cancel()
		}
		if err := d.Close(ctx); err != nil {
			wantIs(t, err, backend.ErrUnavailable)
		}
		if cancel(); unreported.Load() != 0 {
			t.Fatalf("%d calls had not reported exactly once when Close returned", unreported.Load())
		}
	}
}

// A wiped ensemble hangs up on a client that has seen more than it has, and never says that the session expired.
func TestSessionEndsWhenNoServerWillHaveIt(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	config.SessionTimeout = shortTimeout
	proxy := newProxy(t, config)
	d := open(t, via(config, proxy.Addr()))
	d.Reach(backend.Live)
	proxy.Cut()
	d.Reach(backend.Ended)
	if dials := proxy.Accepted(); dials > 100 {
		t.Errorf("it dialled %d times in %v", dials, shortTimeout)
	}
}

func TestRestartAndWipe(t *testing.T) {
	t.Parallel()
	server := ownServer(t, zktest.Options{})
	config := configFor(server.Addr())
	d := open(t, config)
	held := d.MustCreate("a")
	gone := d.StartWatch(held.Key)
	before := d.Status().Deadline
	must(t, server.Restart())
	testenv.Until(t, "the deadline moves on", func() bool { return d.Status().Deadline.After(before) })
	d.Reach(backend.Live)
	d.MustDelete(held.Key)
	must(t, gone.Wait().Err)

	config.SessionTimeout = shortTimeout
	m := newManager(t, config)
	lease, err := m.Acquire(patient(t), "a")
	must(t, err)
	must(t, server.Wipe())
	must(t, server.Restart())
	testenv.Receive(t, lease.Context().Done())
	_, err = m.Acquire(patient(t), "a")
	must(t, err)
}

func TestASessionDoesNotStartWithItsDeadlineNearlyOver(t *testing.T) {
	t.Parallel()
	proxy := faultproxy.New(t, sharedServer(t).Addr())
	config := configFor(proxy.Addr())
	config.SessionTimeout = shortTimeout
	proxy.Silence()
	healed := make(chan time.Time, 1)
	time.AfterFunc(shortTimeout*6/10, func() { // the first handshake is still waiting
		healed <- time.Now()
		proxy.Heal()
	})
	d := open(t, config)
	d.MustCreate("a")
	if left := d.Status().Deadline.Sub(<-healed); left < shortTimeout*4/10 {
		t.Errorf("the deadline is only %v after the outage's end", left)
	}
}
