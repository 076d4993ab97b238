package lock

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pkg/errors"

	engine "github.com/actorlock/actorlock/actor"
	"github.com/actorlock/actorlock/actor/machine"
	"github.com/actorlock/actorlock/backend"
)

// Ticket describes one place in a lock's queue. Several requests of one process may share it.
type Ticket struct {
	// Lock is the lock's name.
	Lock string
	// Key is the ticket's path or key, as Lease.Ticket gives it.
	Key string
	// Holding says that nothing ahead blocks the ticket.
	Holding bool
	// Mode is exclusive, shared or a number of permits.
	Mode backend.Mode
	// Host and PID name the process. They are zero for a ticket that another library made.
	Host string
	PID  int
	// Since is when the ticket joined the queue, or zero if that is not recorded.
	Since time.Time
	// Data is what WithData gave, or all that another library stored.
	Data []byte
}

// Inspect returns a lock's tickets in queue order, holders first.
func (m *Manager) Inspect(ctx context.Context, name string) ([]Ticket, error) {
	queue, err := m.list(ctx, name)
	if err != nil {
		return nil, err
	}
	return m.describe(ctx, name, queue.Tickets)
}

// Locks returns, sorted, the names that start with prefix and are held or waited for.
func (m *Manager) Locks(ctx context.Context, prefix string) ([]string, error) {
	if err := m.usable(ctx); err != nil {
		return nil, err
	}
	if prefix != "" {
		if err := checkName(prefix); err != nil {
			return nil, err
		}
	}
	names, err := read(ctx, m, func(s backend.Session, done func([]string, error)) { s.Locks(prefix, done) })
	return slices.Sorted(slices.Values(names)), errors.WithMessage(err, "list the locks")
}

// Break deletes a ticket that Inspect returned, or fails with ErrGone. It never touches another ticket.
//
// The ticket's leases are lost and its waiters queue again. A holder hears within a second, but the lock
// passes on at once: until then only their tokens keep the two apart.
func (m *Manager) Break(ctx context.Context, ticket Ticket) error {
	inDoubt := false
	for {
		tickets, err := m.Inspect(ctx, ticket.Lock)
		if err != nil {
			return err
		}
		// Another library may use a key again, so the age must match too.
		if !slices.ContainsFunc(tickets, func(t Ticket) bool {
			return t.Key == ticket.Key && (ticket.Since.IsZero() || t.Since.Equal(ticket.Since))
		}) {
			err = ErrGone
		} else {
			_, err = engine.Call(ctx, m.engine, func(s backend.Session, done func(struct{}, error)) func() {
				s.Delete(ticket.Key, func(err error) { done(struct{}{}, err) })
				return nil
			})
		}
		if inDoubt && errors.Is(err, ErrGone) {
			return nil
		}
		if !worthRetrying(ctx, err) {
			return about(ticket.Lock, err)
		}
		inDoubt = true
	}
}

func (m *Manager) list(ctx context.Context, name string) (backend.Queue, error) {
	if err := both(m.usable(ctx), checkName(name)); err != nil {
		return backend.Queue{}, err
	}
	queue, err := read(ctx, m, func(s backend.Session, done func(backend.Queue, error)) { s.List(name, backend.Inspection, done) })
	return queue, about(name, err)
}

// describe reads the first entries of a queue, and leaves out those that have gone since it was listed.
func (m *Manager) describe(ctx context.Context, name string, entries []backend.Ticket) ([]Ticket, error) {
	if len(entries) == 0 {
		return nil, nil
	}
	contents, err := read(ctx, m, func(s backend.Session, done func(map[string]backend.Contents, error)) {
		readAll(s, entries, done)
	})
	if err != nil {
		return nil, about(name, err)
	}
	var tickets []Ticket
	var ahead []backend.Ticket
	for _, entry := range entries {
		stored, ok := contents[entry.Key]
		if !ok {
			continue
		}
		header, data := parsePayload(stored.Payload)
		t := Ticket{Lock: name, Key: entry.Key, Mode: entry.Mode, Host: header.Host, PID: header.PID, Since: stored.Created, Data: bytes.Clone(data)}
		if header.Version > 0 {
			t.Since = time.UnixMilli(header.Since)
		}
		t.Holding = len(machine.Blockers(entry.Mode, ahead)) == 0
		tickets, ahead = append(tickets, t), append(ahead, entry)
	}
	return tickets, nil
}

// readAll reads tickets side by side, so that a long queue costs one round trip.
func readAll(s backend.Session, entries []backend.Ticket, done func(map[string]backend.Contents, error)) {
	var mu sync.Mutex
	var failure error
	contents, left := map[string]backend.Contents{}, len(entries)
	for _, entry := range entries {
		s.Read(entry.Key, func(stored backend.Contents, err error) {
			mu.Lock()
			if err == nil {
				contents[entry.Key] = stored
			} else if !errors.Is(err, backend.ErrGone) {
				failure = err
			}
			left--
			last := left == 0
			mu.Unlock()
			if last {
				done(contents, failure)
			}
		})
	}
}

// read makes a backend call that is safe to repeat, until it is answered or ctx ends.
func read[T any](ctx context.Context, m *Manager, start func(backend.Session, func(T, error))) (T, error) {
	for {
		result, err := engine.Call(ctx, m.engine, func(s backend.Session, done func(T, error)) func() {
			start(s, done)
			return nil
		})
		if !worthRetrying(ctx, err) {
			return result, err
		}
	}
}

// worthRetrying is false for an error that reports ctx's end, and true for any other that may pass.
func worthRetrying(ctx context.Context, err error) bool {
	return backend.Transient(err) && !errors.Is(err, ctx.Err())
}
