package pgbackend

import (
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/internal/errs"
)

const (
	// A session also times others, whose timeouts may be far shorter than its own.
	longestBeat  = 2 * time.Second
	shortestBeat = 20 * time.Millisecond
	// graceSession stands for the sessions that a crash or a failover may have lost.
	graceSession = 0
)

// sightings are the sessions that this one times.
type sightings struct {
	byID map[int64]sighting
	// sweeping says that a dead session has more tickets to remove.
	sweeping bool
}

type sighting struct {
	beats   int64
	timeout time.Duration
	// since is a time by which the session had sent that beat.
	since time.Time
	dead  bool
}

// keepAlive sends heartbeats until the connection fails or the session is over.
func (s *session) keepAlive(l *link) error {
	for {
		select {
		case <-time.After(l.sightings.Load().untilBeat(min(s.SessionTimeout/8, longestBeat))):
		case <-l.finished:
			return l.cause()
		case <-s.life.Context().Done():
			return nil
		}
		if err := s.beat(l); err != nil {
			return err
		}
	}
}

// beat renews the session and reaps others.
func (s *session) beat(l *link) error {
	var ids, beats, silences, timeouts []int64
	var sweeping bool
	before, abandoned, sent := l.sightings.Load(), s.takeAbandoned(), time.Now()
	// An outage of a third of the timeout is over by the time of the hang-up, which leaves half the timeout to reconnect.
	stopWarning := s.pulse.onSilence(s.SessionTimeout/6, func() { s.interrupt(errSilent) })
	stopWaiting := s.pulse.onSilence(s.SessionTimeout/3, func() { l.hangUp(errSilent) })
	_, err := l.run(func() (statement, error) {
		return statement{
			sql:     "CALL beat($1, $2, $3, $4, $5, NULL, NULL)",
			args:    append([]any{l.id, l.generation}, before.testimony(sent, abandoned)...),
			results: []any{&ids, &beats, &silences, &timeouts, &sweeping},
		}, s.life.Err()
	})
	stopWarning()
	stopWaiting()
	if err == nil && (len(beats) != len(ids) || len(silences) != len(ids) || len(timeouts) != len(ids)) {
		err = errors.WithStack(errMalformed)
	}
	if err != nil {
		for _, id := range abandoned {
			s.abandon(id)
		}
		return err
	}

	now, after := time.Now(), &sightings{byID: map[int64]sighting{}, sweeping: sweeping}
	for i, id := range ids {
		seen := sighting{beats[i], time.Duration(timeouts[i]) * time.Millisecond, now.Add(-time.Duration(silences[i]) * time.Millisecond), silences[i] >= timeouts[i]}
		if before != nil {
			if earlier, ok := before.byID[id]; ok && earlier.beats == seen.beats && earlier.since.Before(seen.since) {
				seen.since = earlier.since
			}
		}
		after.byID[id] = seen
	}
	l.sightings.Store(after)

	barred := slices.Contains(ids, graceSession)
	s.ledger.Lock()
	s.ledger.barred, s.ledger.carried = barred, nil
	s.ledger.Unlock()
	s.calls.HoldCreations(barred)
	if err := s.renew(l, backendkit.Deadline(sent, s.SessionTimeout)); err != nil {
		return err
	}
	for _, w := range s.verifying.All() {
		w.Finish(nil)
	}
	return nil
}

// renew makes the session Live on a link. One whose deadline has passed stays dead, as a failover may undo its reaping.
func (s *session) renew(l *link, deadline time.Time) error {
	if s.epoch == 0 && !time.Now().Before(deadline) {
		return errSilent
	}
	renewed := false
	s.life.Update(func(status *backend.Status) {
		if renewed = s.epoch == 0 || time.Now().Before(status.Deadline); renewed {
			*status = backend.Status{State: backend.Live, Deadline: deadline, Timeout: s.SessionTimeout, Root: l.root}
			s.link.Store(l)
		}
	})
	if !renewed {
		s.expire()
		return s.life.Err()
	}
	if s.epoch = l.epoch; s.expiry == nil {
		s.expiry = time.AfterFunc(time.Until(deadline), s.expire)
	} else {
		s.expiry.Reset(time.Until(deadline))
	}
	return nil
}

func (s *session) expire() {
	if status := s.Status(); !time.Now().Before(status.Deadline) {
		s.end(errs.Both(errs.ErrDeadline, status.Err))
	}
}

// testimony returns the arguments that say how long each session has stood still, at the least.
func (s *sightings) testimony(now time.Time, abandoned []int64) []any {
	ids, beats, silences := []int64{}, []pgtype.Int8{}, []int64{}
	for _, id := range abandoned {
		ids, beats, silences = append(ids, id), append(beats, pgtype.Int8{}), append(silences, maxTimeout.Milliseconds())
	}
	if s != nil {
		for id, seen := range s.byID {
			ids, beats = append(ids, id), append(beats, pgtype.Int8{Int64: seen.beats, Valid: true})
			silences = append(silences, now.Sub(seen.since).Milliseconds())
		}
	}
	return []any{ids, beats, silences}
}

// untilBeat brings the next heartbeat forward to the moment at which another session runs out.
func (s *sightings) untilBeat(usual time.Duration) time.Duration {
	if s.sweeping {
		return 0
	}
	for _, seen := range s.byID {
		if !seen.dead {
			usual = min(usual, max(time.Until(seen.since.Add(seen.timeout)), shortestBeat))
		}
	}
	return usual
}
