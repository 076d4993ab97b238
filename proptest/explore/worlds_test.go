// Package explore walks every interleaving of the real actor/machine in small worlds.
//
// The store does what the contract in package backend allows. A call applies, is listed and is answered
// in separate moves, in any order among calls; a write whose outcome is unknown may apply later; an old
// session's tickets stay and go one by one; a listing is not verified, and one that need not be current may be stale.
//
// In every state, no two valid leases conflict and tokens rise in queue order. From every state, every
// run with no further fault or request ends, with no request, ticket or watch left. book_test.go and
// checks_test.go have the full rules, bugs_test.go shows that they can fail, and shape_test.go says
// which states count as one.
package explore

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/rig/testenv"
)

// A world is a few processes that contend for one lock.
type world struct {
	// cast has a word for each process, and in it a letter for each request: w is a writer, r a reader,
	// p one of two permits, q one of three, and a capital is a try. A process makes its requests in
	// this order, at any time or never. Signs after a letter add to it: see [extras].
	cast   string
	faults int // at most, of any kinds, in one run
	window window
	// verified makes every listing so, as on etcd.
	verified bool
	// marks and tight allow two more faults: a ticket is marked, and a session is full.
	marks, tight bool
	// stray lets an entry that is no ticket appear in the queue, and stay.
	stray bool
	// dawdles lets a process run on past its deadline, while its session is renewed or expired.
	dawdles bool
	// literal keeps apart the states that would count as one.
	literal bool
	bug     bug

	processes [][]ask
	peaceful  bool // all of its requests can hold at once
	lingers   bool
}

type ask struct {
	mode mode
	try  bool
	extras
}

// extras has a bit for each of these signs, in their order.
type extras uint8

const signs = "+!^?~"

const (
	reports extras = 1 << iota // + asks for Blocked
	seals                      // ! is released as sealed
	raises                     // ^ may raise its token
	wonders                    // ? may ask whether it is wanted
	lingers                    // ~ lingers
)

func (e extras) does(some extras) bool { return e&some != 0 }

// window says whether a request may share a ticket that was sent before it came.
type window string

const (
	closed  window = "closed"  // never
	open    window = "open"    // always
	closing window = "closing" // either
	halving window = "halving" // the first process's clock moves by half a window, and order is checked
)

func (w world) String() string {
	name := fmt.Sprintf("%s,faults=%d,%s", strings.ReplaceAll(w.cast, " ", "-"), w.faults, w.window)
	flags := map[string]bool{"verified": w.verified, "marks": w.marks, "tight": w.tight, "stray": w.stray, "dawdles": w.dawdles}
	for _, flag := range slices.Sorted(maps.Keys(flags)) {
		if flags[flag] {
			name += "," + flag
		}
	}
	return name
}

func (w world) withProcesses() *world {
	for word := range strings.FieldsSeq(w.cast) {
		var asks []ask
		for _, letter := range word {
			if i := strings.IndexRune("wrpqWRPQ", letter); i >= 0 {
				asks = append(asks, ask{mode: mode(i % len(modes)), try: i >= len(modes)})
			} else {
				asks[len(asks)-1].extras |= 1 << strings.IndexRune(signs, letter)
			}
		}
		w.processes = append(w.processes, asks)
	}
	asks := slices.Concat(w.processes...)
	first := modes[asks[0].mode]
	w.peaceful = !w.has(func(a ask) bool { return a.mode != asks[0].mode }) && (first.Shared || len(asks) <= max(1, first.Permits))
	w.lingers = w.has(func(a ask) bool { return a.does(lingers) })
	return &w
}

func (w *world) has(match func(ask) bool) bool {
	return slices.ContainsFunc(slices.Concat(w.processes...), match)
}

func (w *world) disagrees() bool {
	return w.has(func(a ask) bool { return modes[a.mode].Permits != modes[w.processes[0][0].mode].Permits })
}

var smallWorlds = []world{
	{cast: "ww ww", faults: 2, window: open},
	{cast: "ww ww", window: closing},
	{cast: "w w w", faults: 1, window: closed, dawdles: true},
	{cast: "ww", faults: 2, window: closing},
	{cast: "www", faults: 1, window: closing},
	{cast: "wwww", window: closing},
	{cast: "r w r", window: closed},
	{cast: "rr w", faults: 1, window: open},
	{cast: "wr rw", window: closed, verified: true},
	{cast: "p p p", faults: 1, window: closed},
	{cast: "pp p", window: closed},
	{cast: "p q p", window: closed},
	{cast: "pq w", window: closed},
	{cast: "P P P", window: closed},
	{cast: "Rw W", window: closing},
	{cast: "wW w", window: closing},

	{cast: "w+w+ w+", faults: 1, window: open},
	{cast: "w!w!w w", window: closing},
	{cast: "r!rw", window: closing},
	{cast: "ww w", faults: 1, window: open, marks: true},
	{cast: "w^w w", window: closing},
	{cast: "w^ w", faults: 1, window: closed},
	{cast: "r^rw", window: closing},
	{cast: "w?w? w", window: closing},
	{cast: "w? w", faults: 1, window: closed},
	{cast: "r? r w", window: closed},
	{cast: "p? p p", window: closed},
	{cast: "r? R", faults: 1, window: closed},
	{cast: "p? P", window: closed, stray: true},
	{cast: "W?", window: closed, stray: true},
	{cast: "Ww w", window: open, stray: true},
	{cast: "wr", faults: 1, window: closed, tight: true},
	{cast: "rR", faults: 1, window: closed, tight: true},
	{cast: "w~w~", faults: 1, window: closed, marks: true},
	{cast: "w~ w", faults: 1, window: closed, marks: true},
	{cast: "w~ w~W~", window: closed},
	{cast: "r~w~ r~", window: closed},
	{cast: "www w", window: halving},
}

var largeWorlds = []world{
	{cast: "w w w", faults: 2, window: closed, dawdles: true},
	{cast: "w w w w", faults: 1, window: closed},
	{cast: "w w", faults: 4, window: closed},
	{cast: "ww ww", faults: 1, window: closing, dawdles: true},
	{cast: "wr w", faults: 1, window: closed},
	{cast: "ww w", faults: 2, window: closing},
	{cast: "www w", faults: 1, window: closing},
	{cast: "wwww w", window: closing},
	{cast: "r w r", faults: 1, window: closed, dawdles: true},
	{cast: "rw r", faults: 1, window: closed, verified: true},
	{cast: "p p p p", window: closed},
	{cast: "ppp p", window: closed},
	{cast: "pp pp", window: closed},
	{cast: "p q p", faults: 1, window: closed},
	{cast: "pP P", faults: 1, window: closed},
	{cast: "wW W", faults: 1, window: closing},
	{cast: "Rw rW", window: closing},

	{cast: "w!w w", faults: 1, window: closing, marks: true},
	{cast: "r!rw", faults: 1, window: closing},
	{cast: "w^w^ w", faults: 1, window: closing},
	{cast: "r^r^w", window: closing},
	{cast: "rrw", faults: 2, window: closed, tight: true},
	{cast: "pP", faults: 1, window: closed, tight: true},
	{cast: "w~w~ w", faults: 1, window: closed, marks: true},
	{cast: "r?w? w", faults: 1, window: closed},
	{cast: "pp? P", window: closed, stray: true},
	{cast: "wW w", faults: 1, window: open, stray: true},
	{cast: "wr w", faults: 1, window: closed, tight: true},
	{cast: "w~w~ w~", faults: 1, window: closed, dawdles: true},
	{cast: "w~^w~!w~? w", window: closed},
	{cast: "r~r~ w~", faults: 1, window: closed},
	{cast: "rrr w", window: halving},
	{cast: "wwww w", window: halving},
}

func TestSmallWorlds(t *testing.T) {
	for _, w := range smallWorlds {
		t.Run(w.String(), func(t *testing.T) {
			t.Parallel()
			exploreWorld(t, w, &table[string]{})
		})
	}
}

// The large worlds take turns, as each needs gigabytes.
func TestLargeWorlds(t *testing.T) {
	if !testenv.Soak() {
		t.Skip("takes minutes: run `make soak`, or set ACTORLOCK_SOAK=1")
	}
	for _, w := range largeWorlds {
		t.Run(w.String(), func(t *testing.T) { exploreWorld(t, w, &table[string]{}) })
	}
}

func exploreWorld(t *testing.T, w world, shapes *table[string]) *explorer {
	t.Helper()
	x := newExplorer(w.withProcesses(), shapes)
	if err := x.explore(); err != nil {
		t.Fatal(err)
	}
	if x.played[release] == 0 {
		t.Fatal("nothing was ever granted")
	}
	t.Logf("%d states", len(x.classes))
	return x
}

func TestEveryKindOfMoveIsMade(t *testing.T) {
	t.Parallel()
	var played [kinds]int
	for _, w := range []world{
		{cast: "wW", faults: 1, window: closing, dawdles: true},
		{cast: "w w", faults: 1, window: closed},
		{cast: "w^?~", faults: 1, window: closed, marks: true, tight: true},
		{cast: "w", window: closed, stray: true},
	} {
		for k, n := range exploreWorld(t, w, &table[string]{}).played {
			played[k] += n
		}
	}
	for k, description := range descriptions {
		if played[k] == 0 {
			t.Errorf("never played: %s", description)
		}
	}
}

// To visit one state of each class must reach the same classes as to visit them all.
func TestClassesLoseNothing(t *testing.T) {
	for _, w := range []world{
		{cast: "w w", faults: 1, window: closed},
		{cast: "ww", faults: 2, window: open},
		{cast: "p p p", window: closed},
		{cast: "wR r", window: closing},
		{cast: "w^~ w?", window: closed, stray: true},
		{cast: "www", window: halving},
	} {
		t.Run(w.String(), func(t *testing.T) {
			t.Parallel()
			var shapes table[string]
			merged := exploreWorld(t, w, &shapes)
			w.literal = true
			literal := exploreWorld(t, w, &shapes)
			reached := map[class]bool{}
			for i := range literal.states {
				c := literal.classOf(&literal.states[i])
				if _, ok := merged.classes[c]; !ok {
					t.Fatal(literal.report(errors.New("the search missed this state"), int32(i)))
				}
				reached[c] = true
			}
			if len(reached) != len(merged.classes) {
				t.Errorf("the search reached %d classes, of which only %d exist", len(merged.classes), len(reached))
			}
		})
	}
}
