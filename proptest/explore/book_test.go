package explore

import (
	"slices"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/actor/machine"
	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
)

// A book is what a driver can know of its machine from events and effects alone.
type book struct {
	requests    []request
	calls       []call // unanswered
	unsettled   bool   // a Create has reported ErrUnknown, and no List has settled it
	lastGranted machine.RequestID
}

type request struct {
	stage  stage
	ticket ticket // from its grant on
}

type stage uint8

const (
	unasked stage = iota
	asking
	holding
	releasing
	finished
)

type call struct {
	tag     machine.Call
	verb    verb
	ticket  ticket
	rigor   backend.Rigor
	settles bool
}

type verb uint8

const (
	create verb = iota
	list
	remove
	watch
	watchOwn
)

func (c call) String() string {
	if c.verb == list {
		return "List"
	}
	return [...]string{create: "Create", remove: "Delete", watch: "Watch", watchOwn: "Watch"}[c.verb] + " of " + c.ticket.String()
}

func (c call) reply(queue backend.Queue, err error) machine.Event {
	switch c.verb {
	case create, list:
		return machine.Listed{Call: c.tag, Queue: queue, Err: err}
	case remove:
		return machine.Deleted{Call: c.tag, Err: err}
	}
	return machine.Woken{Call: c.tag, Err: err}
}

func (b book) clone() book {
	b.requests, b.calls = slices.Clone(b.requests), slices.Clone(b.calls)
	return b
}

func (b *book) indexOf(tag machine.Call) int {
	return slices.IndexFunc(b.calls, func(c call) bool { return c.tag == tag })
}

func (b *book) count(s stage) (n int) {
	for _, r := range b.requests {
		if r.stage == s {
			n++
		}
	}
	return n
}

func (b *book) holds(t ticket) bool { return slices.Contains(b.requests, request{holding, t}) }

// ticket returns the ticket with a key, which a listing in the node's history must have shown.
func (n *node) ticket(key string) ticket {
	for ; ; n = n.parent {
		listed, _ := n.event.(machine.Listed)
		for _, t := range listed.Queue.Tickets {
			if t.Key == key {
				found := parseKey(key)
				found.mode = modeOf(t.Mode)
				return found
			}
		}
	}
}

func modeOf(m backend.Mode) mode { return mode(slices.Index(modes[:], m)) }

// record enters an effect in a node's book, and checks the rules that concern one process alone.
func (d *driver) record(s *step, n *node, in input, effect machine.Effect) error {
	switch e := effect.(type) {
	case machine.Create:
		if n.unsettled || slices.ContainsFunc(n.calls, func(c call) bool { return c.verb == create }) {
			return errors.New("a second Create while one is unsettled")
		}
		t := ticket{n.owner, e.ID[len(e.ID)-1], modeOf(e.Mode)}
		if n.created++; t.id() != e.ID || t.serial != n.created || t.serial >= lane {
			return errors.Errorf("livelock, or an ID that is not the next: %v", e.ID)
		}
		n.calls = append(n.calls, call{tag: e.Call, verb: create, ticket: t})
	case machine.List:
		n.calls = append(n.calls, call{tag: e.Call, verb: list, rigor: e.Rigor, settles: n.unsettled})
	case machine.Delete:
		t := n.ticket(e.Key)
		if t.owner != n.owner || n.holds(t) {
			return errors.Errorf("a Delete of %v, which is another's or is held", t)
		}
		n.calls = append(n.calls, call{tag: e.Call, verb: remove, ticket: t})
	case machine.Watch:
		c := call{tag: e.Call, verb: watch, ticket: n.ticket(e.Key)}
		if e.Own {
			c.verb = watchOwn
		} else if !d.listings.values[in.listing].mayWatch(n.owner, c.ticket) {
			return errors.Errorf("a watch on %v, which is not a nearest blocker", c.ticket)
		}
		n.calls = append(n.calls, c)
	case machine.Cancel:
		if i := n.indexOf(e.Call); i >= 0 {
			n.late = append(n.late, n.calls[i].reply(backend.Queue{}, nil))
			n.calls = slices.Delete(n.calls, i, i+1)
		}
	case machine.Grant:
		return d.grant(s, n, e)
	case machine.Finish:
		return d.finish(s, n, in, e)
	case machine.EndSession:
		if !in.lapsed {
			return errors.Errorf("a sound session is given up: %v", e.Err)
		}
		s.endsSession = true
	}
	return nil
}

func (d *driver) grant(s *step, n *node, e machine.Grant) error {
	t := n.ticket(e.Key)
	if n.requests[e.Request].stage != asking || t.owner != n.owner || t.mode != d.world.processes[n.owner][e.Request].mode {
		return errors.New("a Grant that was not asked for")
	}
	// Within a process, not even a deletion from outside excuses an overlap.
	for _, r := range n.requests {
		if r.stage == holding && r.ticket.mode.conflicts(t.mode) {
			return errors.New("two holders in one process")
		}
	}
	n.requests[e.Request] = request{holding, t}
	n.late = append(n.late, machine.Withdraw{Request: e.Request})
	s.overtakes = s.overtakes || e.Request < n.lastGranted
	n.lastGranted = max(n.lastGranted, e.Request)
	s.grants = append(s.grants, grant{t, int32(e.Token)})
	return nil
}

func (d *driver) finish(s *step, n *node, in input, e machine.Finish) error {
	r, lost := n.requests[e.Request], errors.Is(e.Err, errs.ErrLost)
	var fitting bool
	switch r.stage {
	case asking:
		impatient := d.world.processes[n.owner][e.Request].try || in.kind == withdraw && in.index == uint8(e.Request)
		fitting = impatient && (errors.Is(e.Err, machine.ErrBusy) || errors.Is(e.Err, backend.ErrUnavailable)) ||
			d.world.disagrees() && errors.Is(e.Err, machine.ErrPermits)
	case holding:
		fitting = lost
	case releasing:
		deleting := slices.ContainsFunc(n.calls, func(c call) bool { return c.verb == remove && c.ticket == r.ticket })
		fitting = (e.Err == nil || lost) && !deleting
	}
	if !fitting {
		return errors.Errorf("a Finish that does not fit its request: %v", e.Err)
	}
	n.requests[e.Request] = request{stage: finished}
	n.late = append(n.late, machine.Withdraw{Request: e.Request}, machine.Release{Request: e.Request})
	s.loses = s.loses || lost
	return nil
}
