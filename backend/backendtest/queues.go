package backendtest

import (
	"bytes"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/actorlock/actorlock/backend"
)

const lock = "orders"

func checkOrder(w *world) {
	sessions := []*probe{w.connect(), w.connect(), w.connect()}
	sessions[0].requireQueue(lock)
	modes := []backend.Mode{{}, {Shared: true}, {Permits: 2}, {Permits: backend.MaxPermits}}
	var queue []created
	// Past ten tickets, an order that compares numbers as text goes wrong.
	for i := range 12 {
		p, ticket := sessions[i%len(sessions)], newTicket(lock)
		ticket.Mode = modes[i%len(modes)]
		queue = append(queue, p.createTicket(ticket))
		want := tickets(queue)
		w.require(slices.Equal(queue[i].queue.Tickets, want), "Create reported %v, want %v", queue[i].queue.Tickets, want)
		listed := p.list(lock, backend.Plain).Tickets
		w.require(slices.Equal(listed, want), "after the session's own Create, List reported %v, want %v", listed, want)
	}
	for _, p := range sessions {
		p.requireQueue(lock, queue...)
	}
}

func checkPayloads(w *world) {
	writer, reader := w.connect(), w.connect()
	largest := make([]byte, backend.MaxPayload)
	for i := range largest {
		largest[i] = byte(i + i>>8)
	}
	for _, payload := range [][]byte{nil, {0}, []byte("{\"a\": 1}\n"), largest} {
		ticket := newTicket(lock)
		ticket.Payload = slices.Clone(payload)
		stored := writer.createTicket(ticket)
		reader.requireQueue(lock, stored)
		read := func() *call { return reader.StartRead(stored.Key) }
		got := reader.persist(read).Expect(nil).Contents
		w.require(bytes.Equal(got.Payload, payload), "a payload of %d bytes was read as %d other bytes", len(payload), len(got.Payload))
		w.require(got.Created.IsZero() || time.Since(got.Created).Abs() < time.Hour, "a new ticket's Created is %v", got.Created)
		reader.delete(stored)
		reader.persist(read).Expect(backend.ErrGone)
	}
}

func checkNames(w *world) {
	p, other := w.connect(), w.connect()
	names := []string{
		"a", "a/b", "a/b/c", "ab", "a0", "A", "a/", "a//b", ".", "..", "a/.", "a/../ab", "a b", " a", "a%20b", "a%2Fb", "%",
		"a\\b", "a#1", "a\n", "a\x00", "\x00", "\xff", "\xfe", "\ufffd", "\u00e9", "e\u0301", "🔒", "zookeeper",
		strings.Repeat("d/", 16) + "d", strings.Repeat("x", backend.MaxName), strings.Repeat("x", backend.MaxName-1) + "y",
		strings.Repeat("\xff", backend.MaxName),
	}
	var held []created
	for _, name := range names {
		held = append(held, p.create(name))
	}
	// A name may look like a ticket of another lock.
	for _, name := range []string{"a/" + path.Base(held[0].Key), "a/" + path.Base(held[0].Key) + "/b"} {
		names, held = append(names, name), append(held, p.create(name))
	}
	for i, name := range names {
		w.require(len(held[i].queue.Tickets) == 1, "%.40q shares its queue: %v", name, held[i].queue.Tickets)
	}
	for i, name := range names {
		other.requireQueue(name, held[i])
	}
	other.requireLocks("", names...)
	for i, name := range names {
		other.delete(held[i])
		other.requireQueue(name)
	}
}

func (p *probe) requireLocks(prefix string, want ...string) {
	c := p.persist(func() *call { return p.StartLocks(prefix) }).Expect(nil)
	got, want := slices.Sorted(slices.Values(c.Names)), slices.Sorted(slices.Values(want))
	p.require(slices.Equal(got, want), "%s reported %.40q, want %.40q", c, got, want)
}

func checkLocks(w *world) {
	p := w.connect()
	p.requireLocks("")
	for _, name := range []string{"a", "a", "ab", "a/b", "a/bc/d", "b/a", "🔒1", "🔓"} {
		p.create(name)
	}
	p.delete(p.create("a/emptied"))
	p.requireLocks("a", "a", "ab", "a/b", "a/bc/d")
	p.requireLocks("a/", "a/b", "a/bc/d")
	p.requireLocks("a/bc", "a/bc/d")
	p.requireLocks("b", "b/a")
	p.requireLocks("🔒", "🔒1")
	p.requireLocks("c/d")
}

func checkDelete(w *world) {
	owner, other := w.connect(), w.connect()
	first, middle, last := owner.create(lock), owner.create(lock), owner.create(lock)
	other.requireQueue(lock, first, middle, last)
	other.delete(middle)
	owner.requireQueue(lock, first, last)
	owner.delete(first)
	listed := owner.list(lock, backend.Plain).Tickets
	w.require(slices.Equal(listed, []backend.Ticket{last.Ticket}), "after the session's own Delete, List reported %v", listed)
	owner.delete(last)

	// A repeated Delete must not take a later ticket.
	later := owner.create(lock)
	for _, gone := range []created{first, middle, last} {
		owner.persist(func() *call { return owner.StartDelete(gone.Key) }).Expect(backend.ErrGone)
	}
	other.requireQueue(lock, later)
}

func checkPosition(w *world) {
	a, b := w.connect(), w.connect()
	var last int64
	rises := func(after string, queue backend.Queue) {
		w.require(queue.Position > last, "Position went from %d to %d after %s", last, queue.Position, after)
		last = queue.Position
	}
	for _, start := range []string{"the first create", "the queue had been empty"} {
		head := a.create(lock)
		rises(start, head.queue)
		middle := b.create(lock)
		rises("a create in another session", middle.queue)
		tail := a.create(lock)
		rises("a third create", tail.queue)
		a.delete(tail)
		rises("a delete of the last ticket", a.list(lock, backend.Plain))
		a.delete(head)
		rises("a delete of the first ticket", b.requireQueue(lock, middle))
		b.delete(middle)
	}

	leaver := w.connect()
	head, next := leaver.create(lock), a.create(lock)
	rises("the queue had been empty", next.queue)
	watch := a.StartWatch(head.Key)
	_ = leaver.close(w.patience)
	a.seesGone(head, watch)
	rises("the end of a session", a.list(lock, backend.Plain))
}

// together runs steps at the same time.
func (w *world) together(n int, step func(i int)) {
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() { step(i) })
	}
	running.Wait()
	w.require(w.firstBreach() == nil, "")
}

// checkManyLocks gives a backend that batches its writes a failing one in the middle of the rest.
func checkManyLocks(w *world) {
	const n = 48
	p := w.connect()
	gone := p.create(lock)
	p.delete(gone)
	name := func(i int) string { return "many/" + strconv.Itoa(i) }
	var old, fresh [n]created
	w.together(n, func(i int) { old[i] = p.create(name(i)) })
	w.together(n, func(i int) {
		ticket := newTicket(name(i))
		creating, deleting := p.StartCreate(ticket), p.StartDelete(old[i].Key)
		if i%16 == 8 {
			p.persist(func() *call { return p.StartDelete(gone.Key) }).Expect(backend.ErrGone)
		}
		fresh[i] = p.settle(ticket, creating)
		p.settleDelete(old[i], deleting)
	})
	w.together(n, func(i int) { p.requireQueue(name(i), fresh[i]) })

	// The same key twice at once, as when an operator's delete meets the owner's.
	w.together(n, func(i int) {
		one, two := p.StartDelete(fresh[i].Key), p.StartDelete(fresh[i].Key)
		if interrupted(one) || interrupted(two) {
			return
		}
		if one.Err != nil {
			one, two = two, one
		}
		one.Expect(nil)
		two.Expect(backend.ErrGone)
	})
}

// checkContention shows that racing creates agree on who is ahead, which is what exclusion rests on.
func checkContention(w *world) {
	const rounds = 8
	sessions := []*probe{w.connect(), w.connect(), w.connect()}
	made := make([]created, len(sessions)*rounds)
	w.together(len(sessions), func(i int) {
		for round := range rounds {
			made[i*rounds+round] = sessions[i].create(lock)
		}
	})
	final := sessions[0].list(lock, backend.Current).Tickets
	w.require(len(final) == len(made), "%d creates made %d tickets", len(made), len(final))
	for _, ticket := range made {
		seen := ticket.queue.Tickets
		w.require(len(seen) <= len(final) && slices.Equal(seen, final[:len(seen)]), "Create reported %v of the queue %v", seen, final)
	}
}

func checkVerify(w *world) {
	owner, other := w.connect(), w.connect()
	verify := func(ticket created, want error) {
		for _, p := range []*probe{owner, other} {
			listed := p.list(lock, backend.Current).Tickets
			w.require(slices.Contains(listed, ticket.Ticket) == (want == nil), "the queue is %v", listed)
			p.persist(func() *call { return p.StartVerify(ticket.Key) }).Expect(want)
		}
	}
	first := owner.create(lock)
	verify(first, nil)
	owner.delete(first)
	second := owner.create(lock)
	verify(first, backend.ErrGone)
	verify(second, nil)
}

func checkPositionAcrossLocks(w *world) {
	a, b := w.connect(), w.connect()
	head, tail := a.create("quiet"), a.create("quiet")
	busy := func() int64 {
		for range 3 {
			b.delete(b.create("busy"))
		}
		return b.create("busy").queue.Position
	}
	before, after := busy(), a.create("new").queue.Position
	w.require(after > before, "a new lock's Position is %d, and another lock's was %d already", after, before)
	before = busy()
	a.delete(head)
	after = a.requireQueue("quiet", tail).Position
	w.require(after > before, "after a delete Position is %d, and another lock's was %d already", after, before)
}
