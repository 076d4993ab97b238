package explore

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pkg/errors"
)

// A table numbers distinct values from 0.
type table[T comparable] struct {
	ids    map[T]int32
	values []T
}

func (t *table[T]) intern(value T) int32 {
	id, ok := t.ids[value]
	if !ok {
		if t.ids == nil {
			t.ids = map[T]int32{}
		}
		id = int32(len(t.values))
		t.ids[value], t.values = id, append(t.values, value)
	}
	return id
}

// A state is a scene with its parts interned.
type state struct {
	store     int32
	processes [maxProcesses]int32
	faults    int32
}

// explorer searches a world breadth first, so the first story that breaks a rule is a shortest one.
type explorer struct {
	driver
	stores    table[store]
	processes table[process]
	// firsts are the processes from which the world looks the same. A store has a part for each.
	firsts                   []int
	storeParts, processParts []part
	classes                  map[class]int32

	// These are indexed by state. Its certain moves lead to successors[offsets[state]:offsets[state+1]].
	states     []state
	arrivals   []arrival
	offsets    []int32
	successors []int32

	played  [kinds]int
	narrate func(*step)
}

type arrival struct {
	from int32
	move move
}

func newExplorer(w *world, shapes *table[string]) *explorer {
	x := &explorer{classes: map[class]int32{}, offsets: []int32{0}}
	x.driver = driver{world: w, known: map[identity]*node{}, shapes: shapes, roles: newRoles(w, false), every: newRoles(w, true)}
	x.listings.intern(listing{position: -1}) // so that 0 means none
	var first state
	for i := range w.processes {
		alike := slices.EqualFunc(slices.Concat(w.processes[i:], w.processes[:i]), w.processes, slices.Equal)
		if i == 0 || alike && !w.stray && w.window != halving {
			x.firsts = append(x.firsts, i)
		}
		first.processes[i] = x.internProcess(&process{node: x.start(uint8(i)).id})
	}
	first.store = x.internStore(&store{})
	x.reach(&first, arrival{})
	return x
}

// reach returns the state that stands for st's class, which is st itself if the class is new, or has so
// far been reached only by spending more faults.
func (x *explorer) reach(st *state, how arrival) int32 {
	var c class
	if x.world.literal {
		c[0] = uint64(st.store)
		for i, p := range st.processes {
			c[1+i] = uint64(p)
		}
	} else {
		c = x.classOf(st)
	}
	id, known := x.classes[c]
	if !known || x.states[id].faults > st.faults {
		id = int32(len(x.states))
		x.classes[c], x.states, x.arrivals = id, append(x.states, *st), append(x.arrivals, how)
	}
	return id
}

func (x *explorer) load(id int32) (s scene) {
	st := &x.states[id]
	s.store, s.faults = x.stores.values[st.store], st.faults
	for owner := range x.world.processes {
		s.processes[owner] = x.processes.values[st.processes[owner]]
	}
	return s
}

// explore visits every state, and returns the first violation with its story.
func (x *explorer) explore() error {
	var moves []move
	var before, after scene
	for id := int32(0); int(id) < len(x.states); id++ {
		before = x.load(id)
		moves = x.moves(&before, moves[:0])
		if err := x.check(&before, moves); err != nil {
			return x.report(err, id)
		}
		after = before
		for _, m := range moves {
			x.played[m.kind]++
			if err := x.play(&after, m); err != nil {
				return x.report(err, id, m)
			}
			x.tidy(&after, m.process)

			// A move changes only the store and one process. Each is interned and then put back.
			next := x.states[id]
			if after.store != before.store {
				next.store, after.store = x.internStore(&after.store), before.store
			}
			if p := &after.processes[m.process]; *p != before.processes[m.process] {
				next.processes[m.process], *p = x.internProcess(p), before.processes[m.process]
			}
			next.faults, after.faults = after.faults, before.faults

			to := x.reach(&next, arrival{id, m})
			if m.kind.certain() {
				x.successors = append(x.successors, to)
			}
		}
		x.offsets = append(x.offsets, int32(len(x.successors)))
	}
	if id := x.findCycle(); id >= 0 {
		return x.report(errors.New("livelock: this state can come round again with no fault"), id)
	}
	return nil
}

// findCycle returns a state on a cycle of certain moves, or -1. With no cycle, every run ends, and check
// has seen to it that a run ends only in a finished state. A cycle is a livelock, or a waiter that polls.
func (x *explorer) findCycle() int32 {
	const open, cleared = 1, 2
	marks := make([]uint8, len(x.arrivals))
	var visit func(id int32) int32
	visit = func(id int32) int32 {
		switch marks[id] {
		case open:
			return id
		case cleared:
			return -1
		}
		marks[id] = open
		for _, to := range x.successors[x.offsets[id]:x.offsets[id+1]] {
			if found := visit(to); found >= 0 {
				return found
			}
		}
		marks[id] = cleared
		return -1
	}
	for id := range marks {
		if found := visit(int32(id)); found >= 0 {
			return found
		}
	}
	return -1
}

// report adds to a violation the moves that lead to a state, and then the last one, if any.
func (x *explorer) report(violation error, id int32, moves ...move) error {
	for ; id != 0; id = x.arrivals[id].from {
		moves = slices.Insert(moves, 0, x.arrivals[id].move)
	}
	var story strings.Builder
	x.narrate = func(s *step) { story.WriteString(s.String()) }
	s := x.load(0)
	for i, m := range moves {
		fmt.Fprintf(&story, "\n%3d. %s: %s", i+1, processName(m.process), x.describe(&s, m))
		_ = x.play(&s, m)
		x.tidy(&s, m.process)
		queue := s.store.list(ticket{})
		fmt.Fprintf(&story, "   queue %v", queue.queue())
	}
	return fmt.Errorf("%w%s", violation, story.String())
}

var descriptions = [kinds]string{
	apply:         "the store applies the {call}",
	listAll:       "the store lists the queue for the {call}",
	listAhead:     "the store lists the queue for the {call}, without what is behind",
	reply:         "the reply to the {call} arrives",
	sweep:         "the store removes a ticket of an old session",
	endSession:    "the session ends",
	release:       "request {index} releases",
	elapse:        "the time to linger is over",
	raiseLevel:    "request {index} raises its token within its position",
	raiseAbove:    "request {index} raises its token to another lock's new position",
	raiseOutlived: "request {index} raises its token to a position that its ticket has outlived",
	askWanted:     "request {index} asks whether it is wanted",
	stopLingering: "lingering is stopped",
	dropCall:      "the cancelled {call} is dropped",
	plant:         "a stray appears",
	acquire:       "request {index} asks",
	acquireLate:   "time passes, and request {index} asks",
	listView:      "the lagging server answers the {call}",
	landUnsettled: "the Create whose outcome was unknown applies",
	landAbandoned: "a Create of an old session applies",
	landDelete:    "the Delete whose outcome was unknown applies",
	renew:         "the deadline moves into the future",
	expire:        "the store expires the session",
	loseReply:     "FAULT: the {call} reports ErrUnknown",
	refuseCall:    "FAULT: the {call} reports ErrUnavailable",
	withdraw:      "FAULT: request {index} is cancelled",
	interrupt:     "FAULT: the backend is interrupted",
	lapse:         "FAULT: the deadline passes",
	rob:           "FAULT: a ticket is deleted from outside",
	mark:          "FAULT: a ticket is marked",
	refuseFull:    "FAULT: the {call} reports ErrSessionFull",
	lag:           "FAULT: the server starts to lag",
}

func (x *explorer) describe(s *scene, m move) string {
	text := strings.ReplaceAll(descriptions[m.kind], "{index}", fmt.Sprint(m.index))
	if strings.Contains(text, "{call}") {
		return strings.ReplaceAll(text, "{call}", x.nodes[s.processes[m.process].node].calls[m.index].String())
	}
	return text
}
