package lock

import (
	"context"
	"iter"

	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/observe"
)

// Campaign waits to become the leader of an election, and publishes data, such as an address, for
// [Manager.Leader] to return. The caller leads while the lease is held, and resigns by releasing it.
//
// An election is an exclusive lock, so an actor campaigns with [Manager.Request] and [WithData].
func (m *Manager) Campaign(ctx context.Context, name string, data []byte) (*Lease, error) {
	return m.Acquire(ctx, name, WithData(data))
}

// Leader returns the ticket of an election's leader, or nil if there is no candidate.
func (m *Manager) Leader(ctx context.Context, name string) (*Ticket, error) {
	if err := m.checkName(ctx, name); err != nil {
		return nil, err
	}
	leader, err := m.observer.Leader(ctx, name)
	return (*Ticket)(leader), err
}

// Follow yields an election's leader now and after each change, nil if there is none. A leader that comes
// and goes quickly may be skipped. It rides out outages, and ends with an error: ctx's, as a rule.
func (m *Manager) Follow(ctx context.Context, name string) iter.Seq2[*Ticket, error] {
	type report struct {
		leader *observe.Ticket
		err    error
	}
	return func(yield func(*Ticket, error) bool) {
		if err := m.checkName(ctx, name); err != nil {
			yield(nil, err)
			return
		}
		latest := make(chan report, 1)
		defer m.observer.Follow(name, func(leader *observe.Ticket, err error) {
			select {
			case <-latest: // the loop's body is slow, and that is old news now
			default:
			}
			latest <- report{leader, err}
		})()
		for first, hadLeader := true, false; ctx.Err() == nil; first = false {
			select {
			case r := <-latest:
				repeated := !first && !hadLeader && r == report{}
				if hadLeader = r.leader != nil; !repeated && !yield((*Ticket)(r.leader), r.err) || r.err != nil {
					return
				}
			case <-ctx.Done():
			}
		}
		yield(nil, errs.ForLock(name, ctx.Err()))
	}
}
