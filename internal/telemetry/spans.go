package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
)

const (
	namesKey   = attribute.Key("actorlock.names")
	outcomeKey = attribute.Key("actorlock.outcome")
	tokenKey   = attribute.Key("actorlock.token")
)

// A Parent is the caller's span. It is nil if nothing is traced.
type Parent *trace.SpanContext

// Parent returns the span that ctx is in.
func (r *Recorder) Parent(ctx context.Context) Parent {
	if r.tracer == nil {
		return nil
	}
	parent := trace.SpanContextFromContext(ctx)
	return &parent
}

// span makes a span after the fact, with its true times, so that no processor runs on the way to a lock.
func (r *Recorder) span(name string, parent Parent, names []string, since time.Time, detail attribute.KeyValue, err error) {
	now := time.Now()
	r.spans.add(maxUnrecorded, func() {
		_, span := r.tracer.Start(trace.ContextWithSpanContext(context.Background(), *parent), name,
			trace.WithTimestamp(since), trace.WithAttributes(namesKey.StringSlice(printable(names)), detail))
		if err != nil {
			span.SetStatus(codes.Error, err.Error())
		}
		span.End(trace.WithTimestamp(now))
	})
}

// printable mends names that are not UTF-8, for which an exporter would drop a whole batch of spans.
func printable(names []string) (valid []string) {
	for _, name := range names {
		valid = append(valid, string([]rune(name)))
	}
	return valid
}
