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
	reordered   bool // a ticket was sealed, so those that shared it have queued again
	haunted     bool // a ticket of an old session may be in the way, in a world where nothing else can be
}

type request struct {
	stage   stage
	ticket  ticket // from its grant on
	may     extras // what a holder has yet to ask for
	owed    extras // what it has asked for, and not heard
	token   int32  // only if it raises
	revoked bool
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
	tag                machine.Call
	verb               verb
	ticket             ticket
	rigor              backend.Rigor
	position           int64
	settles, cancelled bool
	eager              bool // a holder's watch is not put off
}

type verb uint8

const (
	create verb = iota
	list
	remove
	verify
	watchQueue
	watch
	watchOwn
)

func (c call) String() string {
	name := [...]string{"Create", "List", "Delete", "Verify", "WatchQueue", "Watch", "Watch"}[c.verb]
	if c.ticket == (ticket{}) {
		return name
	}
	return name + " of " + c.ticket.String()
}

func (c call) reply(queue backend.Queue, err error) machine.Event {
	switch c.verb {
	case create, list:
		return machine.Listed{Call: c.tag, Queue: queue, Err: err}
	case remove:
		return machine.Deleted{Call: c.tag, Err: err}
	case verify:
		return machine.Verified{Call: c.tag, Err: err}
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

func (b *book) holds(t ticket) bool {
	return slices.ContainsFunc(b.requests, func(r request) bool { return r.stage == holding && r.ticket == t })
}

// ownWatch returns the index of a holder's watch on a ticket, or -1.
func (b *book) ownWatch(t ticket) int {
	return slices.IndexFunc(b.calls, func(c call) bool { return c.verb == watchOwn && c.ticket == t })
}

// keeps reports whether a ticket is held or lingers.
func (b *book) keeps(t ticket) bool { return b.holds(t) || b.ownWatch(t) >= 0 }

// use enters that a holder asks for something.
func (b *book) use(id machine.RequestID, extra extras) *request {
	r := &b.requests[id]
	r.may, r.owed = r.may&^extra, r.owed|extra
	return r
}

// settle enters the answer.
func (b *book) settle(id machine.RequestID, extra extras) error {
	if !b.requests[id].owed.does(extra) {
		return errors.New("an answer that is not owed")
	}
	b.requests[id].owed &^= extra
	return nil
}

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
	case machine.Verify:
		n.calls = append(n.calls, call{tag: e.Call, verb: verify, ticket: n.ticket(e.Key)})
	case machine.WatchQueue:
		if !slices.ContainsFunc(d.world.processes[n.owner], func(a ask) bool { return a.does(wonders | lingers) }) {
			return errors.New("a contender watches the queue")
		}
		n.calls = append(n.calls, call{tag: e.Call, verb: watchQueue, position: e.Position})
	case machine.WatchNow:
		n.calls[n.indexOf(e.Call)].eager = true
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
		} else if !d.world.mayWatch(&d.listings.values[in.listing], n.owner, c.ticket) {
			return errors.Errorf("a watch on %v, which is not a nearest blocker", c.ticket)
		}
		n.calls = append(n.calls, c)
	case machine.Cancel:
		if i := n.indexOf(e.Call); i >= 0 && n.calls[i].verb == create {
			n.calls[i].cancelled = true
		} else if i >= 0 {
			n.late = append(n.late, n.calls[i].reply(backend.Queue{}, nil))
			n.calls = slices.Delete(n.calls, i, i+1)
		}
	case machine.Grant:
		return d.grant(s, n, e)
	case machine.Blocked:
		return n.settle(e.Request, reports)
	case machine.Raised:
		s.raised = append(s.raised, grant{ticket: n.requests[e.Request].ticket, token: n.requests[e.Request].token})
		return n.settle(e.Request, raises)
	case machine.Wanted:
		if d.world.peaceful && !n.haunted {
			return errors.New("a holder is wanted by nobody")
		}
		return n.settle(e.Request, wonders)
	case machine.Revoke:
		if r := &n.requests[e.Request]; r.stage == holding && r.ticket == s.sealed {
			r.revoked = true
			return nil
		}
		return errors.New("a Revoke with no mark")
	case machine.ChangeSession:
		s.changesSession = true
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
	if i := n.ownWatch(t); i >= 0 && !n.calls[i].eager {
		return errors.Errorf("%v is handed on while its watch is put off", t)
	}
	r := request{stage: holding, ticket: t, may: d.world.processes[n.owner][e.Request].extras & (raises | wonders)}
	if r.may.does(raises) {
		r.token = int32(e.Token)
	}
	n.requests[e.Request] = r
	n.late = append(n.late, machine.Withdraw{Request: e.Request})
	s.overtakes = s.overtakes || e.Request < n.lastGranted && !n.reordered
	n.lastGranted = max(n.lastGranted, e.Request)
	s.grants = append(s.grants, grant{t, int32(e.Token), uint8(e.Request)})
	return nil
}

func (d *driver) finish(s *step, n *node, in input, e machine.Finish) error {
	r, lost := n.requests[e.Request], errors.Is(e.Err, errs.ErrLost)
	var fitting bool
	switch r.stage {
	case asking:
		impatient := d.world.processes[n.owner][e.Request].try || in.kind == withdraw && in.index == uint8(e.Request)
		busy := errors.Is(e.Err, machine.ErrBusy) && (!d.world.peaceful || n.haunted)
		fitting = impatient && (busy || errors.Is(e.Err, backend.ErrUnavailable) && d.world.faults > 0) ||
			in.outcome == full && n.count(holding) > 0 && errors.Is(e.Err, backend.ErrLimit) ||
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
