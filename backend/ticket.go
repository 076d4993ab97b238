package backend

import (
	"strconv"
	"time"

	"github.com/google/uuid"
)

const (
	// MaxName is the length of the longest lock name, in bytes.
	MaxName = 1024
	// MaxPayload is the size of the largest payload of a ticket, in bytes.
	MaxPayload = 65 << 10
	// MaxPermits is the largest number of permits of a semaphore.
	MaxPermits = 1000
	// TokensPerPosition is how many fencing tokens one Position yields. A backend honours a TokenOffset
	// setting by adding TokenOffset / TokensPerPosition to every Position.
	TokensPerPosition = 1024
)

// Mode says with whom a ticket may hold its lock. The zero Mode is exclusive.
type Mode struct {
	// Shared marks a reader.
	Shared bool
	// Permits is the size of a semaphore, from 2 to MaxPermits, or 0. It is never set with Shared.
	Permits int
}

// String returns "exclusive", "shared" or "permits=n".
func (m Mode) String() string {
	switch {
	case m.Shared:
		return "shared"
	case m.Permits > 0:
		return "permits=" + strconv.Itoa(m.Permits)
	}
	return "exclusive"
}

// NewTicket describes a ticket to create.
type NewTicket struct {
	Lock string
	// ID lets the caller find the ticket in a listing, even if the reply to Create is lost.
	ID   uuid.UUID
	Mode Mode
	// Payload is stored as it is. Neither side changes it after the call.
	Payload []byte
}

// Ticket is one place in a lock's queue.
type Ticket struct {
	// Key is the ticket's path or key in the store.
	Key string
	// ID is the one given to Create. It may be zero for a ticket that another library made.
	ID   uuid.UUID
	Mode Mode
}

// Rigor is how much a caller relies on a listing. Each level includes those before it, and a store may always give more.
type Rigor uint8

const (
	// Plain asks only for what [Session] says of every listing.
	Plain Rigor = iota
	// Current asks for every write that any session had seen confirmed before the call began.
	Current
	// Inspection is Current for a caller who only looks, and so can wait behind all other work.
	Inspection
)

// String returns the level's name in lower case.
func (r Rigor) String() string {
	return [...]string{"plain", "current", "inspection"}[min(r, Inspection)]
}

// Queue is a lock's tickets at one moment. Neither side changes it once it is reported.
type Queue struct {
	// Tickets are in the order of their creation, which is the same for every session.
	Tickets []Ticket

	// Position is the source of fencing tokens. Of two listings of a lock that both have tickets, the one
	// taken after a create or a delete that the other does not reflect has the greater Position. That holds
	// across sessions and servers, and after the queue has been empty. It is positive if there is a ticket.
	//
	// Positions rise across locks too: a listing that reflects a create or a delete has a greater Position than
	// any listing, of any lock, that was reported before that write was applied.
	Position int64

	// Verified says that every entry is known to be a ticket. A store whose listings give only names may
	// leave it false and include a stray entry that is named like a ticket. Verify, Watch and Read must treat
	// the stray as gone. The caller passes over an entry that is still listed after one of them has said so.
	// So such a store must never give a new ticket the key of one that has gone.
	Verified bool
}

// Contents is what a ticket stores.
type Contents struct {
	Payload []byte
	// Created is zero if the store does not record it.
	Created time.Time
}
