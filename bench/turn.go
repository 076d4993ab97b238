package main

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pkg/errors"
)

// A turn is one contender running one workload once.
type turn struct {
	contender contender
	workload  workload
	link      link
	round     int
	timing
}

type timing struct {
	work, warmUp, window time.Duration
	firstLap             int // see plan
}

// suited stretches a turn where the usual one would miss the steady state.
func (t timing) suited(svc service, w workload, c contender) timing {
	if w.locks == manyNames && c.name == lingering {
		t.firstLap = w.locks/(w.sessions*w.workers) + 5 // Every name must have been taken once.
	}
	if w.locks == together {
		t.window *= 4 // A peer's cycle can take a fifth of a second.
	}
	// Our deleting of idle directories must be under way when the window opens, and the window hold its full share.
	if interval := svc.sweepInterval; interval > 0 && (w.fresh || w.locks == manyNames) {
		t.warmUp = max(t.warmUp, 2*interval+interval/2)
		t.window = (t.window + interval - 1).Truncate(interval)
	}
	return t
}

// A result is what one turn measured.
type result struct {
	rate     float64 // cycles a second
	p50, p99 float64 // wait, in milliseconds
	share    float64 // of the least-served worker, where an equal share is 1
	requests float64 // for each cycle
	left     float64 // growth in the server's nodes for each cycle
}

// A reading is the server's counters at a time on the load's clock. Taking it lasted from before to after.
type reading struct {
	counters
	before, after time.Duration
}

var turnsTaken atomic.Int64

// take runs the turn on a root of its own, and leaves the server as it found it.
func (t turn) take(s server) (result, error) {
	p := plan{workload: t.workload, scripts: t.workload.scripts(t.round), work: t.work, firstLap: t.firstLap, addr: t.link.addr, root: fmt.Sprint("/t", turnsTaken.Add(1))}
	var dirs []string
	if t.contender.dirsMade && !p.fresh {
		dirs = p.lockNames()
	}
	if err := s.prepare(p.root, dirs); err != nil {
		return result{}, err
	}
	runtime.GC()
	l, err := t.contender.start(p)
	if err != nil {
		return result{}, err
	}
	first, last, watchErr := t.watch(l, s)
	cycles, stopErr := l.stop()
	if err := cmp.Or(watchErr, stopErr, s.sweep(p.root)); err != nil {
		return result{}, err
	}
	return summarize(cycles, first, last)
}

// watch brackets a window of steady state with two readings. The window opens once every worker has
// been served, so the queues are at their full length. The load stays on after it until every cycle
// begun in it has ended, so no wait is dropped, or shortened by a draining queue.
func (t turn) watch(l load, s server) (first, last reading, err error) {
	warm := time.After(t.warmUp)
	if err = l.lap(); err != nil {
		return first, last, err
	}
	<-warm
	if first, err = read(l, s); err != nil {
		return first, last, err
	}
	time.Sleep(t.window)
	if last, err = read(l, s); err != nil {
		return first, last, err
	}
	return first, last, l.lap()
}

func read(l load, s server) (reading, error) {
	before, beforeErr := l.now()
	counted, err := s.counters()
	after, afterErr := l.now()
	return reading{counted, before, after}, cmp.Or(beforeErr, err, afterErr)
}

// summarize measures the window between two readings, which leaves out what the readings cost the server.
func summarize(workers [][]cycle, first, last reading) (result, error) {
	from, to := first.after, last.before
	countedFrom, countedTo := (first.before+first.after)/2, (last.before+last.after)/2
	var (
		waits          []float64
		served, all    = make([]float64, len(workers)), 0.0
		ended, counted float64
	)
	for worker, cycles := range workers {
		for _, c := range cycles {
			if from <= c.asked && c.asked < to {
				waits = append(waits, milliseconds(c.granted-c.asked))
			}
			if from <= c.released && c.released < to {
				ended++
			}
			if countedFrom <= c.released && c.released < countedTo {
				counted++
			}
			// A cycle counts by the part of it that is in the window. In whole cycles, a fair but slow
			// client would seem to serve some workers twice as well as others.
			if overlap := min(c.released, to) - max(c.asked, from); overlap > 0 {
				served[worker] += float64(overlap) / float64(c.released-c.asked)
			}
		}
		all += served[worker]
	}
	if ended == 0 || len(waits) == 0 {
		return result{}, errEmptyWindow
	}
	return result{
		rate:     ended / (to - from).Seconds(),
		p50:      quantile(waits, 0.5),
		p99:      quantile(waits, 0.99),
		share:    slices.Min(served) * float64(len(workers)) / all,
		requests: (last.requests - first.requests) / counted,
		left:     (last.nodes - first.nodes) / counted,
	}, nil
}

var errEmptyWindow = errors.New("no cycle fell in the window: raise -duration")
