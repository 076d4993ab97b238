// Package locktest runs your locking code under many schedules of faults, with no server and no real time.
//
// Describe a few processes, and what must be true at the end:
//
//	locktest.Run(t, func(w *locktest.World) {
//		var account Account
//		for _, name := range []string{"a", "b"} {
//			w.Process(name, func(ctx context.Context, p *locktest.Process) error {
//				return Deposit(ctx, p.Manager, account.Through(p), 10)
//			})
//		}
//		w.Finally(func() { ... w.Errorf("a deposit was lost") ... })
//	})
//
// A schedule that fails is shrunk to the fewest faults that still make it fail. The test then prints its story, and the
// -rapid.seed flag that replays it. docs/testing.md is the guide.
package locktest

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/pkg/errors"
	"pgregory.net/rapid"

	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/internal/chaos"
)

// An Option configures [Run].
type Option func(*settings)

type settings struct {
	schedules int
	faults    []Fault
	timeout   time.Duration
	limit     time.Duration
}

// WithSchedules runs at least n schedules. Without it, the flag -rapid.checks sets the number, and its default is 100.
func WithSchedules(n int) Option { return func(s *settings) { s.schedules = n } }

// WithFaults allows only these faults. With none, schedules differ only in their timing.
func WithFaults(faults ...Fault) Option { return func(s *settings) { s.faults = faults } }

// WithSessionTimeout sets how long a silent process keeps its locks. The default is 10 s.
func WithSessionTimeout(d time.Duration) Option { return func(s *settings) { s.timeout = d } }

// WithTimeLimit sets how much fake time the processes get after the last fault has ended. The default is 5 minutes.
func WithTimeLimit(d time.Duration) Option { return func(s *settings) { s.limit = d } }

func newSettings(options []Option) (settings, error) {
	s := settings{schedules: 1, faults: everyFault, limit: 5 * time.Minute}
	for _, option := range options {
		if option != nil {
			option(&s)
		}
	}
	for _, fault := range s.faults {
		if !slices.Contains(everyFault, fault) {
			return s, errors.Errorf("there is no fault %q", fault)
		}
	}
	if s.schedules <= 0 || s.limit <= 0 {
		return s, errors.Errorf("the number of schedules (%d) and the time limit (%v) must be positive", s.schedules, s.limit)
	}
	common, err := backendkit.Settings{SessionTimeout: s.timeout}.Check(0)
	s.timeout = common.SessionTimeout
	return s, err
}

// Run fails the test if some schedule makes the processes fail. It calls describe once for each schedule, in a
// testing/synctest bubble, so describe must make afresh whatever the processes share. Run itself must not be in a bubble.
func Run(t *testing.T, describe func(*World), options ...Option) {
	t.Helper()
	check(t, t, describe, options)
}

// check is Run, with rapid's reports going to the audience.
func check(t *testing.T, audience rapid.TB, describe func(*World), options []Option) {
	t.Helper()
	s, err := newSettings(options)
	if err == nil && t.Failed() {
		err = errors.New("the test has already failed") // rapid would panic
	}
	if err != nil {
		audience.Errorf("locktest: %v", err)
		return
	}
	stage := stage{settings: s, t: t, describe: describe, system: chaos.NewActorSystem()}
	schedules := s.schedulesFor(stage.play(schedule{}).moments)
	// Shrinking tries the same schedules again and again, so from the first failure on their outcomes are kept.
	known := map[string]outcome{}
	for played := 0; played < s.schedules && len(known) == 0; {
		before := played
		rapid.Check(audience, func(t *rapid.T) {
			played++
			plan := schedules.Draw(t, "schedule")
			result, found := known[fmt.Sprint(plan)]
			if !found {
				result = stage.simplify(plan, stage.play(plan))
			}
			if result.failure != "" || len(known) > 0 {
				known[fmt.Sprint(plan)] = result
			}
			if result.failure != "" {
				t.Log("\n" + result.story + result.stack)
				t.Fatal(result.failure)
			}
		})
		if played == before {
			audience.Errorf("locktest: no schedule was run; raise -rapid.checks")
			return
		}
	}
}
