package zkbackend

import (
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/google/uuid"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/drive"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/lock"
)

func TestRequestsOnALongQueue(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	client, wire := plainClient(t, config.Servers[0]), newTap(t, config.Servers[0])
	makeNodes(t, client, config.Root+"/a")
	tickets := make([]any, 1000)
	for i := range tickets {
		tickets[i] = &zk.CreateRequest{Path: config.Root + "/a/" + Curator.stem(uuid.New(), backend.Mode{}), Acl: openACL, Flags: zk.FlagEphemeralSequential}
	}
	_, err := client.Multi(tickets...)
	must(t, err)
	m := newManager(t, via(config, wire.addr))
	must(t, m.Ready(patient(t)))
	wire.take("")

	_, err = m.TryAcquire(patient(t), "a")
	wantIs(t, err, lock.ErrBusy)
	testenv.Until(t, "the ticket is withdrawn", func() bool { return len(children(t, client, config.Root+"/a")) == len(tickets) })
	if sent := opcodes(wire.take("")); len(sent) > 5 {
		t.Errorf("a failed try took %d requests, starting with %v", len(sent), sent[:6])
	}
	_, err = m.Leader(patient(t), "a")
	must(t, err)
	if sent := opcodes(wire.take("")); len(sent) > 5 {
		t.Errorf("Leader took %d requests, starting with %v", len(sent), sent[:6])
	}
	d := open(t, via(config, wire.addr))
	d.StartLocks("").Expect(nil)
	if sent := opcodes(wire.take("")); len(sent) > 6 {
		t.Errorf("Locks took %d requests", len(sent))
	}
}

func TestWhatLocksHasMeasuredIsNotMeasuredAgain(t *testing.T) {
	t.Parallel()
	d, wire, config := tapped(t)
	held := succeeded(open(t, config).createMany("job%d", 10))
	surveyed := func() map[string]*zk.Stat {
		d.survey.mu.Lock()
		defer d.survey.mu.Unlock()
		return d.survey.stats
	}
	stats := func() int {
		wire.take("")
		var calls []*drive.Call
		gathered(d, func() {
			for i, ticket := range held {
				calls = append(calls, d.StartList("job"+strconv.Itoa(i), backend.Inspection), d.StartRead(ticket.Key))
			}
		})
		succeeded(calls)
		return len(slices.DeleteFunc(wire.take("/job"), func(r frame) bool { return r.opcode() != opExists }))
	}
	d.StartLocks("").Expect(nil)
	d.survey.replace(surveyed(), time.Now().Add(time.Hour)) // however slow this machine is
	if sent := stats(); sent != 0 {
		t.Errorf("%d nodes were measured again", sent)
	}
	if sent := stats(); sent != 2*len(held) {
		t.Errorf("the second time, %d nodes were measured, of %d", sent, 2*len(held))
	}
	d.StartLocks("").Expect(nil)
	testenv.Until(t, "the survey is forgotten", func() bool { return surveyed() == nil })
}

type lastOpened struct {
	backend.Backend
	session atomic.Pointer[session]
}

func (b *lastOpened) Open(changed func()) backend.Session {
	s := b.Backend.Open(changed)
	b.session.Store(s.(*session))
	return s
}

func TestALockHeldWhileAnotherIsAwaitedIsNotListedAgain(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	wire, rival := newTap(t, config.Servers[0]), open(t, config)
	b, blocker := &lastOpened{Backend: mustStore(t, via(config, wire.addr))}, rival.MustCreate("second")
	m, err := lock.New(b)
	must(t, err)
	defer func() { must(t, m.Close(patient(t))) }()
	var lease *lock.Lease
	acquired := make(chan error, 1)
	go func() {
		var err error
		lease, err = m.AcquireAll(patient(t), []string{"first", "second"})
		acquired <- err
	}()
	testenv.Until(t, "the first ticket is watched", func() bool {
		s, tickets := b.session.Load(), rival.listing("first", backend.Plain).Tickets
		return s != nil && len(tickets) == 1 && s.Outlived(tickets[0].Key, 0)
	})
	wire.take("")
	rival.MustDelete(blocker.Key)
	must(t, <-acquired)
	if sent := wire.take("/first"); len(sent) > 0 {
		t.Errorf("the first lock was confirmed with %v", opcodes(sent))
	}
	must(t, lease.Release(patient(t)))
	next, err := m.Acquire(patient(t), "first")
	if must(t, err); next.Token() <= lease.Token() {
		t.Errorf("token %d follows %d", next.Token(), lease.Token())
	}
	must(t, next.Release(patient(t)))
}

func TestABurstTakesOneRoundTrip(t *testing.T) {
	t.Parallel()
	const locks = 30
	d, wire, proxy := openTappedAndProxied(t, configFor(sharedServer(t).Addr()))
	d.Reach(backend.Live)
	name := func(i int) string { return "orders/" + strconv.Itoa(i) + "." }
	// burst has every call reach the server before any reply comes back, and allows no request after that.
	burst := func(what string, opcode int32, start func(i int) *drive.Call) (calls []*drive.Call) {
		t.Helper()
		wire.take("")
		proxy.SilenceReplies()
		for i := range locks {
			calls = append(calls, start(i))
			runtime.Gosched() // lets the session send what it has
		}
		var sent []frame
		testenv.Until(t, "all "+what+" are sent", func() bool {
			sent = append(sent, wire.take("orders/")...)
			for i := range locks {
				if !slices.ContainsFunc(sent, func(r frame) bool { return r.has(name(i)+"/") || r.opcode() == opcode && r.has(name(i)) }) {
					return false
				}
			}
			return true
		})
		proxy.Heal()
		succeeded(calls)
		if more := wire.take("-lock-"); len(more) > 0 || proxy.Accepted() > 1 {
			t.Errorf("%s went on with %v, on connection %d", what, opcodes(more), proxy.Accepted())
		}
		return calls
	}
	held := burst("creates", opCreate, func(i int) *drive.Call { return d.StartCreate(backend.NewTicket{Lock: name(i)}) })
	if listings := wire.take("orders/"); len(listings) > 0 {
		t.Errorf("the creates were followed by %v", opcodes(listings))
	}
	burst("listings", opChildren, func(i int) *drive.Call { return d.StartList(name(i), backend.Current) })
	burst("deletes", opDelete, func(i int) *drive.Call { return d.StartDelete(held[i].Key) })
}

// These count round trips by the client's pauses, so they do not run beside other tests.
func TestRoundTripsOfManyLocks(t *testing.T) {
	config := configFor(sharedServer(t).Addr())
	d, wire, proxy := openTappedAndProxied(t, config)
	held := succeeded(startMany(10_000, func(i int) *drive.Call {
		return d.StartCreate(backend.NewTicket{Lock: strconv.Itoa(i%5/2) + "/" + strconv.Itoa(i), Payload: make([]byte, 100)})
	}))
	other := open(t, config)

	t.Run("listing and inspecting", func(t *testing.T) {
		wire := newTap(t, config.Servers[0])
		m := newManager(t, via(config, wire.addr))
		must(t, m.Ready(patient(t)))
		trips := wire.roundTrips(func() {
			names, err := m.Locks(patient(t), "0/")
			if must(t, err); len(names) != 4000 {
				t.Fatalf("%d locks are in use", len(names))
			}
			var inspections sync.WaitGroup
			for _, name := range names {
				inspections.Go(func() {
					if tickets, err := m.Inspect(t.Context(), name); len(tickets) != 1 {
						t.Errorf("%s has %v, %v", name, tickets, err)
					}
				})
			}
			inspections.Wait()
		})
		if t.Log(trips, "round trips"); trips > 25 {
			t.Fail()
		}
	})

	watches := make([]*drive.Call, len(held))
	allSet := func(t *testing.T, set func()) {
		wire.take("")
		trips := wire.roundTrips(func() {
			set()
			watched := 0
			testenv.Until(t, "all are watched", func() bool {
				for _, r := range wire.take("-lock-") {
					if watched += strings.Count(string(r), "-lock-"); r.opcode() == opGet {
						t.Fatal("a payload was fetched")
					}
				}
				return watched >= len(held)-2
			})
			d.listing("none", backend.Plain)
		})
		if t.Log(trips, "round trips"); trips > 7 {
			t.Fail()
		}
	}
	t.Run("watching", func(t *testing.T) {
		allSet(t, func() {
			for i, ticket := range held {
				watches[i] = d.StartWatchOwn(ticket.Key)
			}
		})
		other.MustDelete(held[0].Key)
		other.StartMark(held[1].Key).Expect(nil)
		watches[0].Expect(nil)
		watches[1].Expect(backend.ErrMarked)
	})
	t.Run("watching again", func(t *testing.T) {
		proxy.Cut()
		d.Reach(backend.Interrupted)
		other.MustDelete(held[2].Key)
		other.StartMark(held[3].Key).Expect(nil)
		allSet(t, proxy.Heal)
		watches[2].Expect(nil)
		watches[3].Expect(backend.ErrMarked)
		if i := slices.IndexFunc(watches[4:], func(w *drive.Call) bool { return !w.Pending() }); i >= 0 {
			t.Errorf("%v reported %v", watches[4+i], watches[4+i].Err)
		}
	})
}
