package session

import (
	"sync/atomic"
	"time"
)

// minSuspension is above the error of reading two clocks in turn, and far below a deadline's margin.
const minSuspension = 20 * time.Millisecond

var (
	epoch       = time.Now()
	lastReading atomic.Pointer[reading]
)

type reading struct{ wallAhead, suspended time.Duration }

// timeSuspended returns for how long this machine has been suspended in all.
//
// Asking the kernel would cost every check of a lease a system call. But a suspension also moves the wall clock away
// from the monotonic one, which now shows for nothing, so the kernel is asked only after that.
func timeSuspended(now time.Time) time.Duration {
	wallAhead := now.Round(0).Sub(epoch.Round(0)) - now.Sub(epoch)
	last := lastReading.Load()
	if last == nil || (wallAhead-last.wallAhead).Abs() > minSuspension/2 {
		last = &reading{wallAhead, askKernel()}
		lastReading.Store(last)
	}
	return last.suspended
}
