package machine_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/actorlock/actorlock/actor/machine"
	"github.com/actorlock/actorlock/backend"
)

const (
	turns        = backend.TokensPerPosition
	lastPosition = math.MaxInt64 / turns
	maxWaiting   = 128
)

// beginFull starts where as many requests share a1 as it has turns.
func beginFull(t *testing.T) *story {
	s := begin(t)
	s.acquire(0).then("create a1")
	for id := 1; id < turns; id++ {
		s.acquire(id).nothing()
	}
	return s
}

func TestATicketServesItsTurnsAndNoMore(t *testing.T) {
	s := beginFull(t)
	s.created("a1", fmt.Sprintf("@%d a1", int64(lastPosition))).
		then(fmt.Sprintf("grant 0 token %d.0 on a1", int64(lastPosition)), "watch own a1", "watch a1 now")
	for id := 1; id < turns; id++ {
		s.release(id-1).then(fmt.Sprint("finish ", id-1), fmt.Sprintf("grant %d token %d.%d on a1", id, int64(lastPosition), id))
	}
	s.acquire(turns).then("create a2")
}

func TestAWithdrawalFreesItsTurn(t *testing.T) {
	s := beginFull(t)
	s.created("a1", "@2 x a1").then("watch x")
	s.withdraw(5).then("finish 5 busy")
	s.acquire(turns).nothing()
	s.acquire(turns + 1).then("create a2")
}

func TestReadersUseUpTurnsToo(t *testing.T) {
	s := beginHolding(t, shared)
	s.acquire(2, shared).then("watch a1 now", "grant 2 token 1.1 on a1")
	for id := 3; id <= turns; id++ {
		s.acquire(id, shared).then(fmt.Sprintf("grant %d token 1.%d on a1", id, id-1))
		s.release(id).then(fmt.Sprint("finish ", id))
	}
	s.acquire(0, shared).then("create a2 shared")
}

func TestAPositionWithNoValidTokenIsRefused(t *testing.T) {
	for _, position := range []int64{lastPosition + 1, math.MaxInt64, 0, -1} {
		s := begin(t)
		s.acquire(1).then("create a1")
		s.created("a1", fmt.Sprintf("@%d a1", position)).then("finish 1 limit", "delete a1")
	}
}

func TestPositionsMayStartAgainOnANewSession(t *testing.T) {
	s := begin(t)
	s.acquire(1).then("create a1")
	s.acquire(2).nothing()
	s.created("a1", "@900 a1").then("grant 1 token 900.0 on a1", "watch own a1", "watch a1 now")
	s.sessionEnds().then("unwatch a1", "finish 1 lost ended", "create a2")
	s.created("a2", "@1 a2").then("grant 2 token 1.0 on a2", "watch own a2")
	s.release(2).then("unwatch a2", "delete a2")
	s.acquire(3).then("create a3")
	s.created("a3", "@2 a2 a3").then("grant 3 token 2.0 on a3", "watch own a3")
}

// A permit's turn is its place in the queue, which must not spill into the next position.
func TestAPermitFarBehindGivenUpTicketsWaitsForADeletion(t *testing.T) {
	s := begin(t)
	var queue strings.Builder
	for n := 1; n <= turns+1; n++ {
		key := fmt.Sprint("a", n)
		queue.WriteString(" " + key)
		s.acquire(n, permits(2)).starts("create " + key)
		granted := s.created(key, fmt.Sprint("@", n, &queue))
		if n > turns {
			granted.nothing()
			break
		}
		granted.then(fmt.Sprintf("grant %d token %d.%d on %s", n, n, n-1, key), "watch own "+key)
		s.release(n).then("unwatch "+key, "delete "+key)
	}
	s.deleted("a1").then("finish 1", "list")
}

func TestOnlySoManyTicketsWaitInTheQueue(t *testing.T) {
	s := beginWaiting(t)
	queue := "x a1"
	for n := 2; n <= maxWaiting; n++ {
		key := fmt.Sprint("a", n)
		queue += " " + key
		s.wait(window)
		s.acquire(n).then("create " + key)
		s.created(key, fmt.Sprint("@", n+1, " ", queue)).nothing()
	}
	s.wait(window)
	s.acquire(200).nothing()
	s.acquire(201, try).then("list current")
	s.listed("@129 " + queue).then("finish 201 busy")
	s.withdraw(2).then("finish 2 busy", "delete a2", "create a129")
}

// crowd makes n requests before the first reply, and then serves them all from a prompt backend.
// It returns how many tickets the listings had in all.
func crowd(tb testing.TB, n int, mode backend.Mode) (listed int) {
	m, clock := machine.New(7, 0), machine.Clock{Deadline: time.Now()}
	var events []machine.Event
	for id := range machine.RequestID(n) {
		events = append(events, machine.Acquire{Request: id, Mode: mode})
	}
	var queue backend.Queue
	list := func(call machine.Call) {
		listed += len(queue.Tickets)
		events = append(events, machine.Listed{Call: call, Queue: queue})
	}
	var next machine.RequestID
	for ; len(events) > 0; events = events[1:] {
		for _, effect := range m.Step(clock, events[0]) {
			switch e := effect.(type) {
			case machine.Create:
				queue.Position++
				queue.Tickets = append(slices.Clip(queue.Tickets), backend.Ticket{Key: e.ID.String(), ID: e.ID, Mode: e.Mode})
				list(e.Call)
			case machine.List:
				list(e.Call)
			case machine.Delete:
				queue.Position++
				queue.Tickets = slices.DeleteFunc(slices.Clone(queue.Tickets), func(t backend.Ticket) bool { return t.Key == e.Key })
				events = append(events, machine.Deleted{Call: e.Call})
			case machine.Grant:
				if e.Request != next {
					tb.Fatalf("request %d was granted before %d", e.Request, next)
				}
				next++
				events = append(events, machine.Release{Request: e.Request})
			}
		}
	}
	if int(next) != n || !m.Idle() {
		tb.Fatalf("%d of %d requests were granted", next, n)
	}
	return listed
}

var crowdModes = []backend.Mode{{}, {Shared: true}, {Permits: 3}}

func TestACrowdIsServedInOrderWithShortListings(t *testing.T) {
	const n = 5000
	for _, mode := range crowdModes {
		if listed := crowd(t, n, mode); listed > 2*maxWaiting*n {
			t.Errorf("%v: the listings had %d tickets", mode, listed)
		}
	}
}

func BenchmarkCrowd(b *testing.B) {
	for _, mode := range crowdModes {
		for _, n := range []int{10_000, 100_000} {
			b.Run(fmt.Sprint(mode, "/", n), func(b *testing.B) {
				for b.Loop() {
					crowd(b, n, mode)
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/request")
			})
		}
	}
}

// beginBusy starts where request 1 was granted a1 two windows ago, and requests 2 and 3 wait on a2 and a3.
func beginBusy(t *testing.T) *story {
	s := beginHolding(t)
	s.wait(window)
	s.acquire(2).then("create a2")
	s.created("a2", "@2 a1 a2").nothing()
	s.wait(window)
	s.acquire(3).then("create a3")
	s.created("a3", "@3 a1 a2 a3").nothing()
	s.wait(window)
	return s
}

func TestRequestsGatherOnABusyLock(t *testing.T) {
	t.Run("until the next grant", func(t *testing.T) {
		s := beginBusy(t)
		s.acquire(4).nothing()
		s.wait(2 * window)
		s.acquire(5).nothing()
		s.release(1).then("unwatch a1", "delete a1", "list current")
		s.listed("@4 a2 a3").then("grant 2 token 4.0 on a2", "watch own a2", "create a4")
		s.created("a4", "@5 a2 a3 a4").nothing()
		s.withdraw(3)
		s.release(2)
		s.listed("@7 a4").then("grant 4 token 7.0 on a4", "watch own a4", "watch a4 now")
		s.release(4).then("finish 4", "grant 5 token 7.1 on a4")
	})
	t.Run("until one cannot join", func(t *testing.T) {
		s := beginBusy(t)
		s.acquire(4).nothing()
		s.acquire(5, shared).then("create a4")
	})
	t.Run("but not behind a long hold", func(t *testing.T) {
		s := beginBusy(t)
		s.wait(7 * window)
		s.acquire(4).then("create a4")
	})
}
