// Package history judges the record of a run under faults. It shares no code with the lock that it judges.
package history

import "time"

// Time is a reading of the system's monotonic clock, which all processes share.
type Time = time.Duration

// History is all that a run recorded.
type History struct {
	Leases []Lease
	// Accesses are the reads and writes that reached the store. Each update adds one to its lock's counter.
	Accesses []Access
	// Counters is what the store held at the end, for every lock of the run.
	Counters  map[string]int64
	Calms     []Calm
	Evictions []Eviction
	// TicketsLeft describes the tickets that stayed after all requests had ended, with the sessions still open.
	TicketsLeft []string
}

// Lease is what a client knew of one grant.
type Lease struct {
	Client int
	Lock   string
	Shared bool
	// Function says that the lease was held by a function given to Do.
	Function bool
	Token    int64
	// Granted is when the client first saw the lease.
	Granted Time
	// Certain is the latest time that the lease vouched for, or 0 if it was lost at first sight.
	Certain Time
	// Seen is the latest time at which the lease was seen to be valid.
	Seen Time
	// Released is when the client stopped relying on the lease, or 0 if it never did.
	Released Time
	// Kept says that the client's work was told, once it was over, that it had had the lock throughout.
	Kept bool
}

// End returns the time until which the client was entitled to act on the lease.
func (l Lease) End() Time {
	switch {
	case l.Released == 0:
		return l.Certain
	case l.Kept:
		return l.Released
	}
	return min(l.Certain, l.Released)
}

// WasValid reports whether the client was ever entitled to act on the lease.
func (l Lease) WasValid() bool { return l.End() > l.Granted }

// Access is one call to the store, under an exclusive lease.
type Access struct {
	Lock    string
	Token   int64
	At      Time
	Refused bool
	// Wrote is the value that an acknowledged update stored, and otherwise 0.
	Wrote int64
}

// Calm is the time after a fault has healed, in which every client must be served and every lock used.
type Calm struct {
	After    string
	From, To Time
	Clients  []int
}

// Eviction is a time in which a lock may pass on before its holder's deadline.
type Eviction struct {
	// Lock is empty for all locks.
	Lock     string
	From, To Time
	// Notice is how long after another client's grant the holder may still see its lease as valid.
	Notice time.Duration
}
