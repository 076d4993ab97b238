package faultproxy

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// An alarm sleeps on a timerfd. On Linux the runtime's timers fire up to a millisecond late, which
// would double a short delay.
type alarm struct {
	fd   int
	file *os.File
}

// preciseStretch is the last part of a sleep, which a context cannot interrupt.
const preciseStretch = 5 * time.Millisecond

func (a *alarm) sleepUntil(ctx context.Context, due time.Time) {
	sleepCoarsely(ctx, time.Until(due)-preciseStretch)
	if left := time.Until(due); left > 0 && ctx.Err() == nil && a.sleep(left) != nil {
		sleepCoarsely(ctx, time.Until(due))
	}
}

func (a *alarm) sleep(d time.Duration) error {
	if a.file == nil {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			return err
		}
		a.fd, a.file = fd, os.NewFile(uintptr(fd), "timerfd")
	}
	if err := unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		return err
	}
	var expirations [8]byte
	_, err := a.file.Read(expirations[:])
	return err
}

func (a *alarm) close() {
	if a.file != nil {
		_ = a.file.Close()
	}
}
