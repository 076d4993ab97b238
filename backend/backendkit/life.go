package backendkit

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

// closeGrace is how long Close waits for the store once its context has ended. A program that is shutting down
// often has no other context, and one round trip saves the next holder a whole timeout.
const closeGrace = 100 * time.Millisecond

var errClosed = errors.WithMessage(backend.ErrSessionEnded, "closed")

// Life is a session's status, and the work that Close must wait for. It starts as Connecting.
type Life struct {
	changed func()
	status  atomic.Pointer[backend.Status]
	ctx     context.Context
	cancel  context.CancelFunc

	mu        sync.Mutex // held to write status
	followers []func()   // called after each change of State

	// work counts goroutines and callbacks. It has one more until the session is over and the followers have
	// run. So a follower may add to work under its own mutex for as long as it holds anything, or Err is nil.
	work sync.WaitGroup

	closing  sync.Once
	giveUp   context.CancelFunc
	left     chan struct{}
	closeErr error
}

// NewLife takes the function that was given to [backend.Backend.Open].
func NewLife(changed func()) *Life {
	l := &Life{changed: changed, left: make(chan struct{})}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.status.Store(&backend.Status{})
	l.work.Add(1)
	return l
}

// Status takes no mutex.
func (l *Life) Status() backend.Status { return *l.status.Load() }

// Err returns nil until the session is over, and then the error of all its calls.
func (l *Life) Err() error {
	if status := l.status.Load(); status.State.Over() {
		return status.Err
	}
	return nil
}

// Context ends when the session does, after Status shows it.
func (l *Life) Context() context.Context { return l.ctx }

// Update changes the status and announces the change, or returns false if the session is over.
// It keeps the Deadline from moving back, and clears it at the end.
//
// change runs under the Life's mutex, so whatever else it sets is final once the session is over. It may call only
// Status and Err. Callbacks run before Update returns, so the caller must hold no mutex.
func (l *Life) Update(change func(*backend.Status)) bool {
	l.mu.Lock()
	before := l.Status()
	if before.State.Over() {
		l.mu.Unlock()
		return false
	}
	after := before
	change(&after)
	switch {
	case after.State.Over():
		defer l.work.Done() // the one from NewLife
		after.Deadline = time.Time{}
		if after.Err == nil {
			after.Err = backend.ErrSessionEnded
		}
	case after.Deadline.Before(before.Deadline):
		after.Deadline = before.Deadline
	}
	l.work.Add(1)
	defer l.work.Done()
	l.status.Store(&after)
	followers := l.followers
	l.mu.Unlock()

	if after.State.Over() {
		l.cancel()
	}
	if differ(before, after) {
		l.changed()
	}
	if after.State != before.State {
		for _, follow := range followers {
			follow()
		}
	}
	return true
}

func differ(a, b backend.Status) bool {
	sameErr := errors.Is(a.Err, b.Err) // == panics on some types of error
	a.Err, b.Err = nil, nil
	return a != b || !sameErr
}

// End makes the state final, unless it is already. state is Ended, with a cause that matches
// [backend.ErrSessionEnded], or Refused. Calls that are still queued, and all watches, report the cause.
func (l *Life) End(state backend.State, cause error) {
	l.Update(func(status *backend.Status) { status.State, status.Err = state, cause })
}

// Go starts a goroutine that Close waits for, or returns false if the session is over.
func (l *Life) Go(work func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.Err() != nil {
		return false
	}
	l.work.Go(work)
	return true
}

// Close does the work of [backend.Session.Close]. It ends the session, runs leave once however often it is called,
// waits for all goroutines and callbacks, and returns leave's error.
//
// leave asks the store to remove the session's tickets, and then drops the connections so that no goroutine stays
// blocked. Its context ends 100 ms after that of any call of Close.
func (l *Life) Close(ctx context.Context, leave func(context.Context) error) error {
	l.End(backend.Ended, errClosed)
	l.closing.Do(func() {
		var leaving context.Context
		leaving, l.giveUp = context.WithCancel(context.Background())
		go func() {
			defer close(l.left)
			l.closeErr = leave(leaving)
		}()
	})
	select {
	case <-l.left:
	case <-ctx.Done():
		select {
		case <-l.left:
		case <-time.After(closeGrace):
		}
	}
	l.giveUp()
	<-l.left
	l.work.Wait()
	return l.closeErr
}

func (l *Life) follow(stateChanged func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.followers = append(l.followers, stateChanged)
}
