// Nightly runs a job once a day across a fleet. Start it on every machine, with a directory that they share:
//
//	go run ./examples/nightly -url zk://127.0.0.1:2181/locks -dir /mnt/reports
//
// The lock keeps two machines from running the job at once, and the marker keeps the second from running it
// afterwards. A machine that stops halfway leaves no marker, so the next starts again: the job must bear repeating.
// The readiness probe is http://127.0.0.1:8080/ready, unless -listen says otherwise.
package main

import (
	"context"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	_ "github.com/actorlock/actorlock/etcdbackend"
	"github.com/actorlock/actorlock/examples/internal/shutdown"
	"github.com/actorlock/actorlock/lock"
	_ "github.com/actorlock/actorlock/pgbackend"
	_ "github.com/actorlock/actorlock/zkbackend"
)

const day = 24 * time.Hour

var (
	url     = flag.String("url", "zk://127.0.0.1:2181/locks", "the backend")
	dir     = flag.String("dir", ".", "the shared directory for markers")
	address = flag.String("listen", "127.0.0.1:8080", "where to serve /ready")
	at      = flag.Duration("at", 2*time.Hour, "when the job is due, after midnight UTC")
	length  = flag.Duration("length", 3*time.Second, "how long the job takes")
	grace   = flag.Duration("grace", 20*time.Second, "how long a running job may go on after SIGTERM")
)

func main() {
	flag.Parse()
	if err := serve(); err != nil {
		log.Fatal(err)
	}
	log.Print("stopped")
}

func serve() error {
	stopping, stop := shutdown.Signalled()
	defer stop()
	b, err := backend.Open(*url)
	if err != nil {
		return err
	}
	m, err := lock.New(b)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		return errors.WithStack(err)
	}
	log.Printf("serving http://%s/ready", listener.Addr())
	http.Handle("GET /ready", probe(m))
	go func() { log.Fatal(http.Serve(listener, nil)) }()

	stopped := make(chan error)
	context.AfterFunc(stopping, func() { stopped <- shutdown.Gracefully(m, *grace) })
	schedule(stopping, m)
	return <-stopped
}

func probe(m *lock.Manager) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 500*time.Millisecond)
		defer cancel()
		if err := m.Ready(ctx); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	}
}

// schedule starts with the run that was last due, in case the whole fleet was down for it.
func schedule(stopping context.Context, m *lock.Manager) {
	for stopping.Err() == nil {
		date := time.Now().UTC().Add(-*at).Truncate(day)
		err := m.Do(context.Background(), "nightly", func(ctx context.Context, lease *lock.Lease) error {
			return runOnce(ctx, lease, date.Format(time.DateOnly))
		})
		pause := time.Until(date.Add(day + *at))
		if err != nil {
			log.Print("not done: ", err)
			pause = 10 * time.Second
		}
		_ = sleep(stopping, pause)
	}
}

// runOnce reads and writes the marker under the lock.
func runOnce(ctx context.Context, lease *lock.Lease, date string) error {
	marker := filepath.Join(*dir, date+".done")
	switch _, err := os.Stat(marker); {
	case err == nil:
		log.Print(date, " was already done")
		return nil
	case !errors.Is(err, fs.ErrNotExist):
		return errors.WithStack(err)
	}

	log.Print(date, " started")
	// This stands for the job. ctx ends if the lock is lost, or when the grace after SIGTERM is over.
	if err := sleep(ctx, *length); err != nil {
		return err
	}
	if err := os.WriteFile(marker, fmt.Appendln(nil, lease.Token()), 0o644); err != nil {
		return errors.WithStack(err)
	}
	log.Print(date, " finished")
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return context.Cause(ctx)
}
