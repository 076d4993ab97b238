package locktest

import (
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/actorlock/actorlock/internal/chaos"
)

// A Fault is a kind of thing that can go wrong. Those that last do so for up to 1.1 session timeouts.
type Fault string

const (
	// Pause stops a process, as a long garbage collection or a migrating machine does. The lock may pass on meanwhile.
	Pause Fault = "pause"
	// Expiry makes the server end a process's session now. Its leases are lost just before its locks pass on.
	Expiry Fault = "expiry"
	// Partition cuts a process off from the server. Its leases are lost well before its locks pass on.
	Partition Fault = "partition"
	// Crash stops a process for good, and starts it again later with a new manager.
	Crash Fault = "crash"
	// DeletedTicket takes a lock from its holder, or a place from a waiter, with no warning.
	DeletedTicket Fault = "deleted ticket"
	// LostReply makes a process's next call to the server fail, though it may take effect.
	LostReply Fault = "lost reply"
	// SlowReplies delays what a process hears from the server, by up to a quarter of the session timeout.
	SlowReplies Fault = "slow replies"
)

var everyFault = []Fault{Pause, Expiry, Partition, Crash, DeletedTicket, LostReply, SlowReplies}

const maxFaults = 10

// A schedule decides a whole run.
type schedule struct {
	timing  uint16
	strikes []strike
}

// GoString keeps rapid's log short. The story tells more than the numbers would.
func (s schedule) GoString() string {
	return fmt.Sprint("timing ", s.timing)
}

// moments counts events. Faults are placed by that and not by time, so they fall among the work however long it takes.
type moments struct {
	all       int
	underLock int // those that ended with some lease held
}

// A strike is one fault in a schedule.
type strike struct {
	fault Fault
	// The strike comes once both counts have been reached.
	at moments
	// victim counts from the processes that hold a lock, and variant from the worst form of the fault.
	victim, variant int
}

// schedulesFor generates schedules for processes that take the usual moments when nothing goes wrong.
// Each strike comes from one number, which spreads the strikes evenly and leaves rapid little to shrink.
func (s settings) schedulesFor(usual moments) *rapid.Generator[schedule] {
	numbers := rapid.SliceOfN(rapid.Uint16(), 0, maxFaults/2*min(1, len(s.faults)))
	return rapid.Custom(func(t *rapid.T) schedule {
		plan := schedule{timing: rapid.Uint16().Draw(t, "timing")}
		// One slice would be empty too often.
		for _, number := range slices.Concat(numbers.Draw(t, "faults"), numbers.Draw(t, "more faults")) {
			random := rand.New(rand.NewPCG(uint64(plan.timing), uint64(number)))
			halfZero := func(n int) int { return max(0, random.IntN(2*n)-n) }
			at := moments{all: random.IntN(2*usual.all + 1)}
			if random.IntN(4) > 0 && usual.underLock > 0 {
				at = moments{underLock: 1 + random.IntN(usual.underLock)}
			}
			plan.strikes = append(plan.strikes, strike{
				fault:   s.faults[random.IntN(len(s.faults))],
				at:      at,
				victim:  halfZero(8),
				variant: halfZero(len(chaos.Spans(s.timeout))),
			})
		}
		return plan
	})
}

// simplify looks for a failure with one of a few faults alone, at some other moment. rapid cannot take away a fault
// that matters only because it shifts the moment of the next.
func (s *stage) simplify(plan schedule, result outcome) outcome {
	const few, mostMoments = 3, 40
	if result.failure == "" || len(plan.strikes) < 2 || len(plan.strikes) > few {
		return result
	}
	for moment := range min(result.moments.underLock, mostMoments) {
		for _, alone := range plan.strikes {
			alone.at = moments{underLock: 1 + moment}
			if simpler := s.play(schedule{plan.timing, []strike{alone}}); simpler.failure != "" && len(simpler.story) < len(result.story) {
				return simpler
			}
		}
	}
	return result
}

// jitter gives each event an instant of its own, from 0.1 to 25 ms away. An event's delay depends on its name and not
// on those before it, so that shrinking can take one fault away and leave the rest of the timing as it was.
func (s schedule) jitter() func(*chaos.Event) time.Duration {
	seen := map[string]uint64{}
	return func(e *chaos.Event) time.Duration {
		seen[e.Name]++
		name := fnv.New64a()
		name.Write([]byte(e.Name))
		random := rand.New(rand.NewPCG(name.Sum64(), uint64(s.timing)<<32|seen[e.Name]))
		return time.Duration(float64(100*time.Microsecond) * math.Pow(250, random.Float64()))
	}
}

// strikeOne causes a fault whose moment has come, and reports whether there was one.
func (w *World) strikeOne() bool {
	i := slices.IndexFunc(w.strikes, func(s strike) bool { return s.at.all <= w.moments.all && s.at.underLock <= w.moments.underLock })
	if i < 0 {
		return false
	}
	s := w.strikes[i]
	w.strikes = slices.Delete(w.strikes, i, i+1)

	var holders, others []*Process
	for _, program := range w.programs {
		switch p := program.latest; {
		case p == nil || p.stopped || p.host.Unaware(): // no server ends a session early just because its owner is paused
		case len(p.leases) > 0:
			holders = append(holders, p)
		default:
			others = append(others, p)
		}
	}
	if victims := slices.Concat(holders, others); len(victims) > 0 {
		w.inflict(s, victims[s.victim%len(victims)])
	}
	return true
}

func (w *World) inflict(s strike, p *Process) {
	span, then := chaos.Spans(w.timeout)[s.variant], p.host.Recover
	switch s.fault {
	case Pause:
		p.host.Pause()
	case Partition:
		p.host.Partition()
	case SlowReplies:
		p.host.Slow(w.timeout / 4 >> (2 * s.variant))
	case Crash:
		p.host.Crash()
		then = func() { w.start(p.program) }
	case Expiry:
		p.host.Expire()
		then = nil
	case DeletedTicket:
		w.deleteTicket(p)
		then = nil
	case LostReply:
		p.mishap = []chaos.Mishap{chaos.ReplyLost, chaos.InLimbo, chaos.NotSent}[s.variant%3]
		then = nil
	}
	if then != nil {
		w.after(span, p.Name+" recovers", func() {
			if s.fault == Crash || !p.host.Crashed() {
				then()
			}
		})
	}
	if end := time.Now().Add(span + w.limit); end.After(w.end) {
		w.end = end
	}
}

// deleteTicket takes the first ticket of a lock that the process holds, or else the last of one that it waits for.
func (w *World) deleteTicket(p *Process) {
	entries := slices.Concat(p.leases, p.Manager.Snapshot().Waiters)
	if len(entries) == 0 {
		return
	}
	name := entries[0].Names[0]
	switch queue := w.world.Fake.Tickets(name); {
	case len(queue) == 0:
	case len(p.leases) > 0:
		w.world.DeleteTicket(queue[0].Key, fmt.Sprintf("the first ticket for %q", name))
	default:
		w.world.DeleteTicket(queue[len(queue)-1].Key, fmt.Sprintf("the last ticket for %q", name))
	}
}
