package backendtest

import (
	"sync/atomic"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

func checkConnect(w *world) {
	p := w.newLink().open()
	ticket := newTicket(lock)
	first := p.StartCreate(ticket)
	w.require(!first.Is(backend.ErrUnavailable) || p.status().State != backend.Connecting, "Create failed while Connecting")
	p.settle(ticket, first)
	p.await(backend.Live, w.patience)
	w.connect().requirePromptCreate()
}

func (p *probe) requirePromptCreate() {
	start := time.Now()
	p.create(lock)
	deadline := p.status().Deadline
	if took := time.Since(start); took < p.timeout/20 {
		p.require(deadline.After(start.Add(took)), "Deadline is not in the future after a Create that took %v", took)
	}
}

func checkHold(w *world) {
	holder, idle := w.connect(), w.connect()
	ticket := holder.create(lock)
	for end := time.Now().Add(w.timeout * 3 / 2); time.Now().Before(end); {
		holder.requireCertain("while the session has a ticket and the store answers")
		// A Deadline that moves with the clock cannot be announced. One that moves in steps must be.
		deadline := holder.status().Deadline
		time.Sleep(w.tick())
		if holder.status().Deadline.Equal(deadline) {
			announced := w.within(w.timeout, func() bool { return !holder.lastAnnounced().Deadline.Before(deadline) })
			w.require(announced, "changed was not called for a new Deadline")
		}
	}
	idle.requireQueue(lock, ticket)
	// With no ticket the Deadline may have lapsed, and then it is for Create to renew it.
	idle.requirePromptCreate()
}

func checkClose(w *world) {
	leaver, stayer := w.connect(), w.connect()
	leaving, staying := leaver.create(lock), stayer.create(lock)
	doomed := leaver.create("other")
	leaver.requireQueue(lock, leaving, staying)
	unanswered := leaver.StartWatch(staying.Key)

	var early atomic.Bool
	defer stayer.session.Watch(leaving.Key, func(err error) { early.Store(err == nil && !leaver.status().State.Over()) })()
	watch := stayer.StartWatch(leaving.Key)
	w.pause()

	leaver.startEach("other", doomed)
	err := leaver.close(w.patience)
	w.require(err == nil || errors.Is(err, backend.ErrUnavailable), "Close returned %v", err)
	w.require(leaver.status().State == backend.Ended, "Status is %v after Close", leaver.status().State)
	w.require(!unanswered.Succeeded(), "Watch reported nil at Close, while its ticket exists")
	if err == nil {
		stayer.requireQueue(lock, staying)
		stayer.requireQueue("other")
	}
	stayer.seesGone(leaving, watch)
	w.require(!early.Load(), "a ticket was gone before its session's Status showed the end")

	leaver.requireEnded(staying)
	stayer.requireQueue(lock, staying)
	_ = leaver.close(0)
	_ = leaver.open().close(w.patience)
}

// requireEnded shows that a session can do nothing more, such as delete another's ticket.
func (p *probe) requireEnded(ticket created) {
	for _, c := range p.startEach(lock, ticket) {
		c.Expect(backend.ErrSessionEnded)
	}
}

func checkShortOutage(w *world) {
	p, other := w.connect(), w.connect()
	goes, stays, own := other.create(lock), other.create(lock), p.create(lock)
	onGoes, onStays := p.StartWatch(goes.Key), p.StartWatch(stays.Key)
	time.Sleep(w.timeout / 2)

	p.link.Silence()
	heal := time.Now().Add(w.timeout/3 - w.slack)
	deleting := other.StartDelete(goes.Key)
	time.Sleep(time.Until(heal))
	p.requireCertain("at the end of an outage of under a third of the timeout")
	p.link.Drop()
	p.link.Heal()
	for end := time.Now().Add(w.timeout); time.Now().Before(end); time.Sleep(w.tick()) {
		p.requireCertain("after an outage of under a third of the timeout")
	}

	p.await(backend.Live, w.patience)
	other.settleDelete(goes, deleting)
	p.seesGone(goes, onGoes)
	p.requireQueue(lock, stays, own)
	w.require(!onStays.Succeeded(), "Watch reported nil after an outage, while its ticket exists")
	other.delete(stays)
	p.seesGone(stays, onStays)
}

func checkExpiry(w *world) {
	holder, rival := w.connect(), w.connect()
	held, waiting := holder.create(lock), rival.create(lock)
	spare := holder.create("other")
	watch, unanswered := rival.StartWatch(held.Key), holder.StartWatch(waiting.Key)
	time.Sleep(w.timeout / 2)

	holder.link.Silence()
	calls := holder.startEach("other", spare)
	noticed := w.within(w.timeout/3+w.slack, func() bool { return holder.lastAnnounced().State != backend.Live })
	w.require(noticed, "changed has not announced a silence within a third of the timeout")
	w.require(!holder.status().State.Over() || time.Now().After(holder.certainUntil()), "the session gave up before its Deadline")
	holder.await(backend.Ended, w.timeout+3*w.slack)
	goneAt := rival.seesGone(held, watch)
	deadline := holder.certainUntil()
	w.require(goneAt.After(deadline), "the store expired a session %v before its Deadline", deadline.Sub(goneAt))
	for _, c := range append(calls, unanswered) {
		allowed := interrupted(c) || c.Is(backend.ErrSessionEnded) || c.Method == "WatchQueue" && c.Succeeded()
		w.require(allowed, "%s reported %v in an outage", c, c.Err)
	}

	holder.link.Heal()
	successor := holder.open().await(backend.Live, w.patience)
	holder.requireEnded(waiting)
	successor.requireQueue(lock, waiting)
	successor.requireQueue("other")
}

func checkOpenInOutage(w *world) {
	p := w.newLink()
	p.link.Silence()
	p, abandoned := p.open(), p.open()
	time.Sleep(w.timeout * 3 / 2)
	p.await(backend.Interrupted, w.patience)
	_ = abandoned.close(w.timeout / 10)
	p.link.Heal()
	p.await(backend.Live, w.patience)
	p.requirePromptCreate()
}

func checkCloseInOutage(w *world) {
	p, other := w.connect(), w.connect()
	ticket, spare := p.create(lock), p.create("other")
	other.requireQueue(lock, ticket)
	watch := other.StartWatch(ticket.Key)
	p.link.Silence()
	p.startEach("other", spare)
	err := p.close(w.timeout / 10)
	w.require(errors.Is(err, backend.ErrUnavailable), "Close returned %v in an outage, want ErrUnavailable", err)
	other.seesGone(ticket, watch)
}
