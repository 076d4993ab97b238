package etcdbackend

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/drive"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

// Processes of different releases share these keys, so a change here is a new version of the format.
func TestStoredFormat(t *testing.T) {
	parallel(t)
	const id = "00112233-4455-6677-8899-aabbccddeeff"
	long := strings.Repeat("x", 513)
	config := at(shared.Addr())
	c := open(t, config)
	for _, ticket := range []backend.NewTicket{
		{Lock: "orders/42", Payload: []byte("payload")},
		{Lock: "50%", Mode: backend.Mode{Shared: true}, Payload: []byte(long[1:])},
		{Lock: "50%", Mode: backend.Mode{Shared: true}, Payload: []byte(long)},
		{Lock: "\xff é", Mode: backend.Mode{Permits: 3}},
	} {
		ticket.ID = uuid.MustParse(id)
		done := make(chan error)
		c.Create(ticket, func(_ backend.Queue, err error) { done <- err })
		check(t, testenv.Receive(t, done))
	}
	stored, err := admin(t, shared.Addr(), nil).Get(t.Context(), config.Root, clientv3.WithPrefix())
	check(t, err)
	var got []string
	for _, kv := range stored.Kvs {
		got = append(got, strings.TrimPrefix(string(kv.Key), config.Root)+" = "+string(kv.Value))
	}
	lease := fmt.Sprintf("%x", c.lease)
	want := []string{
		"/%guard." + lease + " = ",
		"/50%25/v1.shared." + lease + ".0 = " + id + " " + long[1:],
		"/50%25/v1.shared." + lease + ".1 = " + id,
		"/50%25/~v1.shared." + lease + ".1 = " + long,
		"/orders%2F42/v1.exclusive." + lease + ".0 = " + id + " payload",
		"/\xff é/v1.permits=3." + lease + ".0 = " + id + " ",
	}
	if !slices.Equal(got, want) {
		t.Fatalf("stored %q, want %q", got, want)
	}
}

func FuzzNamesNeverShareAQueue(f *testing.F) {
	for _, pair := range [][2]string{{"a", "a/b"}, {"a/b", "a%2Fb"}, {"%", "%25"}, {"a@1", "a"}, {"\xff", "\x00"}, {"%guard.1", "a/"}} {
		f.Add(pair[0], pair[1], uint16(len(pair[1])))
	}
	l := layout{"/r/"}
	f.Fuzz(func(t *testing.T, a, b string, kind uint16) {
		if a == "" {
			t.Skip()
		}
		want := storedTicket{ID: uuid.New(), Mode: backend.Mode{Shared: true}, lock: a, payload: []byte(b), inline: true}
		if kind != 1 {
			want.Mode = backend.Mode{Permits: int(kind)}
		}
		key := l.queuePrefix(a) + namePrefix(want.Mode, 1) + "0"
		want.Key = key + "@7"
		value, inline := ticketValue(backend.NewTicket{ID: want.ID, Payload: want.payload})
		if !inline {
			want.payload, want.inline = nil, false
		}
		if got, ok := l.ticket(&mvccpb.KeyValue{Key: []byte(key), Value: value, Lease: 1, CreateRevision: 7}); !ok || !reflect.DeepEqual(got, want) {
			t.Fatalf("%+v reads back as %+v", want, got)
		}
		if strings.HasPrefix(want.Key, l.queuePrefix(b)) != (a == b) || strings.HasPrefix(l.guardKey(1), l.queuePrefix(a)) {
			t.Fatalf("the queues of %q and %q overlap, or one has the guard", a, b)
		}
		if strings.HasPrefix(want.Key, l.namesPrefix(b)) != strings.HasPrefix(a, b) {
			t.Fatalf("a search for the prefix %q is wrong about %q", b, a)
		}
	})
}

func FuzzAnyStoredKey(f *testing.F) {
	for _, key := range []string{"a/1", "a/v2.x@3", "a/b/1", "%2f/1", "/1", "a/v1.permits=x.y"} {
		f.Add(key)
	}
	l := layout{"/r/"}
	f.Fuzz(func(t *testing.T, rest string) {
		key := l.root + rest
		ticket, ok := l.ticket(&mvccpb.KeyValue{Key: []byte(key), Lease: 1, CreateRevision: 7})
		if stored, _ := splitTicket(ticket.Key); ok && (stored != key || !strings.HasPrefix(key, l.queuePrefix(ticket.lock))) {
			t.Fatalf("%q reads as %+v", key, ticket)
		}
	})
}

func TestStraysAreNotTickets(t *testing.T) {
	parallel(t)
	config := at(shared.Addr())
	c, etcd := open(t, config), admin(t, shared.Addr(), nil)
	c.Reach(backend.Live)
	onLease := clientv3.WithLease(clientv3.LeaseID(c.lease))
	name := namePrefix(backend.Mode{}, c.lease) + "0"
	unleased, err := etcd.Put(t.Context(), config.Root+"/a/"+name, "no lease")
	check(t, err)
	for _, stray := range []string{"/a", "/a/", "/a/config", "/a/beef", "/a/b/" + name, "/a/b/" + leaseName(c.lease), "/%zz/" + name} {
		did(t)(etcd.Put(t.Context(), config.Root+stray, "", onLease))
	}
	c.WantQueue("a")
	c.StartWatch(fmt.Sprint(config.Root, "/a/", name, "@", unleased.Header.Revision)).Expect(nil)
	names := make(chan []string)
	c.Locks("", func(found []string, _ error) { names <- found })
	if got := testenv.Receive(t, names); len(got) > 0 {
		t.Fatalf("strays make locks %q", got)
	}
	c.MustDelete(c.create("a")) // in another slot than the stray's

	did(t)(etcd.Put(t.Context(), config.Root+"/a/v2.shared.later", "", onLease))
	if got := c.list("a").Tickets; len(got) != 1 || got[0].Mode != (backend.Mode{}) {
		t.Fatalf("a ticket of a later format reads as %v, want an exclusive one", got)
	}
}

func TestListingLeavesLongPayloadsOnTheServer(t *testing.T) {
	parallel(t)
	config := at(shared.Addr())
	c := open(t, config)
	ticket := c.startCreate("a", make([]byte, backend.MaxPayload)).Expect(nil).Key
	found := make(chan []*mvccpb.KeyValue)
	c.submit(&call{reads: c.listCall("a", 0).reads, done: func(r result, _ error) { found <- r.found(0) }})
	if kvs := testenv.Receive(t, found); len(kvs) != 1 || len(kvs[0].Value) > maxInline {
		t.Fatalf("a listing fetched %d keys, want one with a short value", len(kvs))
	}
	c.MustDelete(ticket)
	left, err := admin(t, shared.Addr(), nil).Get(t.Context(), c.layout.queuePrefix("a"), clientv3.WithPrefix())
	check(t, err)
	if left.Count > 0 {
		t.Fatalf("%q outlives its ticket", left.Kvs[0].Key)
	}
}

func TestHoldsGuardsATransaction(t *testing.T) {
	parallel(t)
	c, etcd := open(t, at(shared.Addr())), admin(t, shared.Addr(), nil)
	old := c.create("a")
	c.MustDelete(old)
	current := c.create("a")
	key, _ := splitTicket(current)
	for ticket, want := range map[string]bool{current: true, old: false, key: false, "": false, "none@0": false} {
		reply, err := etcd.Txn(t.Context()).If(Holds(ticket)).Commit()
		check(t, err)
		if reply.Succeeded != want {
			t.Errorf("Holds(%q) is %v while %q exists", ticket, reply.Succeeded, current)
		}
	}
}

func newMutex(t testing.TB, etcd *clientv3.Client, prefix string) *concurrency.Mutex {
	t.Helper()
	s, err := concurrency.NewSession(etcd)
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return concurrency.NewMutex(s, prefix)
}

func TestSharesALockWithMutex(t *testing.T) {
	parallel(t)
	config, ctx := at(shared.Addr()), t.Context()
	c, mutex := open(t, config), newMutex(t, admin(t, shared.Addr(), nil), config.Root+"/a")

	c.create("a/b")
	ours := c.create("a")
	wantErr(t, mutex.TryLock(ctx), concurrency.ErrLocked)
	c.MustDelete(ours)
	check(t, mutex.TryLock(ctx))

	ours = c.create("a")
	theirs := c.list("a").Tickets[0].Key
	if stored, _ := splitTicket(theirs); stored != mutex.Key() {
		t.Fatalf("the head of the queue is %q, want the mutex's %q", theirs, mutex.Key())
	}
	gone := c.StartWatch(theirs)
	check(t, mutex.Unlock(ctx))
	gone.Expect(nil)

	// The mutex queues again under the same key, behind us. That is another ticket.
	locked := make(chan error, 1)
	go func() { locked <- mutex.Lock(context.WithoutCancel(ctx)) }()
	testenv.Until(t, "the mutex queues", func() bool { return len(c.list("a").Tickets) == 2 })
	c.StartWatch(theirs).Expect(nil)
	c.StartDelete(theirs).Expect(backend.ErrGone)
	again := c.list("a").Tickets[1].Key
	c.MustDelete(ours)
	check(t, testenv.Receive(t, locked))
	c.MustDelete(again)
	c.WantQueue("a")
}

func TestTicketOutlivesItsPayload(t *testing.T) {
	parallel(t)
	c := open(t, at(shared.Addr()))
	ticket := c.startCreate("a", make([]byte, backend.MaxPayload)).Expect(nil).Key
	key, _ := splitTicket(ticket)
	did(t)(admin(t, shared.Addr(), nil).Delete(t.Context(), payloadKey(key)))
	if payload := c.StartRead(ticket).Expect(nil).Contents.Payload; len(payload) > 0 {
		t.Fatalf("read %d bytes from nowhere", len(payload))
	}
	c.MustDelete(ticket)
	c.StartRead(ticket).Expect(backend.ErrGone)
}

// Processes that know nothing of marks see the same ticket, since they go by all that a mark leaves alone.
func TestMarkChangesOnlyTheVersion(t *testing.T) {
	parallel(t)
	c, etcd := open(t, at(shared.Addr())), admin(t, shared.Addr(), nil)
	ticket := c.startCreate("a", []byte("payload")).Expect(nil).Key
	key, _ := splitTicket(ticket)
	stored := func() *mvccpb.KeyValue {
		reply, err := etcd.Get(t.Context(), key)
		check(t, err)
		return reply.Kvs[0]
	}
	want := stored()
	var first, second *drive.Call
	c.together(func() { first, second = c.StartMark(ticket), c.StartMark(ticket) })
	first.Expect(nil)
	second.Expect(nil)
	got := stored()
	if want.Version, want.ModRevision = 3, got.ModRevision; got.String() != want.String() {
		t.Fatalf("stored %v, want %v", got, want)
	}
}
