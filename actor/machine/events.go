package machine

import (
	"time"

	"github.com/actorlock/actorlock/backend"
)

// An Event is something that happened to a lock.
type Event interface{ applyTo(*Machine) }

// Acquire asks for the lock. It is answered by at most one Grant, and then by exactly one Finish.
type Acquire struct {
	Request RequestID
	Mode    backend.Mode
	Data    string
	// Try gives up as soon as the request would have to wait for another.
	Try bool
	// Report asks for Blocked if the backend's first reply does not grant the request.
	Report bool
	// Linger keeps the ticket for this long after the release, unless somebody wants it. Permits never linger.
	Linger time.Duration
}

// Withdraw ends a request's wait. It does nothing to a request that was granted.
// The Finish carries ErrBusy if another request was in the way and the backend answers, and otherwise ErrNoAnswer.
type Withdraw struct{ Request RequestID }

// Release ends a granted request.
type Release struct {
	Request RequestID
	// Sealed says that writes guarded by the ticket's key may still be on their way.
	// No conflicting lease is granted until the ticket is gone.
	Sealed bool
}

// Raise asks that every later conflicting grant exceed Token, which another lock has granted.
// It is answered by Raised, unless the lease ends first.
type Raise struct {
	Request RequestID
	Token   int64
	// Outlived says that the request's ticket is known to have outlived Token's listing, which saves a listing here.
	Outlived bool
}

// AskWanted asks for one Wanted, when another request waits for this granted one.
type AskWanted struct{ Request RequestID }

// StopLingering lets a lingering ticket go, and no later one lingers.
type StopLingering struct{}

// Listed is the reply to a Create or a List.
type Listed struct {
	Call  Call
	Queue backend.Queue
	Err   error
}

// Verified is the reply to a Verify.
type Verified struct {
	Call Call
	Err  error
}

// Deleted is the reply to a Delete.
type Deleted struct {
	Call Call
	Err  error
}

// Woken is the reply to a Watch or a WatchQueue.
type Woken struct {
	Call Call
	Err  error
}

// Elapsed says only that time has passed. See [Machine.Reminder].
type Elapsed struct{}

// Interrupted says that the backend does not answer. Tries fail with Err, and a lingering ticket goes.
// All else carries on.
type Interrupted struct{ Err error }

// SessionEnded says that no ticket counts any more. Leases are lost. Waiters queue again, in order and
// on a new session, unless the session was Refused.
type SessionEnded struct {
	Err     error
	Refused bool
}
