// Package observe looks at locks without queueing for them: it inspects queues, follows elections and breaks tickets.
package observe

import (
	"context"
	"sync"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/serial"
	"github.com/actorlock/actorlock/internal/session"
	"github.com/actorlock/actorlock/internal/table"
)

// An Observer serves one manager. It is safe for concurrent use.
type Observer struct {
	sessions *session.Pool
	ctx      context.Context // ends at Close
	cancel   context.CancelFunc

	mu        sync.Mutex
	elections table.Map[string, *election]
}

// New returns an Observer. It does no I/O.
func New(sessions *session.Pool) *Observer {
	o := &Observer{sessions: sessions}
	o.ctx, o.cancel = context.WithCancel(context.Background())
	return o
}

// Close ends every call and every follower with ErrClosed.
func (o *Observer) Close() {
	o.cancel()
	o.closeElections()
}

// Ready waits for a live session. It fails early only if the backend refuses one, or at Close.
func (o *Observer) Ready(ctx context.Context) error {
	e := &errand{observer: o, changed: make(chan struct{}, 1)}
	defer e.end()
	for o.ctx.Err() == nil {
		s, refusal := e.session()
		if refusal != nil {
			return refusal
		}
		if s.Status().State == backend.Live {
			return nil
		}
		select {
		case <-e.changed:
		case <-o.ctx.Done():
		case <-ctx.Done():
			return errs.Both(ctx.Err(), s.Outage())
		}
	}
	return errs.ErrClosed
}

// await runs an errand, and waits for its result while ctx lasts.
func (o *Observer) await[T any](ctx context.Context, run func(*errand, func(T, error))) (result T, err error) {
	if err := ctx.Err(); err != nil {
		return result, err
	}
	e := &errand{observer: o}
	defer e.end()
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(o.ctx, stop)()

	var reply struct {
		result T
		err    error
	}
	answered := make(chan struct{})
	run(e, func(result T, err error) {
		reply.result, reply.err = result, err
		close(answered)
	})
	switch {
	case serial.Await(waiting, answered):
		return reply.result, reply.err
	case o.ctx.Err() != nil:
		return result, errs.ErrClosed
	case errors.Is(ctx.Err(), context.Canceled):
		return result, ctx.Err() // that says nothing of the backend
	}
	return result, errs.Both(ctx.Err(), e.outage())
}
