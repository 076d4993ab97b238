package explore

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/actor/machine"
	"github.com/actorlock/actorlock/backend"
)

// A bug stands between a sound machine and the rest of its world.
type bug struct {
	input  func(before *node, clock *machine.Clock, event *machine.Event)
	output func(after *node, effects []machine.Effect) []machine.Effect
}

func onEvent[E machine.Event](change func(before *node, event *E)) bug {
	return bug{input: func(before *node, _ *machine.Clock, event *machine.Event) {
		if e, ok := (*event).(E); ok {
			change(before, &e)
			*event = e
		}
	}}
}

func onEffect[E machine.Effect](replace func(after *node, effect E) []machine.Effect) bug {
	return bug{output: func(after *node, effects []machine.Effect) (changed []machine.Effect) {
		for _, effect := range effects {
			if e, ok := effect.(E); ok {
				changed = append(changed, replace(after, e)...)
			} else {
				changed = append(changed, effect)
			}
		}
		return changed
	}}
}

func drop[E machine.Effect]() bug { return onEffect(func(*node, E) []machine.Effect { return nil }) }

func hideOthers(n *node, e *machine.Listed) {
	e.Queue.Tickets = slices.DeleteFunc(e.Queue.Tickets, func(t backend.Ticket) bool { return parseKey(t.Key).owner != n.owner })
}

// A bugCase is a bug, the smallest world that shows it, and what the violation must say.
type bugCase struct {
	name, cast string
	faults     int
	want       string
	bug        bug
}

var bugs = []bugCase{
	{"a listing leaves out the tickets of others", "w w", 0, "out of order", onEvent(hideOthers)},
	{"a semaphore does not see its other holders", "p p p", 0, "more than there are permits", onEvent(hideOthers)},
	{"the position stands still", "w w", 0, "out of order", onEvent(func(_ *node, e *machine.Listed) { e.Queue.Position = 1 })},
	{"a local hand-off repeats the token", "ww", 0, "out of order", onEffect(func(_ *node, e machine.Grant) []machine.Effect {
		e.Token -= e.Token % backend.TokensPerPosition
		return []machine.Effect{e}
	})},
	{"the deadline runs late", "w", 1, "after the deadline", bug{input: func(_ *node, clock *machine.Clock, _ *machine.Event) {
		clock.Deadline = clock.Deadline.Add(time.Second)
	}}},
	{"a create is retried blindly", "w", 1, "second Create", onEvent(func(_ *node, e *machine.Listed) {
		if errors.Is(e.Err, backend.ErrUnknown) {
			e.Err = backend.ErrUnavailable
		}
	})},
	{"a new ticket is taken to exist", "w", 1, "had gone before the listing", onEvent(func(n *node, e *machine.Listed) {
		if c := n.calls[n.indexOf(e.Call)]; c.verb == create && e.Err == nil && len(e.Queue.Tickets) == 0 {
			e.Queue.Tickets = []backend.Ticket{{Key: c.ticket.String(), ID: c.ticket.id()}}
		}
	})},
	{"a delete is taken to have worked", "w", 1, "first in line", onEvent(func(_ *node, e *machine.Deleted) { e.Err = nil })},
	{"the head is watched in place of the predecessor", "w w w", 0, "not a nearest blocker", onEffect(func(n *node, e machine.Watch) []machine.Effect {
		e.Key = n.event.(machine.Listed).Queue.Tickets[0].Key
		return []machine.Effect{e}
	})},
	{"a wake-up is lost", "w w", 0, "first in line", onEvent(func(_ *node, e *machine.Woken) { e.Call = math.MaxUint64 })},
	{"a holder does not watch its ticket", "w", 0, "would not hear", drop[machine.Watch]()},
	{"a watch is never cancelled", "w w", 1, "a watch stays", bug{output: func(n *node, effects []machine.Effect) []machine.Effect {
		if _, ok := n.event.(machine.Withdraw); ok {
			return drop[machine.Cancel]().output(n, effects)
		}
		return effects
	}}},
	{"a list always fails", "w w", 0, "livelock", onEvent(func(n *node, e *machine.Listed) {
		if n.calls[n.indexOf(e.Call)].verb == list {
			e.Err = backend.ErrUnavailable
		}
	})},
	{"a try waits", "w W", 0, "a try or a release waits", onEvent(func(_ *node, e *machine.Acquire) { e.Try = false })},
	{"a request is finished twice", "w", 0, "does not fit", onEffect(func(_ *node, e machine.Finish) []machine.Effect { return []machine.Effect{e, e} })},
	{"a cancelled create is taken to be dropped", "w", 1, "first in line", onEvent(func(n *node, e *machine.Listed) {
		if n.calls[n.indexOf(e.Call)].cancelled {
			e.Err = backend.ErrUnavailable
		}
	})},
	{"a withdrawal always says busy", "w", 1, "does not fit", onEffect(func(_ *node, e machine.Finish) []machine.Effect {
		if errors.Is(e.Err, machine.ErrNoAnswer) {
			e.Err = machine.ErrBusy
		}
		return []machine.Effect{e}
	})},
	{"a ticket is handed on unwatched", "ww", 0, "put off", drop[machine.WatchNow]()},
	{"a seal is ignored", "w!w", 0, "a sealed ticket exists", onEvent(func(_ *node, e *machine.Release) { e.Sealed = false })},
	{"a waiter does not report", "w w+", 0, "owed an answer", drop[machine.Blocked]()},
	{"a raise leaves the ticket's token alone", "w^w", 0, "out of order", onEvent(func(_ *node, e *machine.Raise) { e.Token = 0 })},
	{"a raise needs no listing", "w^ w", 1, "out of order", onEvent(func(_ *node, e *machine.Raise) { e.Outlived = true })},
	{"a holder does not hear that it is wanted", "w? w", 0, "owed an answer", drop[machine.Wanted]()},
	{"a reader is wanted by a reader", "r? r", 0, "wanted by nobody", onEvent(func(n *node, e *machine.Listed) {
		for i, t := range e.Queue.Tickets {
			if n.count(holding) > 0 && parseKey(t.Key).owner != n.owner {
				e.Queue.Tickets[i].Mode, e.Queue.Verified = backend.Mode{}, true
			}
		}
	})},
	{"a lingering ticket does not watch the queue", "w~ w", 0, "lingers while somebody waits", onEvent(func(n *node, e *machine.Woken) {
		if n.calls[n.indexOf(e.Call)].verb == watchQueue {
			e.Call = math.MaxUint64
		}
	})},
}

func trustListings(_ *node, e *machine.Listed) { e.Queue.Verified = true }

// These need a world with more in it.
var bugsElsewhere = []struct {
	world
	bugCase
}{
	{world{stray: true}, bugCase{"a stray refuses a try", "W", 0, "does not fit", onEvent(func(_ *node, e *machine.Verified) { e.Err = nil })}},
	{world{stray: true}, bugCase{"a stray is never passed over", "w", 0, "livelock", onEvent(trustListings)}},
	{world{stray: true}, bugCase{"a stray wants the lock", "w?", 0, "wanted by nobody", onEvent(func(_ *node, e *machine.Verified) { e.Err = nil })}},
	{world{marks: true}, bugCase{"a mark revokes nothing", "w", 1, "would not hear", drop[machine.Revoke]()}},
	{world{tight: true}, bugCase{"a full session is always left", "wr", 1, "left with a ticket", bug{output: func(n *node, effects []machine.Effect) []machine.Effect {
		if e, ok := n.event.(machine.Listed); ok && errors.Is(e.Err, backend.ErrSessionFull) {
			return append(effects, machine.ChangeSession{})
		}
		return effects
	}}}},
	{world{window: halving}, bugCase{"a window opens again in front of a waiter", "www w", 0, "a whole window later", onEvent(func(n *node, e *machine.Listed) {
		if n.count(holding) > 0 && n.calls[n.indexOf(e.Call)].verb == list {
			hideOthers(n, e)
		}
	})}},
}

func TestBugsAreCaught(t *testing.T) {
	for _, c := range bugs {
		c.run(t, world{})
	}
	for _, c := range bugsElsewhere {
		c.run(t, c.world)
	}
}

func (c bugCase) run(t *testing.T, w world) {
	t.Run(c.name, func(t *testing.T) {
		t.Parallel()
		w.cast, w.faults, w.bug, w.window = c.cast, c.faults, c.bug, cmp.Or(w.window, open)
		err := newExplorer(w.withProcesses(), &table[string]{}).explore()
		if err == nil {
			t.Fatal("not caught")
		}
		t.Log(err)
		if verdict, _, _ := strings.Cut(err.Error(), "\n"); !strings.Contains(verdict, c.want) {
			t.Errorf("want a violation that says %q", c.want)
		}
	})
}
