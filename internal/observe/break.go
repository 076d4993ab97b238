package observe

import (
	"context"
	"slices"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/session"
)

// ErrNeedsForce is the error of a ticket that cannot be broken safely.
var ErrNeedsForce = errors.New("only lock.Force() can break it, which may give two holders for a moment")

// Break asks a ticket's owner to give it up, and waits until it has gone. With force it deletes the ticket.
func (o *Observer) Break(ctx context.Context, ticket Ticket, force bool) error {
	write := backend.Session.Mark
	if force {
		write = backend.Session.Delete
	}
	start := session.NoResult(func(s backend.Session, done func(error)) func() {
		write(s, ticket.Key, done)
		return nil
	})
	// Another library may use a key again, so each try looks at the ticket first.
	for inDoubt := false; ; inDoubt = true {
		err := o.checkBreakable(ctx, ticket, force)
		if err == nil {
			_, err = o.await(ctx, func(e *errand, done func(struct{}, error)) { e.try(start, done) })
		}
		switch {
		case inDoubt && errors.Is(err, backend.ErrGone):
			return nil
		case err == nil && !force:
			return errs.ForLock(ticket.Lock, o.awaitGone(ctx, ticket.Key))
		case !backend.Transient(err) || errors.Is(err, ctx.Err()):
			return errs.ForLock(ticket.Lock, err)
		}
	}
}

func (o *Observer) checkBreakable(ctx context.Context, ticket Ticket, force bool) error {
	queue, err := o.inspect(ctx, ticket.Lock)
	i := slices.IndexFunc(queue, func(t described) bool {
		return t.Key == ticket.Key && (ticket.Since.IsZero() || t.Since.Equal(ticket.Since))
	})
	switch {
	case err != nil:
		return err
	case i < 0:
		return backend.ErrGone
	case force:
	case !queue[i].honoursMarks:
		return errors.WithMessage(ErrNeedsForce, "the ticket's owner, an older version or another library, cannot be asked to let go")
	case !queue[i].Holding:
		return errors.WithMessage(ErrNeedsForce, "the ticket seems to wait, so its owner is not listening, but it may hold by now")
	}
	return nil
}

func (o *Observer) awaitGone(ctx context.Context, key string) error {
	watch := session.NoResult(func(s backend.Session, done func(error)) func() { return s.Watch(key, done) })
	_, err := o.await(ctx, func(e *errand, done func(struct{}, error)) { e.persist(watch, done) })
	if err != nil && ctx.Err() != nil { // a watch with nothing to report is no outage
		return errors.WithMessage(ctx.Err(), "the holder has been asked to let go, and has not yet")
	}
	return err
}
