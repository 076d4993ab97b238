package main

import (
	"context"
	"log/slog"
	"sync"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/pkg/errors"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/lock"
)

// ours returns the ways to use this library on the backend with a URL scheme.
func ours(scheme string) []contender {
	start := func(run func(context.Context, *lock.Manager, *worker) error, options ...lock.Option) func(plan) (load, error) {
		return inProcess(func(p plan) (session, error) {
			b, err := backend.Open(urlOf(scheme, p.addr, p.root))
			if err != nil {
				return session{}, err
			}
			m, err := lock.New(b, options...)
			return session{
				run:   func(ctx context.Context, w *worker) error { return run(ctx, m, w) },
				close: func() { closeManager(m) },
			}, err
		})
	}
	meters := metric.NewMeterProvider(metric.WithReader(metric.NewManualReader()))
	return []contender{
		{name: blocking, label: "actorlock", recipes: true, start: start(runBlocking)},
		{name: lingering, label: "actorlock, **with Linger**", only: []string{"solo", "affine"}, start: start(runLingering)},
		{name: "actor", label: "actorlock, actors", recipes: true, start: start(runActor)},
		{name: "window0", label: "actorlock, window 0", only: []string{"hot", "hot-fleet"}, start: start(runBlocking, lock.WithFairnessWindow(0))},
		{name: "metered", label: "actorlock, meter provider", only: []string{"hot"}, start: start(runBlocking, lock.WithMeterProvider(meters))},
	}
}

// urlOf returns a URL with a query, so that more parameters can follow an &.
func urlOf(scheme, addr, root string) string {
	if scheme == "postgres" {
		return postgresURL(addr, root)
	}
	return scheme + "://" + addr + root + "?"
}

func closeManager(m *lock.Manager) {
	ctx, cancel := bounded()
	defer cancel()
	_ = m.Close(ctx) // The measuring is over, and whatever it leaves is swept.
}

func (w *worker) requestOptions() []lock.RequestOption {
	switch {
	case w.step.shared:
		return []lock.RequestOption{lock.Shared()}
	case w.load.permits > 0:
		return []lock.RequestOption{lock.Permits(w.load.permits)}
	}
	return nil
}

func runBlocking(ctx context.Context, m *lock.Manager, w *worker) error {
	return w.loop(func(names []string) (func() error, error) {
		lease, err := m.AcquireAll(ctx, names, w.requestOptions()...)
		return func() error { return lease.Release(ctx) }, err
	})
}

func runLingering(ctx context.Context, m *lock.Manager, w *worker) error {
	return w.loop(func(names []string) (func() error, error) {
		lease, err := m.AcquireAll(ctx, names, lock.Linger(patience))
		return func() error { return lease.Release(ctx) }, err
	})
}

// runActor cycles inside an actor. Cancel does not wait, and an actor that asked again at once would overlap
// its release with its next request, as no other contender may. So it then waits in Lease.Release for the
// same confirmation as they do. Its mailbox is empty meanwhile, so the wait delays nothing else.
func runActor(ctx context.Context, m *lock.Manager, w *worker) error {
	return inActor(ctx, m, func(c actor.Context, end func(error)) {
		switch message := c.Message().(type) {
		case *actor.Started:
			m.RequestAll(c, w.ask(), w.requestOptions()...)
		case *lock.Granted:
			w.hold()
			message.Request.Cancel()
			if err := message.Lease.Release(ctx); err != nil {
				end(errors.Wrap(err, "release"))
				return
			}
			w.finish()
			m.RequestAll(c, w.ask(), w.requestOptions()...)
		case *lock.Failed:
			end(errors.Wrap(message.Err, "acquire"))
		}
	})
}

var actorSystem = sync.OnceValue(func() *actor.ActorSystem {
	return actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
})

// inActor runs an actor that may own locks, until it calls end or ctx ends. It returns once the actor has stopped.
func inActor(ctx context.Context, m *lock.Manager, receive func(c actor.Context, end func(error))) error {
	ended, stopped := make(chan error, 1), make(chan struct{})
	end := func(err error) {
		select {
		case ended <- err:
		default:
		}
	}
	root := actorSystem().Root
	pid := root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
		if _, ok := c.Message().(*actor.Stopped); ok {
			close(stopped)
			return
		}
		receive(c, end)
	}, m.Owner()))
	defer context.AfterFunc(ctx, func() { end(ctx.Err()) })()
	err := <-ended
	root.Stop(pid)
	<-stopped
	return err
}
