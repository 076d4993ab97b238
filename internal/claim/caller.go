package claim

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
)

// Run runs f as code that one Enter cannot Leave before. So Close, if f calls it, does not wait for that Enter.
//
//go:noinline
func (b *Book) Run(f func()) {
	f()
	runtime.KeepAlive(b) // a stack trace shows only the arguments that are still needed
}

// Enclosing counts the calls of Run that the calling goroutine is in. Go keeps no state for a goroutine but its stack,
// and an actor has no context to carry any. Reading the stack here also leaves each message with nothing to record.
func (b *Book) Enclosing() int {
	return bytes.Count(debug.Stack(), fmt.Appendf(nil, "(*Book).Run(%p", b))
}

// awaitRunning waits, while ctx lasts, for every Leave that does not itself wait for the caller. Nor do two such
// callers wait for each other.
func (b *Book) awaitRunning(ctx context.Context) bool {
	own := b.Enclosing()
	if own == 0 {
		return b.running.Wait(ctx)
	}
	for range own {
		b.notClosing.Add(-1)
	}
	defer b.notClosing.Add(own)
	return b.notClosing.Wait(ctx)
}
