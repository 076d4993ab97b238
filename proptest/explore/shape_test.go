package explore

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"github.com/actorlock/actorlock/backend"
)

// Calls, positions and the serial numbers of tickets only ever count up and are only ever compared. Scenes
// that agree on their order have the same future, and so do scenes in which equal processes change places.
// The search visits one scene of each such class. Nothing is hashed, so classes cannot collide.

// lane is the number of bits that a set of tickets has for each owner.
const lane = 16

// A part is the store or a process, split into a shape in which numbers are ranked, and the numbers.
type part struct {
	shape              int32
	positions, tickets uint64 // sets
}

// A class has each part's shape, and its numbers as ranked among those of the whole scene.
type class [1 + maxProcesses]uint64

// classOf returns the least class of a state, as seen from each process that could be the first.
func (x *explorer) classOf(st *state) (least class) {
	n := len(x.world.processes)
	var parts [len(least)]part
	for turn, first := range x.firsts {
		parts[0] = x.storeParts[int(st.store)*len(x.firsts)+turn]
		positions, tickets := parts[0].positions, parts[0].tickets
		for i := range n {
			p := x.processParts[st.processes[(first+i)%n]]
			parts[1+i], positions, tickets = p, positions|p.positions, tickets|p.tickets
		}
		var c class
		for i := range 1 + n {
			p := parts[i]
			c[i] = uint64(p.shape)<<32 | ranks(p.positions, positions)<<16 |
				ranks(bits.RotateLeft64(p.tickets, -first*lane), bits.RotateLeft64(tickets, -first*lane))
		}
		if turn == 0 || c.less(least) {
			least = c
		}
	}
	return least
}

func (c class) less(other class) bool {
	for i := range len(c) {
		if c[i] != other[i] {
			return c[i] < other[i]
		}
	}
	return false
}

// ranks returns the set of the ranks that some numbers have among all.
func ranks(some, all uint64) (set uint64) {
	for ; some != 0; some &= some - 1 {
		set |= 1 << bits.OnesCount64(all&(some&-some-1))
	}
	if set > math.MaxUint16 {
		panic("a scene has too many positions or tickets")
	}
	return set
}

// printer writes a part as one process sees it.
type printer struct {
	viewer, processes         int
	out                       []byte
	calls, positions, tickets []uint64
}

func (d *driver) print(viewer int) *printer {
	p := &d.printer
	*p = printer{viewer, len(d.world.processes), p.out[:0], p.calls[:0], p.positions[:0], p.tickets[:0]}
	return p
}

func (p *printer) number(n uint64) { p.out = binary.AppendUvarint(p.out, n) }

func (p *printer) flag(set bool) bool {
	if set {
		p.number(1)
	} else {
		p.number(0)
	}
	return set
}

func (p *printer) position(n int64) {
	if p.flag(n != 0) {
		p.positions = append(p.positions, uint64(n))
	}
}

func (p *printer) token(n int32) {
	if p.flag(n != math.MaxInt32) {
		p.position(int64(n / backend.TokensPerPosition))
		p.number(uint64(n % backend.TokensPerPosition))
	}
}

func (p *printer) serial(owner, serial uint64) {
	if int(owner) < p.processes {
		p.number(uint64((int(owner) + p.processes - p.viewer) % p.processes))
	} else {
		p.number(owner)
	}
	p.tickets = append(p.tickets, owner*lane+serial)
}

func (p *printer) ticket(t ticket) {
	if p.flag(t != ticket{}) {
		p.serial(uint64(t.owner), uint64(t.serial))
		p.number(uint64(t.mode))
	}
}

func (p *printer) include(inner part) {
	p.number(uint64(inner.shape))
	for set := inner.positions; set != 0; set &= set - 1 {
		p.positions = append(p.positions, uint64(bits.TrailingZeros64(set)))
	}
	for set := bits.RotateLeft64(inner.tickets, -p.viewer*lane); set != 0; set &= set - 1 {
		p.tickets = append(p.tickets, uint64(bits.TrailingZeros64(set)+p.viewer*lane)%64)
	}
}

// finish appends the ranks, and numbers the shape.
func (p *printer) finish(shapes *table[string]) part {
	ranked := append(slices.Clone(p.calls), 0)
	slices.Sort(ranked)
	ranked = slices.Compact(ranked)
	for _, call := range p.calls {
		rank, _ := slices.BinarySearch(ranked, call)
		p.number(uint64(rank))
	}
	positions, tickets := p.rank(p.positions, 0), p.rank(p.tickets, p.viewer*lane)
	return part{shapes.intern(string(p.out)), positions, tickets}
}

// rank writes the rank of each number, counting round from start, and returns their set.
func (p *printer) rank(numbers []uint64, start int) (set uint64) {
	for _, n := range numbers {
		set |= 1 << n
	}
	turned := bits.RotateLeft64(set, -start)
	for _, n := range numbers {
		p.number(uint64(bits.OnesCount64(turned & (bits.RotateLeft64(1<<n, -start) - 1))))
	}
	return set
}

func (x *explorer) internStore(s *store) int32 {
	id := x.stores.intern(*s)
	for _, first := range x.firsts {
		if len(x.storeParts) == len(x.stores.values)*len(x.firsts) {
			break
		}
		p := x.print(first)
		p.position(int64(s.position))
		p.position(int64(s.elsewhere))
		for _, above := range s.above {
			p.token(above)
		}
		for _, e := range s.queue() {
			p.ticket(e.ticket)
			p.number(uint64(e.fate))
			p.flag(e.marked)
			p.flag(e.sealed)
			p.number(uint64(e.age))
			p.number(uint64(e.barred))
			p.token(e.above)
			p.token(e.below)
		}
		p.flag(false)
		x.storeParts = append(x.storeParts, p.finish(x.shapes))
	}
	return id
}

func (x *explorer) internProcess(process *process) int32 {
	id := x.processes.intern(*process)
	if int(id) < len(x.processParts) {
		return id
	}
	n := x.nodes[process.node]
	p := x.print(int(n.owner))
	p.include(n.part)
	p.number(uint64(process.session))
	p.flag(process.robbed)
	p.ticket(process.unsettled)
	p.ticket(process.abandoned)
	for _, state := range append([]int32{process.view}, process.replies[:len(n.calls)]...) {
		p.number(uint64(min(state, 1) - missed))
		if state > 0 {
			l := &x.listings.values[state]
			p.position(int64(l.position))
			for _, t := range l.queue() {
				p.ticket(t)
			}
			p.flag(false)
		}
	}
	x.processParts = append(x.processParts, p.finish(x.shapes))
	return id
}
