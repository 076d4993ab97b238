// Package lock is a distributed lock manager that runs inside your program.
//
// A [Manager] takes locks on a backend: ZooKeeper, etcd, PostgreSQL, or the in-memory fake for tests. Goroutines
// use [Manager.Do] and [Manager.Acquire]. Proto.Actor actors use [Manager.Owner] and [Manager.Request], which
// never block. Either way the result is a [Lease], which has a fencing token and says when it is lost.
package lock

import (
	"context"
	"reflect"

	"github.com/pkg/errors"

	engine "github.com/actorlock/actorlock/actor"
	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/claim"
	"github.com/actorlock/actorlock/internal/observe"
	"github.com/actorlock/actorlock/internal/session"
	"github.com/actorlock/actorlock/internal/telemetry"
)

// Manager takes locks on one backend. It is safe for concurrent use, and one is enough for a process.
type Manager struct {
	book      *claim.Book
	observer  *observe.Observer
	telemetry *telemetry.Recorder
}

// New returns a Manager. It does no I/O, so it succeeds while the backend is down.
func New(b backend.Backend, options ...Option) (*Manager, error) {
	s := settings{window: defaultWindow}
	apply(&s, options)
	if value := reflect.ValueOf(b); b == nil || value.Kind() == reflect.Pointer && value.IsNil() {
		return nil, errors.New("lock: the backend is nil")
	}
	if s.system != nil && s.system.Root == nil {
		return nil, errors.New("lock: the actor system did not come from actor.NewActorSystem")
	}
	if s.window < 0 {
		return nil, errors.Errorf("lock: the fairness window is negative: %v", s.window)
	}
	recorder := telemetry.New(s.logger, s.tracers)
	sessions := session.NewPool(b, recorder.SessionChanged)
	locks := engine.New(engine.Config{Sessions: sessions, System: s.system, Window: s.window, Log: recorder.Log})
	book := claim.NewBook(locks, sessions, recorder)
	if err := recorder.Measure(s.meters, book.Load); err != nil {
		return nil, err
	}
	return &Manager{book: book, observer: observe.New(sessions), telemetry: recorder}, nil
}

// Ready waits until the manager has a live session. It suits a readiness probe: once the manager drains or is
// closed, it fails with ErrClosed.
func (m *Manager) Ready(ctx context.Context) error {
	if err := m.usable(ctx); err != nil {
		return err
	}
	if m.book.Draining().Err() != nil {
		return ErrClosed
	}
	return m.observer.Ready(ctx)
}

// Drain shuts the manager down without cutting any work short, as http.Server's Shutdown does.
//
// New and waiting requests fail with ErrClosed, except those that a running Do's function makes with its context or
// its lease's. Leases stay valid until their holders let go, and each lock passes on when its own holder has.
// [Lease.Wanted] tells holders to finish, and guards and singletons are asked to stop. When no lease is left, Drain
// calls Close.
//
// If ctx ends first, Drain returns its error and the remaining leases stay valid. Call Close to end them.
func (m *Manager) Drain(ctx context.Context) error {
	if err := m.usable(ctx); err != nil {
		return err
	}
	m.book.StartDraining()
	if m.enclosingDo(ctx) != nil || m.book.Enclosing() > 0 {
		return errors.New("lock: Drain was called under Do, RequestFunc or a guard, which it would wait for; the manager drains all the same")
	}
	if err := m.book.AwaitDrained(ctx); err != nil {
		return err
	}
	return m.Close(ctx)
}

// Close shuts the manager down promptly. It fails every request, ends every lease and gives the locks up, with a
// brief try even if ctx has ended. It may be called again.
//
// A lock never passes on under running code: it is kept until its Do or RequestFunc function, or its actor's current
// message, has returned. Close waits, while ctx lasts, for such functions and for guards and singletons to stop.
// It waits neither for an owner's message nor for the function or the actor that calls it, so any of them may.
//
// The error matches ctx's if something was still running, and ErrUnavailable if the backend could not be
// told, in which case the locks pass on when the session times out.
func (m *Manager) Close(ctx context.Context) error {
	if err := m.usable(ctx); err != nil {
		return err
	}
	defer m.telemetry.Close(ctx)
	m.observer.Close()
	return m.book.Close(ctx)
}

func (m *Manager) usable(ctx context.Context) error {
	switch {
	case m == nil || m.book == nil:
		return errors.New("lock: the Manager did not come from New")
	case ctx == nil:
		return errNilContext
	}
	return nil
}
