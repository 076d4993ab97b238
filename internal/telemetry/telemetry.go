// Package telemetry gives logs, metrics and spans to the user's handlers. Those may block or panic, so they run on
// goroutines of their own, behind bounded queues.
package telemetry

import (
	"context"
	"log/slog"
	"time"

	"github.com/pkg/errors"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/serial"
	"github.com/actorlock/actorlock/internal/session"
)

const (
	scope = "github.com/actorlock/actorlock"
	// Past these, what waits for a slow handler is dropped.
	maxUnlogged   = 1024
	maxUnrecorded = 65536
)

// A Recorder is safe for concurrent use, and only Close blocks. What is not set up costs one comparison.
type Recorder struct {
	handler slog.Handler
	metrics *metrics
	tracer  trace.Tracer

	logs, samples, spans lane
}

// New returns a Recorder. Either argument may be nil.
func New(logger *slog.Logger, tracers trace.TracerProvider) *Recorder {
	r := &Recorder{}
	if logger != nil {
		r.handler = logger.Handler()
	}
	if tracers != nil {
		r.tracer = tracers.Tracer(scope)
	}
	return r
}

// Measure turns metrics on, unless meters is nil. It comes before any other call.
func (r *Recorder) Measure(meters metric.MeterProvider, load func() Load) (err error) {
	if meters != nil {
		r.metrics, err = newMetrics(meters.Meter(scope), load)
	}
	return err
}

// Log writes one record.
func (r *Recorder) Log(level slog.Level, message string, attrs ...slog.Attr) {
	if r.handler == nil {
		return
	}
	record := slog.NewRecord(time.Now(), level, message, 0)
	record.AddAttrs(attrs...)
	r.logs.add(maxUnlogged, func() {
		if ctx := context.Background(); r.handler.Enabled(ctx, level) {
			_ = r.handler.Handle(ctx, record) // there is nowhere to report it
		}
	})
}

// Cause is an error in a log record. A text handler would print the error itself with its stack.
func Cause(err error) slog.Attr { return slog.String("cause", err.Error()) }

// SessionChanged records a session's new state.
func (r *Recorder) SessionChanged(status backend.Status) {
	switch message := "session " + status.State.String(); {
	case status.Err == nil:
		r.Log(slog.LevelInfo, message, slog.String("root", status.Root), slog.Duration("timeout", status.Timeout))
	case errors.Is(status.Err, errs.ErrClosed), errors.Is(status.Err, session.ErrSpare):
		r.Log(slog.LevelInfo, message, Cause(status.Err))
	default:
		r.Log(slog.LevelWarn, message, Cause(status.Err))
	}
	if r.metrics != nil {
		r.samples.add(maxUnrecorded, func() { r.metrics.sessionChanged(status.State) })
	}
}

// Waited records a request's outcome.
func (r *Recorder) Waited(parent Parent, names []string, since time.Time, err error) {
	if r.metrics != nil {
		waited := time.Since(since)
		r.samples.add(maxUnrecorded, func() { r.metrics.waitEnded(waited, outcome(err)) })
	}
	if r.tracer != nil {
		r.span("actorlock.wait", parent, names, since, outcomeKey.String(outcome(err)), err)
	}
}

// Held records the end of a lease.
func (r *Recorder) Held(parent Parent, names []string, token int64, since time.Time, cause error) {
	if r.metrics != nil {
		held := time.Since(since)
		r.samples.add(maxUnrecorded, func() { r.metrics.held.Record(context.Background(), held.Seconds()) })
	}
	if r.tracer != nil {
		r.span("actorlock.hold", parent, names, since, tokenKey.Int64(token), asLoss(cause))
	}
}

// Lost records that a lease's lock was taken from it, which may come to light only after the lease has ended.
func (r *Recorder) Lost(name string, token int64, cause error) {
	if asLoss(cause) == nil {
		return
	}
	r.Log(slog.LevelWarn, "lease lost", slog.String("lock", name), slog.Int64("token", token), Cause(cause))
	if r.metrics != nil {
		r.samples.add(maxUnrecorded, func() { r.metrics.losses.Add(context.Background(), 1) })
	}
}

// asLoss returns cause if it is a loss that Close did not bring about, and otherwise nil.
func asLoss(cause error) error {
	if errors.Is(cause, errs.ErrLost) && !errors.Is(cause, errs.ErrClosed) {
		return cause
	}
	return nil
}

// Close takes the gauges off the provider, and waits while ctx lasts for the handlers to catch up.
func (r *Recorder) Close(ctx context.Context) {
	if r.metrics != nil {
		r.samples.add(2*maxUnrecorded, func() { _ = r.metrics.gauges.Unregister() }) // there is nowhere to report it
	}
	for _, l := range []*lane{&r.logs, &r.samples, &r.spans} {
		l.backlog.Wait(ctx)
	}
}

// A lane runs calls of one handler in order.
type lane struct {
	queue   serial.Queue[func()]
	backlog serial.Tally
}

func (l *lane) add(limit int, call func()) {
	if l.backlog.Add(1) > limit {
		l.backlog.Add(-1)
	} else if l.queue.Push(call) {
		go l.queue.Run(l.run)
	}
}

func (l *lane) run(call func()) {
	defer l.backlog.Add(-1)
	defer func() { _ = recover() }() // a handler's panic is no reason to lose a lock
	call()
}
