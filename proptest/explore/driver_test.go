package explore

import (
	"fmt"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/actor/machine"
	"github.com/actorlock/actorlock/backend"
)

// A node is one state of one process: a real machine, and its driver's book. A machine cannot be copied,
// so a node keeps the first history that reached it, and each new step is taken on a replay of that.
type node struct {
	book
	identity
	part      part
	id        int32
	idle      bool
	lingering time.Duration // for how much longer

	parent *node
	clock  machine.Clock
	event  machine.Event
	// late are the events that the history may still bring, and that the machine must ignore.
	late []machine.Event

	steps map[input]*step
}

type identity struct {
	owner, created uint8
	content        part
}

// An input is an event in terms that hold for every history of a node, whatever numbers its Calls have.
type input struct {
	listing  int32
	position int32 // of a raise
	kind     kind
	index    uint8 // of the request or the call
	outcome  outcome
	lapsed   bool
}

type outcome uint8

const (
	done outcome = iota
	gone
	unavailable
	unknown
	marked
	full
)

var outcomes = [...]error{
	gone: backend.ErrGone, unavailable: backend.ErrUnavailable, unknown: backend.ErrUnknown,
	marked: backend.ErrMarked, full: backend.ErrSessionFull,
}

// A step is what an input does to a node.
type step struct {
	to *node
	// from gives each of to's calls its index before the step, or -1 if it is new.
	from           []int
	grants, raised []grant
	sealed         ticket
	changesSession bool
	overtakes      bool // a request was granted after a later one
	loses          bool // a lease ended as lost
	endsSession    bool
	said           []machine.Effect
	violation      error
}

type grant struct {
	ticket  ticket
	token   int32
	request uint8
}

// The clock moves by parts of fairWindow, which never add up to lingerTime.
const (
	fairWindow = time.Second
	lingerTime = time.Minute
)

// driver runs the machines of a world, as package actor does, and remembers every step.
type driver struct {
	world    *world
	nodes    []*node
	known    map[identity]*node
	listings table[listing]

	shapes       *table[string]
	printer      printer
	roles, every *roles
}

func (d *driver) start(owner uint8) *node {
	n := &node{idle: true, clock: machine.Clock{Now: time.Unix(0, 0)}}
	n.owner, n.requests = owner, make([]request, len(d.world.processes[owner]))
	n, _ = d.intern(n, d.replay(n))
	return n
}

func (d *driver) replay(n *node) *machine.Machine {
	if n.parent == nil {
		if d.world.window == closed {
			return machine.New(uint64(n.owner), 0)
		}
		return machine.New(uint64(n.owner), fairWindow)
	}
	m := d.replay(n.parent)
	m.Step(n.clock, n.event)
	return m
}

func (d *driver) step(n *node, in input) *step {
	s := n.steps[in]
	if s == nil {
		s = &step{to: n}
		s.violation = d.take(s, n, in)
		n.steps[in] = s
	}
	return s
}

func (d *driver) take(s *step, n *node, in input) (violation error) {
	defer func() {
		if reason := recover(); reason != nil {
			violation = errors.Errorf("panic: %v", reason)
		}
	}()
	next := &node{book: n.clone(), identity: n.identity, parent: n, late: slices.Clip(n.late)}
	next.clock = machine.Clock{Now: n.clock.Now, Deadline: n.clock.Now.Add(time.Hour)}
	switch {
	case in.kind == elapse:
		next.clock.Now = next.clock.Now.Add(n.lingering)
	case in.kind == acquireLate && d.world.window == halving:
		next.clock.Now = next.clock.Now.Add(fairWindow / 2)
	case in.kind == acquireLate:
		next.clock.Now = next.clock.Now.Add(fairWindow)
	}
	if in.lapsed {
		next.clock.Deadline = next.clock.Now
	}
	next.event = d.translate(s, next, in)
	bug := d.world.bug
	if bug.input != nil {
		bug.input(n, &next.clock, &next.event)
	}

	m := d.replay(n)
	s.said = slices.Clone(m.Step(next.clock, next.event))
	if bug.output != nil {
		s.said = bug.output(next, s.said)
	}
	for _, effect := range s.said {
		if err := d.record(s, next, in, effect); err != nil {
			return err
		}
	}
	if in.kind == withdraw && next.requests[in.index].stage != finished {
		return errors.New("a withdrawal is not answered at once")
	}
	next.calls = slices.DeleteFunc(next.calls, func(c call) bool {
		forgotten := c.verb == verify && !awaitsVerify(m, c.tag)
		if forgotten {
			next.late = append(next.late, c.reply(backend.Queue{}, nil), c.reply(backend.Queue{}, backend.ErrGone))
		}
		return forgotten
	})
	for _, c := range next.calls {
		s.from = append(s.from, n.indexOf(c.tag))
	}
	if next.idle = m.Idle(); d.world.lingers {
		next.lingering = m.Reminder()
	}
	if next.lingering > 0 && (next.idle || in.kind == elapse || in.kind == stopLingering || in.kind == interrupt) {
		return errors.New("a ticket goes on lingering")
	}
	var err error
	s.to, err = d.intern(next, m)
	return err
}

// intern returns the node that stands for all that are like n.
func (d *driver) intern(n *node, m *machine.Machine) (*node, error) {
	n.part = d.fingerprint(n, m, d.roles)
	if n.content = n.part; d.world.literal {
		n.content = d.fingerprint(n, m, d.every)
	}
	if known := d.known[n.identity]; known != nil {
		return known, nil
	}
	n.id, n.steps = int32(len(d.nodes)), map[input]*step{}
	d.nodes, d.known[n.identity] = append(d.nodes, n), n

	// To try the late events in every node is to deliver them at every moment, with no state to carry.
	for _, event := range n.late {
		if effects := m.Step(n.clock, event); len(effects) > 0 {
			return n, errors.Errorf("a late %T has effects: %v", event, effects)
		}
	}
	if len(n.late) > 0 && d.fingerprint(n, m, d.roles) != n.part {
		return n, errors.Errorf("one of these late events changes the machine: %+v", n.late)
	}
	return n, nil
}

// translate returns the event for an input, and enters it in the node's book.
func (d *driver) translate(s *step, n *node, in input) machine.Event {
	id := machine.RequestID(in.index)
	switch in.kind {
	case acquire, acquireLate:
		ask := d.world.processes[n.owner][id]
		n.requests[id] = request{stage: asking, owed: ask.extras & reports}
		e := machine.Acquire{Request: id, Mode: modes[ask.mode], Try: ask.try, Report: ask.does(reports)}
		if ask.does(lingers) {
			e.Linger = lingerTime
		}
		return e
	case raiseLevel, raiseAbove, raiseOutlived:
		r := n.use(id, raises)
		r.token = max(r.token+2, in.position*backend.TokensPerPosition+1)
		return machine.Raise{Request: id, Token: int64(r.token), Outlived: in.kind == raiseOutlived}
	case askWanted:
		n.use(id, wonders)
		return machine.AskWanted{Request: id}
	case elapse:
		return machine.Elapsed{}
	case stopLingering:
		return machine.StopLingering{}
	case withdraw:
		return machine.Withdraw{Request: id}
	case release:
		t, sealed := n.requests[id].ticket, d.world.processes[n.owner][id].does(seals)
		if n.requests[id] = (request{stage: releasing, ticket: t}); sealed {
			s.sealed, n.reordered = t, true
		}
		n.late = append(n.late, machine.Release{Request: id}, machine.AskWanted{Request: id}, machine.Raise{Request: id})
		return machine.Release{Request: id, Sealed: sealed}
	case interrupt:
		return machine.Interrupted{Err: backend.ErrUnavailable}
	case endSession:
		for _, c := range n.calls {
			n.late = append(n.late, c.reply(backend.Queue{}, nil))
		}
		n.calls, n.unsettled, n.haunted = nil, false, d.world.peaceful
		return machine.SessionEnded{Err: backend.ErrSessionEnded}
	}
	c := n.calls[in.index]
	n.calls = slices.Delete(n.calls, int(in.index), int(in.index)+1)
	if c.verb == create && in.outcome == unknown || c.settles && in.outcome == done {
		n.unsettled = c.verb == create
	}
	if in.outcome == marked {
		s.sealed, n.reordered = c.ticket, true
	}
	return c.reply(d.listings.values[in.listing].report(d.world.verified), outcomes[in.outcome])
}

func (s *step) String() (text string) {
	for _, effect := range s.said {
		switch e := effect.(type) {
		case machine.Create:
			text += fmt.Sprintf("; Create(%v)", e.Mode)
		case machine.Finish:
			text += fmt.Sprintf("; Finish(%d, %v)", e.Request, e.Err)
		case machine.EndSession:
			text += fmt.Sprintf("; EndSession(%v)", e.Err)
		default:
			text += fmt.Sprintf("; %s%+v", fmt.Sprintf("%T", e)[len("machine."):], e)
		}
	}
	return text
}
