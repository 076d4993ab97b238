package etcdbackend

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

// An oddMember answers heartbeats, unless it has a refusal, and serves no watch.
type oddMember struct {
	pb.UnimplementedKVServer
	pb.UnimplementedLeaseServer
	refusal  error
	renewals atomic.Int64
}

func (m *oddMember) start(t *testing.T) (addr string) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	server := grpc.NewServer()
	pb.RegisterKVServer(server, m)
	pb.RegisterLeaseServer(server, m)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func (*oddMember) Range(context.Context, *pb.RangeRequest) (*pb.RangeResponse, error) {
	return &pb.RangeResponse{}, nil
}

func (*oddMember) LeaseGrant(context.Context, *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error) {
	return &pb.LeaseGrantResponse{}, nil
}

func (m *oddMember) LeaseKeepAlive(stream pb.Lease_LeaseKeepAliveServer) error {
	m.renewals.Add(1)
	if m.refusal != nil {
		return m.refusal
	}
	return stream.Send(&pb.LeaseKeepAliveResponse{TTL: int64(calm / time.Second)})
}

// A gateway may pass heartbeats and refuse watches, so that each new link fails at once.
func TestLinksThatFailAtOnceArePaced(t *testing.T) {
	t.Parallel()
	const links = 9
	member, start := &oddMember{}, time.Now()
	open(t, at(member.start(t)))
	testenv.Until(t, "several links have failed", func() bool { return member.renewals.Load() >= links })
	if took := time.Since(start); took < firstPause<<(links-2) {
		t.Fatalf("%d links in %v, with no growing pause between them", links, took)
	}
}

func TestOnlyARefusalByEveryMemberEndsALiveSession(t *testing.T) {
	parallel(t)
	member := &oddMember{refusal: rpctypes.ErrGRPCPermissionDenied}
	addr := member.start(t)
	good, odd := faultproxy.New(t, shared.Addr()), faultproxy.New(t, addr)
	odd.Cut()
	c := open(t, at(good.Addr(), odd.Addr()))
	key := c.create("a")

	odd.Heal()
	good.Cut()
	testenv.Until(t, "the odd member has refused twice", func() bool { return member.renewals.Load() > 1 || c.life.Err() != nil })
	good.Heal()
	c.Reach(backend.Live)
	c.WantQueue("a", key)

	good.Retarget(addr)
	good.Drop()
	wantLasting(t, c.Reach(backend.Refused).Err, "permission denied")
}
