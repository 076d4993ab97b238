package backendtest

import (
	"bytes"
	"time"

	"github.com/actorlock/actorlock/backend"
)

func (p *probe) mark(ticket created) *call {
	return p.persist(func() *call { return p.StartMark(ticket.Key) })
}

// hears waits for a WatchOwn to report want. If the watch gives up, it is set again.
func (p *probe) hears(ticket created, watch *call, want error) {
	if interrupted(watch) {
		watch = p.persist(func() *call { return p.StartWatchOwn(ticket.Key) })
	}
	watch.Expect(want)
}

func (w *world) requireQuiet(when string, watches ...*call) {
	w.pause()
	for _, watch := range watches {
		if !watch.Pending() {
			w.require(interrupted(watch), "%v reported %v %s", watch, watch.Err, when)
		}
	}
}

func checkMark(w *world) {
	owner, other := w.connect(), w.connect()
	for _, payload := range [][]byte{nil, []byte("short"), bytes.Repeat([]byte{1}, backend.MaxPayload)} {
		ticket := newTicket(lock)
		ticket.Mode, ticket.Payload = backend.Mode{Shared: true}, payload
		target, behind := owner.createTicket(ticket), owner.create(lock)
		other.requireQueue(lock, target, behind)
		onTarget, onBehind := owner.StartWatchOwn(target.Key), owner.StartWatchOwn(behind.Key)
		local, remote := owner.StartWatch(target.Key), other.StartWatch(target.Key)
		w.requireQuiet("before any mark", onTarget)

		other.mark(target).Expect(nil)
		owner.hears(target, onTarget, backend.ErrMarked)
		other.mark(target).Expect(nil)
		owner.hears(target, owner.StartWatchOwn(target.Key), backend.ErrMarked)
		late := other.StartWatch(target.Key)
		w.requireQuiet("for a mark that is not its business", local, remote, late, onBehind)
		other.requireQueue(lock, target, behind)
		got := other.persist(func() *call { return other.StartRead(target.Key) }).Expect(nil).Contents.Payload
		w.require(bytes.Equal(got, payload), "a mark turned a payload of %d bytes into %d other bytes", len(payload), len(got))

		owner.delete(target)
		owner.seesGone(target, local)
		other.seesGone(target, remote)
		other.seesGone(target, late)
		other.delete(behind)
		owner.hears(behind, onBehind, nil)
		owner.hears(target, owner.StartWatchOwn(target.Key), nil)
	}
}

// checkMarkLifetime shows that a mark neither outlasts its ticket, nor makes the ticket outlast its session.
func checkMarkLifetime(w *world) {
	owner, other := w.connect(), w.connect()
	first := owner.create(lock)
	owner.mark(first).Expect(nil)
	owner.delete(first)
	second := owner.create(lock)
	other.requireQueue(lock, second)
	other.mark(first).Expect(backend.ErrGone)
	w.requireQuiet("for the mark of an earlier ticket", owner.StartWatchOwn(second.Key))

	other.mark(second).Expect(nil)
	_ = owner.close(w.patience)
	other.seesGone(second, other.StartWatch(second.Key))
	other.requireQueue(lock)
}

func checkMarkInOutage(w *world) {
	owner, other := w.connect(), w.connect()
	marked, spared := owner.create(lock), owner.create(lock)
	other.requireQueue(lock, marked, spared)
	onMarked, onSpared := owner.StartWatchOwn(marked.Key), owner.StartWatchOwn(spared.Key)
	time.Sleep(w.timeout / 2)

	var marking *call
	owner.loseReplies(func() { marking = other.StartMark(marked.Key) }, func() bool { return !marking.Pending() })
	if interrupted(marking) {
		marking = other.mark(marked)
	}
	marking.Expect(nil)
	owner.hears(marked, onMarked, backend.ErrMarked)
	w.requireQuiet("after an outage, with no mark", onSpared)
}
