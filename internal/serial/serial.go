// Package serial runs work in order, one piece at a time, with no goroutine of its own while there is none.
package serial

import "sync"

// budget is how many items one goroutine handles before another takes over. Whoever pushed first may hold the
// very lock that the others are asking for, so it must get back to its own work.
const budget = 32

// Queue is ready to use as its zero value. It is safe for concurrent use.
type Queue[T any] struct {
	mu       sync.Mutex
	first    T // apart from the rest, so that a lone item costs no allocation
	rest     []T
	hasFirst bool
	running  bool
}

// Push adds an item. If it returns true nobody is running the queue, and the caller must call Run.
func (q *Queue[T]) Push(item T) (mustRun bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.hasFirst || len(q.rest) > 0 {
		q.rest = append(q.rest, item)
	} else {
		q.first, q.hasFirst = item, true
	}
	mustRun, q.running = !q.running, true
	return mustRun
}

// Run handles items until none is left. handle may push more. If there are many, or handle ends its
// goroutine, a new goroutine carries on.
func (q *Queue[T]) Run(handle func(T)) {
	more := true
	defer func() {
		if more {
			go q.Run(handle)
		}
	}()
	for range budget {
		var item T
		if item, more = q.next(); !more {
			return
		}
		handle(item)
	}
}

func (q *Queue[T]) next() (item T, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.hasFirst:
		item, q.first, q.hasFirst = q.first, item, false
	case len(q.rest) > 0:
		item, q.rest[0] = q.rest[0], item
		q.rest = q.rest[1:]
	default:
		q.rest, q.running = nil, false
		return item, false
	}
	return item, true
}
