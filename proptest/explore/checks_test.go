package explore

import (
	"slices"

	"github.com/pkg/errors"
)

// maxPosition is far more writes than any world needs. It ends a livelock that never repeats a state.
const maxPosition = 60

// checkStep judges what a machine has just done by what the store knows.
func checkStep(s *scene, owner uint8, in input, step *step) error {
	p := &s.processes[owner]
	if i := s.store.find(step.sealed); i >= 0 {
		s.store.entries[i].sealed = true
	}
	for _, g := range step.raised {
		if i := s.store.find(g.ticket); i >= 0 {
			if s.store.fence(i, g.token); g.token >= s.store.entries[i].below {
				return errors.Errorf("raised token %d is out of order", g.token)
			}
		}
	}
	for _, g := range step.grants {
		i := s.store.find(g.ticket)
		switch {
		case in.lapsed:
			return errors.New("a grant after the deadline")
		case i < 0 || s.store.entries[i].fate == orphaned || s.store.entries[i].fate == doomed:
			return errors.Errorf("a grant on %v, which had gone before the listing, had gone while it waited, or was given up", g.ticket)
		case slices.ContainsFunc(s.store.entries[:i], func(e entry) bool { return e.fate == orphaned && e.mode.conflicts(g.ticket.mode) }):
			return errors.Errorf("a grant on %v, behind a ticket of an old session", g.ticket)
		case slices.ContainsFunc(s.store.entries[:i+1], func(e entry) bool { return e.sealed && e.fate != broken && e.mode.conflicts(g.ticket.mode) }):
			return errors.Errorf("a grant on %v, while a sealed ticket exists", g.ticket)
		case owner == 0 && slices.ContainsFunc(s.store.queue()[i:], func(e entry) bool { return e.fate == standing && e.barred != 0 && g.request >= e.barred }):
			return errors.New("a ticket was overtaken by a request made a whole window later")
		case !s.store.fence(i, g.token):
			return errors.Errorf("token %d is out of order", g.token)
		}
	}
	switch {
	case step.changesSession && slices.ContainsFunc(s.store.queue(), func(e entry) bool { return e.owner == owner && e.fate == standing }):
		return errors.New("a session is left with a ticket on it")
	case p.robbed: // its waiters queue again, behind the process's later tickets
	case step.overtakes:
		return errors.New("a request was overtaken by a later one of its process")
	case step.loses && in.kind != endSession && !in.lapsed:
		return errors.New("a lease is lost for no reason")
	}
	return nil
}

// check judges a scene, given all that can happen next.
func (x *explorer) check(s *scene, moves []move) error {
	if s.store.position > maxPosition {
		return errors.New("livelock: the writes never end")
	}
	holders := x.holders(s)
	for m := range modes {
		if n := holders[m]; n > 0 {
			if holders[m]--; !admits(holders, mode(m)) {
				return errors.New("two holders, or more than there are permits")
			}
			break
		}
	}
	if slices.ContainsFunc(moves, func(m move) bool { return m.kind.prompt() }) {
		return nil
	}
	if err := x.checkQuiet(s); err != nil || slices.ContainsFunc(moves, func(m move) bool { return m.kind.certain() }) {
		return err
	}
	return x.checkFinished(s)
}

// holders counts the valid leases in each mode. One whose ticket was deleted from outside has only its token.
func (x *explorer) holders(s *scene) (count [len(modes)]int) {
	for owner := range x.world.processes {
		p := &s.processes[owner]
		for _, r := range x.nodes[p.node].requests {
			if r.stage == holding && p.session == live && (!p.robbed || s.store.has(r.ticket)) {
				count[r.ticket.mode]++
			}
		}
	}
	return count
}

// admits reports whether there is room for one more lease.
func admits(holders [len(modes)]int, m mode) bool {
	for other, n := range holders {
		if n > 0 && m.conflicts(mode(other)) {
			return false
		}
	}
	return modes[m].Permits == 0 || holders[m] < modes[m].Permits
}

// checkQuiet judges a scene in which nothing more need happen until a holder releases or stops lingering.
func (x *explorer) checkQuiet(s *scene) error {
	queue := s.store.list(ticket{})
	// A waiter learns that its ticket was deleted only when its blocker goes, and nobody sees it wait.
	waits := slices.ContainsFunc(s.processes[:len(x.world.processes)], func(p process) bool {
		return !p.robbed && x.nodes[p.node].count(asking) > 0
	})
	for owner := range x.world.processes {
		if err := x.checkQuietProcess(&s.processes[owner], &queue, waits); err != nil {
			return err
		}
	}
	for _, t := range queue.queue() {
		p := &s.processes[t.owner]
		if x.world.isStray(t) || x.nodes[p.node].keeps(t) {
			continue
		}
		if !p.robbed && admits(x.holders(s), t.mode) {
			return errors.Errorf("stuck: %v is first in line for a free lock", t)
		}
		break
	}
	return nil
}

func (x *explorer) checkQuietProcess(p *process, queue *listing, somebodyWaits bool) error {
	n := x.nodes[p.node]
	if n.lingering > 0 && somebodyWaits {
		return errors.New("a ticket lingers while somebody waits")
	}
	for i, r := range n.requests {
		switch {
		case r.stage == releasing || r.stage == asking && x.world.processes[n.owner][i].try:
			return errors.New("stuck: a try or a release waits for a holder")
		case r.stage == holding && !r.revoked && n.ownWatch(r.ticket) < 0:
			return errors.Errorf("the holder of %v would not hear of its deletion or its mark", r.ticket)
		case r.owed.does(reports|raises) || r.owed.does(wonders) && somebodyWaits:
			return errors.Errorf("request %d is owed an answer", i)
		}
	}
	for _, c := range n.calls {
		if c.verb == watch && !p.robbed && !x.world.mayWatch(queue, n.owner, c.ticket) ||
			c.verb == watchOwn && !n.holds(c.ticket) && (n.lingering == 0 || !c.eager) {
			return errors.Errorf("a watch stays on %v, which is neither held nor a nearest blocker", c.ticket)
		}
	}
	return nil
}

// checkFinished judges a scene in which nothing more need happen at all.
func (x *explorer) checkFinished(s *scene) error {
	for _, e := range s.store.queue() {
		if e.fate != stray {
			return errors.Errorf("stuck: %v is left behind", e.ticket)
		}
	}
	for owner := range x.world.processes {
		p := &s.processes[owner]
		n := x.nodes[p.node]
		if !n.idle || len(n.calls) > 0 || n.count(asking) > 0 || p.unsettled != (ticket{}) {
			return errors.Errorf("stuck: %s is left with a request or a call", processName(n.owner))
		}
	}
	return nil
}
