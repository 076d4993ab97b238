package session

import (
	"time"

	"golang.org/x/sys/unix"
)

// askKernel reads the clock that runs during a suspension first, so a delay between the two can only lower the result.
// The greatest of a few tries has the least of that.
func askKernel() (suspended time.Duration) {
	for range 3 {
		var boot, awake unix.Timespec
		// Both clocks exist in every kernel that Go supports.
		_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &boot)
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &awake)
		suspended = max(suspended, time.Duration(boot.Nano()-awake.Nano()))
	}
	return suspended
}
