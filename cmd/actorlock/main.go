// Actorlock runs a command under a distributed lock, lists locks, and breaks them. See docs/command.md.
package main

import (
	"context"
	"os"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/lock"
)

// The first five are in the range of sysexits.h, which few commands use. The rest are timeout(1)'s and the shell's.
const (
	exitUsage       = 64
	exitUnavailable = 69
	exitFailure     = 70
	exitBusy        = 75
	exitLost        = 76
	exitOverran     = 124
	exitCannotRun   = 126
	exitNotFound    = 127
	exitSignal      = 128
)

func main() {
	serveIfWatchdog()
	line, err := parse(os.Args[1:], os.Stdout)
	if err == nil && line.action != nil {
		err = line.action(line)
	}
	if err != nil {
		if text := err.Error(); text != "" {
			say("%s", text)
		}
		os.Exit(statusOf(err))
	}
}

// An exitError chooses the exit status. With no cause, nothing is printed.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string {
	if e.cause == nil {
		return ""
	}
	return e.cause.Error()
}

func usageError(format string, args ...any) error {
	return exitError{exitUsage, errors.Errorf(format, args...)}
}

func statusOf(err error) int {
	var exit exitError
	switch {
	case errors.As(err, &exit):
		return exit.status
	case errors.Is(err, lock.ErrInvalidName):
		return exitUsage
	case errors.Is(err, lock.ErrLost):
		return exitLost
	case errors.Is(err, lock.ErrUnavailable), errors.Is(err, context.DeadlineExceeded):
		return exitUnavailable
	}
	return exitFailure
}
