package backendtest

import (
	"slices"
	"strconv"

	"github.com/actorlock/actorlock/backend"
)

func (w *world) requireDropped(c *call, why string) {
	w.cancel(c)
	w.require(w.closedWithin(w.slack, c.Done()), "%v has not reported its cancel, %s", c, why)
	w.cancel(c.Expect(backend.ErrUnavailable))
}

// checkCancelUnsent uses a session that has never reached the store, and so has sent nothing.
func checkCancelUnsent(w *world) {
	other := w.connect()
	first := other.create(lock)
	p := w.newLink()
	p.link.Silence()
	p = p.open()
	wanted := newTicket(lock)
	creating := p.StartCreate(wanted)
	for _, c := range []*call{
		p.StartCreate(newTicket("unwanted")), p.StartList(lock, backend.Plain), p.StartList(lock, backend.Inspection),
		p.StartRead(first.Key), p.StartLocks(""),
	} {
		w.requireDropped(c, "though the session has not connected")
	}
	p.link.Heal()
	second := p.settle(wanted, creating)
	w.pause()
	other.requireQueue(lock, first, second)
	other.requireLocks("", lock)
}

// checkCancelBacklog queues far more than may be in flight ahead of a heartbeat.
func checkCancelBacklog(w *world) {
	p := w.connect()
	p.link.Silence()
	payload := make([]byte, backend.MaxPayload)
	var backlog []*call
	for i := range 200 {
		backlog = append(backlog, p.StartCreate(backend.NewTicket{Lock: strconv.Itoa(i), Payload: payload}))
	}
	for _, c := range slices.Backward(backlog[100:]) {
		w.requireDropped(c, "though over 6 MB are ahead of it on a silent link")
	}
	_ = p.close(0)
}

// checkCancelSent cancels calls that may be on their way, whose reports must stay true.
func checkCancelSent(w *world) {
	p, other := w.connect(), w.connect()
	for i := range 20 {
		ticket := newTicket("race/" + strconv.Itoa(i))
		creating := p.StartCreate(ticket)
		if i%4 == 3 {
			creating.Wait()
		}
		w.cancel(creating)
		if !interrupted(creating) {
			creating.Expect(nil)
		}
		p.list(ticket.Lock, backend.Plain)
		made := len(other.list(ticket.Lock, backend.Current).Tickets) > 0
		w.require(made == creating.Succeeded() || creating.Is(backend.ErrUnknown),
			"a cancelled Create reported %v, and that it added a ticket is %t", creating.Err, made)
	}
}
