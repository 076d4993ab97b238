package session

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/memfake"
)

type idleMember struct{}

func (idleMember) SessionChanged() {}

// leased returns a live session that has a lease.
func leased(t *testing.T, p *Pool) *Session {
	t.Cleanup(func() {
		p.Close()
		_ = p.Wait(t.Context())
	})
	s := p.Join(idleMember{}).Session
	if s.CountLeases(1); s.Err() != nil {
		t.Fatal(s.Err())
	}
	return s
}

func wantLoss(t *testing.T, s *Session, cause string) {
	t.Helper()
	if err := s.Err(); !errors.Is(err, errs.ErrLost) || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want a loss that says %q", err, cause)
	}
}

func TestSuspensionEndsTheSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var suspended atomic.Int64
		suspended.Store(int64(time.Hour)) // before the session, which does not matter
		p := NewPool(memfake.New(), func(backend.Status) {})
		p.suspended = func(time.Time) time.Duration { return time.Duration(suspended.Load()) }
		s := leased(t, p)
		suspended.Add(int64(time.Minute))
		wantLoss(t, s, "suspended for 1m0s")
		leased(t, p)
	})
}

func TestKernelIsAskedOnlyWhenTheWallClockMoves(t *testing.T) {
	truth := timeSuspended(time.Now())
	seen := *lastReading.Load()
	const invented = 1000 * time.Hour
	lastReading.Store(&reading{seen.wallAhead, invented})
	if got := timeSuspended(time.Now()); got != invented {
		t.Errorf("got %v, so the kernel was asked for no reason", got)
	}
	lastReading.Store(&reading{seen.wallAhead - time.Hour, invented}) // as if the wall clock had stepped since
	if got := timeSuspended(time.Now()); (got - truth).Abs() > minSuspension {
		t.Errorf("after a step of the wall clock alone, got %v, want %v", got, truth)
	}
}

func TestPauseIsNotBlamedOnTheBackend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := memfake.New().Client("a")
		s := leased(t, NewPool(client, func(backend.Status) {}))
		client.Pause()
		s.expiry.Stop() // no timer fires in a process that is paused
		time.Sleep(9500 * time.Millisecond)
		wantLoss(t, s, "paused until 500ms past its deadline")
	})
}
