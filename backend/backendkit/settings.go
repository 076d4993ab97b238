// Package backendkit has the parts that every backend needs, so that a backend holds only what is particular
// to its store.
//
// A session owns one [Life], which keeps its status and its goroutines. Its calls wait in a [Scheduler], and its
// watches in a [Watches] table. Both fail what they hold when the Life ends. [Redial] finds a server.
package backendkit

import (
	"cmp"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

const (
	defaultSessionTimeout = 10 * time.Second
	// A shorter timeout is a number that lacks its unit.
	minSessionTimeout = time.Millisecond
	// A Deadline leaves this part of the timeout for clocks that run at different rates, and timers that fire late.
	marginDivisor = 20
)

// Settings are what the configuration of every backend has.
type Settings struct {
	// SessionTimeout is how long a silent client keeps its locks.
	SessionTimeout time.Duration
	// TokenOffset is a number that every token will exceed.
	TokenOffset int64
}

// Check returns the settings with their defaults filled in. longest is the longest timeout that the store
// can take, or 0 if it has no limit.
func (s Settings) Check(longest time.Duration) (Settings, error) {
	s.SessionTimeout = cmp.Or(s.SessionTimeout, defaultSessionTimeout)
	switch {
	case s.SessionTimeout < minSessionTimeout:
		return s, errors.Errorf("SessionTimeout is %v, and must be at least %v", s.SessionTimeout, minSessionTimeout)
	case longest > 0 && s.SessionTimeout > longest:
		return s, errors.Errorf("SessionTimeout is %v, and must be at most %v", s.SessionTimeout, longest)
	case s.TokenOffset < 0:
		return s, errors.Errorf("TokenOffset is %d, and must not be negative", s.TokenOffset)
	}
	return s, nil
}

// PositionOffset is what a backend adds to every Position, to honour TokenOffset.
func (s Settings) PositionOffset() int64 { return s.TokenOffset / backend.TokensPerPosition }

// Deadline returns the Deadline that follows from a request which restarted the store's timer for the session.
// It counts from when the request was sent, since the reply may have taken any time.
func Deadline(sent time.Time, timeout time.Duration) time.Time {
	return sent.Add(timeout - timeout/marginDivisor)
}
