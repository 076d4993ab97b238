package etcdbackend

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/etcdbackend/etcdtest"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

func TestWritesShareATransaction(t *testing.T) {
	parallel(t)
	c := open(t, at(shared.Addr()))
	old := c.create("0")
	var creates []<-chan listing
	var deleted <-chan error
	c.together(func() {
		for i := range batchLimits.Writes - 1 {
			creates = append(creates, c.startCreate(strconv.Itoa(i), nil))
		}
		deleted = c.startDelete(old)
	})
	check(t, testenv.Receive(t, deleted))
	positions := map[int64]bool{}
	for _, created := range creates {
		l := testenv.Receive(t, created)
		check(t, l.err)
		if len(l.Tickets) != 1 {
			t.Fatalf("got %v: a listing must show the whole of its transaction", l.Tickets)
		}
		positions[l.Position] = true
	}
	if len(positions) != 1 {
		t.Fatalf("one batch made revisions %v", positions)
	}
}

func TestServerWithLowLimits(t *testing.T) {
	parallel(t)
	server := etcdtest.New(t, etcdtest.Options{Flags: []string{"--max-txn-ops=4", "--max-request-bytes=8192"}})
	c := open(t, at(server.Addr()))
	var creates []<-chan listing
	var huge <-chan listing
	c.together(func() {
		huge = c.startCreate("huge", make([]byte, backend.MaxPayload))
		for i := range 100 {
			creates = append(creates, c.startCreate(strconv.Itoa(i), make([]byte, i*60)))
		}
	})
	wantErr(t, testenv.Receive(t, huge).err, backend.ErrLimit)
	c.wantQueue("huge")
	for i, created := range creates {
		c.wantQueue(strconv.Itoa(i), lastKey(t, testenv.Receive(t, created)))
	}
}

// lossyKV stands in a session's link, and lets a test decide the fate of its next transaction with a create.
type lossyKV struct {
	pb.KVClient
	next atomic.Pointer[func(*pb.TxnRequest) error]
}

func (kv *lossyKV) Txn(ctx context.Context, request *pb.TxnRequest, options ...grpc.CallOption) (*pb.TxnResponse, error) {
	if len(request.Compare) > 0 {
		if fate := kv.next.Swap(nil); fate != nil {
			if err := (*fate)(request); err != nil {
				return nil, err
			}
		}
	}
	return kv.KVClient.Txn(ctx, request, options...)
}

func (kv *lossyKV) onNext(fate func(*pb.TxnRequest) error) { kv.next.Store(&fate) }

// intercept must come before the session's second heartbeat.
func (c client) intercept() *lossyKV {
	c.reach(backend.Live)
	c.mu.Lock()
	defer c.mu.Unlock()
	kv := &lossyKV{KVClient: c.link.kv}
	c.link.kv = kv
	return kv
}

// timeOut makes a create time out, and returns a function that delivers it late.
func (c client) timeOut(kv *lossyKV, lock string) (deliver func()) {
	var late *pb.TxnRequest
	kv.onNext(func(request *pb.TxnRequest) error { late = request; return rpctypes.ErrGRPCTimeout })
	wantErr(c.t, testenv.Receive(c.t, c.startCreate(lock, nil)).err, backend.ErrUnknown)
	return func() { did(c.t)(kv.KVClient.Txn(c.t.Context(), late)) }
}

func TestLateCreate(t *testing.T) {
	parallel(t)
	c := open(t, at(shared.Addr()))
	kv := c.intercept()

	c.timeOut(kv, "before")()
	if l := c.list("before"); len(l.Tickets) != 1 {
		t.Fatalf("a create that arrived before the listing gave %v", l)
	}

	deliver := c.timeOut(kv, "after")
	c.wantQueue("after")
	deliver()
	c.create("other") // writes the guard again
	deliver()
	c.wantQueue("after")
}

func TestSettlingFailsNoOtherCreate(t *testing.T) {
	parallel(t)
	c := open(t, at(shared.Addr()))
	kv := c.intercept()
	c.timeOut(kv, "lost")
	sent, settled := make(chan struct{}), make(chan struct{})
	kv.onNext(func(*pb.TxnRequest) error { close(sent); <-settled; return nil })
	bystander := c.startCreate("bystander", nil)
	testenv.Receive(t, sent)
	c.wantQueue("lost")
	close(settled)
	c.wantQueue("bystander", lastKey(t, testenv.Receive(t, bystander)))
}

func TestRootDeletedFromOutside(t *testing.T) {
	parallel(t)
	config := at(shared.Addr())
	c := open(t, config)
	c.create("a")
	did(t)(admin(t, shared.Addr(), nil).Delete(t.Context(), config.Root, clientv3.WithPrefix()))
	c.wantQueue("a", c.create("a"))
}

// wantOnlyTheDeleteToFit puts a create on "a" in one batch with a delete.
func (c client) wantOnlyTheDeleteToFit(held string) {
	c.t.Helper()
	var created <-chan listing
	var deleted <-chan error
	c.together(func() { created, deleted = c.startCreate("a", nil), c.startDelete(held) })
	wantErr(c.t, testenv.Receive(c.t, created).err, backend.ErrLimit)
	check(c.t, testenv.Receive(c.t, deleted))
}

// etcd applies the write that fills the database, and then reports it as failed.
func TestCreateThatFillsTheDatabaseLeavesNoTicket(t *testing.T) {
	parallel(t)
	c := open(t, at(shared.Addr()))
	kv := c.intercept()
	held := c.create("held")
	kv.onNext(func(request *pb.TxnRequest) error {
		if _, err := kv.KVClient.Txn(t.Context(), request); err != nil {
			return err
		}
		return rpctypes.ErrGRPCNoSpace
	})
	c.wantOnlyTheDeleteToFit(held)
	c.wantQueue("a")
}

func TestFullDatabase(t *testing.T) {
	parallel(t)
	server := etcdtest.New(t, etcdtest.Options{Flags: []string{"--quota-backend-bytes=1048576"}})
	config, etcd, ctx := at(server.Addr()), admin(t, server.Addr(), nil), t.Context()
	c := open(t, config)
	kv := c.intercept()
	held, kept := c.create("held"), c.create("kept")
	deliver := c.timeOut(kv, "lost")
	testenv.Until(t, "the database is full", func() bool {
		_, err := etcd.Put(ctx, "filler", string(make([]byte, 100<<10)))
		return is(err, rpctypes.ErrNoSpace)
	})
	testenv.Until(t, "the alarm is on", func() bool {
		alarms, err := etcd.AlarmList(ctx)
		return err == nil && len(alarms.Alarms) > 0
	})

	c.wantOnlyTheDeleteToFit(held)
	c.wantQueue("held")
	wantErr(t, testenv.Receive(t, c.startCreate("a", nil)).err, backend.ErrLimit) // now it is the guard that does not fit
	wantErr(t, open(t, config).reach(backend.Refused).Err, backend.ErrLimit)

	l, err := newLink(&c.Config, 0)
	check(t, err)
	defer l.close()
	check(t, c.prove(ctx, l, false))

	freed, err := etcd.Delete(ctx, "filler")
	check(t, err)
	did(t)(etcd.Compact(ctx, freed.Header.Revision, clientv3.WithCompactPhysical()))
	did(t)(etcd.Defragment(ctx, server.Addr()))
	did(t)(etcd.AlarmDisarm(ctx, &clientv3.AlarmMember{}))
	c.create("a")
	deliver()
	c.wantQueue("lost")
	c.wantQueue("kept", kept)
}
