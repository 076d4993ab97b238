//go:build linux

package faultrun

import (
	"context"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/rig/faultrun/history"
	"github.com/actorlock/actorlock/lock"
)

const pausedLock = "paused"

func testPausedHolder(t *testing.T, c cluster) {
	// The sleeper starts behind a holder, so that both its requests are in before either is granted.
	rival := c.manager(t, c.Addrs(), longTimeout)
	gate := granted(t, request(t, rival, pausedLock))
	sleeper := startProcess(t, clientSpec{Role: "sleeper", Service: c.service, Servers: c.Addrs()})
	awaitTickets(t, rival, pausedLock, 2)
	gate.release(t)
	hear[history.Lease](t, sleeper)

	successor := granted(t, request(t, rival, pausedLock))
	sleeper.signal(t, syscall.SIGCONT)
	paused := hear[history.Lease](t, sleeper)

	awaitTickets(t, rival, pausedLock, 2)
	successor.release(t)
	waiter := hear[history.Lease](t, sleeper)
	// A grant on the old ticket would come before the successor's end, or have a smaller token.
	wantSuccession(t, gate.record, paused, successor.record, waiter)
	sleeper.finish(t)
}

// runSleeper holds a lock through a pause, with a second request waiting on the same ticket.
func runSleeper(spec clientSpec) error {
	runtime.GOMAXPROCS(1)
	ctx := context.Background()
	m, err := newManager(spec.Service, spec.Servers, shortTimeout, lock.WithFairnessWindow(time.Minute))
	if err != nil {
		return err
	}
	outcomes := make(chan outcome)
	for range 2 {
		go func() { outcomes <- acquire(ctx, m, pausedLock) }()
	}
	held := <-outcomes
	if err := held.tell(); err != nil {
		return err
	}

	// Stopped while it has the only processor, this goroutine asks before any timer or reply can report the loss.
	runtime.LockOSThread()
	if err := syscall.Tgkill(syscall.Getpid(), syscall.Gettid(), syscall.SIGSTOP); err != nil {
		return errors.Wrap(err, "stop")
	}
	if err := observe(held.lease, &held.record); !errors.Is(err, lock.ErrLost) {
		return errors.Errorf("the first Err after the pause is %v", err)
	}
	if err := held.lease.Release(ctx); !errors.Is(err, lock.ErrLost) {
		return errors.Errorf("Release after the pause returned %v", err)
	}
	if err := held.tell(); err != nil {
		return err
	}
	if err := (<-outcomes).tell(); err != nil {
		return err
	}
	awaitCue()
	return m.Close(ctx)
}

func (o outcome) tell() error {
	if o.err != nil {
		return o.err
	}
	return say(o.record)
}
