package lock

import (
	"time"

	"github.com/actorlock/actorlock/internal/claim"
)

// A RequestOption changes how a lock is asked for.
type RequestOption func(*claim.Terms)

// Wait bounds the wait. With 0 or less the request is a try: it fails with ErrBusy if it would have to
// wait for another, and with ErrUnavailable during an outage.
func Wait(d time.Duration) RequestOption {
	return func(t *claim.Terms) { t.Wait, t.Limited = d, true }
}

// Shared asks for a read lock. Readers hold together, and wait only for the writers ahead of them.
func Shared() RequestOption {
	return func(t *claim.Terms) { t.Mode.Shared = true }
}

// Permits makes the lock a semaphore with at most n holders, served in order. n is from 1, which is the
// exclusive lock, to 1000. A request whose n is not that of the holders fails with ErrPermits.
func Permits(n int) RequestOption {
	return func(t *claim.Terms) { t.Permits = &n }
}

// WithData stores up to 64 KiB in the request's ticket, for [Manager.Inspect] and [Manager.Leader] to show.
func WithData(data []byte) RequestOption {
	text := string(data)
	return func(t *claim.Terms) { t.Data = text }
}

// Linger keeps the lock's ticket for up to d after the release. If this manager asks for the lock again in that
// time, in the same way, it is granted with no call to the backend, and with a greater token.
//
// The ticket goes as soon as anyone else queues, and on Drain and Close. The price is that another process's try
// can find the idle lock busy, and that a crash keeps the lock until the session times out. It does nothing
// for Permits.
func Linger(d time.Duration) RequestOption {
	return func(t *claim.Terms) { t.Linger = max(d, 0) }
}

func newTerms(names []string, options []RequestOption) (claim.Terms, error) {
	t := claim.Terms{Names: names}
	apply(&t, options)
	err := t.Check()
	return t, err
}
