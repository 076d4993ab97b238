// Package backend is the interface between the lock manager and a coordination service.
//
// A backend keeps a queue of tickets for each lock and says until when a session is certainly alive.
// It never decides who holds a lock. Package backendtest checks the contract written here.
package backend

import (
	"context"
	"time"
)

// A Backend opens sessions on one store. It is safe for concurrent use, and holds no goroutine or
// connection except in its sessions.
type Backend interface {
	// Open returns a new session at once and connects it in the background. A session that has never
	// been Live keeps trying until it is closed or Refused.
	//
	// The session must call changed after every change of its Status, a new Deadline included: that is
	// what arms the timer which tells holders of a loss. A Deadline that slides with the clock need only be
	// announced when it stops. changed follows the rules for callbacks.
	Open(changed func()) Session
}

// A Session owns tickets, which the store removes when the session ends. It is safe for concurrent use.
//
// No method but Close may block. Each of the others reports through its callback, exactly once unless
// it is a watch that was cancelled, from any goroutine and perhaps before the method returns. A callback does
// not block, but it may call any method other than Close, so it must run with none of the session's mutexes held.
//
// A call made while Connecting waits for the first attempt to connect. A call made while Interrupted may
// wait for the connection or fail. The caller paces its retries. A call's error is one of:
//
//   - [ErrUnavailable]: not done, and never will be. The caller may try again.
//   - [ErrUnknown], for writes only: it may have been done, or may be yet. List settles it.
//   - [ErrSessionEnded], or a Refused session's own error: Status already shows the end.
//   - [ErrGone], [ErrMarked] or [ErrSessionFull], where a method says so.
//   - any other: not done, and a retry would not help. The text reaches the user, so it names the cause
//     and the key, and holds no secret.
//
// Create, List, Read and Locks return a function that says that the caller no longer wants the result. A call
// that has not been sent is then dropped, and reports ErrUnavailable at once. Any other carries on, and reports
// as usual. The function may be called at any time, and more than once.
//
// Keeping a lock comes before getting one. Heartbeats go first; then deletes, marks, watches and contenders'
// listings; then creates; then Read, Locks and listings for [Inspection]. No amount of work in one of these
// classes may delay an earlier class by more than a round trip or two.
//
// A lock's name is any non-empty string of up to [MaxName] bytes that does not start with a slash; it need
// not be UTF-8. Different names must never share a queue, "a" and "a/b" included. A failure on one lock
// must not fail a call on another.
type Session interface {
	// Status is called on every check of a lease, so it must be cheap.
	Status() Status

	// Create adds a ticket at the end of a lock's queue, and reports the queue as it stood then or later.
	// It may leave out tickets behind the new one. If the ticket may exist but there is no listing to
	// report, the error is ErrUnknown. Create must never add two tickets.
	//
	// A store that limits a session's tickets reports ErrSessionFull, and the caller turns to another session.
	// It refuses a lock that has no ticket in the session a little early, to keep room for those that have.
	// A ticket that would not fit an empty session gets a plain ErrLimit.
	//
	// The caller never uses an ID twice, and has at most one unsettled Create for a lock in a session.
	Create(ticket NewTicket, done func(Queue, error)) (cancel func())

	// List reports a lock's queue and sets no watch. The listing includes the effect of every call and
	// watch of this session that reported before List began. It also settles each Create that had reported
	// ErrUnknown by then: a ticket that it does not show must never appear afterwards.
	// A greater [Rigor] asks for more.
	List(lock string, rigor Rigor, done func(Queue, error)) (cancel func())

	// Verify reports nil if a key from a listing names a ticket, and ErrGone if that has gone or was a stray.
	// The caller asks before it turns a request down because of an entry in a Queue that is not Verified.
	Verify(key string, done func(error))

	// Delete removes the ticket with a key from a listing, whoever owns it. It reports ErrGone if the
	// ticket was not there. After ErrUnknown the caller may simply delete again.
	Delete(key string, done func(error))

	// Mark asks a ticket's owner to give it up, or reports ErrGone. The mark stays for as long as the ticket,
	// and only WatchOwn reports it: the ticket keeps its key, place, mode and payload. It may be repeated.
	Mark(key string, done func(error))

	// Watch reports nil once the ticket with this key no longer exists, or at once if it does not now, and
	// for no other reason. It lasts across interruptions or reports an error, and it must not poll. No
	// other change to the queue may cause traffic for it. A watch that waits must cost no goroutine,
	// where the client library allows that.
	//
	// cancel frees what the watch holds, and may be called at any time. A report that races it may still come.
	Watch(key string, done func(error)) (cancel func())

	// WatchOwn is Watch for a ticket of this session. It also reports ErrMarked once the ticket has a mark,
	// or at once if it has one now.
	WatchOwn(key string, done func(error)) (cancel func())

	// WatchQueue is like Watch, but reports nil once a lock's queue may differ from its listing at position.
	// It serves observers, and holders who asked whether anyone waits. Waiters never use it.
	WatchQueue(lock string, position int64, done func(error)) (cancel func())

	// Read reports what is stored in a ticket, or ErrGone.
	Read(key string, done func(Contents, error)) (cancel func())

	// Locks reports, in any order, the names that start with prefix and have at least one ticket.
	Locks(prefix string, done func([]string, error)) (cancel func())

	// Close ends the session: Status shows Ended first, and then the store is asked to remove its tickets.
	// It returns soon after ctx ends, and sooner if the store is known to be out of reach; the error is
	// ErrUnavailable if tickets may stay until the session times out. Once it returns, every callback has
	// run and no goroutine is left. It may be called again, and must be called on a session that has ended.
	Close(ctx context.Context) error
}

// A Witness is a Session whose watches report in order with its replies, so that a watch's silence proves something.
// That saves a lease on several locks a round trip. A Session need not be one.
type Witness interface {
	// Outlived reports whether the ticket of a waiting WatchOwn is known to have still existed when some listing,
	// of any lock or session, had this Position. It makes no call, and false means only that it cannot tell.
	Outlived(key string, position int64) bool
}

// Status is what a session knows of itself.
type Status struct {
	State State

	// Deadline is the time, on this process's monotonic clock, before which the store will certainly not
	// expire the session, whatever happens to the network. It never moves back, except to zero when the
	// session is over.
	//
	// A Create that succeeds promptly leaves it in the future. While the session has a ticket, it stays
	// there through any outage shorter than a third of the session timeout. With no ticket it may lapse.
	Deadline time.Time

	// Timeout is the session timeout that the store granted, and Root is where it keeps the locks, in a form
	// fit for a log. Both are set while the session is Live.
	Timeout time.Duration
	Root    string

	// MaxSessions is how many sessions one manager may keep on the store, or 0 for the manager's own limit.
	// It is set before Open returns, since a burst of creates can fill many sessions before any is Live.
	MaxSessions int

	// Err is the cause of an Interrupted, Ended or Refused state.
	Err error
}

// State is a stage in a session's life.
type State int

const (
	// Connecting lasts until the first attempt on the servers has succeeded, or failed on all of them.
	Connecting State = iota
	// Live means that the store answers.
	Live
	// Interrupted means that the store does not answer. A session must notice silence within a third of
	// its timeout, and must end once it has been out of touch for about the whole timeout.
	Interrupted
	// Ended is final: the session expired, was given up or was closed. Its tickets may outlast it briefly.
	Ended
	// Refused is final too, for a cause that a new session would meet again, such as a wrong password.
	Refused
)

// Over reports whether the state is final.
func (s State) Over() bool { return s == Ended || s == Refused }

// String returns the state's name in lower case.
func (s State) String() string {
	switch s {
	case Connecting:
		return "connecting"
	case Live:
		return "live"
	case Interrupted:
		return "interrupted"
	case Ended:
		return "ended"
	case Refused:
		return "refused"
	}
	return "invalid"
}
