package zkbackend

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/zkbackend/internal/zkconn"
)

// closeSweep is the longest that Close puts off giving up the locks, to delete idle directories.
const closeSweep = 500 * time.Millisecond

// Few batches make large transactions, which cost the server least. The bytes pass a 10 Mbit/s link in 0.6 s.
var limits = backendkit.Limits{Batches: 8, Eager: 2, LightLoad: 64, BatchBytes: 384 << 10, Bytes: 768 << 10}

// session implements backend.Session. Its methods queue jobs, and each batch of jobs takes one round trip.
type session struct {
	*store
	life    *backendkit.Life
	conn    *zkconn.Conn
	jobs    *backendkit.Scheduler[*job]
	watches *backendkit.Watches[string, *watchState]
	ledger  ledger
	swept   chan struct{} // closed after the last sweep

	survey     survey
	unmeasured atomic.Int64 // requests in flight whose reply's size is not known
}

// Open implements backend.Backend.
func (b *store) Open(changed func()) backend.Session {
	s := &session{store: b, life: backendkit.NewLife(changed), ledger: ledger{root: string(b.root)}, swept: make(chan struct{})}
	s.jobs = backendkit.NewScheduler(s.life, limits, backendkit.Sender[*job]{
		Send: s.send,
		Fail: func(j *job, err error) { j.done(err) },
		Size: func(j *job) int { return j.size },
	})
	s.watches = backendkit.NewWatches(s.life, stopVerifier)
	s.conn = zkconn.New(s.life, b.connection, zkconn.Hooks{
		FoundRoot: s.ledger.foundRoot, Connected: s.rearmWatches, Notified: s.notified, Holding: s.ledger.holding,
	})
	s.life.Go(s.sweepRegularly)
	s.life.Go(s.conn.Run)
	return s
}

func (s *session) Status() backend.Status { return s.life.Status() }

func (s *session) Close(ctx context.Context) error {
	sweepTime := closeSweep
	if deadline, ok := ctx.Deadline(); ok {
		sweepTime = min(sweepTime, time.Until(deadline)/2)
	}
	return s.life.Close(ctx, func(leaving context.Context) error {
		left := s.conn.Leave(leaving, func() {
			select {
			case <-s.swept:
			case <-ctx.Done():
			case <-leaving.Done():
			case <-time.After(sweepTime):
			}
		})
		if !left && s.ledger.holding() {
			return errors.Wrap(backend.ErrUnavailable, "tickets may stay until zookeeper times the session out")
		}
		return nil
	})
}

// aside runs work that waits for jobs. Once the session is over they fail at once, so it needs no goroutine.
func (s *session) aside(work func()) {
	if !s.life.Go(work) {
		work()
	}
}

// describe puts a call's error in words for the user.
func describe(err error, action, path string) error {
	if errors.Is(err, zk.ErrNoAuth) {
		return errors.Wrapf(err, "%s %q: permission denied (a wrong password, or the ACL)", action, path)
	}
	return errors.Wrapf(err, "%s %q", action, path)
}
