package machine

import (
	"github.com/google/uuid"

	"github.com/actorlock/actorlock/backend"
)

// An Effect is something that the machine's driver must do.
type Effect interface{ isEffect() }

// Create asks for a new ticket, and is answered by Listed.
type Create struct {
	Call Call
	ID   uuid.UUID
	Mode backend.Mode
	Data string
}

// List asks for the queue, and is answered by Listed.
type List struct {
	Call  Call
	Rigor backend.Rigor
}

// Verify asks whether an entry of a listing is a ticket, and is answered by Verified.
type Verify struct {
	Call Call
	Key  string
}

// Delete removes a ticket, and is answered by Deleted.
type Delete struct {
	Call Call
	Key  string
}

// Watch asks for Woken when a ticket goes.
type Watch struct {
	Call Call
	Key  string
	// Own is set for a holder's watch on its own ticket, which reports a mark too.
	// The driver may put it off, as most holds are brief.
	Own bool
}

// WatchNow says that the Own Watch with this Call may be put off no longer.
type WatchNow struct{ Call Call }

// WatchQueue asks for Woken when the queue may differ from its listing at Position.
type WatchQueue struct {
	Call     Call
	Position int64
}

// Cancel says that nobody wants a Create, a List or a watch any more. A Create must still be answered.
type Cancel struct{ Call Call }

// Grant turns a request into a lease.
type Grant struct {
	Request RequestID
	Token   int64
	Key     string
}

// Blocked answers Acquire's Report. The request goes on waiting.
type Blocked struct{ Request RequestID }

// Raised answers Raise.
type Raised struct{ Request RequestID }

// Wanted answers AskWanted.
type Wanted struct{ Request RequestID }

// Revoke says that a lease's ticket is marked. The driver must end the lease, and then send Release.
type Revoke struct{ Request RequestID }

// Finish is the last word on a request. Err is nil only after a Release, and matches errs.ErrLost if the lease was lost.
type Finish struct {
	Request RequestID
	Err     error
}

// EndSession asks the driver to give the session up. Its next event must be SessionEnded.
type EndSession struct{ Err error }

// ChangeSession says that the session is full, and that the machine has nothing left on it.
// The effects that follow go to another.
type ChangeSession struct{}

func (Create) isEffect()        {}
func (List) isEffect()          {}
func (Verify) isEffect()        {}
func (Delete) isEffect()        {}
func (Watch) isEffect()         {}
func (WatchNow) isEffect()      {}
func (WatchQueue) isEffect()    {}
func (Cancel) isEffect()        {}
func (Grant) isEffect()         {}
func (Blocked) isEffect()       {}
func (Raised) isEffect()        {}
func (Wanted) isEffect()        {}
func (Revoke) isEffect()        {}
func (Finish) isEffect()        {}
func (EndSession) isEffect()    {}
func (ChangeSession) isEffect() {}
