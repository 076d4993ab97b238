package lock

import (
	"context"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/internal/claim"
	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/owner"
)

// Owner lets an actor make requests, and ends its requests and leases when it stops or restarts. Its place among the
// Props' options does not matter.
//
// They end only once the actor and its children have stopped working: after Stopped, or just before the
// next Started. So an actor that panics keeps its locks while a back-off supervisor delays the restart, and
// for good if it is resumed. A new incarnation never sees the messages of the old one's requests.
//
// If the actor or a descendant panics while it stops, the panic is logged and the stop goes on.
func (m *Manager) Owner() actor.PropsOption { return owner.Install }

// Request is an actor's handle on something that it asked for. Every message about it carries it.
type Request owner.Request

// Cancel withdraws the request or releases its lease, and does not wait. A request that has had no outcome
// yet gets Failed, and no Lost follows a Cancel. It may be called again, and from any goroutine.
func (r *Request) Cancel() { (*owner.Request)(r).Cancel() }

// Request asks for a lock from an actor that has [Manager.Owner], and returns at once. The actor gets one
// *Granted or one *Failed, and after *Granted perhaps one *Lost. It holds the lock until Cancel.
func (m *Manager) Request(c actor.Context, name string, options ...RequestOption) *Request {
	return m.RequestAll(c, []string{name}, options...)
}

// RequestAll is Request for several locks, taken as by [Manager.AcquireAll]. Its messages carry the first name.
func (m *Manager) RequestAll(c actor.Context, names []string, options ...RequestOption) *Request {
	r := owner.New(first(names), word)
	if terms, err := m.actorTerms(names, options); err != nil {
		r.Refuse(c, err)
	} else {
		r.Claim(c, m.book, terms)
	}
	return (*Request)(r)
}

// RequestFunc asks for a lock from an actor that has [Manager.Owner], and returns at once. then runs
// later in the actor, with a held lease or an error, while c shows the message and sender that it shows
// now. The lock is released when then returns. If the actor stops or restarts first, then never runs, and
// the message becomes a dead letter.
func (m *Manager) RequestFunc(c actor.Context, name string, then func(*Lease, error), options ...RequestOption) *Request {
	return m.RequestAllFunc(c, []string{name}, then, options...)
}

// RequestAllFunc is RequestFunc for several locks, taken as by [Manager.AcquireAll].
func (m *Manager) RequestAllFunc(c actor.Context, names []string, then func(*Lease, error), options ...RequestOption) *Request {
	terms, err := m.actorTerms(names, options)
	return call(c, first(names), then, err, func(r *owner.Request) {
		r.ClaimFor(c, m.book, terms, func(held *claim.Claim) { then((*Lease)(held), nil) })
	})
}

// RequestLeader is [Manager.Follow] for an actor that has [Manager.Owner]. The actor gets a *LeaderChanged
// now and after each change, and a *Failed when it is over: after Cancel or Close, as a rule.
func (m *Manager) RequestLeader(c actor.Context, name string) *Request {
	r := owner.New(name, word)
	if _, err := m.actorTerms([]string{name}, nil); err != nil {
		r.Refuse(c, err)
	} else {
		r.Follow(c, m.observer)
	}
	return (*Request)(r)
}

// InspectFunc is [Manager.Inspect] for an actor that has [Manager.Owner]. then runs as for [Manager.RequestFunc].
func (m *Manager) InspectFunc(c actor.Context, name string, then func([]Ticket, error)) *Request {
	return ask(m, c, name, then, func(ctx context.Context) ([]Ticket, error) { return m.Inspect(ctx, name) })
}

// LocksFunc is [Manager.Locks] for an actor that has [Manager.Owner]. then runs as for [Manager.RequestFunc].
func (m *Manager) LocksFunc(c actor.Context, prefix string, then func([]string, error)) *Request {
	return ask(m, c, prefix, then, func(ctx context.Context) ([]string, error) { return m.Locks(ctx, prefix) })
}

// BreakFunc is [Manager.Break] for an actor that has [Manager.Owner]. then runs as for [Manager.RequestFunc].
func (m *Manager) BreakFunc(c actor.Context, ticket Ticket, then func(error), options ...BreakOption) *Request {
	var answer func(struct{}, error)
	if then != nil {
		answer = func(_ struct{}, err error) { then(err) }
	}
	return ask(m, c, ticket.Lock, answer, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, m.Break(ctx, ticket, options...)
	})
}

// ask makes a blocking call for an actor, and gives the result to then, in the actor.
func ask[T any](m *Manager, c actor.Context, name string, then func(T, error), blocking func(context.Context) (T, error)) *Request {
	return call(c, name, then, m.usable(context.Background()), func(r *owner.Request) {
		r.Ask(c, m.book, func(ctx context.Context) func() {
			result, err := blocking(ctx)
			return func() { then(result, err) }
		})
	})
}

// call begins a request that is answered by a function, unless the caller has made a mistake.
func call[T any](c actor.Context, name string, then func(T, error), mistake error, begin func(*owner.Request)) *Request {
	if then == nil {
		r := owner.New(name, word)
		r.Refuse(c, errs.ForLock(name, errNilFunction))
		return (*Request)(r)
	}
	r := owner.NewCall(c, name, func(err error) {
		var nothing T
		then(nothing, err)
	})
	if mistake != nil {
		r.Refuse(c, mistake)
	} else {
		begin(r)
	}
	return (*Request)(r)
}

func (m *Manager) actorTerms(names []string, options []RequestOption) (claim.Terms, error) {
	terms, err := newTerms(names, options)
	return terms, errs.Both(m.usable(context.Background()), err)
}

func first(names []string) string {
	if len(names) == 0 {
		return ""
	}
	return names[0]
}
