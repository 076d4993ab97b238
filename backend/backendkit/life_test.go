package backendkit_test

import (
	"context"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
)

// A bubble also fails its test if a goroutine is left.
func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func connect(status *backend.Status) { status.State = backend.Live }

func liveLife() *backendkit.Life {
	life := backendkit.NewLife(func() {})
	life.Update(connect)
	return life
}

func leaveAtOnce(context.Context) error { return nil }

func TestSettings(t *testing.T) {
	if got, err := (backendkit.Settings{TokenOffset: 3000}).Check(time.Hour); err != nil || got.SessionTimeout != 10*time.Second || got.PositionOffset() != 2 {
		t.Errorf("the defaults are %+v, %v", got, err)
	}
	if _, err := (backendkit.Settings{SessionTimeout: 1000 * time.Hour}).Check(0); err != nil {
		t.Error(err)
	}
	for want, settings := range map[string]backendkit.Settings{
		"10ns, and must be at least": {SessionTimeout: 10},
		"-1s, and must be at least":  {SessionTimeout: -time.Second},
		"at most 1h":                 {SessionTimeout: time.Hour + 1},
		"TokenOffset is -1":          {TokenOffset: -1},
	} {
		if _, err := settings.Check(time.Hour); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want %q", settings, err, want)
		}
	}
	if sent := time.Now(); backendkit.Deadline(sent, 10*time.Second).Sub(sent) != 9500*time.Millisecond {
		t.Error("the Deadline leaves no twentieth for the clocks")
	}
}

func TestQuota(t *testing.T) {
	for _, test := range []struct {
		used, cost int
		queued     bool
		want       error
	}{
		{60, 10, false, nil},
		{61, 10, false, backend.ErrSessionFull},
		{70, 10, true, nil},
		{71, 10, true, backend.ErrSessionFull},
		{0, 80, false, nil}, // or no session would ever take it
		{0, 81, false, backend.ErrLimit},
		{10, 81, true, backend.ErrLimit},
	} {
		err := backendkit.Quota(80).Admit(test.used, test.cost, test.queued)
		if !errors.Is(err, test.want) || errors.Is(err, backend.ErrSessionFull) != errors.Is(test.want, backend.ErrSessionFull) {
			t.Errorf("%+v gave %v", test, err)
		}
	}
}

type uncomparable []string

func (uncomparable) Error() string { return "several causes" }

func TestStatusMovesOnlyForward(t *testing.T) {
	var life *backendkit.Life
	var seen []backend.Status
	life = backendkit.NewLife(func() { seen = append(seen, life.Status()) })
	now, refusal := time.Now(), errors.New("wrong password")
	life.Update(func(s *backend.Status) { s.State, s.Deadline = backend.Live, now })
	life.Update(func(s *backend.Status) { s.Deadline = now.Add(-time.Second) })
	if len(seen) != 1 || life.Status().Deadline != now || life.Err() != nil || life.Context().Err() != nil {
		t.Fatalf("announced %v, and the status is %v", seen, life.Status())
	}
	for range 2 {
		life.Update(func(s *backend.Status) { s.State, s.Err = backend.Interrupted, uncomparable{} })
	}

	life.End(backend.Refused, refusal)
	announced := len(seen)
	life.End(backend.Ended, backend.ErrSessionEnded)
	if life.Update(connect) || life.Go(func() {}) || len(seen) != announced {
		t.Error("something happened after the end")
	}
	if last := seen[announced-1]; last != (backend.Status{State: backend.Refused, Err: refusal}) || !errors.Is(life.Err(), refusal) || life.Context().Err() == nil {
		t.Errorf("the end is %v", last)
	}
}

func TestClose(t *testing.T) {
	bubble(t, "ends first, leaves once, and waits for work", func(t *testing.T) {
		life, leaves, start := liveLife(), 0, time.Now()
		life.Go(func() { time.Sleep(time.Second) })
		for range 2 {
			err := life.Close(t.Context(), func(context.Context) error { leaves++; return life.Err() })
			if !errors.Is(err, backend.ErrSessionEnded) || leaves != 1 || time.Since(start) != time.Second {
				t.Errorf("got %v after %v and %d leaves", err, time.Since(start), leaves)
			}
		}
	})
	bubble(t, "any caller's context ends it, after a grace", func(t *testing.T) {
		life, start := liveLife(), time.Now()
		hang := func(ctx context.Context) error { <-ctx.Done(); return backend.ErrUnavailable }
		go func() { _ = life.Close(context.Background(), hang) }()
		synctest.Wait()
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		if err := life.Close(ended, hang); !errors.Is(err, backend.ErrUnavailable) || time.Since(start) != 100*time.Millisecond {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}

// Each call and watch that was taken before Close returned must have reported by then, and only once.
func TestCloseRacesEverything(t *testing.T) {
	for range 200 {
		life := liveLife()
		var closed atomic.Bool
		var open atomic.Int64
		calls := backendkit.NewScheduler(life, backendkit.Limits{BatchCalls: 2, Batches: 2}, backendkit.Sender[func(error)]{
			Send: func(batch []func(error)) {
				for _, done := range batch {
					done(nil)
				}
			},
			Fail: func(done func(error), err error) { done(err) },
		})
		watches := backendkit.NewWatches[int, struct{}](life, nil)
		var callers sync.WaitGroup
		for i := range 4 {
			callers.Go(func() {
				for life.Err() == nil {
					var returned atomic.Bool
					done := func(error) {
						if open.Add(-1); closed.Load() && returned.Load() {
							t.Error("a report came after Close")
						}
					}
					open.Add(2)
					call, watch := calls.Add(backendkit.Class(i), done), watches.Add(i, struct{}{}, done)
					returned.Store(true)
					call.Cancel()
					watch.Finish(nil)
					runtime.Gosched()
					if i == 0 {
						life.End(backend.Ended, nil)
					}
				}
			})
		}
		<-life.Context().Done()
		_ = life.Close(t.Context(), leaveAtOnce)
		closed.Store(true)
		if callers.Wait(); open.Load() != 0 {
			t.Fatalf("%d reports are missing", open.Load())
		}
	}
}

func TestWatches(t *testing.T) {
	life := liveLife()
	var log []string
	watches := backendkit.NewWatches(life, func(w *backendkit.Watch[string, string]) { log = append(log, "-"+w.Detail) })
	add := func(key, name string) *backendkit.Watch[string, string] {
		return watches.Add(key, name, func(err error) { log = append(log, name+": "+err.Error()) })
	}
	a, b, c, _ := add("x", "a"), add("x", "b"), add("x", "c"), add("y", "d")
	if on := watches.On("x"); len(on) != 3 || on[0] != a || len(watches.All()) != 4 || !b.Waiting() {
		t.Fatalf("x has %v", on)
	}
	b.Cancel()
	for _, w := range []*backendkit.Watch[string, string]{a, b, a} {
		w.Finish(backend.ErrMarked)
	}
	c.Cancel()
	life.End(backend.Ended, backend.ErrSessionEnded)
	if add("z", "e").Waiting() || a.Waiting() || len(watches.All()) > 0 {
		t.Error("a watch still waits")
	}
	if got, want := strings.Join(log, ", "), "-b, -a, a: ticket is marked, -c, -d, d: session ended, e: session ended"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
