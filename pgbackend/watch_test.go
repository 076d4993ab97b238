package pgbackend

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/drive"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

// drawn counts batches too, since each draws a number.
func (s site) drawn() int {
	n, err := strconv.Atoi(s.sql("SELECT last_value FROM positions"))
	must(s, err)
	return n
}

func TestHandOffCostsTheWaiterNoCall(t *testing.T) {
	s := newSite(t)
	holder, waiter := s.open(long), s.open(long)
	held, waiting := holder.MustCreate("a"), waiter.MustCreate("a")
	before := s.drawn()
	listed := make(chan backend.Queue, 1)
	waiter.Watch(held.Key, func(error) {
		waiter.List("a", backend.Plain, func(queue backend.Queue, _ error) { listed <- queue })
	})
	holder.StartWatchOwn(held.Key)
	holder.MustDelete(held.Key)
	queue := testenv.Receive(t, listed)
	if len(queue.Tickets) != 1 || queue.Tickets[0].Key != waiting.Key || queue.Position <= waiting.Position || !queue.Verified {
		t.Errorf("the wake-up brought %+v", queue)
	}
	if got := s.drawn() - before; got != 2 {
		t.Errorf("%d numbers were drawn, want one for the delete's batch and one for the new position", got)
	}
}

func TestNotificationOlderThanAReplyIsNoListing(t *testing.T) {
	var l ledger
	at := func(position int64) notification {
		return notification{letter: letterGone, ticket: ref{lock: "a"}, queue: listing{position: position}}
	}
	l.replied(10)
	if l.notified(at(9)); len(l.carried) != 0 {
		t.Error("an old listing was kept")
	}
	if l.notified(at(11)); len(l.carried) != 1 {
		t.Error("a new listing was dropped")
	}
	if l.notified(at(0)); len(l.carried) != 0 {
		t.Error("a listing outlived a later event")
	}
	l.notified(at(12))
	if l.replied(13); len(l.carried) != 0 {
		t.Error("a listing outlived a later reply")
	}
}

// A notification has room for the queue only up to some length.
func TestWakeUpsOfEverySize(t *testing.T) {
	s := newSite(t)
	owner, watcher := s.open(long), s.open(long)
	name := strings.Repeat("n", backend.MaxName)
	var keys []string
	for range 190 {
		keys = append(keys, owner.MustCreate(name).Key)
	}
	for range 10 {
		watch := watcher.StartWatch(keys[0])
		s.await("count(*) = 1 FROM watches")
		owner.MustDelete(keys[0])
		watch.Expect(nil)
		keys = keys[1:]
		watcher.WantQueue(name, keys...)
	}
}

func TestWatchOutlivesTheTicketBehind(t *testing.T) {
	s := newSite(t)
	holder, waiter := s.open(long), s.open(long)
	for _, deleter := range []client{waiter, holder} {
		held, waiting := holder.MustCreate("a"), waiter.MustCreate("a")
		watch := waiter.StartWatch(held.Key)
		deleter.MustDelete(waiting.Key)
		s.await("count(*) = 1 FROM watches")
		holder.MustDelete(held.Key)
		watch.Expect(nil)
	}
}

func TestCancelledWatchesLeaveNothing(t *testing.T) {
	s := newSite(t)
	holder, watcher := s.open(long), s.open(long)
	watches := []*drive.Call{watcher.StartWatch(holder.MustCreate("a").Key)}
	for i := range 300 {
		watches = append(watches, watcher.StartWatchQueue(fmt.Sprint(i), 0))
	}
	s.await("count(*) = 301 FROM watches")
	for _, watch := range watches {
		watch.Cancel()
	}
	s.await("count(*) = 0 FROM watches")
}

func TestEventsInAnOutageAreCaughtUpOn(t *testing.T) {
	s := newSite(t)
	owner, other := s.open(long), s.open(long)
	deleted, marked, kept := owner.MustCreate("a"), owner.MustCreate("b"), owner.MustCreate("c")
	onDeleted, onMarked, onKept := owner.StartWatchOwn(deleted.Key), owner.StartWatchOwn(marked.Key), owner.StartWatchOwn(kept.Key)
	owner.proxy.SilenceReplies()
	creating := owner.StartCreate(backend.NewTicket{Lock: "d"})
	s.await("count(*) = 4 FROM tickets")
	owner.proxy.Cut()
	other.MustDelete(deleted.Key)
	other.StartMark(marked.Key).Expect(nil)
	creating.Expect(backend.ErrUnknown)
	owner.proxy.Heal()

	onDeleted.Expect(nil)
	onMarked.Expect(backend.ErrMarked)
	owner.Reach(backend.Live)
	if adopted := owner.StartList("d", backend.Plain).Expect(nil); len(adopted.Tickets) != 1 {
		t.Errorf("the unanswered create lost its place: %+v", adopted.Queue)
	}
	if !onKept.Pending() {
		t.Errorf("the watch on a ticket that stands reported %v", onKept.Err)
	}
}
