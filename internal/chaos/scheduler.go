package chaos

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"
)

// An Event is one thing that is waiting to happen.
type Event struct {
	// Name orders the events that were posted at one instant.
	Name    string
	Process *Process
	// Outside says that it happens in the network or the store, so that a pause of its process does not hold it back.
	Outside bool
	// Delay is how long it must wait.
	Delay time.Duration
	Run   func()

	posted time.Time
}

// Due returns the earliest time for the event.
func (e *Event) Due() time.Time { return e.posted.Add(e.Delay) }

// A Scheduler holds events back until its driver runs them. It is safe for concurrent use.
type Scheduler struct {
	// Jitter, if set, adds to each event's Delay. It sees the events in a fixed order.
	Jitter func(*Event) time.Duration
	// Posted, if set, gets a value after each Post, unless it is full.
	Posted chan struct{}

	mu     sync.Mutex
	events []*Event
	sorted int // how many of events are in their final order
}

// Post adds an event, and returns it.
func (s *Scheduler) Post(e *Event) *Event {
	s.mu.Lock()
	e.posted = time.Now()
	s.events = append(s.events, e)
	s.mu.Unlock()
	s.Wake()
	return e
}

// Wake tells a driver that sleeps on Posted to look again.
func (s *Scheduler) Wake() {
	select {
	case s.Posted <- struct{}{}:
	default:
	}
}

// Remove forgets an event, and reports whether it was still waiting.
func (s *Scheduler) Remove(e *Event) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.events, e)
	if i < 0 {
		return false
	}
	if s.events = slices.Delete(s.events, i, i+1); i < s.sorted {
		s.sorted--
	}
	return true
}

// Run makes an event happen, unless it has been removed.
func (s *Scheduler) Run(e *Event) {
	if s.Remove(e) {
		e.Run()
	}
}

// Pending returns the events that no pause holds back, oldest first. Goroutines and timers of one instant post in no
// fixed order, so their events are put in order by name. Call it when every other goroutine is blocked.
func (s *Scheduler) Pending() []*Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	fresh := s.events[s.sorted:]
	slices.SortStableFunc(fresh, func(a, b *Event) int {
		return cmp.Or(a.posted.Compare(b.posted), strings.Compare(a.Name, b.Name))
	})
	if s.sorted = len(s.events); s.Jitter != nil {
		for _, e := range fresh {
			e.Delay += s.Jitter(e)
		}
	}
	return slices.DeleteFunc(slices.Clone(s.events), func(e *Event) bool { return !e.Outside && e.Process.Paused() })
}

// Await blocks one of the process's goroutines until an event of this name is run. first runs in that event.
func (p *Process) Await(name string, delay time.Duration, first func()) {
	turn := make(chan struct{})
	p.world.Scheduler.Post(&Event{Name: p.Name + " " + name, Process: p, Delay: delay, Run: func() {
		first()
		close(turn)
	}})
	<-turn
}

// Post adds an event that happens in the process.
func (p *Process) Post(name string, run func()) *Event {
	return p.world.Scheduler.Post(&Event{Name: p.Name + " " + name, Process: p, Run: run})
}
