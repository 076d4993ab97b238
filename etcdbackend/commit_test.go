package etcdbackend

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/uuid"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"google.golang.org/grpc"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/etcdbackend/etcdtest"
	"github.com/actorlock/actorlock/internal/rig/drive"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

func TestWritesShareATransaction(t *testing.T) {
	parallel(t)
	c := open(t, at(shared.Addr()))
	old := c.create("0")
	var creates []*drive.Call
	var deleted *drive.Call
	c.together(func() {
		for i := range writeLimits.BatchCalls - 1 {
			creates = append(creates, c.startCreate(strconv.Itoa(i), nil))
		}
		deleted = c.StartDelete(old)
	})
	deleted.Expect(nil)
	positions := map[int64]bool{}
	for _, created := range creates {
		l := created.Expect(nil)
		if len(l.Tickets) != 1 {
			t.Fatalf("got %v: a listing must show the whole of its transaction", l.Tickets)
		}
		positions[l.Position] = true
	}
	if len(positions) != 1 {
		t.Fatalf("one batch made revisions %v", positions)
	}
}

// afterFreeRun returns a session that bets on free locks.
func afterFreeRun(t *testing.T, config Config) client {
	c := open(t, config)
	c.createMany(freeRun, "free", nil)
	return c
}

func TestFreeLocksAreNotListed(t *testing.T) {
	parallel(t)
	c := open(t, at(shared.Addr()))
	kv := c.intercept()
	c.createMany(freeRun, "free", nil)
	for lock, payload := range map[string][]byte{"plain": nil, "with/slash": nil, "long": make([]byte, 2*maxInline)} {
		var operations int
		kv.onNext(func(request *pb.TxnRequest) error { operations = len(request.Success); return nil })
		created := c.StartCreate(backend.NewTicket{Lock: lock, ID: uuid.New(), Mode: backend.Mode{Shared: true}, Payload: payload}).Expect(nil)
		listed := c.list(lock)
		if operations != 1 || !slices.Equal(created.Tickets, listed.Tickets) || created.Position > listed.Position {
			t.Errorf("%s: %d operations gave %v, and a listing %v", lock, operations, created.Queue, listed.Queue)
		}
	}
}

func TestLockThatIsNotFreeAfterAll(t *testing.T) {
	parallel(t)
	config := at(shared.Addr())
	t.Run("another's ticket", func(t *testing.T) {
		c, ahead := afterFreeRun(t, config), open(t, config).create("taken")
		var taken, free *drive.Call
		c.together(func() { taken, free = c.startCreate("taken", nil), c.startCreate("not taken", nil) })
		if tickets := taken.Expect(nil).Tickets; len(tickets) != 2 || tickets[0].Key != ahead {
			t.Errorf("the queue is %v, and not behind %s", tickets, ahead)
		}
		c.WantQueue("not taken", free.Expect(nil).Key)
		if run := c.foundFree.Load(); run >= freeRun {
			t.Errorf("the session goes on betting, after %d free locks", run)
		}
	})
	t.Run("our own, in the same transaction", func(t *testing.T) {
		c := afterFreeRun(t, config)
		var reader, writer *drive.Call
		c.together(func() {
			reader = c.StartCreate(backend.NewTicket{Lock: "twice", ID: uuid.New(), Mode: backend.Mode{Shared: true}})
			writer = c.startCreate("twice", nil)
		})
		if one, other := reader.Expect(nil).Tickets, writer.Expect(nil).Tickets; one[0] != other[0] {
			t.Errorf("the queue is both %v and %v", one, other)
		}
	})
	t.Run("a Mutex that cannot see us", func(t *testing.T) {
		config := at(shared.Addr())
		c := afterFreeRun(t, config)
		session, err := concurrency.NewSession(admin(t, shared.Addr(), nil))
		check(t, err)
		defer session.Close()
		check(t, concurrency.NewMutex(session, config.Root+"/a/b").Lock(t.Context()))
		if err := c.startCreate("a/b", nil).Wait().Err; err == nil || !strings.Contains(err.Error(), "concurrency.Mutex") {
			t.Errorf("got %v", err)
		}
		c.WantQueue("a/b")
	})
}

func TestLargestCreateTakesFiveOperations(t *testing.T) {
	parallel(t)
	c := open(t, at(etcdtest.New(t, etcdtest.Options{Flags: []string{"--max-txn-ops=5"}}).Addr()))
	c.createMany(2*freeRun, "with/slash", make([]byte, 2*maxInline))
}

func TestServerWithLowLimits(t *testing.T) {
	parallel(t)
	server := etcdtest.New(t, etcdtest.Options{Flags: []string{"--max-txn-ops=4", "--max-request-bytes=8192"}})
	c := open(t, at(server.Addr()))
	var creates []*drive.Call
	var huge *drive.Call
	c.together(func() {
		huge = c.startCreate("huge", make([]byte, backend.MaxPayload))
		for i := range 100 {
			creates = append(creates, c.startCreate(strconv.Itoa(i), make([]byte, i*60)))
		}
	})
	huge.Expect(backend.ErrLimit)
	c.WantQueue("huge")
	for i, created := range creates {
		c.WantQueue(strconv.Itoa(i), created.Expect(nil).Key)
	}
}

// lossyKV stands in a session's link, and lets a test decide the fate of its next transaction with a condition.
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
	c.Reach(backend.Live)
	l := c.route.Load().link
	kv := &lossyKV{KVClient: l.kv}
	l.kv = kv
	return kv
}

// timeOut makes a create time out, and returns a function that delivers it late.
func (c client) timeOut(kv *lossyKV, lock string) (deliver func()) {
	var late *pb.TxnRequest
	kv.onNext(func(request *pb.TxnRequest) error { late = request; return rpctypes.ErrGRPCTimeout })
	c.startCreate(lock, nil).Expect(backend.ErrUnknown)
	return func() { did(c.t)(kv.KVClient.Txn(c.t.Context(), late)) }
}

func TestLateCreate(t *testing.T) {
	parallel(t)
	c := open(t, at(shared.Addr()))
	kv := c.intercept()

	c.timeOut(kv, "before")()
	if l := c.list("before"); len(l.Tickets) != 1 {
		t.Fatalf("a create that arrived before the listing gave %v", l.Tickets)
	}

	deliver := c.timeOut(kv, "after")
	c.WantQueue("after")
	deliver()
	c.create("other") // writes the guard again
	deliver()
	c.WantQueue("after")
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
	c.WantQueue("lost")
	close(settled)
	c.WantQueue("bystander", bystander.Expect(nil).Key)
}

func TestRootDeletedFromOutside(t *testing.T) {
	parallel(t)
	config := at(shared.Addr())
	c := open(t, config)
	c.create("a")
	did(t)(admin(t, shared.Addr(), nil).Delete(t.Context(), config.Root, clientv3.WithPrefix()))
	c.WantQueue("a", c.create("a"))
}

// wantOnlyTheDeleteToFit puts a create on "a" in one batch with a delete.
func (c client) wantOnlyTheDeleteToFit(held string) {
	c.t.Helper()
	var created *drive.Call
	var deleted *drive.Call
	c.together(func() { created, deleted = c.startCreate("a", nil), c.StartDelete(held) })
	created.Expect(backend.ErrLimit)
	deleted.Expect(nil)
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
	c.WantQueue("a")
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
	c.WantQueue("held")
	c.startCreate("a", nil).Expect(backend.ErrLimit) // now it is the guard that does not fit
	wantErr(t, open(t, config).Reach(backend.Refused).Err, backend.ErrLimit)

	l := c.spareLink()
	check(t, c.prove(ctx, l, false))

	freed, err := etcd.Delete(ctx, "filler")
	check(t, err)
	did(t)(etcd.Compact(ctx, freed.Header.Revision, clientv3.WithCompactPhysical()))
	did(t)(etcd.Defragment(ctx, server.Addr()))
	did(t)(etcd.AlarmDisarm(ctx, &clientv3.AlarmMember{}))
	c.create("a")
	deliver()
	c.WantQueue("lost")
	c.WantQueue("kept", kept)
}
