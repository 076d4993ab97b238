//go:build unix

package watchdog

import (
	"encoding/gob"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// processName marks the watchdog. It differs from the holder's, so that killing that by name spares the watchdog.
const processName = "lock-watchdog"

// A Job is a command to run.
type Job struct {
	Path string
	Args []string
	// Env is added to the environment.
	Env []string
	// Limit is how long the command may run, or 0 for no limit.
	Limit time.Duration
}

// An Outcome says how a job ended. No process of it is left.
type Outcome struct {
	// Status is the command's exit status, unless Signal ended it.
	Status int
	Signal syscall.Signal
	// StartError is why the command could not be started.
	StartError syscall.Errno
	// Stopped says that the command was cut short because the lease was lost, or nearly.
	Stopped bool
	// Overran says that the command was cut short by its Limit.
	Overran bool
	// Cancelled says that Ctrl-C, or a signal to the holder, asked for the end.
	Cancelled bool
	// Interrupted says that the command had the terminal, and died of a SIGINT that the holder never saw.
	Interrupted bool
}

// An order goes from the holder to the watchdog. The zero order, like the holder's death, means: kill now.
type order struct {
	// Job and HolderGroup are in the first order only.
	Job         *Job
	HolderGroup int
	// TermAt and KillAt are on the clock of now.
	TermAt, KillAt time.Duration
	// Signal is one that the holder received.
	Signal syscall.Signal
}

// A report goes from the watchdog to the holder. The watchdog prints nothing itself, since a write could block it.
type report struct {
	Group   int
	Note    string
	Ended   bool
	Outcome Outcome
}

// now reads a monotonic clock that both processes share, so that an order that is delayed gains no time.
func now() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t) // It fails only for a clock that does not exist.
	return time.Duration(t.Nano())
}

// receive delivers the messages on a link, and closes the channel when the other process has gone.
func receive[M order | report](link *os.File) <-chan M {
	messages := make(chan M)
	go func() {
		defer close(messages)
		for decoder := gob.NewDecoder(link); ; {
			var message M
			if decoder.Decode(&message) != nil {
				return
			}
			messages <- message
		}
	}()
	return messages
}

var (
	endingSignals = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM}
	otherSignals  = []os.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGWINCH, syscall.SIGTSTP, syscall.SIGTTIN}
)

// catch leaves alone the signals that are ignored, as under nohup, so that the command inherits that.
func catch(to chan<- os.Signal, signals []os.Signal) {
	for _, s := range signals {
		if !signal.Ignored(s) {
			signal.Notify(to, s)
		}
	}
}
