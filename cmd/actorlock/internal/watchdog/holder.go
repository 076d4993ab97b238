//go:build unix

package watchdog

import (
	"context"
	"encoding/gob"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/pkg/errors"
	"golang.org/x/sys/unix"
)

// The margins are fractions of the lead: the furthest that the deadline has been ahead, which is most of the session
// timeout. An outage of a third of that timeout leaves over a fifth of it, so it stays clear of SIGTERM.
const (
	termFraction = 8
	killFraction = 24
	// leastLead keeps the margins wide enough for a process to be scheduled.
	leastLead = 600 * time.Millisecond
	// polls is the least number of times that the lease is read in one lead.
	polls = 64
	// longestPoll is how much of a broken lease's grace may go unused, since that is counted from the reading before.
	longestPoll = 100 * time.Millisecond
)

// A Lease says for how long a command may run.
type Lease interface {
	// Deadline moves forward, and is zero once the lease has ended.
	Deadline() time.Time
	// Context ends with the lease.
	Context() context.Context
	// Grace is for how long a lease that has ended keeps its lock, deadline permitting.
	Grace() time.Duration
}

// A Watchdog is the holder's end of a watchdog process. It runs one job.
type Watchdog struct {
	process *exec.Cmd
	link    *os.File
	orders  *gob.Encoder
	signals chan os.Signal
	lead    time.Duration
	// validAt is when the lease was last seen to be valid, and killAt is what was ordered then.
	validAt, killAt time.Duration
}

// Start starts a watchdog, and begins to catch the signals that would end this process.
// The program must call ServeIfAsked first thing in main.
func Start() (*Watchdog, error) {
	self, err := executable()
	if err != nil {
		return nil, errors.Wrap(err, "start the watchdog")
	}
	// The far end is inherited under its own number: ExtraFiles would replace a descriptor 3 that is meant for the command.
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, errors.Wrap(err, "start the watchdog")
	}
	defer syscall.Close(ends[1])
	syscall.CloseOnExec(ends[0])
	w := &Watchdog{link: os.NewFile(uintptr(ends[0]), "watchdog"), signals: make(chan os.Signal, 16), lead: leastLead}
	w.orders = gob.NewEncoder(w.link)
	w.process = &exec.Cmd{
		Path: self, Args: []string{processName, strconv.Itoa(ends[1])},
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	adoptOrphans()
	if err := w.process.Start(); err != nil {
		w.link.Close()
		return nil, errors.Wrap(err, "start the watchdog")
	}
	catch(w.signals, endingSignals)
	// This process must be able to print while the command has the terminal, and to survive a closed pipe.
	signal.Ignore(syscall.SIGTTOU, syscall.SIGPIPE)
	return w, nil
}

// UntilSignal runs wait, with a context that ends if a signal asks this process to end. It returns that signal, or 0.
func (w *Watchdog) UntilSignal(wait func(context.Context)) syscall.Signal {
	ctx, cancel := context.WithCancel(context.Background())
	caught := make(chan syscall.Signal)
	go func() {
		defer close(caught)
		for ctx.Err() == nil {
			select {
			case s := <-w.signals:
				if slices.Contains(endingSignals, s) {
					cancel()
					caught <- s.(syscall.Signal)
				}
			case <-ctx.Done():
			}
		}
	}()
	wait(ctx)
	cancel()
	return <-caught
}

// Run runs a job while the lease lasts, and forwards signals to it. It returns once no process of the job is left.
// note gets remarks for the user.
func (w *Watchdog) Run(job Job, lease Lease, note func(string)) (Outcome, error) {
	catch(w.signals, otherSignals)
	holderGroup, _ := unix.Getpgid(0)
	w.send(order{Job: &job, HolderGroup: holderGroup}, lease)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	cancelled := make(chan bool, 1)
	go func() { cancelled <- w.feed(ctx, lease) }()

	var command family
	for r := range receive[report](w.link) {
		switch {
		case r.Ended:
			cancel()
			r.Outcome.Cancelled = <-cancelled || r.Outcome.Interrupted
			return r.Outcome, nil
		case r.Group != 0:
			command.group = r.Group
		default:
			go note(r.Note) // A blocked terminal must not hide the watchdog's death.
		}
	}
	command.kill()
	return Outcome{}, errors.New("the command cannot go on, because its watchdog died")
}

// feed sends orders until ctx ends, and reports whether one of them had an ending signal.
func (w *Watchdog) feed(ctx context.Context, lease Lease) (cancelled bool) {
	for lost := lease.Context().Done(); ; {
		var next order
		select {
		case <-ctx.Done():
			return cancelled
		case <-lost:
			lost = nil
		case s := <-w.signals:
			next.Signal = s.(syscall.Signal)
			cancelled = cancelled || slices.Contains(endingSignals, s)
		case <-time.After(min(w.lead/polls, longestPoll)):
		}
		w.send(next, lease)
	}
}

// send adds the lease's deadline to an order. A failure means that the watchdog has gone, which Run sees for itself.
func (w *Watchdog) send(o order, lease Lease) {
	// With the clocks and the lease read in this order, a pause between them makes every time early.
	start := now()
	if deadline := lease.Deadline(); !deadline.IsZero() {
		left := time.Until(deadline)
		w.lead = max(w.lead, left)
		o.TermAt, o.KillAt = start+left-w.lead/termFraction, start+left-w.lead/killFraction
		w.validAt, w.killAt = start, o.KillAt
	} else {
		// SIGTERM is due now. The last third of the grace is the margin for the processes to die in.
		o.KillAt = min(w.killAt, w.validAt+lease.Grace()*2/3)
	}
	_ = w.process.Process.Signal(syscall.SIGCONT) // A stopped watchdog would guard nothing.
	_ = w.orders.Encode(o)
}

// Close ends the watchdog. Call it before Run or after, not during.
func (w *Watchdog) Close() {
	_ = w.process.Process.Kill()
	_ = w.process.Wait()
	w.link.Close()
}
