// Package machine is the lock recipe as a pure state machine: events in, effects out.
//
// One Machine serves all of a process's requests for one lock. It creates a ticket, lists the queue,
// checks what blocks the ticket, watches that, and lists again. It has no goroutine, clock or I/O.
package machine

import (
	"container/list"
	"time"

	"github.com/actorlock/actorlock/internal/table"
)

// maxWaiting bounds the tickets that one process keeps waiting in a queue. Later requests wait unsent,
// so that the cost of a listing does not grow with the number of local waiters.
const maxWaiting = 128

// A lock is busy if this many local tickets wait, and one was granted within this many fairness windows.
const (
	busyWaiting = 2
	busyWindows = 10
)

// RequestID names a request. The driver never uses one twice.
type RequestID uint64

// Call tags an effect and its reply, so that a stale reply is dropped.
// Calls count up, so they double as a logical clock: a listing speaks only of what came before its Call.
type Call uint64

// Clock is what the machine may know of time during one step.
type Clock struct {
	Now time.Time
	// Deadline is the session's. Nothing is granted at or after it.
	Deadline time.Time
}

// A moment is the time since a machine's first Step. It is a third of the size of a time.Time.
type moment time.Duration

// Machine is the state of one lock in one process. It is not safe for concurrent use.
type Machine struct {
	window time.Duration
	ids    idSource

	requests  table.Map[RequestID, *request]
	tries     table.Map[RequestID, *request] // the tries that still await their verdict
	reporting *request                       // is owed Blocked, unless its first reply grants it
	raises    []raise                        // await a listing
	curious   []*request                     // the holders that are owed Wanted

	// A ticket passes through these in turn. From held back to unsent they are in the order of the queue.
	unsent   list.List // of *ticket
	creating *ticket   // sent, and not yet seen in a listing
	waiting  []*ticket
	held     []*ticket
	deleting []*ticket

	lingering   *ticket // held, with no request
	lingerSince moment

	// These calls are in flight, or zero.
	listing    List
	listedAt   moment
	inquiry    *inquiry
	watches    []probe // on what blocks waiting[0]
	queueWatch Call

	gone     []probe // entries that were called gone, and when, until a later listing lacks them
	obstacle obstacle

	lastCall     Call
	lastAnswer   Call   // when a listing last arrived, or 0 if an outage has come since
	lastGiveUp   Call   // when a ticket was last given up or lost
	lastPosition int64  // the greatest in any token
	busyUntil    moment // some windows after a ticket was last granted

	front       verdict // on waiting[0]; the tickets behind it cannot be granted before it
	full        bool    // the session has refused the first unsent ticket, and no ticket has moved since
	neverLinger bool

	lapsed  bool // the session's deadline has passed
	start   time.Time
	now     moment
	effects []Effect
}

// New returns an idle Machine. owner goes into its tickets' IDs, and must differ from that of every other
// Machine on the lock. A request may share a ticket for as long as no other process
// can have waited behind it for window.
func New(owner uint64, window time.Duration) *Machine {
	return &Machine{window: window, ids: idSource{owner: owner}}
}

// Step applies an event, and returns the effects to carry out in order. They are valid until the next Step.
func (m *Machine) Step(clock Clock, event Event) []Effect {
	if m.start.IsZero() {
		m.start = clock.Now
	}
	m.now, m.lapsed = moment(clock.Now.Sub(m.start)), !clock.Now.Before(clock.Deadline)
	clear(m.effects)
	m.effects = m.effects[:0]
	event.applyTo(m)
	m.letGoIfNeeded()
	m.tendWanted()
	m.listIfNeeded()
	m.createIfNeeded()
	m.noteObstacle()
	return m.effects
}

// Reminder returns how long after the last Step the machine wants Elapsed, or 0 if it does not.
func (m *Machine) Reminder() time.Duration {
	if m.lingering != nil {
		return m.lingering.linger - m.since(m.lingerSince)
	}
	return m.gathering()
}

func (Elapsed) applyTo(*Machine) {}

// Successor returns an idle Machine to replace one whose state cannot be trusted. It drops the replies
// to the old one's calls, and takes the old one's tickets for another's.
func (m *Machine) Successor() *Machine {
	next := New(m.ids.owner, m.window)
	next.ids, next.lastCall, next.neverLinger = m.ids, m.lastCall, m.neverLinger
	next.ids.disownAll()
	return next
}

// Idle reports whether the machine has no request and no ticket, and can be dropped.
func (m *Machine) Idle() bool {
	return m.requests.Len() == 0 && m.creating == nil && m.lingering == nil && len(m.deleting) == 0
}

func (m *Machine) emit(effect Effect) { m.effects = append(m.effects, effect) }

// cancel calls off and forgets a call, if it is in flight.
func (m *Machine) cancel(call *Call) {
	if *call != 0 {
		m.emit(Cancel{*call})
		*call = 0
	}
}

func (m *Machine) since(then moment) time.Duration { return time.Duration(m.now - then) }

func (m *Machine) tick() Call {
	m.lastCall++
	return m.lastCall
}
