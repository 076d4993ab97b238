package world

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/chaos"
	"github.com/actorlock/actorlock/lock"
)

// A hold is one lease, as its user saw it.
type hold struct {
	*request
	lease   *lock.Lease
	ctx     context.Context
	token   lock.Token
	tickets map[string]*ticket
	first   bool // of its request's
	valid   bool // when its user got it
	// made is how many requests had been made by then.
	made  int
	since time.Time
	// sealed says that its user read its tickets' names in time, and working that a function or message runs under it.
	sealed, working bool
	// isWanted reports what its user has heard. It is nil if the user did not ask.
	isWanted   func() bool
	toldWanted bool
}

func (h *hold) String() string {
	return fmt.Sprintf("%v (%s, %v, token %v)", h.request, h.style, h.mode, h.token)
}

func (h *hold) covers(name string) bool { return slices.Contains(h.names, name) }

// exposed reports whether the hold's ticket for a lock may have been deleted from outside.
func (w *world) exposed(h *hold, name string) bool { return w.recorder.state(h.tickets[name]).broken }

// peekAtTickets returns what Lease.Tickets would, without the promise that makes: if the checks called that, no ticket
// would ever be handed on. checkSealing compares the two.
func peekAtTickets(lease *lock.Lease) (keys []string) {
	parts := reflect.ValueOf(lease).Elem().FieldByName("parts")
	for i := range parts.Len() {
		keys = append(keys, parts.Index(i).Elem().FieldByName("grant").FieldByName("Ticket").String())
	}
	return keys
}

// conflict says whether two leases may never be valid at once. Equal permits are a matter of counting.
func conflict(a, b backend.Mode) bool { return a != b || a == exclusive }

// noRoom reports whether holders in these modes leave no room for another.
func noRoom(mode backend.Mode, holders []backend.Mode) bool {
	return mode.Permits > 0 && len(holders) >= mode.Permits ||
		slices.ContainsFunc(holders, func(holder backend.Mode) bool { return conflict(holder, mode) })
}

func blocked(mode backend.Mode, holds []*hold) bool {
	var modes []backend.Mode
	for _, h := range holds {
		modes = append(modes, h.mode)
	}
	return noRoom(mode, modes)
}

// recipes names what a request asks for beyond a plain exclusive lock.
func (t terms) recipes() (recipes []string) {
	switch {
	case t.mode.Shared:
		recipes = []string{"a read lock"}
	case t.mode.Permits > 0:
		recipes = []string{"a permit"}
	case t.data != "":
		recipes = []string{"leadership"}
	}
	if len(t.names) > 1 {
		recipes = append(recipes, "several locks")
	}
	return recipes
}

func (r *request) caller() string {
	if r.inWorker() {
		return "to an actor"
	}
	return "to a blocking call"
}

func (w *world) granted(r *request, lease *lock.Lease) {
	h := &hold{request: r, lease: lease, ctx: lease.Context(), token: lease.Token(), first: r.grants == 0, made: len(w.requests), since: time.Now()}
	keys := peekAtTickets(lease)
	w.Note("%v is granted on %v", h, keys)
	w.reach("granted: " + r.style)
	h.tickets = map[string]*ticket{}
	for _, key := range keys {
		if t := w.recorder.withKey(key); t != nil && t.session.manager == r.manager && h.covers(t.lock) {
			h.tickets[t.lock] = t
		}
	}
	if len(h.tickets) != len(r.names) {
		w.fail(exclusion, "%v is granted without a ticket of its own for each lock", h)
		r.over = true
		return
	}
	for _, name := range r.names {
		w.checkGrounds(h, name)
	}
	if r.over || !h.first && !strings.HasSuffix(r.style, "Singleton") {
		w.fail(oneOutcome, "%v is granted after it had its outcome", r)
	}
	if !h.first {
		w.reach("a singleton runs again")
	}
	for _, recipe := range r.recipes() {
		w.reach(fmt.Sprintf("granted: %s, %s", recipe, r.caller()))
	}
	if h.valid = lease.Deadline().After(time.Now()); !h.valid {
		w.reach("a lease is lost before its user hears of it")
		// In the simulator, nothing but a panic or Close can come between a grant and the return of a blocking call.
		if w.scheduler != nil && r.style == "Acquire" && !r.manager.panicked.Load() && !r.manager.closed {
			w.fail(lossSignal, "%v is granted past its deadline", h)
		}
	}
	for _, name := range r.names {
		w.checkExclusion(h, name)
		w.checkEarlierTickets(h, name)
	}
	w.checkSealing(h, keys)
	w.askIfWanted(h)
	r.hold, w.holds = h, append(w.holds, h)
	r.grants++
}

// checkGrounds demands that a grant rests on a listing that showed its ticket.
func (w *world) checkGrounds(h *hold, name string) {
	t, position := w.recorder.state(h.tickets[name]), int64(h.token)/backend.TokensPerPosition
	if t.brokenWaiting {
		w.fail(exclusion, "%v is granted on a ticket that was deleted while it waited", h)
	}
	// A lease on several locks carries one lock's position to the others.
	grounds := t.positions
	if w.anyRequest(h.manager, name, several) {
		w.recorder.guarded(func() {
			for _, other := range filter(w.recorder.tickets, func(other *ticket) bool { return other.lock != name && other.session.manager == h.manager }) {
				grounds = slices.Concat(grounds, other.positions)
			}
		})
	}
	if !slices.Contains(grounds, position) {
		w.fail(exclusion, "%v is granted on a listing that does not show its ticket", h)
	}
}

// anyRequest reports whether a manager has had a request for a lock that qualifies.
func (w *world) anyRequest(m *manager, name string, qualifies func(*request) bool) bool {
	return slices.ContainsFunc(w.requests, func(r *request) bool { return r.manager == m && slices.Contains(r.names, name) && qualifies(r) })
}

// checkExclusion compares a new hold with the earlier ones. It calls their Err only if it must, because
// Err itself ends a session that is overdue, and would hide a manager that does not.
func (w *world) checkExclusion(h *hold, name string) {
	unaware := filter(w.holds, func(other *hold) bool { return other.covers(name) && other.ctx.Err() == nil })
	if len(unaware) > 0 && !blocked(h.mode, unaware) {
		w.reach("several hold together: " + strings.TrimRight(h.mode.String(), "=23"))
	}
	if !h.valid || !blocked(h.mode, unaware) {
		return
	}
	// The paused have no timers, and on a real clock a timer may be late.
	late := filter(unaware, func(other *hold) bool {
		return w.Fake != nil && !other.process.Unaware() && !w.exposed(other, name)
	})
	valid := filter(unaware, func(other *hold) bool { return other.lease.Err() == nil })
	sound := filter(valid, func(other *hold) bool { return !w.exposed(other, name) })
	// A lease never becomes valid again, so if this one still is, all of them were at once.
	switch {
	case h.lease.Err() != nil:
	case w.exposed(h, name) || blocked(h.mode, valid) && !blocked(h.mode, sound):
		w.reach("only tokens keep a broken holder from its successor")
	case blocked(h.mode, sound):
		w.fail(exclusion, "%v holds %s together with %v", h, name, sound)
	case blocked(h.mode, late):
		w.fail(lossSignal, "%v holds %s before the contexts of %v have ended", h, name, late)
	default:
		w.reach("a paused holder learns of its loss from the clock alone")
	}
}

func (w *world) refused(r *request, err error) {
	w.Note("%v fails: %v", r, err)
	if r.over || r.grants > 0 || err == nil {
		w.fail(oneOutcome, "%v fails with %v after it had its outcome", r, err)
	}
	r.over, r.failure = true, err
}

// returned follows a blocking call that ran its work, last under this lease.
func (w *world) returned(r *request, lease *lock.Lease, err error) {
	w.Note("%v returns %v", r, err)
	r.over = true
	switch cause := lease.Err(); {
	case cause == nil:
		w.fail(noOrphans, "%v has returned, but its lease is still valid", r)
	case r.style == "RunSingleton" && err != nil:
		r.failure = err // perhaps from its next wait
	case r.runsFunction() && errors.Is(cause, lock.ErrClosed):
		if w.reach("a function outlasts Close"); errors.Is(err, lock.ErrLost) && !w.harmed(r) {
			w.fail(shutdown, "%v kept its lock, but returns %v", r, err)
		}
	case errors.Is(cause, lock.ErrLost) && !errors.Is(err, lock.ErrLost):
		w.fail(lossSignal, "%v lost its lease, but returns %v", r, err)
	case errors.Is(err, lock.ErrLost) && errors.Is(cause, lock.ErrReleased):
		w.reach("a release finds its ticket gone")
		fallthrough
	case err != nil && !errors.Is(err, context.Canceled):
		r.failure = err
	}
}

func (w *world) toldLost(r *request, err error) {
	w.Note("%v is told: %v", r, err)
	w.reach("an actor is told Lost")
	if !r.holding() || !errors.Is(err, lock.ErrLost) || r.hold.lease.Err() == nil {
		w.fail(oneOutcome, "%v is told Lost out of turn: %v", r, err)
	}
	r.over = true
}

// checkFailure demands a reason for a request's error in what the run did.
func (w *world) checkFailure(r *request) {
	is := func(target error) bool { return errors.Is(r.failure, target) }
	kind, justified := "an injected fault", is(chaos.ErrDenied) || strings.Contains(r.failure.Error(), injectedPanic)
	switch {
	case justified:
	case is(lock.ErrClosed):
		kind, justified = "closed", r.manager.closed || r.manager.stopping && (r.grants == 0 || r.style == "RunSingleton")
	case is(lock.ErrLost):
		kind, justified = "lost", w.mayLose(r)
	case is(context.Canceled):
		kind, justified = "cancelled", r.cancelled
	case is(lock.ErrLimit):
		kind, justified = "no room in the session", w.limit > 0 && r.mode != exclusive
	case is(lock.ErrPermits):
		kind, justified = "disagreement about permits", w.disagrees(r)
	case is(context.DeadlineExceeded) && is(lock.ErrBusy):
		kind, justified = "timed out behind another", r.timeout > 0 && !is(lock.ErrUnavailable)
	case is(context.DeadlineExceeded):
		kind, justified = "timed out in an outage", r.timeout > 0 && is(lock.ErrUnavailable)
	case is(lock.ErrBusy):
		kind, justified = "busy", r.try && !is(lock.ErrUnavailable)
	case is(lock.ErrUnavailable):
		kind, justified = "unavailable", r.try
	}
	w.reach("failed: " + kind)
	if !justified {
		w.fail(oneOutcome, "%v failed for no reason: %v", r, r.failure)
	}
}

// mayLose reports whether anything happened that may cost a request its lease or its place.
func (w *world) mayLose(r *request) bool { return r.manager.closed || w.harmed(r) }

// harmed is mayLose, for all but Close.
func (w *world) harmed(r *request) bool {
	return w.sessionAtRisk(r.manager) || slices.ContainsFunc(r.names, func(name string) bool { return w.recorder.anyBroken(r.manager, name) })
}

// sessionAtRisk reports whether a fault may have cost a manager a session.
// A real server may end one by itself on a machine that is busy enough.
func (w *world) sessionAtRisk(m *manager) (harmed bool) {
	w.recorder.guarded(func() {
		harmed = m.harmed || w.Fake == nil && !m.stopping && slices.ContainsFunc(m.sessions, func(s backend.Session) bool {
			return s.Status().State.Over()
		})
	})
	span, silent := m.process.Silence()
	return harmed || silent && span >= SessionTimeout/3
}

// disagrees reports whether another request has asked for one of the same locks with another number of permits.
func (w *world) disagrees(r *request) bool {
	return slices.ContainsFunc(w.requests, func(other *request) bool {
		return other.mode.Permits != r.mode.Permits && slices.ContainsFunc(other.names, func(name string) bool { return slices.Contains(r.names, name) })
	})
}
