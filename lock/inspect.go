package lock

import (
	"context"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/claim"
	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/observe"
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
	// Address is where the singleton or grain that made the ticket can be reached, and otherwise empty.
	Address string
}

// Inspect returns a lock's tickets in queue order, holders first.
func (m *Manager) Inspect(ctx context.Context, name string) (tickets []Ticket, _ error) {
	if err := m.checkName(ctx, name); err != nil {
		return nil, err
	}
	queue, err := m.observer.Inspect(ctx, name)
	for _, t := range queue {
		tickets = append(tickets, Ticket(t))
	}
	return tickets, err
}

// Locks returns, sorted, the names that start with prefix and are held or waited for.
func (m *Manager) Locks(ctx context.Context, prefix string) ([]string, error) {
	err := m.usable(ctx)
	if prefix != "" {
		err = m.checkName(ctx, prefix)
	}
	if err != nil {
		return nil, err
	}
	return m.observer.Locks(ctx, prefix)
}

// A BreakOption changes how a ticket is broken.
type BreakOption func(*breaking)

type breaking struct{ force bool }

// Force makes Break delete the ticket at once, without asking its owner. The lock then passes on before the holder
// hears of it, and until then only their tokens keep the two apart. Requests that waited on the ticket queue again.
func Force() BreakOption {
	return func(b *breaking) { b.force = true }
}

// Break takes a lock away from a holder that Inspect returned, and never gives two valid leases. It never touches
// another ticket, and fails with ErrGone if this one no longer exists.
//
// It marks the ticket. The holder's manager ends its leases, gives their work a second to stop, and lets the ticket
// go even if that work is stuck. Break waits, while ctx lasts, until the ticket has gone that way or with its session.
//
// A ticket that seems to wait, or that an older version or another library made, cannot be asked to let go. Break
// then fails at once with ErrNeedsForce.
func (m *Manager) Break(ctx context.Context, ticket Ticket, options ...BreakOption) error {
	if err := m.checkName(ctx, ticket.Lock); err != nil {
		return err
	}
	var b breaking
	apply(&b, options)
	return m.observer.Break(ctx, observe.Ticket(ticket), b.force)
}

func (m *Manager) checkName(ctx context.Context, name string) error {
	return errs.Both(m.usable(ctx), claim.CheckName(name))
}
