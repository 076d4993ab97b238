package locktest

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/internal/rig/seeded"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/lock"
)

// A job asks an actor for one increment.
type job struct{}

// styles are the ways to work under a lock. Each makes a few increments.
var styles = map[string]func(context.Context, *Process, *counter){
	"goroutines": func(ctx context.Context, p *Process, c *counter) {
		for i := range 3 {
			go func() {
				p.Step("starts worker %d", i)
				_ = p.Manager.DoAll(ctx, []string{"counter", "other"}[:1+i%2], func(_ context.Context, lease *lock.Lease) error {
					return c.increment(p, lease.Token())
				})
			}()
		}
	},
	"actors": func(_ context.Context, p *Process, c *counter) {
		sendJobs(p, actor.PropsFromFunc(func(self actor.Context) {
			if _, ok := self.Message().(job); ok {
				p.Manager.RequestFunc(self, "counter", func(lease *lock.Lease, err error) {
					if err == nil {
						_ = c.increment(p, lease.Token())
					}
				})
			}
		}, p.Manager.Owner()))
	},
	"guards": func(_ context.Context, p *Process, c *counter) {
		p.Root.Poison(sendJobs(p, actor.PropsFromFunc(incrementer(p, c), p.Manager.Guard("counter"))))
	},
	"singletons": func(_ context.Context, p *Process, c *counter) {
		props, err := p.Manager.Singleton("counter", actor.PropsFromFunc(incrementer(p, c)))
		if err != nil {
			panic(err)
		}
		sendJobs(p, props)
	},
}

// incrementer is an actor that runs under a lease.
func incrementer(p *Process, c *counter) actor.ReceiveFunc {
	return func(self actor.Context) {
		switch self.Message().(type) {
		case *actor.Started, job, *actor.Stopping:
			_ = c.increment(p, lock.LeaseOf(self).Token())
		}
	}
}

func sendJobs(p *Process, props *actor.Props) *actor.PID {
	pid := p.Root.Spawn(props)
	for range 2 {
		p.Root.Send(pid, job{})
		p.Root.Send(pid, job{})
		time.Sleep(100 * time.Millisecond)
	}
	return pid
}

func inStyle(style string, fenced bool) func(*World) {
	return func(w *World) {
		c := &counter{fenced: fenced}
		for _, name := range []string{"a", "b", "c"} {
			w.Process(name, func(ctx context.Context, p *Process) error {
				styles[style](ctx, p, c)
				return nil
			})
		}
	}
}

func TestEachStyleIsSafeOnlyWithTokens(t *testing.T) {
	for style := range styles {
		t.Run(style, func(t *testing.T) {
			if told := hunt(t, "1", inStyle(style, false)); !strings.Contains(told, "overwrote") {
				t.Fatalf("with no token:\n%s", told)
			}
			seeded.Cases(t, 50, 5000)
			Run(t, inStyle(style, true))
		})
	}
}

// One schedule with every fault is played a hundred times, and many others twice.
func TestASeedTellsTheSameStoryEveryTime(t *testing.T) {
	others := 25
	if testenv.Soak() {
		others = 3000
	}
	for style := range styles {
		t.Run(style, func(t *testing.T) {
			stage := newStage(t, inStyle(style, true))
			repeat := func(plan schedule, times int) {
				first := stage.play(plan)
				for range times - 1 {
					if again := stage.play(plan); again != first {
						t.Fatalf("%s told\n%s\nand then\n%s", fmt.Sprint(plan), first.story, again.story)
					}
				}
			}
			usual := stage.play(schedule{}).moments
			var everything schedule
			for i, fault := range everyFault {
				everything.strikes = append(everything.strikes, strike{fault: fault, at: moments{all: usual.all * (2 + i) / 10}})
			}
			repeat(everything, 100)
			schedules, start := stage.schedulesFor(usual), int(testenv.Seed(t)%1e9)
			for i := range others {
				repeat(schedules.Example(start+i), 2)
			}
		})
	}
}
