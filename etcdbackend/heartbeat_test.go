package etcdbackend

import (
	"context"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/etcdbackend/etcdtest"
	"github.com/actorlock/actorlock/internal/rig/ensemble"
	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

// brisk is a session timeout for tests that wait for heartbeats.
const brisk = 6 * time.Second

func briskAt(endpoints ...string) Config {
	config := at(endpoints...)
	config.SessionTimeout = brisk
	return config
}

// member returns the index of the endpoint that the session is linked to.
func (c client) member() int {
	l, err := c.awaitLink()
	check(c.t, err)
	return l.member
}

func TestServerRaisesAShortTimeout(t *testing.T) {
	parallel(t)
	// The minimum is one and a half election timeouts, rounded up.
	config := at(etcdtest.New(t, etcdtest.Options{Flags: []string{"--heartbeat-interval=100", "--election-timeout=2500"}}).Addr())
	config.SessionTimeout = time.Millisecond
	c := open(t, config)
	if left := time.Until(c.Reach(backend.Live).Deadline); c.Status().Timeout != 4*time.Second || left >= c.timeout() {
		t.Fatalf("the timeout is %v with %v left, want the server's 4s", c.timeout(), left)
	}
}

// An expired lease stays for up to half a second, and a renewal in that time must not count.
func TestExpiredLeaseIsNotRenewed(t *testing.T) {
	parallel(t)
	c := open(t, at(shared.Addr()))
	l := c.spareLink()
	lease, err := l.leases.LeaseGrant(t.Context(), &pb.LeaseGrantRequest{TTL: 1})
	check(t, err)
	time.Sleep(time.Duration(lease.TTL) * time.Second)
	renewal, err := l.renew(t.Context(), lease.ID)
	check(t, err)
	if renewal.TTL > 0 {
		t.Fatal("etcd renewed an expired lease")
	}
}

func TestRevokedLeaseEndsTheSession(t *testing.T) {
	parallel(t)
	etcd := admin(t, shared.Addr(), nil)
	idle, writer := open(t, briskAt(shared.Addr())), open(t, at(shared.Addr()))
	for _, c := range []client{idle, writer} {
		c.create("a")
		did(t)(etcd.Revoke(t.Context(), clientv3.LeaseID(c.lease)))
	}
	writer.startCreate("b", nil).Expect(backend.ErrSessionEnded)
	for _, c := range []client{idle, writer} {
		wantErr(t, c.Reach(backend.Ended).Err, backend.ErrSessionEnded)
		check(t, c.Close(t.Context()))
	}
}

func TestRestartAndWipe(t *testing.T) {
	parallel(t)
	server := etcdtest.New(t, etcdtest.Options{})
	config := at(server.Addr())
	c := open(t, config)
	key := c.create("a")

	server.Kill()
	c.Reach(backend.Interrupted)
	check(t, server.Restart())
	c.Reach(backend.Live)
	c.WantQueue("a", key)

	gone := c.StartWatch(key)
	check(t, server.Wipe())
	check(t, server.Restart())
	wantErr(t, c.Reach(backend.Ended).Err, backend.ErrSessionEnded)
	if gone.Wait().Err == nil {
		t.Fatal("the watch outlived its session")
	}
	open(t, config).create("a")
}

func TestMovesOffASilentMember(t *testing.T) {
	parallel(t)
	proxies := []*faultproxy.Proxy{faultproxy.New(t, shared.Addr()), faultproxy.New(t, shared.Addr()), faultproxy.New(t, shared.Addr())}
	proxies[0].Silence()
	c := open(t, briskAt(proxies[0].Addr(), proxies[1].Addr(), proxies[2].Addr()))
	key := c.create("a")
	proxies[c.member()].Silence()
	c.liveSince(time.Now())
	c.WantQueue("a", key)
}

func TestSlowMemberKeepsItsCalls(t *testing.T) {
	parallel(t)
	proxy := faultproxy.New(t, shared.Addr())
	c := open(t, briskAt(proxy.Addr()))
	c.create("a")
	proxy.Silence()
	created := c.startCreate("b", nil)
	c.Reach(backend.Interrupted)
	proxy.Delay(100 * time.Millisecond) // a new link needs more round trips than the old
	proxy.Heal()
	created.Expect(nil)
}

func TestCloseGoesRoundASilentMember(t *testing.T) {
	parallel(t)
	proxies := []*faultproxy.Proxy{faultproxy.New(t, shared.Addr()), faultproxy.New(t, shared.Addr())}
	config := briskAt(proxies[0].Addr(), proxies[1].Addr())
	c := open(t, config)
	c.create("a")
	proxies[c.member()].Silence()
	check(t, c.Close(t.Context()))
	config.Endpoints = []string{shared.Addr()}
	open(t, config).WantQueue("a")
}

// laterTerm makes a link's reads come from a later term than its renewals.
type laterTerm struct{ pb.KVClient }

func (kv laterTerm) Range(ctx context.Context, request *pb.RangeRequest, options ...grpc.CallOption) (*pb.RangeResponse, error) {
	reply, err := kv.KVClient.Range(ctx, request, options...)
	if err == nil {
		reply.Header.RaftTerm++
	}
	return reply, err
}

// A deposed leader may answer the renewal, rejoin its peers, and answer the read as a follower.
func TestRenewalFromAnEarlierTermProvesNothing(t *testing.T) {
	parallel(t)
	c := open(t, at(shared.Addr()))
	c.Reach(backend.Live)
	l := c.spareLink()
	l.kv = laterTerm{l.kv}
	wantErr(t, c.prove(t.Context(), l, false), errLeaderChanged)
}

func TestIsolatedLeader(t *testing.T) {
	parallel(t)
	cluster := ensemble.Etcd(t, "--election-timeout=1500") // so that the deposed leader answers several heartbeats
	leader := cluster.Leader(t)
	pinned := open(t, briskAt(cluster.Addrs()[leader]))
	pinned.create("pinned")

	// This session starts on the leader too, but knows the others.
	config := pinned.Config
	config.Endpoints, config.SessionTimeout = nil, 2*brisk
	var proxies []*faultproxy.Proxy
	for i, addr := range cluster.Addrs() {
		proxies = append(proxies, faultproxy.New(t, addr))
		config.Endpoints = append(config.Endpoints, proxies[i].Addr())
		if i != leader {
			proxies[i].Cut()
		}
	}
	mobile := open(t, config)
	own, ahead := mobile.create("mobile"), mobile.list("pinned").Tickets[0].Key
	gone := mobile.StartWatch(ahead)
	for _, proxy := range proxies {
		proxy.Heal()
	}

	cluster.Isolate(leader)
	isolated := time.Now()
	var deadline time.Time
	testenv.Until(t, "the pinned session ends", func() bool {
		status := pinned.Status()
		if !status.State.Over() {
			deadline = status.Deadline
		}
		return status.State.Over()
	})
	if sent := deadline.Add(brisk/20 - brisk); sent.After(isolated) {
		t.Fatalf("a renewal sent %v after the leader lost its quorum moved the deadline", sent.Sub(isolated))
	}
	mobile.wantGone(ahead, gone)
	mobile.liveSince(isolated)
	mobile.WantQueue("mobile", own)
}

// A leader that was frozen may revoke a healthy lease when it resumes. The next heartbeat would be minutes away here.
func TestHolderLearnsThatEtcdRevokedItsLease(t *testing.T) {
	parallel(t)
	server := etcdtest.New(t, etcdtest.Options{})
	config := at(server.Addr())
	config.SessionTimeout = time.Hour
	c := open(t, config)
	gone := c.StartWatchOwn(c.create("watched"))
	testenv.Until(t, "the watch is set", func() bool { return metric(t, server, watchersMetric) == 1 })
	did(t)(admin(t, server.Addr(), nil).Revoke(t.Context(), clientv3.LeaseID(c.lease)))
	gone.Expect(nil)
	wantLasting(t, c.Reach(backend.Ended).Err, "etcd no longer has")
}

func TestPauseIsNotBlamedOnEtcd(t *testing.T) {
	parallel(t)
	paused := open(t, at(shared.Addr()))
	paused.Reach(backend.Live)
	// A session whose deadline has passed by its next heartbeat has not been running.
	asleep := &session{store: paused.store, life: backendkit.NewLife(func() {})}
	asleep.setRoute(nil, nil)
	asleep.life.Update(func(status *backend.Status) { status.Deadline = time.Now().Add(-time.Millisecond) })
	asleep.beat()
	wantLasting(t, asleep.life.Err(), "paused")
}

func TestRestoredClusterGetsANewLogin(t *testing.T) {
	parallel(t)
	_, config := secured(t, etcdtest.Options{}, "")
	b := newStore(t, config)
	l, err := b.newLink(t.Context(), 0, calm)
	check(t, err)
	defer l.close()
	b.login.headers.Store(newHeaders(rpctypes.TokenFieldNameGRPC, "from-a-longer-log.1000000"))
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, _ = l.unary(ctx, l.kv.Range, &pb.RangeRequest{Key: []byte(config.Root)})
	openOn(t, b).create("a")
}
