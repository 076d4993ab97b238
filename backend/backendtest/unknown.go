package backendtest

import (
	"time"

	"github.com/actorlock/actorlock/backend"
)

// loseReplies starts calls, gives them a short while to take effect, and drops whatever the store has answered.
func (p *probe) loseReplies(start func(), applied func() bool) {
	p.link.SilenceReplies()
	// The link heals on time however long applied takes, or a busy machine would cost the session.
	heal := func() {
		p.link.Drop()
		p.link.Heal()
	}
	healed := make(chan struct{})
	timer := time.AfterFunc(p.timeout/3-p.slack, func() {
		heal()
		close(healed)
	})
	start()
	p.within(p.timeout/3, applied)
	if timer.Stop() {
		heal()
	} else {
		<-healed
	}
}

func checkLostCreateReply(w *world) {
	p, other := w.connect(), w.connect()
	p.create(lock)
	ticket := newTicket(lock)
	var creating, listing *call
	p.loseReplies(func() {
		creating, listing = p.StartCreate(ticket), p.StartList(lock, backend.Plain)
	}, func() bool {
		return len(withID(other.list(lock, backend.Current), ticket.ID)) > 0
	})
	if !listing.Is(backend.ErrUnavailable) {
		listing.Expect(nil)
	}
	p.requireSettled(ticket, creating, other)
}

func checkDelayedCreate(w *world) {
	p, other := w.connect(), w.connect()
	p.create(lock)
	ticket := newTicket(lock)
	p.link.Silence()
	creating := p.StartCreate(ticket)
	time.Sleep(w.timeout/3 - w.slack)
	p.link.Heal()
	p.requireSettled(ticket, creating, other)
}

// requireSettled shows that a Create's report and the next listing tell the truth, and that it stays true.
func (p *probe) requireSettled(ticket backend.NewTicket, creating *call, other *probe) {
	if !interrupted(creating) {
		creating.Expect(nil)
	}
	settled := len(withID(p.list(lock, backend.Plain), ticket.ID))
	time.Sleep(p.timeout / 2)
	final := len(withID(other.list(lock, backend.Current), ticket.ID))

	p.require(final <= 1, "one Create added %d tickets", final)
	p.require(final == 0 || !creating.Is(backend.ErrUnavailable), "Create reported ErrUnavailable, but added a ticket")
	p.require(final == 1 || creating.Err != nil, "Create reported nil, but added no ticket")
	p.require(final == settled, "List settled a Create with %d tickets, and later there were %d", settled, final)
}

func checkLostDeleteReply(w *world) {
	p, other := w.connect(), w.connect()
	ticket, kept := p.create(lock), p.create(lock)
	gone := func() bool { return len(withID(other.list(lock, backend.Current), ticket.ID)) == 0 }
	var deleting *call
	p.loseReplies(func() { deleting = p.StartDelete(ticket.Key) }, gone)
	w.require(!deleting.Is(backend.ErrUnavailable) || !gone(), "Delete reported ErrUnavailable, but removed the ticket")
	p.settleDelete(ticket, deleting)
	other.requireQueue(lock, kept)
}
