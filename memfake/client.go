package memfake

import (
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

// A Client is a backend on a [Fake] that stands for one process, with the faults that a process can meet.
// It is safe for concurrent use.
type Client struct {
	fake *Fake
	name string

	// Guarded by the Fake's mutex.
	sessions                     []*session
	partitioned, paused, crashed bool
	latency                      time.Duration
	toLose                       map[Op]int
}

// silent reports whether the store hears nothing from the client.
func (c *Client) silent() bool { return c.partitioned || c.paused || c.crashed }

// Open implements [backend.Backend].
func (c *Client) Open(changed func()) backend.Session {
	f := c.fake
	s := &session{fake: f, client: c, changed: changed}
	f.update(func() {
		f.lastSession++
		s.number = f.lastSession
		f.sessions++
		c.sessions = append(c.sessions, s)
		refusal := f.validate()
		if c.crashed {
			refusal = errCrashed
		}
		if s.record(Event{Op: OpOpen, Err: refusal}); refusal != nil {
			s.end(refusal)
		} else {
			s.catchUp()
		}
	})
	return s
}

// Expire ends the client's sessions now, and removes their tickets. Their leases report the loss before any other
// client can see the tickets gone, and before Expire returns. The client can open new sessions.
func (c *Client) Expire() {
	c.fake.expire(func() (sessions []*session) {
		for _, s := range c.sessions {
			if s.connected && (!s.status.State.Over() || s.tickets.Len() > 0) {
				sessions = append(sessions, s)
			}
		}
		return sessions
	})
}

// Partition silences the link between the client and the store: calls and notifications wait for [Client.Heal].
// Counted in session timeouts, a session is Interrupted after a sixth, its deadline passes after nine tenths, and
// the store expires it after one. A session opened meanwhile keeps trying to connect.
func (c *Client) Partition() { c.fake.update(func() { c.set(&c.partitioned, true, OpPartition) }) }

// Heal ends a partition. The tickets of a session that was closed during it stay until the session expires.
func (c *Client) Heal() { c.endFault(&c.partitioned, OpHeal) }

// Pause stops the client as SIGSTOP or a long garbage collection would, until [Client.Resume]. The store expires its
// sessions after the session timeout, as in a partition, but the client notices nothing: only a look at the clock,
// such as Lease.Err takes, shows the loss. The fake cannot stop your goroutines, so hold them yourself.
func (c *Client) Pause() { c.fake.update(func() { c.set(&c.paused, true, OpPause) }) }

// Resume ends a pause. The client learns what has become of its sessions.
func (c *Client) Resume() { c.endFault(&c.paused, OpResume) }

// Crash ends the client for good, without a word to the store, so its tickets stay for the session timeout. Its
// manager's leases end at once, and its calls fail from now on. To restart the process, call [Fake.Client] again,
// and make a new manager on the handle that it returns.
func (c *Client) Crash() {
	f := c.fake
	f.update(func() {
		if f.clients.Get(c.name) == c {
			f.clients.Delete(c.name)
		}
		c.set(&c.crashed, true, OpCrash)
		for _, s := range c.sessions {
			s.end(errCrashed)
		}
	})
}

// SetLatency delays each later reply and notification by d, which is then the round trip of a call. They keep their
// order. Zero ends the delay. Latency alone never costs a session.
func (c *Client) SetLatency(d time.Duration) {
	c.fake.update(func() { c.latency = d })
}

func (c *Client) endFault(fault *bool, op Op) {
	c.fake.ringAlarms() // an expiry that is due at this instant comes first, whichever goroutine runs first
	c.fake.update(func() { c.set(fault, false, op) })
}

func (c *Client) set(fault *bool, on bool, op Op) {
	if *fault == on {
		return
	}
	*fault = on
	c.fake.trace.add(Event{Op: op, Client: c.name})
	for _, s := range c.sessions {
		if !s.status.State.Over() {
			s.catchUp()
		}
	}
}

// LoseReply makes the store apply the client's next call of this kind, and lose the reply. The caller sees
// [backend.ErrUnknown] from a create, a delete or a mark, and [backend.ErrUnavailable] from the others. Each use loses one
// more reply. op is one of the calls, from [OpCreate] to [OpClose]; other events have no reply to lose.
func (c *Client) LoseReply(op Op) {
	c.fake.mu.Lock()
	defer c.fake.mu.Unlock()
	if c.toLose == nil {
		c.toLose = map[Op]int{}
	}
	c.toLose[op]++
}

// recordCall traces a call that has reached the store, and returns an error if its reply is to be lost.
func (s *session) recordCall(event Event) error {
	event.ReplyLost = s.client.toLose[event.Op] > 0
	s.record(event)
	if !event.ReplyLost {
		return nil
	}
	s.client.toLose[event.Op]--
	outcome := backend.ErrUnavailable
	if event.Op == OpCreate || event.Op == OpDelete || event.Op == OpMark {
		outcome = backend.ErrUnknown
	}
	return errors.Wrapf(outcome, "memfake: reply to %v was lost", event.Op)
}
