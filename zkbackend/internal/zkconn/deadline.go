package zkconn

import (
	"slices"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
)

// Fractions of the session timeout T. When an outage starts, the Deadline rests on an anchor at most four
// beats old, so it is 0.58 T away. That covers an outage of T/3 and a handshake that hangs at its very end.
const (
	// A follower tells the leader of a session's activity every half tick, and T is at least two ticks.
	reportDivisor = 4
	// Three beats are a little longer than that report takes.
	beatDivisor    = 11
	silenceDivisor = 4
	redialDivisor  = 6

	maxAnchors = 8
)

// An anchor is a request that reset the session's timer on the server that answered it. The leader, whose timer
// is the one that counts, has heard of it once it commits a write sent on the same connection after reported.
// A handshake goes to the leader itself, so its reported is zero.
type anchor struct{ sent, reported time.Time }

// acknowledged draws the conclusions from a write that passed the leader's session check and the quorum.
func (c *Conn) acknowledged(write *Call) {
	c.mu.Lock()
	write.socket.settled = true
	var deadline time.Time
	for _, a := range write.socket.anchors {
		if write.sent.After(a.reported) {
			deadline = backendkit.Deadline(a.sent, c.timeout)
		}
	}
	c.mu.Unlock()
	if deadline.After(c.life.Status().Deadline) {
		c.life.Update(func(status *backend.Status) { status.Deadline = deadline })
	}
}

// Settled reports whether a call made now is likely to be Settled. If not, a Barrier makes it so.
func (c *Conn) Settled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.socket != nil && c.socket.settled || c.timeout == 0
}

// Barrier returns a write that changes nothing. Once it is done, its server has every write that was committed
// before, and none from an earlier connection can follow. Sync is no substitute: a deposed leader answers it.
func Barrier() *Call {
	return &Call{Kind: Transaction, Send: func(client *zk.Conn) error {
		results, err := client.Multi(&zk.CheckVersionRequest{Path: "/", Version: -1})
		if len(results) == 1 && errors.Is(err, zk.ErrNoAuth) {
			return nil // the leader checks the session first, and commits its refusal like any write
		}
		return errors.WithStack(err)
	}}
}

// beat supplies anchors, and while there are tickets the writes that confirm them.
func (c *Conn) beat() {
	var ticks <-chan time.Time
	for {
		select {
		case <-c.running.Done():
			return
		case <-ticks:
		case <-c.connected:
			if ticks == nil {
				ticks = time.Tick(c.timeout / beatDivisor) // timeout is set once, before the first signal
				continue
			}
		}
		call := &Call{Send: func(client *zk.Conn) error {
			_, _, err := client.Exists("/")
			return errors.WithStack(err)
		}}
		if c.hooks.Holding() {
			call = Barrier()
		}
		call.urgent = true
		c.Do(call)
		if call.Err == nil || errors.Is(call.Err, zk.ErrNoAuth) {
			c.addAnchor(call, time.Now())
		}
	}
}

func (c *Conn) addAnchor(call *Call, answered time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := call.socket
	if len(s.anchors) == maxAnchors {
		s.anchors = slices.Delete(s.anchors, 0, 1)
	}
	s.anchors = append(s.anchors, anchor{sent: call.sent, reported: answered.Add(c.timeout / reportDivisor)})
}
