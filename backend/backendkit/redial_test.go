package backendkit_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend/backendkit"
)

func TestBackoffDoublesWithJitter(t *testing.T) {
	backoff, seen := backendkit.Backoff{First: time.Second, Longest: 5 * time.Second}, map[time.Duration]bool{}
	for range 10 {
		for _, most := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, 5 * time.Second, 5 * time.Second} {
			pause := backoff.Next()
			if seen[pause] = true; pause > most || pause < most/2 {
				t.Fatalf("paused for %v, want half to all of %v", pause, most)
			}
		}
		backoff.Reset()
	}
	if len(seen) < 40 {
		t.Errorf("50 pauses had only %d lengths", len(seen))
	}
}

var errRefused = errors.New("refused")

// A server answers an attempt after some time.
type server struct {
	takes time.Duration
	err   error
}

type dialling struct {
	backendkit.Redial[int]
	mu        sync.Mutex
	attempts  []int // on each server
	discarded []int
}

func dial(stagger time.Duration, servers ...server) *dialling {
	d := &dialling{attempts: make([]int, len(servers))}
	d.Redial = backendkit.Redial[int]{
		Servers: len(servers), Stagger: stagger, Pause: backendkit.Backoff{First: time.Second, Longest: 16 * time.Second},
		Try: func(ctx context.Context, i, _ int) (int, error) {
			d.mu.Lock()
			d.attempts[i]++
			d.mu.Unlock()
			select {
			case <-time.After(servers[i].takes):
			case <-ctx.Done():
			}
			return i, servers[i].err
		},
		Discard: func(i int) { d.discarded = append(d.discarded, i) },
		Failed:  func(error, []error) bool { return false },
	}
	return d
}

func (d *dialling) want(t *testing.T, winner int, after time.Duration, attempts ...int) {
	t.Helper()
	start := time.Now()
	if got, err := d.Run(t.Context()); err != nil || got != winner || time.Since(start) != after || !slices.Equal(d.attempts, attempts) {
		t.Errorf("got %d, %v after %v and the attempts %v", got, err, time.Since(start), d.attempts)
	}
}

func TestRedial(t *testing.T) {
	good, refusing, slow := server{}, server{err: errRefused}, server{takes: time.Minute}
	bubble(t, "a refusal costs no time", func(t *testing.T) {
		d := dial(time.Second, refusing, good, refusing)
		d.First = 2
		d.want(t, 1, 0, 1, 1, 1)
	})
	bubble(t, "a slow server delays only by the stagger", func(t *testing.T) {
		d := dial(time.Second, slow, good)
		if d.want(t, 1, time.Second, 1, 1); !slices.Equal(d.discarded, []int{0}) {
			t.Errorf("discarded %v", d.discarded)
		}
	})
	bubble(t, "slow servers get one attempt each", func(t *testing.T) {
		dial(time.Second, slow, slow).want(t, 0, time.Minute, 1, 1)
	})
	bubble(t, "with no stagger attempts never overlap", func(t *testing.T) {
		dial(0, server{time.Minute, errRefused}, good).want(t, 1, time.Minute, 1, 1)
	})
	for name, servers := range map[string][]server{
		"alone": {refusing}, "among its like": {refusing, refusing, refusing},
		"before a silent one": {refusing, {time.Hour, errRefused}}, "after a silent one": {{time.Hour, errRefused}, refusing},
	} {
		bubble(t, "a refusing server gets ever fewer attempts "+name, func(t *testing.T) {
			d := dial(time.Second, servers...)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			_, err := d.Run(ctx)
			if most := slices.Max(d.attempts); !errors.Is(err, context.DeadlineExceeded) || most < 6 || most > 12 {
				t.Errorf("got %v after the attempts %v", err, d.attempts)
			}
		})
	}
	bubble(t, "Failed hears when all have failed", func(t *testing.T) {
		d := dial(time.Second, refusing, refusing)
		d.Failed = func(_ error, all []error) bool { return len(all) == 2 }
		if _, err := d.Run(t.Context()); !errors.Is(err, errRefused) || !slices.Equal(d.attempts, []int{1, 1}) {
			t.Errorf("got %v after the attempts %v", err, d.attempts)
		}
	})
}
