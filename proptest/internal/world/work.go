package world

import (
	"slices"
	"time"
)

// breakGrace is how long work has to stop once its ticket is marked.
const breakGrace = time.Second

// beginWork demands that, short of a loss, no conflicting function or message is running. Close is no loss.
func (w *world) beginWork(h *hold) {
	if h == nil {
		return
	}
	for _, name := range h.names {
		others := filter(w.holds, func(other *hold) bool { return other.working && other.covers(name) && !w.mayHaveLost(other, name) })
		if blocked(h.mode, others) && !w.mayHaveLost(h, name) {
			w.fail(oneAtATime, "%v begins to work under %s while %v still do", h, name, others)
		}
	}
	h.working = true
}

func (h *hold) endWork() {
	if h != nil {
		h.working = false
	}
}

// mayHaveLost reports whether a fault may have taken a lock from under a hold's work.
func (w *world) mayHaveLost(h *hold, name string) bool {
	t := w.recorder.state(h.tickets[name])
	overdue := slices.ContainsFunc(h.names, func(name string) bool {
		marked := w.recorder.state(h.tickets[name]).markedAt
		return !marked.IsZero() && time.Since(marked) >= breakGrace
	})
	return t.broken || overdue || w.sessionAtRisk(h.manager)
}

// An occupation is a message that an actor is in the middle of.
type occupation struct {
	process *process
	over    chan struct{}
}

// workInMessage is an actor's work under those of its holds that it finds valid. If it is slow, it lasts until an
// action ends it, and lets go of the world's mutex meanwhile.
func (w *world) workInMessage(p *process, slow bool, holds ...*hold) {
	holds = filter(holds, func(h *hold) bool { return h != nil && h.lease.Err() == nil })
	for _, h := range holds {
		w.beginWork(h)
		defer h.endWork()
	}
	if !slow || w.ending {
		return
	}
	o := &occupation{p, make(chan struct{})}
	w.occupied = append(w.occupied, o)
	w.mu.Unlock()
	<-o.over
	w.mu.Lock()
	if slices.ContainsFunc(holds, func(h *hold) bool { return h.manager.closed }) {
		w.reach("a manager is closed under a running message")
	}
}

// interruptWork closes a holder's manager or breaks its lock, while its work runs and a rival waits. Single actions
// would seldom line up that way.
func (w *world) interruptWork(choose chooser) {
	interruptible := func(r *request) bool {
		return r.holding() && running(r.process) && (r.hold.working || r.style == "Request")
	}
	withOne(choose, w.requests, interruptible, func(r *request) {
		if !r.hold.working {
			w.occupy(r.process)
		}
		withOne(choose, w.contenders, running, func(rival *process) {
			w.Tell("%s asks", rival.Name)
			w.do(terms{process: rival, names: r.names[:1], mode: r.mode}, choose)
		})
		w.pass(watchBy)
		if w.runOn(); choose.oneIn(2, "break") {
			w.inspectThen(choose, r.names[0], 0)
		} else {
			w.Tell("%s closes the manager of %v", r.process.Name, r)
			w.closeManager(r.manager, 0)
		}
		w.runOn()
	})
}

// runOn lets everything happen that can with no time passing, within an action.
func (w *world) runOn() {
	w.mu.Unlock()
	defer w.mu.Lock()
	w.settle()
	w.scheduler.drain()
}

func (w *world) isOccupied(p *process) bool {
	return slices.ContainsFunc(w.occupied, func(o *occupation) bool { return o.process == p })
}

func (w *world) endOneMessage(choose chooser) {
	withOne(choose, w.occupied, func(o *occupation) bool { return running(o.process) }, w.endMessage)
}

func (w *world) endMessage(o *occupation) {
	w.Tell("an actor of %s finishes its message", o.process.Name)
	w.occupied = filter(w.occupied, func(other *occupation) bool { return other != o })
	close(o.over)
}

func (w *world) endAllMessages() {
	for more := true; more; w.settle() {
		w.locked(func() {
			if w.ending, more = true, len(w.occupied) > 0; more {
				w.endMessage(w.occupied[0])
			}
		})
	}
}
