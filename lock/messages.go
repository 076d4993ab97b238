package lock

import (
	"github.com/actorlock/actorlock/internal/claim"
	"github.com/actorlock/actorlock/internal/owner"
)

// Granted tells an actor that its request holds the lock. The lease may have been lost while the actor
// was busy: Lease.Err is the truth, and a Lost then follows.
type Granted struct {
	Request *Request
	Name    string
	Lease   *Lease
}

// Failed tells an actor that its request ended without the lock. After Cancel, Err matches context.Canceled.
type Failed struct {
	Request *Request
	Name    string
	Err     error
}

// Lost tells an actor that a granted lease ended without being released. It comes at most once.
type Lost struct {
	Request *Request
	Name    string
	Err     error
}

// Wanted tells an actor that asked with [NotifyWanted] that another request waits for its lock, or that the manager
// drains. The lease is still held. It comes at most once. Request is nil for a guard's or a singleton's own lock.
type Wanted struct {
	Request *Request
	Name    string
	Lease   *Lease
}

// NotifyWanted is [Lease.Wanted] for [Manager.Request], [Manager.Guard] and [Manager.Singleton]: the actor gets a *Wanted.
func NotifyWanted() RequestOption {
	return func(t *claim.Terms) { t.NotifyWanted = true }
}

// LeaderChanged tells an actor who leads an election that it follows. Leader is nil if nobody does.
type LeaderChanged struct {
	Request *Request
	Name    string
	Leader  *Ticket
}

func word(n owner.Notice) any {
	r, lease := (*Request)(n.Request), (*Lease)(n.Claim)
	switch n.Kind {
	case owner.Granted:
		return &Granted{r, n.Name, lease}
	case owner.Wanted:
		return &Wanted{r, n.Name, lease}
	case owner.Lost:
		return &Lost{r, n.Name, n.Err}
	case owner.LeaderChanged:
		return &LeaderChanged{r, n.Name, (*Ticket)(n.Leader)}
	default:
		return &Failed{r, n.Name, n.Err}
	}
}
