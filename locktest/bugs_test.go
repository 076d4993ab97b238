package locktest

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/rig/seeded"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/lock"
)

// A classic is a well-known way to misuse a lock.
type classic struct {
	name     string
	describe func(w *World, corrected bool)
	options  []Option
	// story matches the shrunk story of the bug.
	story string
}

// gentleFaults never let a lock pass on under work that stops when its lease ends.
var gentleFaults = WithFaults(Partition, Crash, LostReply, SlowReplies)

var classics = []classic{
	{"no token", readModifyWrite, nil, `(?s)(paused|expires|deleted).*writes.*FAILURE: \w overwrote`},
	{"no token and no Step", sleepyIncrement, nil, `(?s)(expires|deleted).*FAILURE: the counter is 1 after 2 increments`},
	{"ignoring the context", longJob, []Option{gentleFaults}, `(?s)cut off.*loses "job".*FAILURE: \w works on after its successor began`},
	{"checking before the lock", bookASeat, []Option{gentleFaults}, `(?s)looks.*looks.*books.*releases "seat".*books.*FAILURE: the seat is booked twice`},
	{"opposite orders", transfer, nil, `FAILURE: deadlock: a waits for "y", which b holds; b waits for "x", which a holds`},
}

func both(w *World, main func(context.Context, *Process) error) {
	w.Process("a", main)
	w.Process("b", main)
}

var errStale = errors.New("stale token")

// A fence refuses a token that has been superseded.
type fence struct{ newest lock.Token }

func (f *fence) admits(token lock.Token) bool {
	f.newest = max(f.newest, token)
	return token == f.newest
}

// A counter fails the schedule if an increment is lost.
type counter struct {
	fence
	fenced bool
	value  int
}

func (c *counter) increment(p *Process, token lock.Token) error {
	p.Step("reads")
	read := c.value
	c.admits(token)
	p.Step("writes %d", read+1)
	if c.fenced && !c.admits(token) {
		return errStale
	}
	if c.value != read {
		p.world.Errorf("%s overwrote an increment", p.Name)
	}
	c.value = read + 1
	return nil
}

func readModifyWrite(w *World, corrected bool) {
	c := counter{fenced: corrected}
	both(w, func(ctx context.Context, p *Process) error {
		return p.Manager.Do(ctx, "counter", func(_ context.Context, lease *lock.Lease) error { return c.increment(p, lease.Token()) })
	})
}

// sleepyIncrement is code that was not written for locktest.
func sleepyIncrement(w *World, corrected bool) {
	type row struct {
		fence
		value, increments int
	}
	store := make(chan *row, 1)
	store <- &row{}
	use := func(f func(*row)) {
		r := <-store
		f(r)
		store <- r
	}
	both(w, func(ctx context.Context, p *Process) error {
		return p.Manager.Do(ctx, "counter", func(_ context.Context, lease *lock.Lease) error {
			var read int
			use(func(r *row) { read, _ = r.value, r.admits(lease.Token()) })
			time.Sleep(100 * time.Millisecond)
			use(func(r *row) {
				if r.admits(lease.Token()) || !corrected {
					r.value, r.increments = read+1, r.increments+1
				}
				if r.value != r.increments {
					w.Errorf("the counter is %d after %d increments", r.value, r.increments)
				}
			})
			return nil
		})
	})
}

func longJob(w *World, corrected bool) {
	var order fence
	both(w, func(ctx context.Context, p *Process) error {
		return p.Manager.Do(ctx, "job", func(ctx context.Context, lease *lock.Lease) error {
			for part := range 4 {
				if corrected && ctx.Err() != nil {
					return ctx.Err()
				}
				if p.Step("does part %d", part+1); !order.admits(lease.Token()) {
					w.Errorf("%s works on after its successor began", p.Name)
				}
				time.Sleep(6 * time.Second)
			}
			return nil
		})
	})
}

func bookASeat(w *World, corrected bool) {
	booked := false
	both(w, func(ctx context.Context, p *Process) error {
		taken := func() bool {
			p.Step("looks at the seat")
			return booked
		}
		if !corrected && taken() {
			return nil
		}
		return p.Manager.Do(ctx, "seat", func(context.Context, *lock.Lease) error {
			if corrected && taken() {
				return nil
			}
			if p.Step("books the seat"); booked {
				w.Errorf("the seat is booked twice")
			}
			booked = true
			return nil
		})
	})
}

func transfer(w *World, corrected bool) {
	both(w, func(ctx context.Context, p *Process) error {
		names := map[string][]string{"a": {"x", "y"}, "b": {"y", "x"}}[p.Name]
		move := func(context.Context, *lock.Lease) error {
			p.Step("moves money")
			return nil
		}
		if corrected {
			return p.Manager.DoAll(ctx, names, move)
		}
		return p.Manager.Do(ctx, names[0], func(ctx context.Context, _ *lock.Lease) error { return p.Manager.Do(ctx, names[1], move) })
	})
}

// hunt runs 100 schedules from a seed, and returns all that the user would be told.
func hunt(t *testing.T, seed string, describe func(*World), options ...Option) string {
	seeded.Set(t, "seed", seed)
	seeded.Set(t, "checks", "100")
	seeded.Set(t, "nofailfile", "true")
	seeded.Set(t, "shrinktime", "1h") // shrinking ends by itself, and must get as far on a busy machine
	audience := &seeded.Audience{T: t}
	check(t, audience, describe, options)
	return audience.Told.String()
}

var storyLine = regexp.MustCompile(`(?m)^ +\d+\.\d{3}s  .*$`)

func storyIn(told string) string { return strings.Join(storyLine.FindAllString(told, -1), "\n") }

func TestClassicBugsAreFoundAndShrunk(t *testing.T) {
	seeds := 1
	if testenv.Soak() {
		seeds = 30
	}
	for _, bug := range classics {
		t.Run(bug.name, func(t *testing.T) {
			describe := func(w *World) { bug.describe(w, false) }
			for seed := range seeds {
				told := hunt(t, fmt.Sprint(1+1_000_000*seed), describe, bug.options...)
				story := storyIn(told)
				if !regexp.MustCompile(bug.story).MatchString(story) || strings.Count(story, "\n") >= 14 {
					t.Fatalf("want a story of at most 14 lines like %q, got:\n%s", bug.story, told)
				}
				if seed > 0 {
					continue
				}
				t.Log("\n" + told)
				replay := regexp.MustCompile(`-rapid\.seed=(\d+)`).FindStringSubmatch(told)[1]
				if again := hunt(t, replay, describe, bug.options...); storyIn(again) != story || !strings.Contains(again, "after 0 tests") {
					t.Errorf("the seed told another story:\n%s", again)
				}
			}
		})
	}
}

func TestCorrectedCodePasses(t *testing.T) {
	for _, bug := range classics {
		t.Run(bug.name, func(t *testing.T) {
			seeded.Cases(t, 1000, 10_000)
			Run(t, func(w *World) { bug.describe(w, true) }, bug.options...)
		})
	}
}
