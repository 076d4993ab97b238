package explore

import (
	"slices"

	"github.com/actorlock/actorlock/backend"
)

const (
	maxProcesses = 4
	maxCalls     = 10
)

// A scene is one state of a whole world.
type scene struct {
	store     store
	processes [maxProcesses]process
	faults    int32 // so far
}

// A process is a node, and what the store and the network know of it.
type process struct {
	node int32
	// replies has the state of each of the node's calls: the index of a listing, or one of the values below.
	replies [maxCalls]int32
	// view is the listing that a lagging server still has, or 0.
	view    int32
	session session
	robbed  bool // one of its tickets was deleted from outside
	// These Creates may yet apply: one that reported ErrUnknown, and one of a session that was given up.
	unsettled, abandoned ticket
}

const (
	sent    = 0
	applied = -1
	missed  = -2 // a Delete or a Verify found nothing
)

type session uint8

const (
	live    session = iota
	lapsed          // the deadline has passed
	expired         // and the store has ended the session, but the process has yet to hear
)

// A move is one atomic step of a world. index is that of a request, a call or an entry.
type move struct {
	kind           kind
	process, index uint8
}

type kind uint8

const (
	// These must happen sooner or later.
	apply kind = iota
	listAll
	listAhead
	reply
	sweep
	endSession
	// So must these, but nobody should have to wait for them while the lock is free.
	release
	elapse

	// These may happen, so progress must not depend on them.
	acquire
	acquireLate
	raiseLevel
	raiseAbove
	raiseOutlived
	askWanted
	stopLingering
	dropCall
	plant
	listView
	landUnsettled
	landAbandoned
	landDelete
	renew
	expire

	// These are faults.
	loseReply
	refuseCall
	withdraw
	interrupt
	lapse
	rob
	lag
	mark
	refuseFull

	kinds
)

func (k kind) certain() bool { return k <= elapse }
func (k kind) prompt() bool  { return k < release }
func (k kind) fault() bool   { return k >= loseReply }

// local reports whether a move concerns one process alone.
func (k kind) local() bool {
	return k == acquire || k == acquireLate || k == release || k == elapse || k == reply || k == endSession
}

// moves appends all that can happen next.
func (x *explorer) moves(s *scene, moves []move) []move {
	var owner uint8
	mayFault := int(s.faults) < x.world.faults
	// To a machine a passed deadline matters only at a grant, and tickets that the store removes before the
	// process hears are no different from those that it removes after. So the rest of the world may wait.
	hurried := -1
	if !x.world.dawdles {
		hurried = slices.IndexFunc(s.processes[:], func(p process) bool { return p.session != live })
	}
	offer := func(possible bool, k kind, index int) {
		if possible && (mayFault || !k.fault()) && (hurried < 0 || hurried == int(owner) && k.local()) {
			moves = append(moves, move{k, owner, uint8(index)})
		}
	}
	for ; int(owner) < len(x.world.processes); owner++ {
		p := &s.processes[owner]
		n := x.nodes[p.node]
		for i, r := range n.requests {
			next := r.stage == unasked && (i == 0 || n.requests[i-1].stage != unasked)
			offer(next, acquire, i)
			offer(next && (x.world.window == closing || x.world.window == halving && owner == 0) && !n.idle, acquireLate, i)
			offer(r.stage == holding, release, i)
			offer(r.may.does(raises), raiseLevel, i)
			offer(r.may.does(raises), raiseAbove, i)
			offer(r.may.does(raises) && s.store.has(r.ticket), raiseOutlived, i)
			offer(r.may.does(wonders), askWanted, i)
			offer(r.stage == asking, withdraw, i)
			offer(r.stage == asking && x.world.processes[owner][i].try, interrupt, i)
		}
		offer(n.lingering > 0, elapse, 0)
		offer(n.lingering > 0, stopLingering, 0)
		offer(n.lingering > 0, interrupt, 0)
		served := p.session != expired
		for i, c := range n.calls {
			state, write := p.replies[i], c.verb == create || c.verb == remove
			offer(served && (write || c.verb == verify) && state == sent, apply, i)
			offer(served && (c.verb == create && state == applied || c.verb == list && state == sent), listAll, i)
			offer(served && c.verb == create && state == applied && s.store.has(c.ticket), listAhead, i)
			offer(served && c.verb == list && state == sent && c.rigor == backend.Plain && p.view != 0, listView, i)
			offer(s.store.hasReply(c, state), reply, i)
			offer(c.cancelled && state == sent, dropCall, i)
			// A fault is reported at once. A report that takes its time is the same fault, later.
			offer(write && state <= 0, loseReply, i)
			offer(state == sent, refuseCall, i)
			offer(x.world.tight && c.verb == create && state == sent, refuseFull, i)
		}
		offer(served && p.unsettled != ticket{}, landUnsettled, 0)
		offer(p.abandoned != ticket{}, landAbandoned, 0)
		offer(p.session == live && !n.idle, lapse, 0)
		offer(p.session == lapsed, renew, 0)
		offer(p.session == lapsed, expire, 0)
		offer(p.session != live, endSession, 0)

		queued := false
		for i, e := range s.store.queue() {
			if e.owner == owner {
				offer(e.fate == orphaned, sweep, i)
				offer(e.fate == doomed, landDelete, i)
				offer(e.fate == standing, rob, i)
				offer(x.world.marks && e.fate == standing && !e.marked, mark, i)
				queued = queued || e.fate == standing
			}
		}
		offer(queued && p.view == 0, lag, 0)
		offer(x.world.stray && owner == 0 && s.store.find(x.world.strayTicket()) < 0, plant, 0)
	}
	return moves
}

// strayTicket is named like the first request's ticket.
func (w *world) strayTicket() ticket { return ticket{strayOwner, 1, w.processes[0][0].mode} }

func (s *store) hasReply(c call, state int32) bool {
	switch c.verb {
	case create, list:
		return state > 0
	case remove, verify:
		return state != sent
	case watchQueue:
		return int64(s.position) > c.position
	default:
		return !s.has(c.ticket) || c.verb == watchOwn && s.entries[s.find(c.ticket)].marked
	}
}

// play makes a move, and returns the first rule that it breaks.
func (x *explorer) play(s *scene, m move) error {
	p := &s.processes[m.process]
	if m.kind.fault() {
		s.faults++
	}
	switch m.kind {
	case acquire, acquireLate, release, withdraw, interrupt, elapse, raiseLevel, askWanted, stopLingering:
		if m.kind == acquireLate && x.world.window == halving {
			s.store.passHalfAWindow(m.index)
		}
		return x.tell(s, m.process, input{kind: m.kind, index: m.index})
	case raiseAbove, raiseOutlived:
		s.store.elsewhere = max(s.store.position, s.store.elsewhere) + 1
		return x.tell(s, m.process, input{kind: m.kind, index: m.index, position: s.store.elsewhere})
	case plant:
		s.store.create(x.world.strayTicket(), stray)
	case mark:
		s.store.entries[m.index].marked = true
	case apply, listAll, listAhead, listView:
		x.serve(s, m)
	case reply, loseReply, refuseCall, refuseFull, dropCall:
		return x.answer(s, m)
	case sweep, landDelete:
		s.store.remove(int(m.index))
	case rob:
		x.rob(s, m)
	case landUnsettled:
		s.store.create(p.unsettled, standing)
		p.unsettled, p.view = ticket{}, 0
	case landAbandoned:
		s.store.create(p.abandoned, orphaned)
		p.abandoned = ticket{}
	case lag:
		p.view = x.listings.intern(s.store.list(ticket{}))
	case lapse:
		p.session = lapsed
	case renew:
		p.session = live
	case expire:
		p.session, p.unsettled, p.view = expired, ticket{}, 0
		s.store.orphan(m.process)
	case endSession:
		return x.endSession(s, m.process)
	}
	return nil
}

// rob deletes a ticket from outside. If it could have been granted by then, a listing on its way may
// still grant it, so its entry stays for the checks. One that had to wait must never be granted.
func (x *explorer) rob(s *scene, m move) {
	p, e := &s.processes[m.process], &s.store.entries[m.index]
	if x.nodes[p.node].keeps(e.ticket) || admits(x.holders(s), e.mode) {
		e.fate = broken
	} else {
		s.store.forget(int(m.index))
	}
	p.robbed = true
	s.store.write()
}

// serve is the store's side of a call.
func (x *explorer) serve(s *scene, m move) {
	p := &s.processes[m.process]
	c, state := x.nodes[p.node].calls[m.index], &p.replies[m.index]
	if c.settles {
		p.unsettled = ticket{}
	}
	switch {
	case m.kind == listView:
		*state = p.view
		return
	case m.kind == listAll:
		*state = x.listings.intern(s.store.list(ticket{}))
	case m.kind == listAhead:
		*state = x.listings.intern(s.store.list(c.ticket))
	case c.verb == create:
		s.store.create(c.ticket, standing)
		*state = applied
	case c.verb == verify && s.store.has(c.ticket):
		*state = applied
		return
	case s.store.has(c.ticket):
		s.store.remove(s.store.find(c.ticket))
		*state = applied
	default:
		*state = missed
	}
	p.view = 0
}

// answer gives a process the reply to a call.
func (x *explorer) answer(s *scene, m move) error {
	p := &s.processes[m.process]
	c, state := x.nodes[p.node].calls[m.index], p.replies[m.index]
	in := input{kind: reply, index: m.index}
	switch {
	case m.kind == refuseCall, m.kind == dropCall:
		in.outcome = unavailable
	case m.kind == refuseFull:
		in.outcome = full
	case m.kind == loseReply:
		in.outcome = unknown
		if state != sent || p.session == expired {
			break
		}
		if c.verb == create {
			p.unsettled = c.ticket
		} else if s.store.has(c.ticket) {
			s.store.entries[s.store.find(c.ticket)].fate = doomed
		}
	case state == missed:
		in.outcome = gone
	case state > 0:
		in.listing = state
	case c.verb == watchOwn && s.store.has(c.ticket):
		in.outcome = marked
	case c.verb == watchQueue, c.verb >= watch && x.shows(p.view, c.ticket):
		p.view = 0
	}
	return x.tell(s, m.process, in)
}

func (x *explorer) shows(listing int32, t ticket) bool {
	return listing > 0 && slices.Contains(x.listings.values[listing].queue(), t)
}

func (x *explorer) endSession(s *scene, owner uint8) error {
	p := &s.processes[owner]
	for i, c := range x.nodes[p.node].calls {
		if c.verb == create && p.replies[i] == sent && p.session != expired {
			p.abandoned = c.ticket
		}
	}
	if p.unsettled != (ticket{}) {
		p.abandoned = p.unsettled
	}
	p.session, p.unsettled, p.view = live, ticket{}, 0
	s.store.orphan(owner)
	return x.tell(s, owner, input{kind: endSession})
}

// tell steps a process's machine.
func (x *explorer) tell(s *scene, owner uint8, in input) error {
	p := &s.processes[owner]
	in.lapsed = p.session != live
	step := x.step(x.nodes[p.node], in)
	if x.narrate != nil {
		x.narrate(step)
	}
	if step.violation != nil {
		return step.violation
	}
	before := p.replies
	p.node, p.replies = step.to.id, [maxCalls]int32{}
	for i, from := range step.from {
		if from >= 0 {
			p.replies[i] = before[from]
		}
	}
	if err := checkStep(s, owner, in, step); err != nil {
		return err
	}
	if step.endsSession {
		return x.endSession(s, owner)
	}
	return nil
}

// tidy forgets what can no longer matter, so that more scenes are equal.
func (x *explorer) tidy(s *scene, owner uint8) {
	p := &s.processes[owner]
	n := x.nodes[p.node]
	if !p.robbed {
		return
	}
	for i, e := range slices.Backward(s.store.queue()) {
		shown := func(listing int32) bool { return x.shows(listing, e.ticket) }
		if e.owner == owner && e.fate == broken && !n.keeps(e.ticket) && !shown(p.view) && !slices.ContainsFunc(p.replies[:], shown) {
			s.store.forget(i)
		}
	}
	p.robbed = !n.idle || len(n.calls) > 0 || p.view != 0
}
