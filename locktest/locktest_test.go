package locktest

import (
	"context"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/pkg/errors"
	"go.uber.org/goleak"

	"github.com/actorlock/actorlock/internal/chaos"
	"github.com/actorlock/actorlock/internal/rig/seeded"
	"github.com/actorlock/actorlock/lock"
)

func newStage(t *testing.T, describe func(*World)) *stage {
	s, err := newSettings(nil)
	if err != nil {
		t.Fatal(err)
	}
	return &stage{settings: s, t: t, describe: describe, system: chaos.NewActorSystem()}
}

func alone(main func(context.Context, *Process) error) func(*World) {
	return func(w *World) { w.Process("a", main) }
}

func TestMistakesAreNamed(t *testing.T) {
	idle := func(context.Context, *Process) error { return nil }
	for want, test := range map[string]struct {
		describe func(*World)
		option   Option
	}{
		`there is no fault "flood"`:        {alone(idle), WithFaults("flood")},
		"time limit (0s) must be positive": {alone(idle), WithTimeLimit(0)},
		"SessionTimeout is 10ns":           {alone(idle), WithSessionTimeout(10)},
		"the description has no process":   {describe: func(*World) {}},
		"the description panics":           {},
		`two processes are named "a"`:      {describe: func(w *World) { w.Process("a", idle); w.Process("a", idle) }},
		"a panics: oops":                   {describe: alone(func(context.Context, *Process) error { panic("oops") })},
		"a keeps failing: disk full":       {describe: alone(func(context.Context, *Process) error { return errors.New("disk full") })},
		"a has not returned within the time limit of 5m0s": {describe: alone(func(ctx context.Context, _ *Process) error {
			<-ctx.Done()
			return nil
		})},
		`deadlock: a waits for "x", which a holds`: {describe: alone(func(ctx context.Context, p *Process) error {
			_, _ = p.Manager.Acquire(ctx, "x")
			_, err := p.Manager.Acquire(ctx, "x")
			return err
		})},
		"FAILURE: at the end": {describe: func(w *World) {
			w.Process("a", idle)
			w.Finally(func() { w.Errorf("at the end") })
		}},
		"every goroutine must return": {alone(func(context.Context, *Process) error {
			go func() { select {} }()
			return nil
		}), WithFaults()},
	} {
		if told := hunt(t, "1", test.describe, test.option); !strings.Contains(told, want) {
			t.Errorf("want %q, got:\n%s", want, told)
		}
	}
}

func TestWithSchedulesRunsThatMany(t *testing.T) {
	runs := 0
	told := hunt(t, "1", func(w *World) {
		runs++
		w.Process("a", func(context.Context, *Process) error { return nil })
	}, WithSchedules(250))
	if runs < 250 || strings.Contains(told, "FAILURE") {
		t.Errorf("%d runs:\n%s", runs, told)
	}
}

func TestEachFaultPlaysOut(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	// The fault strikes once a has begun, and before b asks.
	stage := newStage(t, func(w *World) {
		both(w, func(ctx context.Context, p *Process) error {
			if p.Name == "b" {
				time.Sleep(time.Second)
			}
			return p.Manager.Do(ctx, "x", func(context.Context, *lock.Lease) error {
				p.Step("begins")
				time.Sleep(20 * time.Second)
				p.Step("ends")
				return nil
			})
		})
	})
	for fault, lines := range map[Fault][]string{
		Pause:         {"a is paused", "b holds", "a resumes", "a loses", "a ends", "a fails: .*lost", "a starts again", "a holds"},
		Expiry:        {"a's session expires", "a loses", "b holds", "a ends"},
		Partition:     {"a is cut off", "a loses", "b holds", "a's network heals", "a ends"},
		Crash:         {"a crashes", "b holds", "b begins\n[^\n]*a starts again\n[^\n]*b ends", "a holds", "a ends"},
		DeletedTicket: {`the first ticket for "x" is deleted`, "a loses", "b holds"},
		LostReply:     {"a's call to .* its reply is lost", "a releases", "b holds"},
		SlowReplies:   {"replies to a take 2.5s", "a's network heals", "a releases", "b holds"},
	} {
		result := stage.play(schedule{strikes: []strike{{fault: fault, at: moments{underLock: 2}}}})
		if want := `(?s)a holds "x".*` + strings.Join(lines, ".*"); result.failure != "" || !regexp.MustCompile(want).MatchString(result.story) {
			t.Errorf("%s: want a story like %q, got %s\n%s", fault, want, result.failure, result.story)
		}
	}
}

// Code that retries without a look at its context would spin if that ended first.
func TestAFailureIsReportedThoughTheCodeRetriesBlindly(t *testing.T) {
	told := hunt(t, "1", func(w *World) {
		c := counter{}
		both(w, func(ctx context.Context, p *Process) error {
			work := func(_ context.Context, lease *lock.Lease) error { return c.increment(p, lease.Token()) }
			for p.Manager.Do(ctx, "counter", work) != nil {
				continue
			}
			return nil
		})
	})
	if !strings.Contains(told, "overwrote") {
		t.Error(told)
	}
}

func TestEveryFaultIsScheduled(t *testing.T) {
	seeded.Cases(t, 200, 200)
	var worlds []*World
	Run(t, func(w *World) {
		worlds = append(worlds, w)
		readModifyWrite(w, true)
	})
	var stories strings.Builder
	for _, w := range worlds {
		stories.WriteString(w.world.Story.String())
	}
	for _, want := range []string{"is paused", "expires", "cut off", "crashes", "deleted from outside", "'s call to", "replies to"} {
		if !strings.Contains(stories.String(), want) {
			t.Errorf("no story has %q", want)
		}
	}
}
