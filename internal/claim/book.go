package claim

import (
	"container/list"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/pkg/errors"

	engine "github.com/actorlock/actorlock/actor"
	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/serial"
	"github.com/actorlock/actorlock/internal/session"
	"github.com/actorlock/actorlock/internal/telemetry"
)

const maxRequests = 1_000_000

// A Book holds the claims of one manager, from Start until they fail or are released. It is safe for concurrent use.
type Book struct {
	engine      *engine.Engine
	sessions    *session.Pool
	telemetry   *telemetry.Recorder
	maxRequests int

	draining      context.Context
	startDraining context.CancelFunc
	claims        serial.Tally
	running       serial.Tally // code that Close waits for
	notClosing    serial.Tally // the part of that which is not held up by a call of Close

	mu               sync.Mutex // may be taken under a claim's, and never before one
	waiters, holders list.List  // of *Claim, oldest first
	onDrain          list.List  // of func(), oldest first
	closed           bool
}

// NewBook returns an empty Book. It closes the sessions when it is closed itself, and has no claim left.
func NewBook(e *engine.Engine, sessions *session.Pool, recorder *telemetry.Recorder) *Book {
	b := &Book{engine: e, sessions: sessions, telemetry: recorder, maxRequests: maxRequests}
	b.draining, b.startDraining = context.WithCancel(context.Background())
	return b
}

// New returns a claim for checked terms, which does nothing until Start. ctx gives only the caller's span.
func (b *Book) New(ctx context.Context, t Terms, h Holder) *Claim {
	return &Claim{book: b, terms: t, holder: h, parent: b.telemetry.Parent(ctx), since: time.Now()}
}

// Draining returns a context that ends when Drain or Close is called.
func (b *Book) Draining() context.Context { return b.draining }

// Log never blocks.
func (b *Book) Log(level slog.Level, message string, attrs ...slog.Attr) {
	b.telemetry.Log(level, message, attrs...)
}

// Enter makes Close wait until the matching Leave. It fails if Close has begun.
func (b *Book) Enter() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.closed {
		b.running.Add(1)
		b.notClosing.Add(1)
	}
	return !b.closed
}

// Leave follows an Enter that succeeded.
func (b *Book) Leave() {
	b.notClosing.Add(-1)
	b.running.Add(-1)
}

func (b *Book) add(c *Claim) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.refuses(c):
		return errs.ErrClosed
	case b.waiters.Len()+b.holders.Len() >= b.maxRequests:
		return errors.WithMessagef(backend.ErrLimit, "a manager serves at most %d requests at once", b.maxRequests)
	}
	c.entry = b.waiters.PushBack(c)
	b.claims.Add(1)
	return nil
}

// refuses reports whether a shutdown rules the claim out. It needs b.mu.
func (b *Book) refuses(c *Claim) bool { return b.closed || !c.terms.Nested && b.draining.Err() != nil }

// granted moves a claim among the holders, and returns when its wait began. It fails for a waiter that a shutdown
// has yet to reach.
func (b *Book) granted(c *Claim) (asked time.Time, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.refuses(c) {
		return asked, errs.ErrClosed
	}
	b.waiters.Remove(c.entry)
	asked, c.since, c.entry = c.since, time.Now(), b.holders.PushBack(c)
	return asked, nil
}

func (b *Book) remove(c *Claim) {
	b.mu.Lock()
	if c.entry == nil {
		b.mu.Unlock()
		return
	}
	b.waiters.Remove(c.entry) // the list that it is not in ignores this
	b.holders.Remove(c.entry)
	c.entry = nil
	last := b.closed && b.waiters.Len()+b.holders.Len() == 0
	b.mu.Unlock()
	if last {
		b.sessions.Close()
	}
	b.claims.Add(-1)
}

// all returns the waiters, and then the holders.
func (b *Book) all() (claims []*Claim) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, l := range []*list.List{&b.waiters, &b.holders} {
		for e := l.Front(); e != nil; e = e.Next() {
			claims = append(claims, e.Value.(*Claim))
		}
	}
	return claims
}

// An Entry describes a claim that waits or holds.
type Entry struct {
	Terms
	// Token is 0 for a waiter.
	Token int64
	Since time.Time
}

// Entries returns the claims that wait, and then those whose lease is held, each oldest first.
func (b *Book) Entries() (entries []Entry) {
	for _, c := range b.all() {
		c.mu.Lock()
		entry, stage := Entry{c.terms, c.token, c.since}, c.stage
		c.mu.Unlock()
		if stage == asking {
			entry.Token = 0
		}
		if stage == asking || stage == holding && c.Err() == nil {
			entries = append(entries, entry)
		}
	}
	return entries
}

// Load returns what the gauges show.
func (b *Book) Load() telemetry.Load {
	b.mu.Lock()
	defer b.mu.Unlock()
	load := telemetry.Load{Waiters: b.waiters.Len(), Holders: b.holders.Len()}
	if oldest := b.holders.Front(); oldest != nil {
		load.OldestHold = time.Since(oldest.Value.(*Claim).since)
	}
	return load
}
