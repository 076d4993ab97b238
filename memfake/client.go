package memfake

import (
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

// A Client is a backend on a [Fake] that stands for one process, with the faults that a process can meet.
// It is safe for concurrent use.
type Client struct {
	fake *Fake
	name string

	// Guarded by the Fake's mutex.
	sessions    chain[session]
	partitioned bool
	toLose      map[Op]int
}

// Open implements [backend.Backend].
func (c *Client) Open(changed func()) backend.Session {
	f := c.fake
	s := &session{fake: f, client: c, changed: changed}
	f.update(func() {
		f.lastSession++
		s.number = f.lastSession
		f.sessions++
		c.sessions.push(&s.inClient, s)
		invalid := f.validate()
		s.record(Event{Op: OpOpen, Err: invalid})
		switch {
		case invalid != nil:
			s.setStatus(backend.Status{State: backend.Refused, Err: invalid})
		case c.partitioned:
			s.silence()
		default:
			s.connect()
		}
	})
	return s
}

// Expire ends the client's sessions now, and removes their tickets. Their leases report the loss before any other
// client can see the tickets gone, and before Expire returns. The client can open new sessions.
func (c *Client) Expire() {
	c.fake.expire(func() (sessions []*session) {
		for s := range c.sessions.all() {
			if s.connected && (!s.status.State.Over() || !s.tickets.empty()) {
				sessions = append(sessions, s)
			}
		}
		return sessions
	})
}

// Partition silences the link between the client and the store: calls and notifications wait for [Client.Heal].
// Counted in session timeouts, a session is Interrupted after a sixth, its deadline passes after nine tenths, and
// the store expires it after one. A session opened meanwhile keeps trying to connect.
func (c *Client) Partition() {
	c.fake.update(func() { c.setPartitioned(true, OpPartition, (*session).silence) })
}

// Heal ends a partition. The tickets of a session that was closed during it stay until the session expires.
func (c *Client) Heal() {
	c.fake.ringAlarms() // an expiry that is due at this instant comes first, whichever goroutine runs first
	c.fake.update(func() { c.setPartitioned(false, OpHeal, (*session).connect) })
}

func (c *Client) setPartitioned(partitioned bool, op Op, apply func(*session)) {
	if c.partitioned == partitioned {
		return
	}
	c.partitioned = partitioned
	c.fake.trace.add(Event{Op: op, Client: c.name})
	for s := range c.sessions.all() {
		if !s.status.State.Over() {
			apply(s)
		}
	}
}

// LoseReply makes the store apply the client's next call of this kind, and lose the reply. The caller sees
// [backend.ErrUnknown] from a create or a delete, and [backend.ErrUnavailable] from the others. Each use loses one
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
