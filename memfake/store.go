package memfake

import (
	"strconv"
	"strings"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/table"
)

// A queue exists while its lock has tickets.
type queue struct {
	// Reported listings share this array, so it is appended to and resliced, but never overwritten. That
	// makes a listing free unless a ticket has left from behind the head.
	tickets  []backend.Ticket
	position int64
	holes    int32 // entries of tickets that have been deleted
	passed   int32 // entries of the array before tickets
}

type ticket struct {
	key      string
	payload  []byte
	created  int64 // Unix nanoseconds
	marked   bool
	owner    *session
	number   int64
	watchers []*watch
}

// keySeparator stands between a lock's name and a number that no other ticket in the store has had.
const keySeparator = "#"

func lockOf(key string) string { return key[:max(0, strings.LastIndex(key, keySeparator))] }

func (f *Fake) listing(lock string) backend.Queue {
	q := f.queues.Get(lock)
	if q == nil {
		return backend.Queue{Verified: true}
	}
	if q.holes > 0 {
		f.compact(q)
	}
	n := len(q.tickets)
	return backend.Queue{Tickets: q.tickets[:n:n], Position: q.position, Verified: true}
}

func (f *Fake) compact(q *queue) {
	kept := make([]backend.Ticket, 0, len(q.tickets)-int(q.holes))
	for _, t := range q.tickets {
		if f.tickets.Get(t.Key) != nil {
			kept = append(kept, t)
		}
	}
	*q = queue{tickets: kept, position: q.position}
}

func (f *Fake) nextKey(lock string) string {
	f.lastTicket++
	return lock + keySeparator + strconv.FormatInt(f.lastTicket, 10)
}

func (f *Fake) insert(owner *session, key string, spec backend.NewTicket) {
	t := &ticket{key: key, payload: spec.Payload, created: time.Now().UnixNano(), owner: owner, number: f.lastTicket}
	f.tickets.Put(key, t)
	owner.tickets.Put(t.number, t)

	q := f.queues.Get(spec.Lock)
	if q == nil {
		q = &queue{}
		f.queues.Put(spec.Lock, q)
	}
	if len(q.tickets) == cap(q.tickets) {
		q.passed = 0 // append is about to leave the old array behind
	}
	q.tickets = append(q.tickets, backend.Ticket{Key: key, ID: spec.ID, Mode: spec.Mode})
	f.advance(spec.Lock, q, key)
}

func (f *Fake) remove(t *ticket) {
	lock := lockOf(t.key)
	f.tickets.Delete(t.key)
	t.owner.tickets.Delete(t.number)
	t.owner.record(Event{Op: OpRemove, Lock: lock, Key: t.key})

	q := f.queues.Get(lock)
	q.holes++
	for q.holes > 0 && f.tickets.Get(q.tickets[0].Key) == nil {
		q.tickets = q.tickets[1:]
		q.holes--
		q.passed++
	}
	switch live := len(q.tickets) - int(q.holes); {
	case live == 0:
		f.queues.Delete(lock)
	case table.WorthShrinking(live, len(q.tickets)+int(q.passed)):
		f.compact(q)
	}

	for _, w := range t.watchers {
		w.fire(Event{Op: OpNotify, Lock: lock, Key: t.key, Own: w.session == t.owner}, nil)
	}
	f.advance(lock, q, t.key)
}

// advance gives a queue a new position, now that the ticket with this key has come or gone.
func (f *Fake) advance(lock string, q *queue, key string) {
	f.lastPosition++
	q.position = f.lastPosition
	observers := f.observers.Get(lock)
	f.observers.Delete(lock)
	for _, w := range observers {
		w.fire(Event{Op: OpNotifyQueue, Lock: lock, Key: key}, nil)
	}
}
