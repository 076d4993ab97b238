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
	part part
	id   int32
	idle bool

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
	listing int32
	kind    kind
	index   uint8 // of the request or the call
	outcome outcome
	lapsed  bool
}

type outcome uint8

const (
	done outcome = iota
	gone
	unavailable
	unknown
)

var outcomes = [...]error{gone: backend.ErrGone, unavailable: backend.ErrUnavailable, unknown: backend.ErrUnknown}

// A step is what an input does to a node.
type step struct {
	to *node
	// from gives each of to's calls its index before the step, or -1 if it is new.
	from        []int
	grants      []grant
	overtakes   bool // a request was granted after a later one
	loses       bool // a lease ended as lost
	endsSession bool
	said        []machine.Effect
	violation   error
}

type grant struct {
	ticket ticket
	token  int32
}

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
		return machine.New(uint64(n.owner), time.Second)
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
	if in.kind == acquireLate {
		next.clock.Now = next.clock.Now.Add(time.Second)
	}
	if in.lapsed {
		next.clock.Deadline = next.clock.Now
	}
	next.event = d.translate(next, in)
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
	for _, c := range next.calls {
		s.from = append(s.from, n.indexOf(c.tag))
	}
	next.idle = m.Idle()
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
func (d *driver) translate(n *node, in input) machine.Event {
	id := machine.RequestID(in.index)
	switch in.kind {
	case acquire, acquireLate:
		ask := d.world.processes[n.owner][id]
		n.requests[id].stage = asking
		return machine.Acquire{Request: id, Mode: modes[ask.mode], Try: ask.try}
	case withdraw:
		return machine.Withdraw{Request: id}
	case release:
		n.requests[id].stage = releasing
		n.late = append(n.late, machine.Release{Request: id})
		return machine.Release{Request: id}
	case interrupt:
		return machine.Interrupted{Err: backend.ErrUnavailable}
	case endSession:
		for _, c := range n.calls {
			n.late = append(n.late, c.reply(backend.Queue{}, nil))
		}
		n.calls, n.unsettled = nil, false
		return machine.SessionEnded{Err: backend.ErrSessionEnded}
	}
	c := n.calls[in.index]
	n.calls = slices.Delete(n.calls, int(in.index), int(in.index)+1)
	if c.verb == create && in.outcome == unknown || c.settles && in.outcome == done {
		n.unsettled = c.verb == create
	}
	return c.reply(d.listings.values[in.listing].report(c.rigor == backend.Inspection || d.world.verified), outcomes[in.outcome])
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
