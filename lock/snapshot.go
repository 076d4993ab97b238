package lock

import (
	"context"
	"slices"
	"time"

	"github.com/actorlock/actorlock/backend"
)

// Snapshot is what one manager holds and waits for. Each list has its oldest entry first.
type Snapshot struct {
	Leases, Waiters []Entry
}

// An Entry describes one request.
type Entry struct {
	// Names are the request's locks, sorted. Most requests have one.
	Names []string
	Mode  backend.Mode
	// Token is 0 for a waiter.
	Token Token
	// Data is what WithData gave.
	Data []byte
	// Age is for how long the lease has been held, or the request has waited.
	Age time.Duration
}

// Snapshot returns this manager's valid leases and its waiting requests. It does no I/O, so it works during an outage.
// [Manager.Inspect] shows the other processes.
func (m *Manager) Snapshot() (s Snapshot) {
	if m.usable(context.Background()) != nil {
		return s
	}
	for _, e := range m.book.Entries() {
		entry := Entry{Names: slices.Clone(e.Names), Mode: e.Mode, Token: Token(e.Token), Data: []byte(e.Data), Age: time.Since(e.Since)}
		if e.Token == 0 {
			s.Waiters = append(s.Waiters, entry)
		} else {
			s.Leases = append(s.Leases, entry)
		}
	}
	return s
}
