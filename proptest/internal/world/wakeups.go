package world

import (
	"slices"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/memfake"
)

// blocksDirectly says whether a waiter may watch a ticket, given the modes of those between the two.
// It restates the promise, and so does not use the machine's own function.
func blocksDirectly(blocker backend.Mode, between []backend.Mode, waiter backend.Mode) bool {
	switch {
	case slices.ContainsFunc(between, func(m backend.Mode) bool { return conflict(m, waiter) }):
		return false
	case conflict(blocker, waiter):
		return true
	}
	return len(between) < waiter.Permits
}

// A place is a ticket as the fake's trace shows it.
type place struct {
	memfake.Event // its OpCreate
	gone, broken  bool
}

// checkWakeUps replays the fake's trace, and demands that a removal notifies only those whom the ticket blocked.
func (w *world) checkWakeUps() {
	queues, places := map[string][]*place{}, map[string]*place{}
	var woken []int // sessions, by the latest removal
	for _, e := range w.Fake.Trace() {
		switch {
		case e.Op == memfake.OpCreate && e.Key != "":
			places[e.Key] = &place{Event: e}
			queues[e.Lock] = append(queues[e.Lock], places[e.Key])
		case e.Op == memfake.OpDelete && e.Err == nil:
			places[e.Key].broken = !e.Own
		case e.Op == memfake.OpRemove:
			places[e.Key].gone, woken = true, nil
		case e.Own || e.Client == operatorName || e.Client == followerName:
		case e.Op == memfake.OpNotify && w.asked(e, func(p *process) map[string]bool { return p.follows }):
		case e.Op == memfake.OpNotifyQueue && w.asked(e, func(p *process) map[string]bool { return p.looksOut }):
		case e.Op == memfake.OpNotifyQueue:
			w.fail(oneWakeUp, "the trace shows %s woken by a change to the list of %s", e.Client, e.Lock)
		case e.Op == memfake.OpNotify:
			queue := queues[e.Lock]
			if slices.Contains(woken, e.Session) || !waitedFor(queue[slices.Index(queue, places[e.Key]):], e.Session) {
				w.fail(oneWakeUp, "the trace shows %s woken by the removal of %s, which was not directly in its way", e.Client, e.Key)
			}
			w.reach("a removal wakes a waiter")
			if woken = append(woken, e.Session); len(woken) == 2 {
				w.reach("a removal wakes several readers or permits")
			}
		}
	}
}

// asked reports whether an event's lock is among those of which its process asked to hear more.
func (w *world) asked(e memfake.Event, locks func(*process) map[string]bool) (asked bool) {
	w.recorder.guarded(func() {
		asked = slices.ContainsFunc(w.contenders, func(p *process) bool { return p.Name == e.Client && locks(p)[e.Lock] })
	})
	return asked
}

// waitedFor reports whether the first of a queue stood directly in the way of one of a session's tickets.
//
// A ticket that has gone still counts if its owner cannot know that, or has a later one: the watch then stays
// until the next listing says whether that needs it.
func waitedFor(queue []*place, session int) bool {
	var between []backend.Mode
	for i, p := range queue[1:] {
		if p.Session != session {
			if !p.gone {
				between = append(between, p.Mode)
			}
			continue
		}
		wanted := slices.ContainsFunc(queue[1+i:], func(later *place) bool {
			return later.Session == session && (!later.gone || later.broken)
		})
		if wanted && blocksDirectly(queue[0].Mode, between, p.Mode) {
			return true
		}
	}
	return false
}
