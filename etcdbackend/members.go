package etcdbackend

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend/backendkit"
)

const (
	firstPause, longestPause = 5 * time.Millisecond, time.Second
	// longestStagger is how long a session with no link waits for one member, before it tries the next as well.
	longestStagger = 2 * time.Second
	// attemptTimeout doubles with a member's first failures.
	attemptTimeout = 10 * time.Second
	// loginTimeout is long because the server goes on with a login that we give up, and a new one would add to its load.
	loginTimeout = time.Minute
)

func (s *session) backoff() backendkit.Backoff {
	return backendkit.Backoff{First: firstPause, Longest: min(s.pace(), longestPause)}
}

// onAnyMember runs a request on the session's link, and then on a new link to one member after another, until it
// succeeds on any. It returns that link, and closes the others that it made.
func (s *session) onAnyMember(
	ctx context.Context, request func(context.Context, *link) error, failed func(err error, all []error) (giveUp bool),
) (*link, error) {
	current, first := s.route.Load().link, rand.IntN(len(s.Endpoints)) // spreads sessions over the members
	redial := backendkit.Redial[*link]{
		Servers: len(s.Endpoints), Stagger: min(s.pace(), longestStagger), Pause: s.backoff(), Discard: s.discard, Failed: failed,
	}
	if current != nil { // its member has a second turn, since only the connection may be dead
		first, redial.Servers, redial.Stagger = current.member, redial.Servers+1, s.pace()
	}
	// With no deadline to meet yet, a member that is slow to connect is given time, and spared another connection.
	hasDeadline, connectTimeout := !s.Status().Deadline.IsZero(), max(s.timeout()/silentPart, time.Second)
	if !hasDeadline {
		connectTimeout = max(connectTimeout, attemptTimeout)
	}
	redial.Try = func(ctx context.Context, turn, failures int) (l *link, err error) {
		doublings := min(failures, 2)
		if l = current; l == nil || turn+failures > 0 {
			if l, err = s.newLink(s.life.Context(), (first+turn)%len(s.Endpoints), connectTimeout<<doublings); err != nil {
				return nil, err
			}
			if hasDeadline {
				select {
				case s.onTrial <- l:
				default:
				}
			}
		}
		switch err = errors.Wrapf(l.attempt(ctx, attemptTimeout<<doublings, request), "etcd at %s", s.Endpoints[l.member]); {
		case err != nil && l != current:
			l.close()
		case err != nil && ctx.Err() == nil:
			s.drop(l, err)
		}
		return l, err
	}
	return redial.Run(ctx)
}

func (l *link) attempt(ctx context.Context, limit time.Duration, request func(context.Context, *link) error) error {
	if l.store.login.headers.Load() == nil {
		limit += loginTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return request(ctx, l)
}

// discard closes a link, unless it is the session's.
func (s *session) discard(l *link) {
	if l != s.route.Load().link {
		l.close()
	}
}
