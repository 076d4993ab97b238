package actor

import (
	"container/list"
	"sync"
	"time"
)

// A delayLine runs functions in the order in which they were added, each no sooner than its delay. With a timer
// for each, a burst of grants would come back as a burst of goroutines.
type delayLine struct {
	mu      sync.Mutex
	waiting list.List // of *delayed
	timer   *time.Timer
	armed   bool // the timer is set, or its function runs
}

type delayed struct {
	due time.Time
	run func()
}

func (d *delayLine) add(delay time.Duration, run func()) (cancel func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	element := d.waiting.PushBack(&delayed{time.Now().Add(delay), run})
	if !d.armed {
		d.timer, d.armed = time.AfterFunc(delay, d.runDue), true
	}
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.waiting.Remove(element)
	}
}

func (d *delayLine) runDue() {
	for run := d.next(); run != nil; run = d.next() {
		run()
	}
}

// next takes a function that is due, or else sets the timer for the first that is not.
func (d *delayLine) next() (run func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	first := d.waiting.Front()
	if first == nil {
		d.armed = false
		return nil
	}
	if left := time.Until(first.Value.(*delayed).due); left > 0 {
		d.timer.Reset(left)
		return nil
	}
	return d.waiting.Remove(first).(*delayed).run
}
