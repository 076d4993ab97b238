package machine

import (
	"slices"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
)

type request struct {
	id          RequestID
	ticket      *ticket
	arrived     Call
	linger      time.Duration
	stage       stage
	askedWanted bool
	refusal     error // why a request that is leaving was not granted; nil after a release
}

type stage uint8

const (
	asking  stage = iota
	holding       // granted
	leaving       // over, but its answer waits for its ticket's deletion
	finished
)

func (e Acquire) applyTo(m *Machine) {
	if e.Try && m.heldAgainst(e.Mode) {
		m.emit(Finish{e.Request, m.busy(nil, false)})
		return
	}
	first := m.newest() == nil
	t := m.ticketFor(e.Mode, e.Data)
	r := &request{id: e.Request, ticket: t, arrived: m.tick(), linger: e.Linger}
	t.askers = append(t.askers, r)
	m.requests.Put(r.id, r)
	if e.Try {
		m.tries.Put(r.id, r)
		m.full = false // the backend's next refusal settles the try
	}
	if t.phase == held {
		m.watchNow(t)
		m.keepOpen(t)
		m.serve(t)
	}
	if e.Report && first {
		m.reporting = r
	} else if e.Report && r.stage == asking {
		m.emit(Blocked{r.id})
	}
}

// report says so if the request that awaited its first reply is still asking.
func (m *Machine) report() {
	if r := m.reporting; r != nil && r.stage == asking {
		m.emit(Blocked{r.id})
	}
	m.reporting = nil
}

func (e Withdraw) applyTo(m *Machine) {
	r := m.requests.Get(e.Request)
	switch {
	case r == nil:
	case r.stage == asking:
		m.dismiss(r, m.whyNotGranted(r))
	case r.refusal != nil:
		m.answerLeaver(r.ticket, nil)
	}
}

func (e Release) applyTo(m *Machine) {
	r := m.holder(e.Request)
	if r == nil {
		return
	}
	t := r.ticket
	t.holders = without(t.holders, r)
	if e.Sealed {
		m.seal(t)
	}
	if t.unused() && t == m.kept() {
		m.linger(t)
		m.finish(r, nil)
		return
	}
	m.leave(r, nil)
	if t.phase == held {
		m.serve(t)
	}
}

func (e Interrupted) applyTo(m *Machine) {
	m.lastAnswer = 0
	m.yield()
	for _, r := range m.pendingTries() {
		m.dismiss(r, errs.Both(backend.ErrUnavailable, e.Err))
	}
	for _, t := range m.deleting {
		if t.leaver != nil && t.leaver.refusal != nil {
			m.answerLeaver(t, nil)
		}
	}
	m.report()
}

// holder returns the request with this ID if it holds the lock, and otherwise nil.
func (m *Machine) holder(id RequestID) *request {
	if r := m.requests.Get(id); r != nil && r.stage == holding {
		return r
	}
	return nil
}

// serve grants a held ticket to its next request, or to all of them if they are readers.
func (m *Machine) serve(t *ticket) {
	for t.canServe() {
		if m.lapsed {
			m.emit(EndSession{errs.ErrDeadline})
			return
		}
		r := t.askers[0]
		t.askers[0], t.askers = nil, t.askers[1:]
		t.holders, t.linger = append(t.holders, r), r.linger
		m.advance(r, holding)
		m.emit(Grant{r.id, t.position*backend.TokensPerPosition + int64(t.turn), t.key})
		t.turn++
	}
}

// leave ends a request that has been taken off its ticket. The last one waits for the ticket's deletion.
func (m *Machine) leave(r *request, refusal error) {
	t := r.ticket
	m.dropIfUnused(t)
	if t.phase != deleting {
		m.finish(r, refusal)
		return
	}
	m.advance(r, leaving)
	r.refusal, t.leaver = refusal, r
}

// answerLeaver finishes the request that waits for a ticket's deletion. loss is the answer to a release.
func (m *Machine) answerLeaver(t *ticket, loss error) {
	r := t.leaver
	if r == nil {
		return
	}
	t.leaver = nil
	if r.refusal != nil {
		m.finish(r, r.refusal)
	} else {
		m.finish(r, loss)
	}
}

// loseHolders ends a ticket's leases. Their work may still be running, so the ticket counts as sealed.
func (m *Machine) loseHolders(t *ticket, cause error) {
	for _, r := range t.holders {
		t.sealed = true
		m.finish(r, errs.Both(errs.ErrLost, cause))
	}
	t.holders = nil
}

func (m *Machine) finish(r *request, err error) {
	m.advance(r, finished)
	m.requests.Delete(r.id)
	m.emit(Finish{r.id, err})
}

// advance moves a request to a later stage, and drops what it had asked for in this one.
func (m *Machine) advance(r *request, to stage) {
	if r.stage == asking {
		m.tries.Delete(r.id)
	} else {
		m.raises = slices.DeleteFunc(m.raises, func(other raise) bool { return other.request == r })
		m.curious = without(m.curious, r)
	}
	r.stage = to
}

func without[T comparable](items []T, item T) []T {
	if i := slices.Index(items, item); i >= 0 {
		return slices.Delete(items, i, i+1)
	}
	return items
}

func last[T any](items []T) T { return items[len(items)-1] }
