//go:build unix

package main

import (
	"cmp"
	"context"
	"io/fs"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/cmd/actorlock/internal/watchdog"
	"github.com/actorlock/actorlock/internal/claim"
	"github.com/actorlock/actorlock/lock"
)

func serveIfWatchdog() { watchdog.ServeIfAsked() }

func run(line *commandLine) error {
	var outcome watchdog.Outcome
	err := withStore(line.url, func(s store) (err error) {
		outcome, err = runLocked(s, line)
		return err
	})
	switch {
	case err != nil:
		return err
	case outcome.Signal != 0:
		outcome.PassOnInterrupt()
		return exitError{status: exitSignal + int(outcome.Signal)}
	}
	return exitError{status: outcome.Status}
}

func runLocked(s store, line *commandLine) (outcome watchdog.Outcome, err error) {
	path, err := exec.LookPath(line.command[0])
	// A shell obeys a PATH that has "." in it, and so does this.
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return outcome, cannotRun(line.command[0], errors.Unwrap(err))
	}
	dog, err := watchdog.Start()
	if err != nil {
		return outcome, err
	}
	defer dog.Close()

	var lease *lock.Lease
	if outcome.Signal = dog.UntilSignal(func(ctx context.Context) { lease, err = acquire(ctx, s, line) }); outcome.Signal != 0 {
		return outcome, nil // Closing the manager frees a lock that was granted just then.
	}
	if err != nil {
		return outcome, err
	}
	return supervise(dog, path, lease, line)
}

// supervise runs the command, and gives the lock up.
func supervise(dog *watchdog.Watchdog, path string, lease *lock.Lease, line *commandLine) (watchdog.Outcome, error) {
	holdUntil := time.Now().Add(line.minHold)
	job := watchdog.Job{Path: path, Args: line.command, Env: environment(line.name, lease), Limit: line.maxHold}
	outcome, err := dog.Run(job, guardedLease{lease}, func(note string) { say("%s", note) })
	if err != nil || failureOf(outcome, lease.Err(), line) != nil || outcome.Cancelled || time.Now().After(holdUntil) {
		return outcome, cmp.Or(err, failureOf(outcome, release(lease), line))
	}
	// The command's status stands whatever ends the hold, but Ctrl-C must also end the script that called us.
	if dog.UntilSignal(func(ctx context.Context) { hold(ctx, lease, holdUntil) }) == syscall.SIGINT {
		outcome.Signal = syscall.SIGINT
	}
	if lost := release(lease); lost != nil {
		say("the command had finished, but --min-hold was cut short: %v", lost)
	}
	return outcome, nil
}

// guardedLease is a lease as the watchdog sees it.
type guardedLease struct{ *lock.Lease }

func (l guardedLease) Grace() time.Duration {
	if errors.Is(l.Err(), claim.ErrBroken) {
		return claim.BreakGrace
	}
	return 0
}

// failureOf says why a command's own status does not count, given the lease's error just after the command ended.
func failureOf(outcome watchdog.Outcome, lost error, line *commandLine) error {
	switch {
	case outcome.StartError != 0:
		return cannotRun(line.command[0], outcome.StartError)
	case outcome.Stopped && lost == nil:
		return exitError{exitLost, errors.Errorf("the command was stopped: the backend did not confirm lock %q in time", line.name)}
	case outcome.Stopped:
		return errors.WithMessage(lost, "the command was stopped")
	case lost != nil:
		return errors.WithMessage(lost, "the command may have run without the lock")
	case outcome.Overran:
		return exitError{exitOverran, errors.Errorf("the command was stopped: it ran for the %v that --max-hold allows", line.maxHold)}
	}
	return nil
}

func hold(ctx context.Context, lease *lock.Lease, until time.Time) {
	select {
	case <-ctx.Done():
	case <-time.After(time.Until(until)):
	case <-lease.Context().Done():
	}
}

func cannotRun(command string, cause error) error {
	status := exitCannotRun
	switch {
	case errors.Is(cause, exec.ErrNotFound), errors.Is(cause, fs.ErrNotExist):
		if status = exitNotFound; strings.ContainsAny(command, " =") {
			cause = errors.New("there is no such program; for a line that a shell must read, use -c")
		}
	case errors.Is(cause, syscall.ENOEXEC):
		cause = errors.New("it is not a program for this machine, or is a script with no #! line")
	}
	return exitError{status, errors.WithMessagef(cause, "cannot run %q", command)}
}

// release gives the lock up, and returns an error only if it had been lost.
func release(lease *lock.Lease) error {
	ctx, cancel := context.WithTimeout(context.Background(), briefTimeout)
	defer cancel()
	err := lease.Release(ctx)
	if err == nil || errors.Is(err, lock.ErrLost) {
		return err
	}
	say("%v; the lock passes on when the session times out", err)
	return nil
}
