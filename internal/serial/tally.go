package serial

import (
	"context"
	"sync"
)

// A Tally counts unfinished work. Unlike a WaitGroup, it may be added to at any time, and a wait for it can end
// with a context. It is ready to use as its zero value.
type Tally struct {
	mu    sync.Mutex
	count int
	zero  chan struct{} // made by Wait
}

// Add changes the count, and returns the new one.
func (t *Tally) Add(delta int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.count += delta; t.count == 0 && t.zero != nil {
		close(t.zero)
		t.zero = nil
	}
	return t.count
}

// Wait reports whether the count reached 0 while ctx lasted.
func (t *Tally) Wait(ctx context.Context) bool {
	t.mu.Lock()
	if t.count > 0 && t.zero == nil {
		t.zero = make(chan struct{})
	}
	zero := t.zero
	t.mu.Unlock()
	return zero == nil || Await(ctx, zero)
}

// Await waits for done while ctx lasts, and reports whether it came. If both are over, done wins.
func Await(ctx context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-ctx.Done():
	}
	select {
	case <-done:
		return true
	default:
		return false
	}
}
