package telemetry

import (
	"cmp"
	"context"
	"time"

	"github.com/pkg/errors"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/actorlock/actorlock/actor/machine"
	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
)

// Load is what a manager is doing now.
type Load struct {
	Waiters, Holders int
	OldestHold       time.Duration
}

// No instrument has a lock's name as a label, as there is no bound on their number.
type metrics struct {
	waited, held               metric.Float64Histogram
	outcomes, losses, sessions metric.Int64Counter
	gauges                     metric.Registration
}

func newMetrics(meter metric.Meter, load func() Load) (*metrics, error) {
	seconds := metric.WithUnit("s")
	buckets := metric.WithExplicitBucketBoundaries(.0001, .0005, .001, .005, .01, .05, .1, .5, 1, 5, 10, 60, 300, 3600)
	var (
		m                metrics
		waiters, holders metric.Int64ObservableUpDownCounter
		oldest           metric.Float64ObservableGauge
		failures         [9]error
	)
	m.waited, failures[0] = meter.Float64Histogram("actorlock.wait.duration", seconds, buckets, metric.WithDescription("Time from a request to its outcome."))
	m.held, failures[1] = meter.Float64Histogram("actorlock.hold.duration", seconds, buckets, metric.WithDescription("Time from a grant to the lease's end."))
	m.outcomes, failures[2] = meter.Int64Counter("actorlock.requests", metric.WithDescription("Requests, by outcome."))
	m.losses, failures[3] = meter.Int64Counter("actorlock.losses", metric.WithDescription("Leases lost."))
	m.sessions, failures[4] = meter.Int64Counter("actorlock.session.changes", metric.WithDescription("Changes of a session, by new state."))
	waiters, failures[5] = meter.Int64ObservableUpDownCounter("actorlock.waiters", metric.WithDescription("Requests that wait now."))
	holders, failures[6] = meter.Int64ObservableUpDownCounter("actorlock.holders", metric.WithDescription("Leases held now."))
	oldest, failures[7] = meter.Float64ObservableGauge("actorlock.hold.oldest", seconds, metric.WithDescription("Age of the oldest lease held now."))
	m.gauges, failures[8] = meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		now := load()
		o.ObserveInt64(waiters, int64(now.Waiters))
		o.ObserveInt64(holders, int64(now.Holders))
		o.ObserveFloat64(oldest, now.OldestHold.Seconds())
		return nil
	}, waiters, holders, oldest)
	return &m, errors.WithMessage(cmp.Or(failures[:]...), "lock: make the metrics")
}

func (m *metrics) waitEnded(waited time.Duration, outcome string) {
	label := metric.WithAttributes(attribute.String("outcome", outcome))
	m.waited.Record(context.Background(), waited.Seconds(), label)
	m.outcomes.Add(context.Background(), 1, label)
}

func (m *metrics) sessionChanged(state backend.State) {
	m.sessions.Add(context.Background(), 1, metric.WithAttributes(attribute.String("state", state.String())))
}

func outcome(err error) string {
	switch {
	case err == nil:
		return "granted"
	case errors.Is(err, backend.ErrUnavailable):
		return "unavailable"
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	case errors.Is(err, machine.ErrBusy):
		return "busy"
	case errors.Is(err, context.Canceled):
		return "canceled"
	case errors.Is(err, errs.ErrClosed):
		return "closed"
	}
	return "error"
}
