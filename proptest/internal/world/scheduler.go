package world

import (
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/chaos"
)

// mishaps come in kinds, each repeated for its weight. The fatal one is rare, or few sessions would live long.
var mishaps = [][]chaos.Mishap{
	{chaos.NotSent, chaos.NotSent},
	{chaos.ReplyLost, chaos.ReplyLost, chaos.ReplyLost},
	{chaos.InLimbo, chaos.InLimbo, chaos.InLimbo},
	{chaos.Denied},
}

// A scheduler lets one backend call, reply or actor's message go in each step.
// The methods that a world calls do nothing on a nil scheduler.
type scheduler struct {
	chaos.Scheduler
	world *world
	// choose serves the step under way, and mishaps are what may go wrong in it.
	choose  chooser
	mishaps []chaos.Mishap
	strays  bool
	// spinning says that the managers call on and on with no time passing. Nothing is drained until they are closed.
	spinning bool
}

func (s *scheduler) adopt(w *world) {
	s.world, w.Scheduler = w, &s.Scheduler
	w.Detail = func(format string, args ...any) {
		if w.Tell(format, args...); format == chaos.AppliedLate || format == chaos.SettledLate {
			w.reach(format)
		}
	}
}

func (s *scheduler) connect(m *manager) backend.Backend {
	p := m.process
	store := Wrap(p.Client, func(session backend.Session) backend.Session {
		return &strayStore{Session: session, scheduler: s, strayIn: map[string]bool{}}
	})
	link := p.Link(store, func(connecting bool) chaos.Mishap { return s.nextMishap(m, connecting) })
	return chaos.Opener(func(changed func()) backend.Session {
		if m.openWaits.Swap(false) {
			p.Await("opens a session", 0, func() {
				if s.world.Tell("%s's backend returns from Open", p.Name); m.closed {
					s.world.reach("a manager is closed while it opens a session")
				}
			})
		}
		return panicky{link.Open(changed), s.world, m}
	})
}

func (s *scheduler) nextMishap(m *manager, connecting bool) chaos.Mishap {
	if len(s.mishaps) == 0 || !s.choose.oneIn(8, "mishap") {
		return chaos.NoMishap
	}
	what := pick(s.choose, "which", s.mishaps...)
	if what == chaos.Denied {
		s.world.recorder.harm(m)
	}
	if !connecting {
		s.world.reach("a call " + string(what))
	} else if what == chaos.Denied {
		s.world.reach("a session is refused")
	}
	return what
}

// step lets the event happen that which picks, and reports whether there was one.
func (s *scheduler) step(which func([]*chaos.Event) *chaos.Event) bool {
	ready := filter(s.Pending(), func(e *chaos.Event) bool { return !e.Due().After(time.Now()) })
	if len(ready) == 0 {
		return false
	}
	s.Run(which(ready))
	s.world.settle()
	return true
}

// advance lets up to n events happen: at random, or the newest first, which keeps the oldest waiting for long.
func (s *scheduler) advance(n int) {
	newest := s.choose.oneIn(3, "newest first")
	for range n {
		s.step(func(ready []*chaos.Event) *chaos.Event {
			if newest {
				return ready[len(ready)-1]
			}
			return pick(s.choose, "event", ready...)
		})
	}
}

// drain lets everything happen that can with no time passing, and reports whether anything did.
func (s *scheduler) drain() (busy bool) {
	if s == nil || s.spinning {
		return false
	}
	for range 10_000 {
		if !s.step(func(ready []*chaos.Event) *chaos.Event { return pick(s.choose, "event", ready...) }) {
			return busy
		}
		busy = true
	}
	s.spinning = true
	s.world.fail(oneWakeUp, "the managers never fall silent")
	return true
}

func (s *scheduler) spins() bool { return s != nil && s.spinning }

func (s *scheduler) forgetSpin() {
	if s != nil {
		s.spinning = false
	}
}

func (s *scheduler) stopFaults() {
	if s != nil {
		s.mishaps = nil
	}
}
