package pgbackend

import (
	"context"
	"net"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/internal/errs"
)

// maxAbandoned bounds the closed sessions that a backend remembers. Those that it forgets time out.
const maxAbandoned = 16

var errSilent = errors.New("the server does not answer")

// A session has one connection at a time, for its calls, heartbeats and notifications.
type session struct {
	*store
	life    *backendkit.Life
	calls   *backendkit.Scheduler[*call]
	watches *backendkit.Watches[ref, interest]
	// verifying has the Verify calls that ask again after the next heartbeat.
	verifying *backendkit.Watches[ref, struct{}]
	ledger    ledger
	pulse     pulse
	// link is nil between connections. It is set only while the session is not over.
	link atomic.Pointer[link]

	// These belong to run, until it has closed stopped.
	id, generation int64
	epoch          int64 // of the last heartbeat, or 0 if the session has never been Live
	expiry         *time.Timer
	stopped        chan struct{}
}

// A link is a connection that the session is attached to.
type link struct {
	*conn
	id, generation, epoch int64
	host                  int
	root                  string
	// sightings are from the last heartbeat. A new connection starts without any, as it may be to another server.
	sightings atomic.Pointer[sightings]
}

func (s *store) Open(changed func()) backend.Session {
	life := backendkit.NewLife(changed)
	opened := &session{store: s, life: life, stopped: make(chan struct{})}
	opened.calls = backendkit.NewScheduler(life, limits, backendkit.Sender[*call]{Send: opened.send, Fail: (*call).fail, Size: (*call).size})
	opened.watches = backendkit.NewWatches(life, opened.unwatched)
	opened.verifying = backendkit.NewWatches[ref, struct{}](life, nil)
	life.Go(opened.run)
	return opened
}

func (s *session) Status() backend.Status { return s.life.Status() }

// run keeps the session connected until it is over. It leaves the last connection to Close.
func (s *session) run() {
	defer close(s.stopped)
	pause := backendkit.Backoff{First: 20 * time.Millisecond, Longest: min(s.SessionTimeout/16, time.Second)}
	for host := 0; ; {
		l, err := s.connect(host, pause)
		if err != nil {
			s.end(err)
			return
		}
		began := time.Now()
		err = s.keepAlive(l)
		if isRefusal(err) {
			s.end(err)
		}
		if s.life.Err() != nil {
			return
		}
		s.interrupt(err)
		s.disconnect(l, err)
		if host = l.host; errors.Is(err, errSilent) {
			host++
		}
		// A failure that comes back on every connection must not make a storm of them.
		if time.Since(began) > s.SessionTimeout/4 {
			pause.Reset()
		}
		select {
		case <-time.After(pause.Next()):
		case <-s.life.Context().Done():
		}
	}
}

// connect returns a link once the session is Live on it, or else the reason to end the session.
func (s *session) connect(first int, pause backendkit.Backoff) (*link, error) {
	patience := s.SessionTimeout / 4
	if s.epoch == 0 {
		patience = min(patience, 2*time.Second) // there is no deadline to meet yet, but a caller is waiting
	}
	return backendkit.Redial[*link]{
		Servers: s.hosts, First: first, Pause: pause,
		Try: func(ctx context.Context, host, _ int) (*link, error) {
			ctx, giveUp := context.WithCancelCause(ctx)
			defer giveUp(nil)
			defer s.pulse.onSilence(patience, func() { giveUp(errSilent) })()
			l, err := s.attempt(ctx, host)
			if err != nil && errors.Is(context.Cause(ctx), errSilent) && s.epoch == 0 {
				patience = min(2*patience, 10*time.Second) // a slow server needs more time, not more attempts
			}
			return l, err
		},
		Failed: func(err error, all []error) bool {
			if isFinal(err) {
				return true
			}
			if all != nil {
				s.interrupt(mostTelling(all))
			}
			return false
		},
	}.Run(s.life.Context())
}

func isFinal(err error) bool { return isRefusal(err) || errors.Is(err, backend.ErrSessionEnded) }

// mostTelling picks the error of a host that might be the primary.
func mostTelling(all []error) error {
	return all[max(0, slices.IndexFunc(all, func(err error) bool { return !errors.Is(err, errStandby) }))]
}

func (s *session) attempt(ctx context.Context, host int) (_ *link, err error) {
	config, err := s.hostConfig(host)
	if err != nil {
		return nil, err
	}
	c, err := dial(ctx, config.Copy(), &s.pulse)
	if err != nil && ctx.Err() == nil {
		return nil, err // it names the address
	}
	defer func() { err = errors.WithMessage(err, net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port)))) }()
	if err != nil {
		return nil, context.Cause(ctx)
	}
	defer c.during(ctx)()
	l := &link{conn: c, host: host, root: config.Database + "." + s.schema}
	if err = s.prepare(ctx, l, func() (*conn, error) { return dial(ctx, config, &s.pulse) }); err != nil {
		c.close()
		return nil, err
	}
	return l, nil
}

func (s *session) prepare(ctx context.Context, l *link, dialAgain func() (*conn, error)) error {
	if err := checkServer(ctx, l.conn, dialAgain); err != nil {
		return err
	}
	if err := s.configure(l.conn); err != nil {
		return err
	}
	if s.epoch == 0 {
		if err := s.ensureSchema(l.conn); err != nil {
			return err
		}
	}
	err := s.attach(l)
	if err == nil {
		err = s.beat(l)
	}
	if err != nil {
		s.disconnect(l, err)
	}
	return err
}

// disconnect fails the watches that the server reported only on this connection.
func (s *session) disconnect(l *link, cause error) {
	l.hangUp(cause)
	<-l.finished
	s.link.Store(nil)
	s.ledger.Lock()
	s.ledger.connectionFacts = connectionFacts{}
	s.ledger.Unlock()
	for _, w := range s.watches.All() {
		if !s.covered(w.Key) {
			w.Finish(s.failure(false, cause))
		}
	}
}

// unavailable takes only the cause's text, as a call must not report the end of a session that has not ended yet.
func unavailable(cause error) error { return errors.WithMessage(backend.ErrUnavailable, cause.Error()) }

func (s *session) interrupt(cause error) {
	s.life.Update(func(status *backend.Status) {
		status.State, status.Err = backend.Interrupted, errors.WithMessage(cause, "postgres")
	})
}

// end ends the session for a cause other than Close, unless it is over already.
func (s *session) end(cause error) {
	state, cause := backend.Refused, errors.WithMessage(cause, "postgres")
	if !isRefusal(cause) {
		state, cause = backend.Ended, errs.Both(backend.ErrSessionEnded, cause)
	}
	s.life.Update(func(status *backend.Status) {
		status.State, status.Err = state, cause
		if l := s.link.Load(); l != nil {
			l.hangUp(cause)
		}
	})
}

func (s *session) Close(ctx context.Context) error {
	return s.life.Close(ctx, func(ctx context.Context) error {
		err := errHungUp
		if l := s.link.Load(); l != nil {
			err = s.leave(ctx, l)
		}
		<-s.stopped
		if s.expiry != nil {
			s.expiry.Stop()
		}
		if err == nil || s.epoch == 0 {
			return nil
		}
		s.abandon(s.id)
		s.ledger.Lock()
		defer s.ledger.Unlock()
		if s.ledger.own.Len()+s.ledger.doubted.Len() == 0 {
			return nil
		}
		return errors.WithMessage(unavailable(err), "postgres: tickets stay until the session times out")
	})
}

// leave removes the session and its tickets, and closes the connection.
func (s *session) leave(ctx context.Context, l *link) error {
	defer l.close()
	defer l.during(ctx)()
	defer s.pulse.onSilence(s.SessionTimeout/3, func() { l.hangUp(errSilent) })()
	more, pinned := true, false
	for more {
		args := append([]any{l.id}, l.sightings.Load().testimony(time.Now(), nil)...)
		if err := l.query("CALL leave($1, $2, $3, $4, NULL, NULL)", args, &more, &pinned); err != nil {
			return err
		}
	}
	if pinned {
		return errPinned
	}
	return nil
}

func (s *store) abandon(id int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abandoned = append(s.abandoned[max(0, len(s.abandoned)+1-maxAbandoned):], id)
}

func (s *store) takeAbandoned() (ids []int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ids, s.abandoned = s.abandoned, nil
	return ids
}
