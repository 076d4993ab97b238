package session

import (
	"container/list"
	"time"

	"github.com/pkg/errors"
)

// ErrSpare ends an extra session that has had no lock for a while.
var ErrSpare = errors.New("it is no longer needed")

// A Member uses a session: a lock's actor, or a call that only looks.
type Member interface {
	// SessionChanged follows each change of the session's state. It must not block.
	SessionChanged()
}

// A Seat is a member's place in a session. Its zero value has no Session.
type Seat struct {
	*Session
	element *list.Element
}

// Leave gives the seat up. A session that has no member left is closed soon, unless it is the only one.
func (seat Seat) Leave() {
	s, p := seat.Session, seat.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	s.members.Remove(seat.element)
	if s.members.Len() < s.fullAt*3/4 {
		s.fullAt = 0
	}
	if s.spare() {
		s.retirement = rearm(s.retirement, spareLife, s.retire)
	}
}

// Full says that the backend has refused a ticket for lack of room. New members go elsewhere until a quarter of
// these have left.
func (s *Session) Full() {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	s.fullAt = s.members.Len()
}

// spare reports whether the session is of no use. One that a single lock has filled would stay full. It needs pool.mu.
func (s *Session) spare() bool {
	return s.members.Len() == 0 && (len(s.pool.sessions) > 1 || s.fullAt > 0) && s.Ended() == nil
}

func (s *Session) retire() {
	s.pool.mu.Lock()
	ended := s.spare() && s.recordEnd(endedBy(ErrSpare))
	s.pool.mu.Unlock()
	if ended {
		s.finish()
	}
}

// notifyMembers goes in the order of joining, so that a run does not depend on a map's.
func (s *Session) notifyMembers() {
	s.pool.mu.Lock()
	members := values[Member](&s.members)
	s.pool.mu.Unlock()
	for _, member := range members {
		member.SessionChanged()
	}
}

func values[T any](l *list.List) []T {
	all := make([]T, 0, l.Len())
	for e := l.Front(); e != nil; e = e.Next() {
		all = append(all, e.Value.(T))
	}
	return all
}

func rearm(timer *time.Timer, after time.Duration, f func()) *time.Timer {
	if timer == nil {
		return time.AfterFunc(after, f)
	}
	timer.Reset(after)
	return timer
}
