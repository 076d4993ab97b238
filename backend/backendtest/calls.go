package backendtest

import (
	"slices"
	"strings"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/drive"
)

type call = drive.Call

// A judge holds each of a probe's calls to the rules that apply to all.
type judge struct{ *probe }

func (judge) Helper()                             {}
func (j judge) Fatalf(format string, args ...any) { j.require(false, format, args...) }
func (j judge) Await(done <-chan struct{}) bool   { return j.closedWithin(j.patience, done) }

func (j judge) Start(c *call, send func()) {
	j.mu.Lock()
	j.calls = append(j.calls, c)
	j.mu.Unlock()
	j.returnsAtOnce(c.String(), send)
}

func (j judge) Reported(c *call, again bool) {
	switch {
	case again:
		j.note("%v reported twice", c)
		return
	case errors.Is(c.Err, backend.ErrUnknown) && !slices.Contains([]string{"Create", "Delete", "Mark"}, c.Method):
		j.note("%v reported ErrUnknown, which is for writes", c)
	case errors.Is(c.Err, backend.ErrMarked) && c.Method != "WatchOwn":
		j.note("%v reported ErrMarked, which is for WatchOwn", c)
	case errors.Is(c.Err, backend.ErrSessionEnded) && !j.status().State.Over():
		j.note("%v reported ErrSessionEnded before Status showed the end", c)
	}
	j.mu.Lock()
	j.listings = append(j.listings, listing{c.Tickets, slices.Clone(c.Tickets)})
	j.mu.Unlock()
	j.reenter()
}

// startEach calls every method that reports, on a ticket of the session's that the calls may delete.
func (p *probe) startEach(lock string, ticket created) []*call {
	key, position := ticket.Key, ticket.queue.Position
	return []*call{
		p.StartWatch(key), p.StartWatchOwn(key), p.StartWatchQueue(lock, position), p.StartRead(key), p.StartVerify(key),
		p.StartList(lock, backend.Plain), p.StartLocks(""), p.StartCreate(newTicket(lock)), p.StartMark(key), p.StartDelete(key),
	}
}

func (w *world) cancel(c *call) { w.returnsAtOnce("cancel of "+c.String(), c.Cancel) }

// excused reports whether a call need never report.
func excused(c *call) bool { return c.Cancelled() && strings.HasPrefix(c.Method, "Watch") }

func interrupted(c *call) bool { return c.Is(backend.ErrUnavailable) || c.Is(backend.ErrUnknown) }
