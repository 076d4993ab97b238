package locktest

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing/synctest"

	"github.com/actorlock/actorlock/lock"
)

// lossLog is a manager's log handler. It is how the story tells a loss from a release.
type lossLog struct{ process *Process }

func (l lossLog) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (l lossLog) WithAttrs([]slog.Attr) slog.Handler               { return l }
func (l lossLog) WithGroup(string) slog.Handler                    { return l }

func (l lossLog) Handle(_ context.Context, record slog.Record) error {
	p := l.process
	for attr := range record.Attrs {
		if record.Message == "lease lost" && attr.Key == "token" {
			p.mu.Lock()
			p.lost = append(p.lost, lock.Token(attr.Value.Int64()))
			p.mu.Unlock()
			p.world.world.Scheduler.Wake()
		}
	}
	return nil
}

// tellLeases adds to the story the leases that have ended since it was last called, and then those that have begun.
// It leaves a paused process alone, since a look at its leases would tell it the time.
func (w *World) tellLeases() {
	if w.judged {
		return
	}
	var begun []string
	for _, p := range w.lives {
		if p.host.Paused() {
			continue
		}
		leases := p.Manager.Snapshot().Leases
		for _, ended := range missing(p.leases, leases) {
			synctest.Wait() // the snapshot itself may have found the loss, and the log is written on a goroutine
			w.world.Story.Tell("%s %s %s", p.Name, p.verbFor(ended), quote(ended.Names))
		}
		for _, lease := range missing(leases, p.leases) {
			begun = append(begun, fmt.Sprintf("%s holds %s (%v, token %d)", p.Name, quote(lease.Names), lease.Mode, lease.Token))
		}
		p.leases = leases
	}
	for _, line := range begun {
		w.world.Story.Tell("%s", line)
	}
}

func (p *Process) verbFor(ended lock.Entry) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if slices.Contains(p.lost, ended.Token) {
		return "loses"
	}
	return "releases"
}

// missing returns the leases that others lacks.
func missing(leases, others []lock.Entry) []lock.Entry {
	return slices.DeleteFunc(slices.Clone(leases), func(lease lock.Entry) bool {
		return slices.ContainsFunc(others, func(other lock.Entry) bool {
			return other.Token == lease.Token && slices.Equal(other.Names, lease.Names)
		})
	})
}

func quote(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = strconv.Quote(name)
	}
	return strings.Join(quoted, " and ")
}

// A wait is one process standing in another's way, or in its own.
type wait struct {
	waiter, holder *Process
	lock           string
}

func (w wait) String() string {
	return fmt.Sprintf("%s waits for %q, which %s holds", w.waiter.Name, w.lock, w.holder.Name)
}

func (w *World) waits() (waits []wait) {
	lives := slices.DeleteFunc(slices.Clone(w.lives), func(p *Process) bool { return p.host.Crashed() })
	for _, waiter := range lives {
		for _, request := range waiter.Manager.Snapshot().Waiters {
			for _, holder := range lives {
				for _, name := range request.Names {
					next := wait{waiter, holder, name}
					holds := slices.ContainsFunc(holder.leases, func(lease lock.Entry) bool { return slices.Contains(lease.Names, name) })
					if holds && !slices.Contains(waits, next) {
						waits = append(waits, next)
					}
				}
			}
		}
	}
	return waits
}

// cycles returns the waits that are left once every holder that waits for nothing has let go.
func cycles(waits []wait) []wait {
	stuck := slices.DeleteFunc(slices.Clone(waits), func(w wait) bool {
		return !slices.ContainsFunc(waits, func(other wait) bool { return other.waiter == w.holder })
	})
	if len(stuck) == len(waits) {
		return stuck
	}
	return cycles(stuck)
}

// checkFinished fails the schedule, at its time limit, if a process has yet to finish.
func (w *World) checkFinished() {
	waits := w.waits()
	i := slices.IndexFunc(w.programs, func(p *program) bool { return p.latest == nil || !p.latest.returned || p.latest.stopped })
	if stuck := cycles(waits); i >= 0 && len(stuck) > 0 {
		var lines []string
		for _, wait := range stuck {
			lines = append(lines, wait.String())
		}
		w.Errorf("deadlock: %s", strings.Join(lines, "; "))
		return
	}
	for _, wait := range waits {
		w.world.Story.Tell("%v", wait)
	}
	switch {
	case i < 0:
	case w.programs[i].latest != nil && w.programs[i].latest.stopped:
		w.Errorf("%s keeps failing: %v", w.programs[i].name, w.programs[i].err)
	default:
		w.Errorf("%s has not returned within the time limit of %v; raise it with WithTimeLimit, or start endless work on a goroutine",
			w.programs[i].name, w.limit)
	}
}
