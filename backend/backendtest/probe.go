package backendtest

import (
	"context"
	"runtime/pprof"
	"slices"
	"sync"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/drive"
)

// A probe is a session, watched for breaches of the rules that hold at all times.
type probe struct {
	*world
	drive.Driver
	backend backend.Backend
	link    Link

	mu        sync.Mutex
	session   backend.Session // nil until Open returns
	missed    bool            // changed ran before that
	latest    backend.Status
	announced backend.Status // as it was in the last call of changed
	deadline  time.Time      // the latest ever shown
	closed    bool
	calls     []*call
	listings  []listing
	// inCallback, if set, runs in every report, and when changed announces the end.
	inCallback func()
}

// A listing is a reported queue's tickets, and a copy made at the time.
type listing struct{ reported, copied []backend.Ticket }

// newLink returns a probe with no session yet.
func (w *world) newLink() *probe {
	// The link's own goroutines outlive the sessions.
	pprof.SetGoroutineLabels(context.Background())
	defer pprof.SetGoroutineLabels(w.labelled)
	b, link := w.store()
	return &probe{world: w, backend: b, link: link}
}

// connect returns a Live session on a link of its own.
func (w *world) connect() *probe { return w.newLink().open().await(backend.Live, w.patience) }

// open returns a new session on the same backend and link.
func (p *probe) open() *probe {
	opened := &probe{world: p.world, backend: p.backend, link: p.link}
	p.returnsAtOnce("Open", func() {
		session := p.backend.Open(opened.changed)
		opened.mu.Lock()
		defer opened.mu.Unlock()
		opened.session, opened.Driver = session, drive.New(session, judge{opened})
		if opened.missed {
			opened.announced = opened.sample()
		}
	})
	p.probes = append(p.probes, opened)
	return opened
}

func (p *probe) changed() {
	p.mu.Lock()
	if p.closed {
		p.note("changed was called after Close returned")
	}
	if p.missed = p.session == nil; !p.missed {
		p.announced = p.sample()
	}
	over := p.announced.State.Over()
	p.mu.Unlock()
	// In a live session each call might move the Deadline, and so lead to another.
	if over {
		p.reenter()
	}
}

func (p *probe) reenter() {
	p.mu.Lock()
	inCallback := p.inCallback
	p.mu.Unlock()
	if inCallback != nil {
		inCallback()
	}
}

// sample reads Status. The caller holds mu, which puts the readings in order.
func (p *probe) sample() backend.Status {
	was, now := p.latest, p.session.Status()
	switch {
	case was.State.Over() && now.State != was.State:
		p.note("State went from %v, which is final, to %v", was.State, now.State)
	case was.State != backend.Connecting && now.State == backend.Connecting:
		p.note("State went from %v back to connecting", was.State)
	case now.Deadline.Before(was.Deadline) && (!now.State.Over() || !now.Deadline.IsZero()):
		p.note("Deadline moved back by %v", was.Deadline.Sub(now.Deadline))
	case (now.State == backend.Interrupted || now.State.Over()) && now.Err == nil:
		p.note("Status is %v with no Err", now.State)
	case now.State == backend.Live && now.Timeout != p.timeout:
		p.note("a live session's Timeout is %v, want %v", now.Timeout, p.timeout)
	case now.State == backend.Live && now.Root == "":
		p.note("a live session has no Root")
	}
	p.latest = now
	if now.Deadline.After(p.deadline) {
		p.deadline = now.Deadline
	}
	return now
}

func (p *probe) status() backend.Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sample()
}

func (p *probe) lastAnnounced() backend.Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.announced
}

// certainUntil returns the latest Deadline that the session has ever shown.
func (p *probe) certainUntil() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sample()
	return p.deadline
}

// await waits for changed to announce a state.
func (p *probe) await(state backend.State, limit time.Duration) *probe {
	ok := p.within(limit, func() bool { return p.lastAnnounced().State == state })
	status := p.status()
	p.require(ok, "changed has not announced the state %v after %v; Status is %v (%v)", state, limit, status.State, status.Err)
	return p
}

// requireCertain ends the check if the Deadline is not in the future.
func (p *probe) requireCertain(when string) {
	now := time.Now()
	status := p.status()
	p.require(status.Deadline.After(now), "Deadline is not in the future %s; Status is %v (%v)", when, status.State, status.Err)
}

// close calls Close with a context that lasts for limit.
func (p *probe) close(limit time.Duration) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	p.returnsWithin(limit+p.timeout/4+2*p.slack, "Close", func() {
		err = p.session.Close(ctx)

		p.mu.Lock()
		defer p.mu.Unlock()
		p.closed = true
		if state := p.sample().State; !state.Over() {
			p.note("Status is %v after Close", state)
		} else if !p.announced.State.Over() {
			p.note("Close returned before changed announced the end")
		}
		for _, c := range p.calls {
			if c.Pending() && !excused(c) {
				p.note("Close returned before %s reported", c)
			}
		}
		for _, l := range p.listings {
			if !slices.Equal(l.reported, l.copied) {
				p.note("a queue changed after it was reported, from %v to %v", l.copied, l.reported)
			}
		}
	})
	return err
}
