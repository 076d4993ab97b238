// Package shutdown is how the examples stop when they are told to.
package shutdown

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/actorlock/actorlock/lock"
)

// Signalled returns a context that ends on SIGTERM or Ctrl-C. Do not give it to work that should be allowed to finish.
func Signalled() (context.Context, context.CancelFunc) {
	return signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
}

// Gracefully gives running work some time to finish under its locks, and then cancels what is left.
// Each lock passes on as soon as its work has returned, and not when the session times out.
func Gracefully(m *lock.Manager, grace time.Duration) error {
	draining, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	_ = m.Drain(draining) // Close deals with whatever is left.

	closing, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	return m.Close(closing)
}
