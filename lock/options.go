package lock

import (
	"log/slog"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
)

const defaultWindow = 10 * time.Millisecond

// An Option configures a Manager.
type Option func(*settings)

type settings struct {
	system  *actor.ActorSystem
	window  time.Duration
	logger  *slog.Logger
	meters  metric.MeterProvider
	tracers trace.TracerProvider
}

// WithActorSystem runs the lock actors in your actor system, where its root's spawn middleware sees them.
// [Manager.Request] works without it, and a little faster. A system that has a metrics provider is not used,
// because it would keep a callback for every lock ever taken.
func WithActorSystem(system *actor.ActorSystem) Option {
	return func(s *settings) { s.system = system }
}

// WithFairnessWindow sets for how long after a ticket is sent later local requests may share it, and so
// overtake other processes. The default is 10 ms. Any window also lets requests for a busy lock gather before
// their ticket is sent. 0 gives the backend's exact order, at a cost in throughput.
func WithFairnessWindow(window time.Duration) Option {
	return func(s *settings) { s.window = window }
}

// WithLogger reports session changes and lost leases. By default nothing is logged.
// A slow handler delays no lock: records wait for it, and past 1024 are dropped.
func WithLogger(logger *slog.Logger) Option {
	return func(s *settings) { s.logger = logger }
}

// WithMeterProvider records OpenTelemetry metrics. By default none are.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(s *settings) { s.meters = provider }
}

// WithTracerProvider records an OpenTelemetry span for each wait and one for each hold, under the span of the
// caller's context. By default none are.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(s *settings) { s.tracers = provider }
}

func apply[S any, O ~func(*S)](target *S, options []O) {
	for _, option := range options {
		if option != nil {
			option(target)
		}
	}
}
