package world

import (
	"bytes"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/chaos"
)

// A recorder stands between the managers and any backend, and learns the tickets and their order from the calls.
type recorder struct {
	*Journal

	mu      sync.Mutex
	calls   int // doubles as a logical clock
	tickets []*ticket
	byID    map[uuid.UUID]*ticket
	byKey   map[string]*ticket
}

// A ticket is one Create, and what became of it.
type ticket struct {
	session    *recordedSession
	lock, data string
	sent       int

	// The recorder's mutex guards the rest.
	key    string
	seen   int // when a listing first showed it, or 0
	seenAt time.Time
	ahead  map[*ticket]bool
	// givenUp says that its owner has begun to delete it, and broken that somebody else has.
	givenUp, broken bool
	// brokenWaiting says that it is known to have been blocked until it was broken.
	brokenWaiting bool
	// markedAt is when somebody first asked for it to be given up.
	markedAt time.Time
	// awaited says that its Create has been neither answered nor cancelled, and watched that its owner has watched it.
	awaited, watched bool
	// positions are those of the listings that showed it to its owner.
	positions []int64
}

func newRecorder(j *Journal) *recorder {
	return &recorder{Journal: j, byID: map[uuid.UUID]*ticket{}, byKey: map[string]*ticket{}}
}

func (r *recorder) wrap(b backend.Backend, m *manager) backend.Backend {
	return chaos.Opener(func(changed func()) backend.Session {
		s := &recordedSession{Session: b.Open(changed), recorder: r, manager: m, mayWatch: map[string]bool{}}
		r.guarded(func() { m.sessions = append(m.sessions, s) })
		return s
	})
}

func (r *recorder) guarded(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *recorder) harm(m *manager) { r.guarded(func() { m.harmed = true }) }

func (r *recorder) withID(id uuid.UUID) (t *ticket) {
	r.guarded(func() { t = r.byID[id] })
	return t
}

func (r *recorder) withKey(key string) (t *ticket) {
	r.guarded(func() { t = r.byKey[key] })
	return t
}

// state returns a copy of a ticket as it is now.
func (r *recorder) state(t *ticket) (now ticket) {
	r.guarded(func() { now = *t })
	return now
}

func (r *recorder) callCount() (n int) {
	r.guarded(func() { n = r.calls })
	return n
}

// anyBroken reports whether one of a manager's tickets for a lock has been marked, or deleted from outside.
func (r *recorder) anyBroken(m *manager, lock string) (broken bool) {
	r.guarded(func() {
		broken = slices.ContainsFunc(r.tickets, func(t *ticket) bool {
			return (t.broken || !t.markedAt.IsZero()) && t.lock == lock && t.session.manager == m
		})
	})
	return broken
}

// precedes reports whether a is known to have joined the queue before b.
func (r *recorder) precedes(a, b *ticket) (known bool) {
	r.guarded(func() { known = a != nil && b != nil && (b.ahead[a] || a.seen != 0 && a.seen < b.sent) })
	return known
}

type recordedSession struct {
	backend.Session
	*recorder
	manager *manager
	// mayWatch has the keys that some listing showed as the session's own, or as directly in the way of those.
	mayWatch map[string]bool
}

func (s *recordedSession) contends() bool {
	name := s.manager.process.Name
	return name != operatorName && name != followerName
}

func (s *recordedSession) Create(spec backend.NewTicket, done func(backend.Queue, error)) func() {
	_, data, _ := bytes.Cut(spec.Payload, []byte("\n"))
	t := &ticket{session: s, lock: spec.Lock, data: string(data), awaited: true, ahead: map[*ticket]bool{}}
	s.guarded(func() {
		s.calls++
		t.sent = s.calls
		s.tickets, s.byID[spec.ID] = append(s.tickets, t), t
	})
	settle := func() { s.guarded(func() { t.awaited = false }) }
	cancel := s.Session.Create(spec, s.learning(func(queue backend.Queue, err error) {
		if settle(); errors.Is(err, backend.ErrSessionFull) {
			s.reach("a session is full")
		}
		done(queue, err)
	}))
	return func() {
		settle()
		cancel()
	}
}

func (s *recordedSession) List(lock string, rigor backend.Rigor, done func(backend.Queue, error)) func() {
	s.guarded(func() { s.calls++ })
	return s.Session.List(lock, rigor, s.learning(done))
}

func (s *recordedSession) learning(done func(backend.Queue, error)) func(backend.Queue, error) {
	return func(queue backend.Queue, err error) {
		s.guarded(func() { s.learn(queue) })
		done(queue, err)
	}
}

func (s *recordedSession) learn(queue backend.Queue) {
	s.calls++
	for i, entry := range queue.Tickets {
		t := s.byID[entry.ID]
		if t == nil {
			continue
		}
		if t.seen == 0 {
			t.seen, t.seenAt = s.calls, time.Now()
		}
		s.byKey[entry.Key], t.key = t, entry.Key
		if t.session == s {
			s.mayWatch[entry.Key], t.positions = true, append(t.positions, queue.Position)
		}
		var between []backend.Mode
		for _, earlier := range slices.Backward(queue.Tickets[:i]) {
			other := s.byID[earlier.ID]
			t.ahead[other] = true
			if t.session == s && (other == nil || other.session != s) {
				s.mayWatch[earlier.Key] = s.mayWatch[earlier.Key] || blocksDirectly(earlier.Mode, between, entry.Mode)
				between = append(between, earlier.Mode)
			}
		}
	}
}

func (s *recordedSession) Delete(key string, done func(error)) {
	s.guarded(func() {
		s.calls++
		if t := s.byKey[key]; !s.contends() {
			t.broken = true
		} else if t == nil || t.session != s {
			s.fail(exclusion, "%s deletes %s, which is not its session's", s.manager.process.Name, key)
		} else {
			t.givenUp = true
		}
	})
	s.Session.Delete(key, done)
}

func (s *recordedSession) Watch(key string, done func(error)) func() {
	s.guarded(func() {
		s.calls++
		if t := s.byKey[key]; s.contends() && !s.mayWatch[key] && (t == nil || !s.manager.process.follows[t.lock]) {
			s.fail(oneWakeUp, "%s watches %s, which no listing showed directly in its way", s.manager.process.Name, key)
		}
	})
	return s.Session.Watch(key, done)
}

func (s *recordedSession) WatchOwn(key string, done func(error)) func() {
	s.guarded(func() {
		s.calls++
		if t := s.byKey[key]; t == nil || t.session != s {
			s.fail(oneWakeUp, "%s watches %s as its own", s.manager.process.Name, key)
		} else {
			t.watched = true
		}
	})
	return s.Session.WatchOwn(key, done)
}

func (s *recordedSession) Verify(key string, done func(error)) {
	s.guarded(func() { s.calls++ })
	s.Session.Verify(key, done)
}

func (s *recordedSession) Mark(key string, done func(error)) {
	s.guarded(func() {
		s.calls++
		if t := s.byKey[key]; t.markedAt.IsZero() {
			t.markedAt = time.Now()
		}
	})
	s.Session.Mark(key, done)
}

func (s *recordedSession) WatchQueue(lock string, position int64, done func(error)) func() {
	s.guarded(func() {
		if p := s.manager.process; s.contends() && !p.looksOut[lock] {
			s.fail(oneWakeUp, "%s watches the list of %s", p.Name, lock)
		}
	})
	return s.Session.WatchQueue(lock, position, done)
}
