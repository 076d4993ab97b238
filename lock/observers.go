package lock

import (
	"context"

	"github.com/asynkron/protoactor-go/actor"
)

// RequestLeader is [Manager.Follow] for an actor that has [Manager.Owner]. The actor gets a *LeaderChanged
// now and after each change, and a *Failed when it is over: after Cancel or Close, as a rule.
func (m *Manager) RequestLeader(c actor.Context, name string) *Request {
	r := newRequest(c, name)
	if r.reachable(c) {
		m.inBackground(r, func(ctx context.Context) {
			for leader, err := range m.Follow(ctx, name) {
				if err != nil {
					r.failed(err)
					return
				}
				r.owner.post(&LeaderChanged{Request: r, Name: name, Leader: leader})
			}
		})
	}
	return r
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
func (m *Manager) BreakFunc(c actor.Context, ticket Ticket, then func(error)) *Request {
	var answer func(struct{}, error)
	if then != nil {
		answer = func(_ struct{}, err error) { then(err) }
	}
	return ask(m, c, ticket.Lock, answer, func(ctx context.Context) (struct{}, error) { return struct{}{}, m.Break(ctx, ticket) })
}

// ask makes a blocking call for an actor, and gives the result to then, in the actor.
func ask[T any](m *Manager, c actor.Context, name string, then func(T, error), call func(context.Context) (T, error)) *Request {
	r := newRequest(c, name)
	if resumable(r, c, then) {
		m.inBackground(r, func(ctx context.Context) {
			result, err := call(ctx)
			r.owner.post(&resume{r, func() { then(result, err) }})
		})
	}
	return r
}

// inBackground runs call on a goroutine, with a context that ends when the request is cancelled.
// Close makes any call of the manager's return, and waits for that.
func (m *Manager) inBackground(r *Request, call func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	r.stop = cancel
	r.owner.adopt(r)
	entered := m.usable(ctx) == nil && m.book.Enter()
	go func() {
		if entered {
			defer m.book.Leave()
		}
		defer r.owner.forget(r)
		defer cancel()
		call(ctx)
	}()
}
