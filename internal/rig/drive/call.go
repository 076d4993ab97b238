package drive

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

// A Call is one use of a session's method.
type Call struct {
	Method string

	// These may be read once the call has reported.
	At  time.Time
	Err error
	backend.Queue
	Key      string // of the ticket that a Create made
	Contents backend.Contents
	Names    []string

	judge         Judge
	about, detail string
	id            uuid.UUID
	cancel        func()
	reported      atomic.Bool
	cancelled     atomic.Bool
	done          chan struct{}
}

func (c *Call) String() string { return fmt.Sprintf("%s(%.120q%s)", c.Method, c.about, c.detail) }

// report is the body of every callback. keep stores the result, if there is one.
func (c *Call) report(err error, keep func()) {
	if c.reported.Swap(true) {
		c.judge.Reported(c, true)
		return
	}
	c.At, c.Err = time.Now(), err
	keep()
	c.judge.Reported(c, false)
	close(c.done)
}

func (c *Call) onError(err error) { c.report(err, func() {}) }

func (c *Call) onQueue(queue backend.Queue, err error) {
	c.report(err, func() {
		c.Queue = queue
		for _, ticket := range queue.Tickets {
			if c.id != uuid.Nil && ticket.ID == c.id {
				c.Key = ticket.Key
			}
		}
	})
}

// Cancel calls the function that the session's method returned.
func (c *Call) Cancel() {
	c.cancelled.Store(true)
	c.cancel()
}

// Cancelled reports whether Cancel has been called.
func (c *Call) Cancelled() bool { return c.cancelled.Load() }

// Done is closed once the call has reported.
func (c *Call) Done() <-chan struct{} { return c.done }

// Pending reports whether there has been no report so far.
func (c *Call) Pending() bool {
	select {
	case <-c.done:
		return false
	default:
		return true
	}
}

// Succeeded reports whether nil has been reported by now.
func (c *Call) Succeeded() bool { return !c.Pending() && c.Err == nil }

// Wait returns once the call has reported.
func (c *Call) Wait() *Call {
	c.judge.Helper()
	if c.Pending() && !c.judge.Await(c.done) {
		c.judge.Fatalf("%v has not reported", c)
	}
	return c
}

// Is waits for the report, and says whether it matches outcome.
func (c *Call) Is(outcome error) bool {
	c.judge.Helper()
	return errors.Is(c.Wait().Err, outcome)
}

// Expect waits for the report, which must match want.
func (c *Call) Expect(want error) *Call {
	c.judge.Helper()
	if !c.Is(want) {
		c.judge.Fatalf("%v reported %v, want %v", c, c.Err, want)
	}
	return c
}
