package etcdbackend

import (
	"cmp"
	"context"
	"net"
	"os"
	"os/exec"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/testserver"
)

// grpcProxy runs `etcd grpc-proxy` in front of the shared server.
func grpcProxy(t *testing.T) (addr string) {
	program, err := exec.LookPath(cmp.Or(os.Getenv("ACTORLOCK_ETCD"), "etcd"))
	check(t, err)
	proxy, err := testserver.New("etcd-proxy", 1)
	check(t, err)
	t.Cleanup(proxy.Close)
	addr = proxy.Addrs[0]
	proxy.Command = []string{program, "grpc-proxy", "start", "--endpoints=" + shared.Addr(), "--listen-addr=" + addr, "--data-dir=" + proxy.Dir}
	proxy.Ready = func() error {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", addr)
		if err == nil {
			_ = conn.Close()
		}
		return err
	}
	check(t, proxy.Restart())
	return addr
}

func TestProxyIsRefused(t *testing.T) {
	parallel(t)
	addr := grpcProxy(t)
	c := open(t, at(addr))
	testenv.Until(t, "the first attempt ends", func() bool { return c.Status().State != backend.Connecting })
	wantLasting(t, c.Reach(backend.Refused).Err, "grpc-proxy", "Endpoints")

	// Were a renewal to get through, the first watch would show the proxy for what it is.
	c = open(t, at(shared.Addr()))
	key := c.create("a")
	l, err := newStore(t, at(addr)).newLink(t.Context(), 0, calm)
	check(t, err)
	l.leases = c.spareLink().leases
	check(t, c.prove(t.Context(), l, false))
	c.adopt(l)
	wantLasting(t, c.StartWatch(key).Wait().Err, "grpc-proxy")
}

// A balancer may send each request to another member.
func TestEveryRenewalHasItsTermChecked(t *testing.T) {
	parallel(t)
	c := open(t, at(shared.Addr()))
	c.Reach(backend.Live)
	l := c.spareLink()
	check(t, c.prove(t.Context(), l, false))
	l.leases = deposedLeader{l.leases}
	wantErr(t, c.prove(t.Context(), l, false), errLeaderChanged)
}

type deposedLeader struct{ pb.LeaseClient }

func (d deposedLeader) LeaseKeepAlive(ctx context.Context, options ...grpc.CallOption) (pb.Lease_LeaseKeepAliveClient, error) {
	stream, err := d.LeaseClient.LeaseKeepAlive(ctx, options...)
	return earlierTerm{stream}, err
}

type earlierTerm struct{ pb.Lease_LeaseKeepAliveClient }

func (stream earlierTerm) Recv() (*pb.LeaseKeepAliveResponse, error) {
	reply, err := stream.Lease_LeaseKeepAliveClient.Recv()
	if err == nil {
		reply.Header.RaftTerm--
	}
	return reply, err
}
