package world

import (
	"slices"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/memfake"
)

// faults can happen on any backend.
var faults = []action{
	{"expire", 1, (*world).expire},
	{"break", 1, (*world).inspectAndBreak},
	{"force", 1, (*world).inspectAndForce},
	{"close", 1, (*world).closeOne},
	{"drain", 1, (*world).drainOne},
	{"interrupt work", 2, (*world).interruptWork},
}

// fakeFaults need the fake.
var fakeFaults = []action{
	{"partition", 2, (*world).partitionOne},
	{"silence holder", 1, (*world).silenceHolder},
	{"delete ticket", 2, (*world).deleteTicket},
	{"lose reply", 1, (*world).loseReply},
	{"slow down", 1, (*world).slowDown},
}

// simulatedFaults need the scheduler.
var simulatedFaults = []action{
	{"pause", 1, (*world).pauseOne},
	{"panic", 1, (*world).armPanic},
	{"close while opening", 1, (*world).closeWhileOpening},
}

func (w *world) expire(choose chooser) {
	// A paused process would not hear of it, and no store expires a session before its deadline.
	withOne(choose, w.processes(), func(p *process) bool { return !p.Unaware() }, func(p *process) {
		w.harm(p)
		if w.Fake != nil {
			p.Expire()
			return
		}
		w.Tell("%s's sessions are closed", p.Name)
		// To a manager, a session that another has closed is one that has expired.
		var sessions []backend.Session
		w.recorder.guarded(func() { sessions = slices.Clone(p.manager.sessions) })
		for _, s := range sessions {
			_ = s.Close(w.ctx)
		}
	})
}

func (w *world) partitionOne(choose chooser) {
	withOne(choose, w.processes(), func(p *process) bool { return !p.Partitioned() }, (*process).partition)
}

func (p *process) partition() {
	p.wasSilent = true
	p.Partition()
}

func (w *world) slowDown(choose chooser) {
	pick(choose, "process", w.processes()...).Slow(pick(choose, "latency", 2*time.Millisecond, 30*time.Millisecond, 700*time.Millisecond))
}

func (w *world) pauseOne(choose chooser) {
	withOne(choose, w.contenders, func(p *process) bool { return !p.Unaware() }, w.pause)
}

func (w *world) pause(p *process) {
	w.harm(p)
	p.wasSilent = true
	p.Pause()
}

// silenceHolder keeps a holder from the store until just after that has expired its session.
func (w *world) silenceHolder(choose chooser) {
	withOne(choose, w.requests, func(r *request) bool { return r.holding() && !r.process.Partitioned() }, func(r *request) {
		if w.scheduler != nil && !r.process.Unaware() && choose.oneIn(2, "by a pause") {
			w.pause(r.process)
		} else {
			r.process.partition()
		}
		w.pass(SessionTimeout + time.Millisecond)
	})
}

// reconnect ends one process's troubles, and replaces one manager that has been shut down.
func (w *world) reconnect(choose chooser) {
	withOne(choose, w.processes(), (*process).Troubled, w.recover)
	withOne(choose, w.processes(), func(p *process) bool { return p.manager.stopping }, w.replaceManager)
}

func (w *world) recover(p *process) {
	switch span, silent := p.Silence(); {
	case !silent:
	case span >= SessionTimeout/3:
		w.harm(p)
	case slices.ContainsFunc(w.requests, func(r *request) bool { return r.process == p && r.holding() }):
		w.reach("a holder rides out a short outage")
	}
	p.Recover()
}

// harm records a fault that may cost a process its sessions, those of managers that are shutting down included.
func (w *world) harm(p *process) {
	for _, m := range filter(w.managers, func(m *manager) bool { return m.process == p }) {
		w.recorder.harm(m)
	}
}

func (w *world) healAll() {
	w.locked(func() {
		w.ending = true
		for _, p := range filter(w.processes(), func(p *process) bool { return p.manager.stopping }) {
			w.replaceManager(p)
		}
	})
	defer w.endAllMessages()
	if w.Fake == nil {
		return
	}
	w.Tell("everything heals")
	w.scheduler.stopFaults()
	for _, p := range w.processes() {
		p.panicsNext.Store(false)
		w.locked(func() { w.recover(p) })
		w.settle()
	}
	// Tickets of sessions that were closed during a partition stay until they time out.
	w.rest()
	time.Sleep(SessionTimeout)
	w.settle()
}

// deleteTicket removes any ticket at once, even one that its owner has yet to hear of.
func (w *world) deleteTicket(choose chooser) {
	queue := w.Fake.Tickets(w.anyLock(choose))
	if len(queue) == 0 {
		return
	}
	place := choose("ticket", len(queue))
	victim := queue[place]
	w.recorder.guarded(func() {
		t := w.recorder.byID[victim.ID]
		var ahead []backend.Mode
		for _, entry := range queue[:place] {
			if other := w.recorder.byID[entry.ID]; other.session != t.session || !other.givenUp {
				ahead = append(ahead, entry.Mode)
			}
		}
		t.broken, t.brokenWaiting = true, noRoom(victim.Mode, ahead)
	})
	w.DeleteTicket(victim.Key, victim.Key)
}

func (w *world) loseReply(choose chooser) {
	p := pick(choose, "process", w.contenders[1:]...) // the first makes the closing tries, which a lost reply would fail
	op := pick(choose, "call", memfake.OpCreate, memfake.OpDelete, memfake.OpList, memfake.OpWatch)
	w.Tell("the reply to %s's next %s will be lost", p.Name, op)
	p.Client.LoseReply(op)
}
