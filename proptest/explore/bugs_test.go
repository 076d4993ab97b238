package explore

import (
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

var bugs = []struct {
	name, cast string
	faults     int
	want       string
	bug        bug
}{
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
	{"a wake-up is lost", "w w", 0, "first in line", onEvent(func(_ *node, e *machine.Woken) { e.Call = 0 })},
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
}

func TestBugsAreCaught(t *testing.T) {
	for _, c := range bugs {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			w := world{cast: c.cast, faults: c.faults, window: open, bug: c.bug}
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
}
