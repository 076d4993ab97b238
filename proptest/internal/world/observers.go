package world

import (
	"context"
	"slices"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/chaos"
	"github.com/actorlock/actorlock/lock"
)

// inspect has the operator list a lock's tickets.
func (w *world) inspect(choose chooser) { w.inspectThen(choose, w.anyLock(choose), -1) }

// inspectAndBreak has the operator break one of a lock's tickets.
func (w *world) inspectAndBreak(choose chooser) {
	w.inspectThen(choose, w.anyLock(choose), choose("victim", 2))
}

// inspectAndForce has the operator delete one.
func (w *world) inspectAndForce(choose chooser) {
	w.inspectThen(choose, w.anyLock(choose), choose("victim", 4), lock.Force())
}

// inspectThen breaks the ticket in the victim's place, if there is one. The operator does one thing at a time,
// because the scheduler could not tell two equal calls apart.
func (w *world) inspectThen(choose chooser, name string, victim int, force ...lock.BreakOption) {
	if w.inspecting || !running(w.operator) {
		return
	}
	inActor := choose.oneIn(2, "in an actor")
	w.Tell("the operator inspects %s", name)
	w.inspecting = true
	m, earlier := w.operator.manager, slices.Clone(w.holds)
	// inspected returns the ticket to break.
	inspected := func(tickets []lock.Ticket, err error) (ticket lock.Ticket, found bool) {
		w.locked(func() {
			w.checkInspection(m, name, earlier, tickets, err)
			if found = victim >= 0 && victim < len(tickets); found {
				ticket = tickets[victim]
			}
			w.inspecting = found
		})
		return ticket, found
	}
	broken := func(ticket lock.Ticket, err error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		switch w.inspecting = false; {
		case err == nil && w.Fake != nil && w.onStore(ticket.Key):
			w.fail(inspection, "Break has returned, but %s is still there", ticket.Key)
		case err == nil && len(force) > 0:
			w.reach("Break deletes a ticket")
		case err == nil:
			w.reach("a holder gives up a marked ticket")
		case errors.Is(err, lock.ErrNeedsForce) && len(force) == 0 && !ticket.Holding:
			w.reach("Break refuses a ticket that waits")
		case !errors.Is(err, lock.ErrGone):
			w.checkObserverError(m, err)
		}
	}
	if inActor {
		w.workerOf(w.operator).send(func(c actor.Context) {
			m.InspectFunc(c, name, func(tickets []lock.Ticket, err error) {
				if ticket, found := inspected(tickets, err); found {
					m.BreakFunc(c, ticket, func(err error) { broken(ticket, err) }, force...)
				}
			})
		})
		return
	}
	w.spawn(func() {
		if ticket, found := inspected(m.Inspect(w.ctx, name)); found {
			broken(ticket, m.Break(w.ctx, ticket, force...))
		}
	})
}

func (w *world) checkObserverError(m *manager, err error) {
	if !errors.Is(err, chaos.ErrDenied) && w.ctx.Err() == nil && (!m.stopping || !errors.Is(err, lock.ErrClosed)) {
		w.fail(inspection, "an observer did not ride out a fault: %v", err)
	}
}

// checkInspection demands every lease that was held from before the call until after it.
func (w *world) checkInspection(m *manager, name string, earlier []*hold, tickets []lock.Ticket, err error) {
	if err != nil {
		w.checkObserverError(m, err)
		return
	}
	for _, h := range w.stillHolding(earlier, name) {
		w.reach("Inspect shows a holder")
		if !slices.ContainsFunc(tickets, func(t lock.Ticket) bool {
			return t.Key == w.recorder.state(h.tickets[name]).key && t.Mode == h.mode && string(t.Data) == h.data
		}) {
			w.fail(inspection, "Inspect does not show %v as it is: %v", h, tickets)
		}
	}
}

// following is what the follower has heard of one election.
type following struct {
	name   string
	leader *lock.Ticket
	stop   func()
}

// follow starts the follower, or stops it.
func (w *world) follow(choose chooser) {
	switch {
	case !running(w.follower):
	case w.following == nil:
		w.startFollowing(w.anyLock(choose), choose.oneIn(2, "in an actor"))
	case choose.oneIn(3, "stop"):
		w.stopFollowing()
	}
}

func (w *world) stopFollowing() {
	if w.following != nil {
		w.Tell("the follower stops")
		w.following.stop()
	}
}

func (w *world) startFollowing(name string, inActor bool) {
	w.Tell("the follower follows %s", name)
	f, p, m := &following{name: name}, w.follower, w.follower.manager
	w.following = f
	heard := func(leader *lock.Ticket, err error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if err == nil {
			f.leader = leader
			return
		}
		if w.following == f {
			w.following = nil
		}
		if !errors.Is(err, context.Canceled) {
			w.checkObserverError(m, err)
		}
	}
	if !inActor {
		ctx, cancel := context.WithCancel(w.ctx)
		f.stop = cancel
		w.spawn(func() {
			for leader, err := range m.Follow(ctx, name) {
				heard(leader, err)
			}
		})
		return
	}
	var handle *lock.Request
	pid := p.root.Spawn(w.props(p, "actor", actor.PropsFromFunc(func(c actor.Context) {
		switch message := c.Message().(type) {
		case *actor.Started:
			handle = m.RequestLeader(c, name)
		case job:
			message(c)
		case *lock.LeaderChanged:
			heard(message.Leader, nil)
		case *lock.Failed:
			heard(nil, message.Err)
			c.Stop(c.Self())
		}
	}, m.Owner())))
	f.stop = func() { p.root.Send(pid, job(func(actor.Context) { handle.Cancel() })) }
}

// checkFollower demands that a follower at rest knows the head of the queue, and its data.
func (w *world) checkFollower() {
	f := w.following
	if f == nil {
		return
	}
	var want, got [2]string
	if queue := w.Fake.Tickets(f.name); len(queue) > 0 {
		w.reach("a follower knows the leader")
		want = [2]string{queue[0].Key, w.recorder.withID(queue[0].ID).data}
	}
	if f.leader != nil {
		got = [2]string{f.leader.Key, string(f.leader.Data)}
	}
	if got != want {
		w.fail(inspection, "the follower of %s takes %q for the leader, but it is %q", f.name, got, want)
	}
}
