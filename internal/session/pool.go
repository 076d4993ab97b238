// Package session owns the life of a manager's backend sessions: it opens them, watches their deadlines, replaces
// those that end, adds more when they are full, and closes them. Nothing else does any of that.
package session

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/serial"
)

const (
	// maxSessions applies unless the backend has a lower limit.
	maxSessions = 256
	// spareLife is how long an extra session stays open with no lock in it.
	spareLife = 2 * time.Second

	// A session that ends before it is steadyAge old makes the next one wait, twice as long each time.
	steadyAge    = time.Second
	firstBackoff = 10 * time.Millisecond
	maxBackoff   = time.Second

	// closeLimit bounds the closing of a session. Close adds closePerLock for each lock of every session, as they
	// all wait for the same servers.
	closeLimit   = 2 * time.Second
	closePerLock = time.Millisecond
	// BriefTry is how long a closing manager goes on trying to free its locks, once its context has ended.
	BriefTry = 200 * time.Millisecond
)

// A Pool holds one manager's sessions. It is safe for concurrent use.
type Pool struct {
	backend   backend.Backend
	report    func(backend.Status)
	suspended func(now time.Time) time.Duration

	unclosed serial.Tally
	// closing cuts short the closing of sessions.
	closing     context.Context
	stopClosing context.CancelFunc

	mu        sync.Mutex // also guards every Session
	sessions  []*Session // those that have not ended, oldest first
	limit     int
	shortRun  int // how many sessions in a row have ended young
	notBefore time.Time
	closed    bool
	lastLocks int // how many members there were at Close
	closeErr  error
}

// NewPool returns a Pool with no session. report is told of each new state of a session, and must not block.
func NewPool(b backend.Backend, report func(backend.Status)) *Pool {
	p := &Pool{backend: b, report: report, suspended: timeSuspended, limit: maxSessions}
	p.closing, p.stopClosing = context.WithCancel(context.Background())
	return p
}

// Join seats a member in the oldest session that has room, and opens one if none has. If none can be opened, the
// seat's session is one that was refused, with the reason.
func (p *Pool) Join(member Member) Seat { return p.join(member, true) }

// Visit is Join for a member that makes no ticket, and so needs no room.
func (p *Pool) Visit(member Member) Seat { return p.join(member, false) }

func (p *Pool) join(member Member, needsRoom bool) Seat {
	p.mu.Lock()
	s, fresh := p.choose(needsRoom)
	seat := Seat{s, s.members.PushBack(member)}
	p.mu.Unlock()
	if fresh {
		s.open()
	}
	return seat
}

// choose needs p.mu. If mustOpen is true, the caller opens the session.
func (p *Pool) choose(needsRoom bool) (s *Session, mustOpen bool) {
	for _, s := range p.sessions {
		if s.fullAt == 0 || !needsRoom {
			return s, false
		}
	}
	s = newSession(p)
	switch wait := time.Until(p.notBefore); {
	case p.closed:
		return s.refuse(errs.ErrClosed), false
	case len(p.sessions) >= p.limit:
		return s.refuse(errors.WithMessagef(backend.ErrLimit, "a manager has at most %d sessions, and all are full", p.limit)), false
	case wait > 0:
		s.backoff = time.AfterFunc(wait, s.open)
	default:
		mustOpen = true
	}
	p.sessions = append(p.sessions, s)
	return s, mustOpen
}

// remove takes out a session that has ended. It needs p.mu.
func (p *Pool) remove(s *Session) {
	p.sessions = slices.DeleteFunc(p.sessions, func(other *Session) bool { return other == s })
	now := time.Now()
	if p.shortRun++; now.Sub(s.openedAt) >= steadyAge {
		p.shortRun = 0
	}
	if p.shortRun > 1 {
		// The clock is the jitter: it differs between processes, and repeats in a test on fake time.
		half := min(firstBackoff<<min(p.shortRun-2, 10), maxBackoff) / 2
		p.notBefore = now.Add(half + time.Duration(uint64(now.UnixNano())*0x9E3779B97F4A7C15>>32)%half)
	}
}

// Close ends every session, which gives up all locks, and opens no more. It does not wait.
func (p *Pool) Close() {
	p.mu.Lock()
	sessions, locks := slices.Clone(p.sessions), 0
	for _, s := range sessions {
		locks += s.members.Len()
	}
	p.closed, p.lastLocks = true, max(p.lastLocks, locks)
	p.mu.Unlock()
	for _, s := range sessions {
		s.End(errs.ErrClosed)
	}
}

// Wait follows Close, and returns once no session has a goroutine left. If ctx has ended or ends first, they still
// get a brief try. The error says that tickets may stay on the backend.
func (p *Pool) Wait(ctx context.Context) error {
	if !p.unclosed.Wait(ctx) {
		defer time.AfterFunc(BriefTry, p.stopClosing).Stop()
		p.unclosed.Wait(context.Background())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.closeErr
}

// closeBackend is the last step in the life of a session that was opened.
func (p *Pool) closeBackend(s *Session) {
	defer p.unclosed.Add(-1)
	p.mu.Lock()
	limit := closeLimit + time.Duration(p.lastLocks)*closePerLock
	p.mu.Unlock()
	ctx, cancel := context.WithTimeout(p.closing, limit)
	defer cancel()
	if err := s.store().Close(ctx); err != nil && errors.Is(s.Ended().Err, errs.ErrClosed) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.closeErr = errors.WithMessage(err, "close the session")
	}
}
