package lock_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

func TestMetricsAndLogs(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		var log strings.Builder
		client, reader := fake.Client("a"), sdkmetric.NewManualReader()
		m := newManager(t, client, lock.WithLogger(slog.New(slog.NewTextHandler(&log, nil))),
			lock.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
		acquire(t, m, "orders")
		_, _ = m.TryAcquire(t.Context(), "orders")
		_, _ = m.Acquire(t.Context(), "orders", lock.Wait(3*time.Second))
		client.Expire()
		acquire(t, m, "orders")
		begin(t.Context(), m, "orders")
		synctest.Sleep(2 * time.Second)

		var collected metricdata.ResourceMetrics
		must(t, reader.Collect(t.Context(), &collected))
		got := map[string]float64{}
		for _, series := range collected.ScopeMetrics[0].Metrics {
			key := func(labels attribute.Set) string {
				return fmt.Sprintf("%s{%s}", series.Name, labels.Encoded(attribute.DefaultEncoder()))
			}
			switch data := series.Data.(type) {
			case metricdata.Sum[int64]:
				for _, point := range data.DataPoints {
					got[key(point.Attributes)] = float64(point.Value)
				}
			case metricdata.Gauge[float64]:
				got[key(data.DataPoints[0].Attributes)] = data.DataPoints[0].Value
			case metricdata.Histogram[float64]:
				for _, point := range data.DataPoints {
					got[key(point.Attributes)] = point.Sum
				}
			}
		}
		want := map[string]float64{
			"actorlock.holders{}":                      1,
			"actorlock.waiters{}":                      1,
			"actorlock.hold.oldest{}":                  2,
			"actorlock.losses{}":                       1,
			"actorlock.hold.duration{}":                3,
			"actorlock.wait.duration{outcome=granted}": 0,
			"actorlock.wait.duration{outcome=busy}":    0,
			"actorlock.wait.duration{outcome=timeout}": 3,
			"actorlock.requests{outcome=granted}":      2,
			"actorlock.requests{outcome=busy}":         1,
			"actorlock.requests{outcome=timeout}":      1,
			"actorlock.session.changes{state=live}":    2,
			"actorlock.session.changes{state=ended}":   1,
		}
		if !maps.Equal(got, want) {
			t.Errorf("got %v\nwant %v", got, want)
		}
		for _, line := range []string{`msg="session live" root=memory timeout=10s`, `msg="session ended"`, `msg="lease lost" lock=orders`} {
			if !strings.Contains(log.String(), line) {
				t.Errorf("the log lacks %s:\n%s", line, &log)
			}
		}
		if strings.Contains(log.String(), `\n`) {
			t.Errorf("a record has a line break:\n%s", &log)
		}
	})
}

type writerFunc func()

func (f writerFunc) Write(line []byte) (int, error) {
	f()
	return len(line), nil
}

// brokenMeters makes counters that do nothing but call add.
type brokenMeters struct {
	noop.MeterProvider
	add func()
}

type brokenMeter struct {
	noop.Meter
	add func()
}

type brokenCounter struct {
	noop.Int64Counter
	add func()
}

func (p brokenMeters) Meter(string, ...metric.MeterOption) metric.Meter {
	return brokenMeter{add: p.add}
}

func (m brokenMeter) Int64Counter(string, ...metric.Int64CounterOption) (metric.Int64Counter, error) {
	return brokenCounter{add: m.add}, nil
}

func (c brokenCounter) Add(context.Context, int64, ...metric.AddOption) { c.add() }

func TestBrokenObserversDelayNoLock(t *testing.T) {
	logTo := func(write writerFunc) lock.Option { return lock.WithLogger(slog.New(slog.NewTextHandler(write, nil))) }
	for name, option := range map[string]func() lock.Option{
		"slow log":        func() lock.Option { return logTo(func() { time.Sleep(time.Hour) }) },
		"panicking log":   func() lock.Option { return logTo(func() { panic("log") }) },
		"exiting log":     func() lock.Option { return logTo(runtime.Goexit) },
		"slow meter":      func() lock.Option { return lock.WithMeterProvider(brokenMeters{add: func() { time.Sleep(time.Hour) }}) },
		"panicking meter": func() lock.Option { return lock.WithMeterProvider(brokenMeters{add: func() { panic("meter") }}) },
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(t *testing.T, fake *memfake.Fake) {
				client, start := fake.Client("a"), time.Now()
				m := newManager(t, client, option())
				wantError(t, m.Do(t.Context(), "x", func(ctx context.Context, _ *lock.Lease) error {
					client.Expire()
					return ctx.Err()
				}), lock.ErrLost, context.Canceled)
				release(t, acquire(t, m, "x"))
				equal(t, "delay", time.Since(start), 0)
			})
		})
	}
}

func TestCloseWritesTheLogThatWasKept(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		client, lines := fake.Client("a"), 0
		m := newManager(t, client, lock.WithLogger(slog.New(slog.NewTextHandler(writerFunc(func() {
			time.Sleep(time.Second)
			lines++
		}), nil))))
		for i := range 2000 {
			acquire(t, m, fmt.Sprint(i))
		}
		client.Expire()
		must(t, m.Close(t.Context()))
		equal(t, "lines", lines, 1024)
	})
}

func TestSnapshotShowsLeasesAndWaiters(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		client := fake.Client("a")
		m := newManager(t, client)
		lease, err := m.AcquireAll(t.Context(), []string{"y", "x"}, lock.WithData([]byte("nightly")))
		must(t, err)
		time.Sleep(time.Minute)
		begin(t.Context(), m, "x", lock.Shared())
		time.Sleep(time.Second)
		client.Partition()
		equal(t, "snapshot", fmt.Sprint(m.Snapshot()),
			fmt.Sprint(lock.Snapshot{
				Leases:  []lock.Entry{{Names: []string{"x", "y"}, Token: lease.Token(), Data: []byte("nightly"), Age: 61 * time.Second}},
				Waiters: []lock.Entry{{Names: []string{"x"}, Mode: backend.Mode{Shared: true}, Age: time.Second}},
			}))
		time.Sleep(time.Minute)
		equal(t, "leases after the loss", len(m.Snapshot().Leases), 0)
	})
}

func TestSpansLieUnderTheCallers(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		spans := tracetest.NewSpanRecorder()
		provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
		m := newManager(t, fake, lock.WithTracerProvider(provider))
		rival := acquire(t, newManager(t, fake), "x\xff")
		time.AfterFunc(time.Second, func() { _ = rival.Release(t.Context()) })
		ctx, caller := provider.Tracer("test").Start(t.Context(), "caller")
		must(t, m.Do(ctx, "x\xff", func(ctx context.Context, _ *lock.Lease) error {
			time.Sleep(time.Minute)
			_, err := m.TryAcquire(ctx, "x\xff")
			wantError(t, err, lock.ErrBusy)
			return nil
		}))
		must(t, m.Close(t.Context()))
		var got []string
		for _, span := range spans.Ended() {
			equal(t, "parent", span.Parent().SpanID(), caller.SpanContext().SpanID())
			equal(t, "name", span.Attributes()[0].Value.AsStringSlice()[0], "x\uFFFD")
			got = append(got, fmt.Sprint(span.Name(), " ", span.EndTime().Sub(span.StartTime()), " ", span.Status().Code))
		}
		equal(t, "spans", strings.Join(got, ", "), "actorlock.wait 1s Unset, actorlock.wait 0s Error, actorlock.hold 1m0s Unset")
	})
}

func TestLossThatOnlyTheReleaseFindsIsLogged(t *testing.T) {
	onFake(t, func(t *testing.T, fake *memfake.Fake) {
		var log strings.Builder
		m := newManager(t, fake, lock.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		wantError(t, m.DoAll(t.Context(), []string{"x", "y"}, func(context.Context, *lock.Lease) error {
			fake.Break("x") // too soon for the holder's watch
			fake.Break("y")
			return nil
		}), lock.ErrLost)
		must(t, m.Close(t.Context()))
		equal(t, "losses logged", strings.Count(log.String(), `msg="lease lost"`), 1)
	})
}
