// Metrics shows what a manager is doing, while four goroutines contend for a lock. It serves totals for Prometheus,
// and a page that answers "why is this request stuck?".
//
//	go run ./examples/metrics &
//	curl -s http://127.0.0.1:9464/metrics | grep ^actorlock
//	curl -s http://127.0.0.1:9464/debug/locks
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/pkg/errors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/actorlock/actorlock/examples/internal/shutdown"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

func main() {
	address := flag.String("listen", "127.0.0.1:9464", "where to serve /metrics and /debug/locks")
	flag.Parse()
	stopping, stop := shutdown.Signalled()
	defer stop()

	exporter, err := prometheus.New()
	if err != nil {
		log.Fatal(err)
	}
	m, err := lock.New(memfake.New(), lock.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(exporter))))
	if err != nil {
		log.Fatal(err)
	}
	for i := range 4 {
		go contend(m, fmt.Sprint("worker ", i))
	}

	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("serving http://%s/metrics\n", listener.Addr())
	http.Handle("GET /metrics", promhttp.Handler())
	http.Handle("GET /debug/locks", locksPage(m))
	go func() { log.Fatal(http.Serve(listener, nil)) }()

	<-stopping.Done()
	if err := shutdown.Gracefully(m, 5*time.Second); err != nil {
		log.Fatal(err)
	}
	fmt.Println("stopped")
}

// locksPage lists what this process holds and waits for, oldest first. It works while the backend is down.
// Names and data may be private, so serve it to operators only.
func locksPage(m *lock.Manager) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		snapshot := m.Snapshot()
		for _, e := range snapshot.Leases {
			fmt.Fprintf(w, "holds %q (%v) for %v, token %d, data %q\n", e.Names, e.Mode, e.Age, e.Token, e.Data)
		}
		for _, e := range snapshot.Waiters {
			fmt.Fprintf(w, "waits for %q (%v) for %v, data %q\n", e.Names, e.Mode, e.Age, e.Data)
		}
	}
}

// contend is impatient, so that some requests time out.
func contend(m *lock.Manager, name string) {
	for err := error(nil); !errors.Is(err, lock.ErrClosed); {
		err = m.Do(context.Background(), "orders/42", func(context.Context, *lock.Lease) error {
			time.Sleep(20 * time.Millisecond)
			return nil
		}, lock.Wait(30*time.Millisecond), lock.WithData([]byte(name)))
	}
}
