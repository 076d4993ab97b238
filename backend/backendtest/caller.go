package backendtest

import (
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/actorlock/actorlock/backend"
)

// The methods here use a session as a careful caller would, and end the check if that does not work.

// persist repeats a call while it is interrupted, as the contract lets a busy machine do at any time.
func (p *probe) persist(start func() *call) (last *call) {
	p.within(p.patience, func() bool {
		last = start()
		return !interrupted(last)
	})
	return last
}

func newTicket(lock string) backend.NewTicket { return backend.NewTicket{Lock: lock, ID: uuid.New()} }

// A created ticket comes with the listing that Create reported, or that settled it.
type created struct {
	backend.Ticket
	queue backend.Queue
}

func (p *probe) create(lock string) created { return p.createTicket(newTicket(lock)) }

func (p *probe) createTicket(ticket backend.NewTicket) created {
	return p.settle(ticket, p.StartCreate(ticket))
}

// settle sees a Create through as a caller must, with a new ID for each further try.
func (p *probe) settle(ticket backend.NewTicket, first *call) (result created) {
	next := first
	p.require(p.within(p.patience, func() bool {
		if interrupted(next) {
			result.queue = p.list(ticket.Lock, backend.Plain)
		} else {
			result.queue = next.Expect(nil).Queue
		}
		matches := withID(result.queue, ticket.ID)
		if len(matches) == 0 && interrupted(next) {
			ticket.ID = uuid.New()
			next = p.StartCreate(ticket)
			return false
		}
		p.require(len(matches) == 1, "after %s, the queue has %d tickets with its ID", next, len(matches))
		result.Ticket = matches[0]
		return true
	}), "%s keeps failing", first)
	p.require(result.Mode == ticket.Mode, "a ticket created as %v is listed as %v", ticket.Mode, result.Mode)
	p.require(result.queue.Position > 0, "%s gave Position %d", first, result.queue.Position)
	return result
}

func withID(queue backend.Queue, id uuid.UUID) []backend.Ticket {
	return slices.DeleteFunc(slices.Clone(queue.Tickets), func(t backend.Ticket) bool { return t.ID != id })
}

func (p *probe) list(lock string, rigor backend.Rigor) backend.Queue {
	return p.persist(func() *call { return p.StartList(lock, rigor) }).Expect(nil).Queue
}

// requireQueue ends the check unless a current listing has just these tickets, and perhaps strays.
func (p *probe) requireQueue(lock string, want ...created) backend.Queue {
	queue := p.list(lock, backend.Inspection)
	if !queue.Verified {
		queue.Tickets = slices.DeleteFunc(slices.Clone(queue.Tickets), func(t backend.Ticket) bool {
			return p.persist(func() *call { return p.StartVerify(t.Key) }).Is(backend.ErrGone)
		})
	}
	p.require(slices.Equal(queue.Tickets, tickets(want)), "the queue of %.40q is %v, want %v", lock, queue.Tickets, tickets(want))
	return queue
}

func tickets(all []created) (plain []backend.Ticket) {
	for _, t := range all {
		plain = append(plain, t.Ticket)
	}
	return plain
}

func (p *probe) delete(ticket created) { p.settleDelete(ticket, p.StartDelete(ticket.Key)) }

func (p *probe) settleDelete(ticket created, first *call) {
	if !interrupted(first) {
		first.Expect(nil)
	} else if again := p.persist(func() *call { return p.StartDelete(ticket.Key) }); !again.Is(backend.ErrGone) {
		again.Expect(nil)
	}
}

// fires waits for a watch to report nil. If the watch gives up, it is set again.
func (p *probe) fires(watch *call, again func() *call) *call {
	if interrupted(watch) {
		watch = p.persist(again)
	}
	return watch.Expect(nil)
}

// seesGone waits for a watch on a ticket to report nil, and returns when it did.
func (p *probe) seesGone(ticket created, watch *call) time.Time {
	return p.fires(watch, func() *call { return p.StartWatch(ticket.Key) }).At
}
