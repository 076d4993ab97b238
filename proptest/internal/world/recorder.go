package world

import (
	"bytes"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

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
	seen   int // when a listing first showed it, or 0
	seenAt time.Time
	ahead  map[*ticket]bool
	// givenUp says that its owner has begun to delete it, and broken that somebody else has.
	givenUp, broken bool
	// brokenWaiting says that it is known to have been blocked until it was broken.
	brokenWaiting bool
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

func (r *recorder) callCount() (n int) {
	r.guarded(func() { n = r.calls })
	return n
}

// anyBroken reports whether one of a manager's tickets for a lock has been deleted from outside.
func (r *recorder) anyBroken(m *manager, lock string) (broken bool) {
	r.guarded(func() {
		broken = slices.ContainsFunc(r.tickets, func(t *ticket) bool { return t.broken && t.lock == lock && t.session.manager == m })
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
	s.guarded(func() {
		s.calls++
		t := &ticket{session: s, lock: spec.Lock, data: string(data), sent: s.calls, ahead: map[*ticket]bool{}}
		s.tickets, s.byID[spec.ID] = append(s.tickets, t), t
	})
	return s.Session.Create(spec, s.learning(done))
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
		s.byKey[entry.Key] = t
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
		if s.contends() && !s.mayWatch[key] {
			s.fail(oneWakeUp, "%s watches %s, which no listing showed directly in its way", s.manager.process.Name, key)
		}
	})
	return s.Session.Watch(key, done)
}

func (s *recordedSession) WatchQueue(lock string, position int64, done func(error)) func() {
	if s.contends() {
		s.fail(oneWakeUp, "%s watches the list of %s", s.manager.process.Name, lock)
	}
	return s.Session.WatchQueue(lock, position, done)
}
