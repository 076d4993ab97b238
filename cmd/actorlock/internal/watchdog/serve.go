//go:build unix

package watchdog

import (
	"cmp"
	"encoding/gob"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/pkg/errors"
)

const (
	// lingering is how long what the command leaves behind may run before SIGTERM, and again before SIGKILL.
	// It lets a tee copy the last of the output.
	lingering = time.Second
	// limitGrace is how long a command that has reached its limit has between SIGTERM and SIGKILL.
	limitGrace = 5 * time.Second
	// never is later than any clock will read, and leaves room to add to.
	never time.Duration = 1 << 61
	// recheck is how often to look for a change that sends no signal.
	recheck = 10 * time.Millisecond
)

// ServeIfAsked turns this process into the watchdog if Start started it, and then never returns.
func ServeIfAsked() {
	if len(os.Args) != 2 || os.Args[0] != processName {
		return
	}
	fd, err := strconv.Atoi(os.Args[1])
	if err != nil {
		return
	}
	syscall.CloseOnExec(fd)
	link := os.NewFile(uintptr(fd), "holder")
	// Linux takes the thread that forks for the parent whose death kills the command.
	runtime.LockOSThread()
	adoptOrphans()
	// A service manager may signal every process at once. The command's own copy is enough.
	catch(make(chan os.Signal, 1), slices.Concat(endingSignals, otherSignals))

	g := &guard{orders: receive[order](link), reports: gob.NewEncoder(link), changes: make(chan os.Signal, 1)}
	signal.Notify(g.changes, syscall.SIGCHLD)
	if first := <-g.orders; first.Job != nil {
		g.run(first)
		g.report(report{Ended: true, Outcome: g.outcome})
	}
	os.Exit(0)
}

// A guard is the watchdog's state.
type guard struct {
	orders   <-chan order
	reports  *gob.Encoder
	changes  chan os.Signal
	notes    []string
	terminal *terminal
	command  family

	termAt, killAt time.Duration
	limitAt        time.Duration
	exitedAt       time.Duration // 0 while the command's first process runs
	terminated     bool          // SIGTERM has been sent
	wantsTerminal  bool
	forwardedInt   bool
	outcome        Outcome
}

func (g *guard) run(first order) {
	g.obey(first)
	if now() >= g.termAt {
		g.outcome.Stopped = true
		return
	}
	g.limitAt = now() + min(cmp.Or(first.Job.Limit, never), never)
	g.terminal = openTerminal(first.HolderGroup)
	defer func() { g.terminal.reclaim(g.outcome.Stopped || g.outcome.Overran || g.outcome.Signal != 0) }()
	if err := g.start(first.Job); err != nil {
		g.outcome.StartError = syscall.EINVAL
		errors.As(err, &g.outcome.StartError)
		return
	}
	for g.command.reap(g.changed) {
		if g.wantsTerminal && g.terminal.lend(g.command.group) {
			g.wantsTerminal = false
			g.command.signalGroup(syscall.SIGCONT)
		}
		select {
		case <-time.After(g.enforce()):
		case <-g.changes:
		case o, open := <-g.orders:
			if !open {
				g.orders = nil
			}
			g.obey(o)
		}
	}
}

func (g *guard) start(job *Job) error {
	attributes := commandAttributes()
	g.terminal.lendAtStart(attributes)
	cmd := &exec.Cmd{
		Path: job.Path, Args: job.Args, Env: append(os.Environ(), job.Env...),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, SysProcAttr: attributes,
	}
	err := cmd.Start()
	// Moving the terminal from the background needs this. Any earlier, and the command would inherit it.
	signal.Ignore(syscall.SIGTTOU)
	if err == nil {
		g.command.group = cmd.Process.Pid
		g.report(report{Group: g.command.group})
	}
	return err
}

// enforce sends the signal that is due, and returns how long to wait for the next.
func (g *guard) enforce() time.Duration {
	t, termAt, killAt := now(), min(g.termAt, g.limitAt), min(g.killAt, g.limitAt+limitGrace)
	if g.exitedAt == 0 {
		if t < termAt {
			return termAt - t
		}
		g.outcome.Stopped, g.outcome.Overran = t >= g.termAt, t >= g.limitAt
	}
	switch {
	case t >= killAt:
		if !g.command.signalAll(syscall.SIGKILL) {
			g.note("waiting for a process that this user may not kill")
		}
	case t >= termAt && !g.terminated:
		g.terminated = true
		g.command.signalAll(syscall.SIGTERM)
		g.command.signalAll(syscall.SIGCONT)
	}
	return recheck
}

func (g *guard) obey(o order) {
	if g.outcome.Stopped || g.exitedAt != 0 {
		// The end has begun, and a lease that recovers does not put it off.
		o.TermAt, o.KillAt = min(o.TermAt, g.termAt), min(o.KillAt, g.killAt)
	}
	g.termAt, g.killAt = o.TermAt, o.KillAt

	switch o.Signal {
	case 0:
	case syscall.SIGTSTP:
		g.refuseSuspension(g.terminal.holder)
	case syscall.SIGTTIN:
		g.terminal.giveBack(g.command.group)
	default:
		g.forwardedInt = g.forwardedInt || o.Signal == syscall.SIGINT
		g.command.signalGroup(o.Signal)
		if slices.Contains(endingSignals, os.Signal(o.Signal)) {
			g.command.signalGroup(syscall.SIGCONT) // or a stopped command would never act on it
		}
	}
}

// changed notes that the command's first process has stopped or ended.
func (g *guard) changed(status syscall.WaitStatus) {
	switch stop := status.StopSignal(); {
	case status.Exited(), status.Signaled():
		g.exitedAt = now()
		g.termAt, g.killAt = min(g.termAt, g.exitedAt+lingering), min(g.killAt, g.exitedAt+2*lingering)
		if g.outcome.Status = status.ExitStatus(); status.Signaled() {
			g.outcome.Signal = status.Signal()
			g.outcome.Interrupted = status.Signal() == syscall.SIGINT && !g.forwardedInt && g.terminal.isWith(g.command.group)
		}
	case stop == syscall.SIGTTIN, stop == syscall.SIGTTOU:
		g.wantsTerminal = true
		if !g.terminal.isWith(g.terminal.holder) {
			g.note("the command holds the lock and waits for the terminal: bring it to the foreground")
		}
	case stop == syscall.SIGTSTP, g.terminal.isWith(g.command.group):
		g.refuseSuspension(g.command.group)
	}
}

// refuseSuspension undoes Ctrl-Z. The shell takes over only when the holder stops too, and that would lose the lock.
func (g *guard) refuseSuspension(group int) {
	_ = syscall.Kill(-group, syscall.SIGCONT)
	g.note("a command cannot be suspended while it holds a lock")
}

// note makes each remark once, so that the reports never fill the link to a holder that is stopped.
func (g *guard) note(text string) {
	if !slices.Contains(g.notes, text) {
		g.notes = append(g.notes, text)
		g.report(report{Note: text})
	}
}

func (g *guard) report(r report) {
	_ = g.reports.Encode(r) // The end of the orders shows that the holder has gone.
}
