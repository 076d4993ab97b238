package pgbackend

import (
	"sync"

	"github.com/google/uuid"

	"github.com/actorlock/actorlock/internal/table"
)

// maxFloors bounds a cache whose loss costs only time.
const maxFloors = 4096

// A ledger is what a session knows of the store. It learns in the order in which the server speaks.
type ledger struct {
	sync.Mutex
	own table.Map[ref, *ownTicket]
	// doubted has the lock of each create that was sent and not answered.
	doubted table.Map[uuid.UUID, string]

	connectionFacts
}

// connectionFacts hold for as long as one connection lasts.
type connectionFacts struct {
	// barred says that no ticket may be made, as leases that a failover lost may still be valid.
	barred bool
	// ahead has the tickets that the server will report unasked, since they block one of ours from directly ahead.
	ahead table.Map[ref, bool]
	// registered has the tickets and queues for which the server may have a watch.
	registered table.Map[ref, bool]
	// floors has the number of each lock's head at its last listing.
	floors map[string]int64
	// carried has the listings that notifications have brought since the last reply, which reflected all up to asOf.
	carried map[string]listing
	asOf    int64
}

type ownTicket struct {
	ahead  ref
	marked bool
	// deleting says that Delete was called, and doomed that the server was sent the delete and has not answered.
	deleting, doomed bool
}

// The methods need the mutex.

func (l *ledger) replied(asOf int64) { l.asOf, l.carried = asOf, nil }

func (l *ledger) listed(queue listing) {
	if len(queue.entries) == 0 {
		return
	}
	if l.floors == nil || len(l.floors) >= maxFloors {
		l.floors = map[string]int64{}
	}
	l.floors[queue.entries[0].lock] = queue.entries[0].number
	for i, e := range queue.entries[1:] {
		if ours, ahead := l.own.Get(e.ref), queue.entries[i]; ours != nil && e.toldOf(ahead) {
			ours.ahead = ahead.ref
			l.ahead.Put(ahead.ref, true)
		}
	}
}

// notified keeps a notification's listing for the List that follows a wake-up, unless a reply has told of later times.
func (l *ledger) notified(n notification) {
	delete(l.carried, n.ticket.lock)
	if n.queue.position > l.asOf {
		if l.carried == nil {
			l.carried = map[string]listing{}
		}
		l.carried[n.ticket.lock] = n.queue
		l.listed(n.queue)
	}
}

// forget notes that a ticket is gone. It returns the ticket ahead, if the server reported that only for this one's sake.
func (l *ledger) forget(ticket ref) (uncovered ref) {
	if ours := l.own.Get(ticket); ours != nil && l.ahead.Get(ours.ahead) {
		uncovered = ours.ahead
		l.ahead.Delete(uncovered)
	}
	l.own.Delete(ticket)
	l.ahead.Delete(ticket)
	l.registered.Delete(ticket)
	return uncovered
}

// covers reports whether the server will say that a ticket is gone without being asked to.
func (l *ledger) covers(ticket ref) bool { return l.own.Get(ticket) != nil || l.ahead.Get(ticket) }
