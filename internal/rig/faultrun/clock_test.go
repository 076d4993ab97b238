//go:build linux

package faultrun

import (
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/actorlock/actorlock/internal/rig/faultrun/history"
	"github.com/actorlock/actorlock/lock"
)

// Go's monotonic readings are CLOCK_MONOTONIC less an offset of each process's own. One pair of
// readings, the closest of many, ties the two together to well under a microsecond.
var epoch, epochOnSystemClock = func() (epoch time.Time, system history.Time) {
	closest := time.Duration(math.MaxInt64)
	for range 1000 {
		var reading unix.Timespec
		before := time.Now()
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &reading) // It fails only for an unknown clock.
		if gap := time.Since(before); gap < closest {
			closest, epoch, system = gap, before.Add(gap/2), history.Time(reading.Nano())
		}
	}
	return epoch, system
}()

func systemTime(t time.Time) history.Time { return epochOnSystemClock + t.Sub(epoch) }

func now() history.Time { return systemTime(time.Now()) }

// describe starts the record of a lease that has just been granted.
func describe(name string, lease *lock.Lease) history.Lease {
	record := history.Lease{Granted: now(), Lock: name, Token: int64(lease.Token())}
	_ = observe(lease, &record)
	return record
}

// observe adds to a record what its lease vouches for now, and returns the lease's error. A lease that
// reports no error vouches for the moment before it was asked, whatever its deadline says.
func observe(lease *lock.Lease, record *history.Lease) error {
	asked, deadline := now(), lease.Deadline()
	err := lease.Err()
	if err == nil {
		record.Seen, record.Certain = asked, max(record.Certain, asked, systemTime(deadline))
	}
	return err
}
