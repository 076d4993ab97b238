package explore

import (
	"encoding/binary"
	"math"
	"slices"
	"strconv"

	"github.com/google/uuid"

	"github.com/actorlock/actorlock/backend"
)

const maxTickets = 8

type mode uint8

const (
	exclusive mode = iota
	shared
	twoPermits
	threePermits
)

var modes = [...]backend.Mode{shared: {Shared: true}, twoPermits: {Permits: 2}, threePermits: {Permits: 3}}

// conflicts reports whether leases in these modes may never be valid at once.
func (m mode) conflicts(other mode) bool { return m != other || m == exclusive }

// A ticket's key is its owner's letter and its serial number, as in "b2". The zero ticket is none.
type ticket struct {
	owner, serial uint8
	mode          mode
}

// strayOwner is no process in a world with a stray.
const strayOwner = maxProcesses - 1

func (w *world) isStray(t ticket) bool { return w.stray && t.owner == strayOwner }

func processName(owner uint8) string { return string(rune('a' + owner)) }

func (t ticket) String() string { return processName(t.owner) + strconv.Itoa(int(t.serial)) }

// parseKey returns a ticket without its mode.
func parseKey(key string) ticket {
	serial, _ := strconv.Atoi(key[1:])
	return ticket{owner: key[0] - 'a', serial: uint8(serial)}
}

func (t ticket) id() (id uuid.UUID) {
	binary.BigEndian.PutUint64(id[:8], uint64(t.owner))
	binary.BigEndian.PutUint64(id[8:], uint64(t.serial))
	return id
}

type fate uint8

const (
	standing fate = iota
	doomed        // a Delete whose outcome is unknown may yet remove it
	orphaned      // its session is over, so it will go
	broken        // deleted from outside; the entry stays while its owner cannot know
	stray         // only named like a ticket
)

type entry struct {
	ticket
	fate   fate
	marked bool
	sealed bool // no conflicting lease may be granted while it exists
	// age counts the first process's half windows since it was made, and barred is that process's first request
	// to come a whole window late, or 0.
	age, barred uint8
	// A token granted on this ticket must lie strictly between these.
	above, below int32
}

// store is one lock's queue, and what the checks must remember of past tokens.
type store struct {
	entries   [maxTickets]entry
	length    int32
	position  int32
	elsewhere int32 // the position of another lock
	// above is that of the next ticket in each mode.
	above [len(modes)]int32
}

func (s *store) queue() []entry { return s.entries[:s.length] }

func (s *store) find(t ticket) int {
	return slices.IndexFunc(s.queue(), func(e entry) bool { return e.ticket == t })
}

func (s *store) has(t ticket) bool {
	i := s.find(t)
	return i >= 0 && s.entries[i].fate < broken
}

func (s *store) create(t ticket, f fate) {
	s.entries[s.length] = entry{ticket: t, fate: f, above: s.above[t.mode], below: math.MaxInt32}
	s.length++
	s.write()
}

func (s *store) write() { s.position, s.elsewhere = max(s.position, s.elsewhere)+1, 0 }

func (s *store) remove(i int) {
	s.forget(i)
	s.write()
}

func (s *store) forget(i int) {
	s.length = int32(len(slices.Delete(s.queue(), i, i+1)))
}

// orphan hands a session's tickets to the store, which may take its time and remove them in any order.
func (s *store) orphan(owner uint8) {
	for i, e := range s.queue() {
		if e.owner == owner && e.fate != broken {
			s.entries[i].fate = orphaned
		}
	}
}

// fence reports whether a token granted on entry i keeps tokens rising in queue order, and records it.
func (s *store) fence(i int, token int32) bool {
	granted := s.entries[i]
	for j, e := range s.queue() {
		switch {
		case !e.mode.conflicts(granted.mode):
		case j < i:
			s.entries[j].below = min(e.below, token)
		default:
			s.entries[j].above = max(e.above, token)
		}
	}
	for m := range s.above {
		if granted.mode.conflicts(mode(m)) {
			s.above[m] = max(s.above[m], token)
		}
	}
	return granted.above < token && token < granted.below
}

// passHalfAWindow moves the first process's clock, just before it makes a request.
func (s *store) passHalfAWindow(request uint8) {
	for i, e := range s.queue() {
		if e.owner != 0 && e.barred == 0 {
			if s.entries[i].age++; s.entries[i].age == 2 {
				s.entries[i].barred = request
			}
		}
	}
}

// A listing is the queue at one moment.
type listing struct {
	tickets          [maxTickets]ticket
	length, position int32
}

func (l *listing) queue() []ticket { return l.tickets[:l.length] }

// list returns the queue, up to and including last if that is in it.
func (s *store) list(last ticket) listing {
	l := listing{position: s.position}
	for _, e := range s.queue() {
		if e.fate == broken {
			continue
		}
		l.tickets[l.length] = e.ticket
		l.length++
		if e.ticket == last {
			break
		}
	}
	return l
}

func (l *listing) report(verified bool) backend.Queue {
	q := backend.Queue{Position: int64(l.position), Verified: verified}
	for _, t := range l.queue() {
		q.Tickets = append(q.Tickets, backend.Ticket{Key: t.String(), ID: t.id(), Mode: modes[t.mode]})
	}
	return q
}

// mayWatch reports whether target blocks one of owner's tickets: as the nearest that conflicts with it, or
// as one of the n nearest to a permit. It does not use machine.Blockers, which is under test.
func (w *world) mayWatch(l *listing, owner uint8, target ticket) bool {
	for i, own := range l.queue() {
		if own.owner != owner {
			continue
		}
		between, conflictBetween := 0, false
		for _, t := range slices.Backward(l.tickets[:i]) {
			conflict := own.mode.conflicts(t.mode)
			if t == target && (conflict && !conflictBetween || between < modes[own.mode].Permits) {
				return true
			}
			if t.owner != owner && !w.isStray(t) {
				between, conflictBetween = between+1, conflictBetween || conflict
			}
		}
	}
	return false
}
