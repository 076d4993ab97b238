package backendkit

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/pkg/errors"
)

// Backoff gives pauses that double from First to Longest.
type Backoff struct {
	First, Longest time.Duration
	last           time.Duration
}

// Next returns the next pause. It is cut by up to half at random, so that clients who failed together part.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(b.First, 2*b.last), b.Longest)
	return b.last - rand.N(b.last/2+1)
}

// Reset makes the next pause the first again.
func (b *Backoff) Reset() { b.last = 0 }

// Redial tries one server after another until it has a connection, of type C.
//
// A slow server gets less load, not more: it never has two attempts at once, and an attempt is never given up to
// make room for the next.
type Redial[C any] struct {
	// Servers is how many there are, and First is the index of the one to start with.
	Servers, First int
	// Stagger is how long an attempt may run before the next server is tried beside it. With 0, none ever is.
	Stagger time.Duration
	// Pause comes between rounds.
	Pause Backoff

	// Try makes one attempt. It sets its own time limit, which may grow with the server's failures so far.
	Try func(ctx context.Context, server, failures int) (C, error)
	// Discard closes a connection that came too late. It may be nil if there is nothing to close.
	Discard func(C)
	// Failed is told of each failure, on Run's goroutine. all is nil until every server has failed, and then has
	// the latest error of each.
	Failed func(err error, all []error) (giveUp bool)
}

type attempt[C any] struct {
	server int
	conn   C
	err    error
}

// Run returns the first connection, or the error at which Failed gave up, or that of ctx. It leaves no goroutine.
func (r Redial[C]) Run(ctx context.Context) (none C, _ error) {
	var attempts sync.WaitGroup
	defer attempts.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	finished := make(chan attempt[C])
	busy, failures, latest := make([]bool, r.Servers), make([]int, r.Servers), make([]error, r.Servers)
	turn, pause := r.First%r.Servers, r.Pause // attempts read r
	due := time.NewTimer(0)
	defer due.Stop()
	for {
		select {
		case <-due.C:
			server, failed := turn, failures[turn]
			busy[server] = true
			attempts.Go(func() { r.try(ctx, server, failed, finished) })
			if next, ok := nextIdle(busy, server); ok && r.Stagger > 0 {
				turn = next
				due.Reset(r.Stagger)
			}
		case a := <-finished:
			if a.err == nil {
				return a.conn, nil
			}
			busy[a.server], latest[a.server] = false, a.err
			failures[a.server]++
			all := latest
			if slices.Contains(failures, 0) {
				all = nil
			}
			if r.Failed(a.err, all) {
				return none, a.err
			}
			if turn, _ = nextIdle(busy, a.server); failures[turn] < failures[a.server] {
				due.Reset(0) // it has not had its turn in this round
			} else {
				due.Reset(pause.Next())
			}
		case <-ctx.Done():
			return none, errors.WithStack(ctx.Err())
		}
	}
}

func (r Redial[C]) try(ctx context.Context, server, failures int, finished chan<- attempt[C]) {
	conn, err := r.Try(ctx, server, failures)
	if ctx.Err() == nil { // otherwise err says nothing of the server
		select {
		case finished <- attempt[C]{server, conn, err}:
			return
		case <-ctx.Done():
		}
	}
	if err == nil && r.Discard != nil {
		r.Discard(conn)
	}
}

// nextIdle returns the first server after the given one that has no attempt running.
func nextIdle(busy []bool, after int) (server int, ok bool) {
	for i := range busy {
		if server = (after + 1 + i) % len(busy); !busy[server] {
			return server, true
		}
	}
	return 0, false
}
