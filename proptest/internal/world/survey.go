package world

import (
	"slices"
	"strings"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/lock"
)

// survey has the operator ask which locks are in use, or who leads one.
func (w *world) survey(choose chooser) {
	if w.inspecting || !running(w.operator) {
		return
	}
	w.inspecting = true
	if choose.oneIn(3, "leader") {
		w.askWhoLeads(w.anyLock(choose))
	} else {
		w.nameLocks(pick(choose, "prefix", "", "x", "x/"), choose.oneIn(2, "in an actor"))
	}
}

// surveyed ends a survey, and runs its check if it has an answer.
func (w *world) surveyed(m *manager, err error, check func()) {
	w.locked(func() {
		if w.inspecting = false; err != nil {
			w.checkObserverError(m, err)
		} else {
			check()
		}
	})
}

// stillHolding returns those of the holds whose ticket for a lock must be on the store to this moment.
func (w *world) stillHolding(holds []*hold, name string) []*hold {
	return filter(holds, func(h *hold) bool { return h.covers(name) && !w.exposed(h, name) && h.lease.Err() == nil })
}

func (w *world) nameLocks(prefix string, inActor bool) {
	w.Tell("the operator names the locks under %q", prefix)
	m, earlier := w.operator.manager, slices.Clone(w.holds)
	named := func(names []string, err error) {
		w.surveyed(m, err, func() { w.checkNames(prefix, earlier, names) })
	}
	if inActor {
		w.workerOf(w.operator).send(func(c actor.Context) { m.LocksFunc(c, prefix, named) })
	} else {
		w.spawn(func() { named(m.Locks(w.ctx, prefix)) })
	}
}

// checkNames demands every lock under the prefix that was held throughout the call, and nothing from elsewhere.
func (w *world) checkNames(prefix string, earlier []*hold, names []string) {
	under := filter(w.locks, func(name string) bool { return strings.HasPrefix(name, prefix) })
	if slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(under, name) }) {
		w.fail(inspection, "Locks names %q under %q", names, prefix)
	}
	for _, name := range under {
		if holds := w.stillHolding(earlier, name); len(holds) > 0 {
			w.reach("Locks names a held lock")
			if !slices.Contains(names, name) {
				w.fail(inspection, "Locks names only %q, though %v hold %s", names, holds, name)
			}
		}
	}
}

func (w *world) askWhoLeads(name string) {
	w.Tell("the operator asks who leads %s", name)
	m, earlier := w.operator.manager, slices.Clone(w.holds)
	w.spawn(func() {
		leader, err := m.Leader(w.ctx, name)
		w.surveyed(m, err, func() { w.checkLeader(name, earlier, leader) })
	})
}

// checkLeader demands the exclusive lease that was held throughout the call, if there is one.
func (w *world) checkLeader(name string, earlier []*hold, leader *lock.Ticket) {
	for _, h := range w.stillHolding(earlier, name) {
		switch {
		case h.mode != exclusive:
		case leader != nil && leader.Key == w.recorder.state(h.tickets[name]).key && string(leader.Data) == h.data:
			w.reach("Leader names the holder")
		case leader == nil || !w.overtook(h.tickets[name], leader.Key):
			w.fail(inspection, "Leader names %v, though %v holds %s", leader, h, name)
		}
	}
}

// overtook reports whether a key is that of a ticket which the same session had given up.
// A local successor does not wait for such a ticket's deletion, so an observer may still find it at the head.
func (w *world) overtook(own *ticket, key string) (overtook bool) {
	t := w.recorder.withKey(key)
	w.recorder.guarded(func() { overtook = t != nil && t.session == own.session && t.givenUp })
	return overtook
}
