package actor

import (
	"time"

	"github.com/actorlock/actorlock/actor/machine"
	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/session"
)

// Request asks for one lock. Its methods are the way down to the lock's actor, and its Listener is the way back.
type Request struct {
	Name string
	Mode backend.Mode
	// Payload is the tail of the ticket's payload.
	Payload string
	Linger  time.Duration
	Try     bool
	// Report asks for the news that the request is Blocked.
	Report   bool
	Listener Listener

	id      machine.RequestID
	actor   *lockActor
	session *session.Session // from the grant on; only the actor touches it
}

// A Listener hears what becomes of a Request. It is called from a lock actor, so it must not block.
type Listener interface{ Heard(News) }

// News is one step in a Request's life.
type News struct {
	Step Step
	// Grant is set for Granted.
	Grant Grant
	// Err is set for Finished, unless that follows a release. After a loss it matches ErrLost.
	Err error
}

// Step names the kinds of News. A request has each at most once, and always Finished, which is the last.
type Step uint8

const (
	// Blocked says that the request was not granted at once, and waits.
	Blocked Step = iota
	// Granted says that the request holds its lock.
	Granted
	// Raised answers Raise.
	Raised
	// Wanted answers AskWanted.
	Wanted
	// Revoked says that somebody has asked for the ticket to be given up. The request must end soon.
	Revoked
	// Finished says that the request is over.
	Finished
)

// Grant is what a lease is made from.
type Grant struct {
	Token   int64
	Ticket  string
	Session *session.Session
}

// Submit sends a request to its lock's actor. The Listener may be called before it returns.
// The request's own methods may be called afterwards.
func (e *Engine) Submit(r *Request) {
	r.id = machine.RequestID(e.lastID.Add(1))
	r.actor = e.registry.expect(e, r.Name)
	r.actor.send(r)
}

// Withdraw ends the request's wait. It does nothing once the request is granted.
func (r *Request) Withdraw() { r.actor.send(machine.Withdraw{Request: r.id}) }

// End releases the request, or withdraws it if it is not granted. With sealed, no later lease shares its ticket.
func (r *Request) End(sealed bool) { r.actor.send(end{Request: r.id, Sealed: sealed}) }

type end machine.Release

// PrepareRaise says that a Raise is likely to follow a grant. If the ticket's watch can vouch for it, that is set now.
func (r *Request) PrepareRaise(g Grant) {
	if g.Session.Witness() != nil {
		r.actor.send(watchTicket(g.Ticket))
	}
}

// Raise asks that every later holder of the granted lock get a token above this one.
func (r *Request) Raise(g Grant, token int64) {
	witness := g.Session.Witness()
	outlived := witness != nil && witness.Outlived(g.Ticket, token/backend.TokensPerPosition)
	r.actor.send(machine.Raise{Request: r.id, Token: token, Outlived: outlived})
}

// AskWanted asks to be told when another request waits for the granted lock.
func (r *Request) AskWanted() { r.actor.send(machine.AskWanted{Request: r.id}) }
