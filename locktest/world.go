package locktest

import (
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/internal/chaos"
	"github.com/actorlock/actorlock/memfake"
)

// A stage is what the schedules of one test share.
type stage struct {
	settings
	t        *testing.T
	describe func(*World)
	system   *actor.ActorSystem
	plays    int
}

// An outcome is what became of one schedule.
type outcome struct {
	failure, story string
	stack          string // of a panic; it has addresses, so it is no part of the story
	moments        moments
}

// A World is one run of the processes, under one schedule.
type World struct {
	*stage
	world *chaos.World

	// Once the processes have started, only the goroutine that runs the events touches these.
	programs []*program
	lives    []*Process
	finally  []func()
	strikes  []strike
	moments  moments
	end      time.Time
	judged   bool

	mu       sync.Mutex
	failures []string
	stack    string
}

// Finally adds a check of what must be true at the end. It runs when the faults are over, every process's function has
// returned nil and the time limit has passed. It reports with [World.Errorf].
func (w *World) Finally(check func()) { w.finally = append(w.finally, check) }

// Errorf fails the schedule, and ends its story. Any goroutine may call it. Use it in place of the test's own
// methods, which would leave nothing to shrink.
func (w *World) Errorf(format string, args ...any) {
	failure := fmt.Sprintf(format, args...)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failures = append(w.failures, failure)
	w.world.Scheduler.Wake()
}

// failure returns the same one of several, in whatever order they came.
func (w *World) failure() (failure, stack string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.failures) == 0 {
		return "", ""
	}
	return slices.Min(w.failures), w.stack
}

func (w *World) failed() bool {
	failure, _ := w.failure()
	return failure != ""
}

func (s *stage) play(plan schedule) (result outcome) {
	var w *World
	s.plays++
	err := chaos.Bubble(s.t, func() {
		w = &World{stage: s, world: &chaos.World{
			Fake:      memfake.New(memfake.WithSessionTimeout(s.timeout), memfake.WithTraceLimit(0)),
			Story:     chaos.NewStory(),
			Scheduler: &chaos.Scheduler{Jitter: plan.jitter(), Posted: make(chan struct{}, 1)},
		}}
		result = w.judge(plan)
		w.tearDown()
	})
	// What a crash froze may be waiting for something that its successor has taken.
	crashed := w != nil && slices.ContainsFunc(w.lives, func(p *Process) bool { return p.host.Crashed() })
	if err != nil && result.failure == "" && !crashed {
		result.failure = fmt.Sprintf("every goroutine must return once its process's context has ended (%v)", err)
	}
	return result
}

func (w *World) judge(plan schedule) (result outcome) {
	w.call("the description", func() { w.describe(w) })
	if len(w.programs) == 0 && !w.failed() {
		w.Errorf("the description has no process")
	}
	w.strikes, w.end = slices.Clone(plan.strikes), time.Now().Add(w.limit)
	for _, program := range w.programs {
		w.after(0, program.name+" starts", func() { w.start(program) })
	}
	if !w.run(w.failed) {
		w.checkFinished()
	}
	w.strikes = nil
	for _, check := range w.finally {
		if !w.failed() {
			w.call("a final check", check)
		}
	}
	if result.failure, result.stack = w.failure(); result.failure != "" {
		w.world.Story.Tell("FAILURE: %s", result.failure)
	}
	w.judged = true
	result.story, result.moments = w.world.Story.String(), w.moments
	return result
}

// tearDown lets the processes finish before it ends their contexts, in case they retry without looking at those.
func (w *World) tearDown() {
	for _, p := range w.lives {
		p.host.Recover()
	}
	w.runAWhile(func() bool { return !slices.ContainsFunc(w.lives, func(p *Process) bool { return !p.returned }) })
	for _, p := range w.lives {
		p.stop()
	}
	w.runAWhile(func() bool { return false })
}

// run lets events and faults happen until done, and reports whether that was before the time limit.
func (w *World) run(done func() bool) bool {
	scheduler, ran := w.world.Scheduler, false
	for {
		synctest.Wait()
		if done() {
			return true
		}
		if w.tellLeases(); ran {
			w.countMoment()
		}
		if ran = false; w.strikeOne() {
			continue
		}
		var next *chaos.Event
		wake := w.end
		for _, e := range scheduler.Pending() {
			if e.Due().Before(wake) {
				next, wake = e, e.Due()
			}
		}
		switch wait := time.Until(wake); {
		case wait > 0:
			select {
			case <-time.After(wait):
			case <-scheduler.Posted:
			}
		case next == nil:
			return false
		default:
			scheduler.Run(next)
			ran = true
		}
	}
}

func (w *World) countMoment() {
	w.moments.all++
	if slices.ContainsFunc(w.lives, func(p *Process) bool { return len(p.leases) > 0 && !p.host.Paused() }) {
		w.moments.underLock++
	}
}

// runAWhile is run with a time limit of its own.
func (w *World) runAWhile(done func() bool) bool {
	w.end = time.Now().Add(w.limit + 2*w.timeout)
	return w.run(done)
}

// after adds an event that no pause holds back.
func (w *World) after(delay time.Duration, name string, run func()) {
	w.world.Scheduler.Post(&chaos.Event{Name: name, Outside: true, Delay: delay, Run: run})
}

// call runs the user's code while events go on.
func (w *World) call(what string, code func()) {
	var returned atomic.Bool
	go func() {
		defer w.world.Scheduler.Wake()
		defer returned.Store(true)
		w.guard(what, code)
	}()
	if !w.runAWhile(returned.Load) {
		w.Errorf("%s never returns", what)
	}
}

// guard runs the user's code, and turns a panic into a failure.
func (w *World) guard(what string, code func()) {
	defer func() {
		if reason := recover(); reason != nil {
			w.mu.Lock()
			w.stack = "\n\n" + string(debug.Stack())
			w.mu.Unlock()
			w.Errorf("%s panics: %v", what, reason)
		}
	}()
	code()
}
