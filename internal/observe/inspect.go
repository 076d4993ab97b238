package observe

import (
	"bytes"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/actor/machine"
	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/payload"
)

// Ticket describes one place in a lock's queue. Its fields are those of lock.Ticket, where they are explained.
type Ticket struct {
	Lock    string
	Key     string
	Holding bool
	Mode    backend.Mode
	Host    string
	PID     int
	Since   time.Time
	Data    []byte
	Address string
}

// A described ticket also says whether its owner gives it up when it is marked.
type described struct {
	Ticket
	honoursMarks bool
}

// Inspect returns a lock's tickets in queue order.
func (o *Observer) Inspect(ctx context.Context, name string) (tickets []Ticket, err error) {
	queue, err := o.inspect(ctx, name)
	for _, t := range queue {
		tickets = append(tickets, t.Ticket)
	}
	return tickets, errs.ForLock(name, err)
}

func (o *Observer) inspect(ctx context.Context, name string) ([]described, error) {
	return o.await(ctx, func(e *errand, done func([]described, error)) {
		e.list(name, func(queue backend.Queue, err error) {
			if err != nil || len(queue.Tickets) == 0 {
				done(nil, err)
				return
			}
			e.readAll(name, queue.Tickets, done)
		})
	})
}

// Locks returns, sorted, the names that start with prefix and have a ticket.
func (o *Observer) Locks(ctx context.Context, prefix string) ([]string, error) {
	names, err := o.await(ctx, func(e *errand, done func([]string, error)) {
		e.persist(func(s backend.Session, done func([]string, error)) func() { return s.Locks(prefix, done) }, done)
	})
	return slices.Sorted(slices.Values(names)), errors.WithMessage(err, "list the locks")
}

func (e *errand) list(name string, done func(backend.Queue, error)) {
	e.persist(func(s backend.Session, done func(backend.Queue, error)) func() {
		return s.List(name, backend.Inspection, done)
	}, done)
}

// read reports ErrGone for a ticket that has gone since it was listed, and for a stray.
func (e *errand) read(name string, entry backend.Ticket, done func(described, error)) {
	start := func(s backend.Session, done func(backend.Contents, error)) func() { return s.Read(entry.Key, done) }
	e.persist(start, func(stored backend.Contents, err error) {
		header, data := payload.Parse(stored.Payload)
		t := Ticket{
			Lock: name, Key: entry.Key, Mode: entry.Mode, Since: stored.Created,
			Host: header.Host, PID: header.PID, Address: header.Address, Data: bytes.Clone(data),
		}
		if header.Version > 0 {
			t.Since = time.UnixMilli(header.Since)
		}
		done(described{t, header.Marks}, err)
	})
}

// readAll reads tickets side by side, so that a long queue costs few round trips.
func (e *errand) readAll(name string, entries []backend.Ticket, done func([]described, error)) {
	read, failures := make([]described, len(entries)), make([]error, len(entries))
	var answers atomic.Int64
	for i, entry := range entries {
		e.read(name, entry, func(t described, err error) {
			if read[i], failures[i] = t, err; answers.Add(1) == int64(len(entries)) {
				done(standing(entries, read, failures))
			}
		})
	}
}

// standing leaves out the entries that have gone, and works out which of the rest hold the lock.
func standing(entries []backend.Ticket, read []described, failures []error) (queue []described, _ error) {
	var ahead []backend.Ticket
	for i, t := range read {
		if errors.Is(failures[i], backend.ErrGone) {
			continue
		}
		if failures[i] != nil {
			return nil, failures[i]
		}
		t.Holding = len(machine.Blockers(t.Mode, ahead)) == 0
		queue, ahead = append(queue, t), append(ahead, entries[i])
	}
	return queue, nil
}
