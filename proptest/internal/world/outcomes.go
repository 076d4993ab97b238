package world

import (
	"context"
	"fmt"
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
	lease  *lock.Lease
	ctx    context.Context
	tokens map[string]lock.Token
	ticket *ticket // of the first name in sorted order: a lease shows no other
	first  bool    // of its request's
	valid  bool    // when its user got it
	// made is how many requests had been made by then.
	made int
}

func (h *hold) String() string { return fmt.Sprintf("%v (%v, tokens %v)", h.request, h.mode, h.tokens) }

// ticketOn returns the hold's ticket for a lock, or nil if that is not known.
func (h *hold) ticketOn(name string) *ticket {
	if h.ticket.lock != name {
		return nil
	}
	return h.ticket
}

func (h *hold) covers(name string) bool { return slices.Contains(h.names, name) }

// exposed reports whether the hold's ticket for a lock may have been deleted from outside.
func (w *world) exposed(h *hold, name string) (broken bool) {
	t := h.ticketOn(name)
	if t == nil {
		return w.recorder.anyBroken(h.manager, name)
	}
	w.recorder.guarded(func() { broken = t.broken })
	return broken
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
	if strings.HasPrefix(r.style, "Request") {
		return "to an actor"
	}
	return "to a blocking call"
}

func (w *world) granted(r *request, lease *lock.Lease) {
	h := &hold{request: r, lease: lease, ctx: lease.Context(), tokens: lease.Tokens(), first: r.grants == 0, made: len(w.requests)}
	h.ticket = w.recorder.withKey(lease.Ticket())
	w.Note("%v is granted on ticket %q", h, lease.Ticket())
	w.reach("granted: " + r.style)
	if h.ticket == nil || h.ticket.session.manager != r.manager || len(h.tokens) != len(r.names) {
		w.fail(exclusion, "%v is granted without a ticket of its own for each lock", h)
		r.over = true
		return
	}
	w.recorder.guarded(func() {
		if !slices.Contains(h.ticket.positions, int64(lease.Token())/backend.TokensPerPosition) {
			w.fail(exclusion, "%v is granted on a listing that does not show its ticket", h)
		}
		if h.ticket.brokenWaiting {
			w.fail(exclusion, "%v is granted on a ticket that was deleted while it waited", h)
		}
	})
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
		// In the simulator, nothing but a panic can come between a grant and the return of a blocking call.
		if w.scheduler != nil && r.style == "Acquire" && !r.manager.panicked.Load() {
			w.fail(lossSignal, "%v is granted past its deadline", h)
		}
	}
	for _, name := range r.names {
		w.checkExclusion(h, name)
	}
	r.hold, w.holds = h, append(w.holds, h)
	r.grants++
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

// checkPromptness demands that the end of a wait or of a lease is signalled, whatever the state of the backend.
func (w *world) checkPromptness() {
	for _, r := range w.requests {
		if h := r.hold; r.holding() && h.ctx.Err() == nil && !r.process.Unaware() {
			if h.ticket.session.Status().Deadline.Before(time.Now()) {
				w.fail(lossSignal, "%v is past its deadline, but its context goes on", h)
			}
		}
		overdue := r.cancelled || r.manager.closed || r.timeout > 0 && time.Since(r.latest) > r.timeout
		// A keeper is no call, and may be pausing before its next request.
		if overdue && r.waiting() && r.grants == 0 && r.keeper == nil && r.process.Mail() == 0 {
			w.fail(progress, "%v is still waiting, though its time is up, it was cancelled or its manager is closed", r)
		}
	}
}

// checkFailure demands a reason for a request's error in what the run did.
func (w *world) checkFailure(r *request) {
	is := func(target error) bool { return errors.Is(r.failure, target) }
	kind, justified := "an injected fault", is(chaos.ErrDenied) || strings.Contains(r.failure.Error(), injectedPanic)
	switch {
	case justified:
	case is(lock.ErrClosed):
		kind, justified = "closed", r.manager.closed
	case is(lock.ErrLost):
		kind, justified = "lost", w.mayLose(r)
	case is(context.Canceled):
		kind, justified = "cancelled", r.cancelled
	case is(lock.ErrPermits):
		kind, justified = "disagreement about permits", slices.ContainsFunc(w.requests, func(other *request) bool {
			return other.mode.Permits != r.mode.Permits && slices.ContainsFunc(other.names, func(name string) bool { return slices.Contains(r.names, name) })
		})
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
// A real server may end a session by itself on a machine that is busy enough.
func (w *world) mayLose(r *request) (harmed bool) {
	w.recorder.guarded(func() {
		harmed = r.manager.harmed || w.Fake == nil && slices.ContainsFunc(r.manager.sessions, func(s backend.Session) bool {
			return s.Status().State.Over()
		})
	})
	return harmed || slices.ContainsFunc(r.names, func(name string) bool { return w.recorder.anyBroken(r.manager, name) })
}
