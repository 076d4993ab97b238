package main

import (
	"context"
	"io"
	"sync"
	"syscall"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/examples/internal/fleet"
	"github.com/actorlock/actorlock/memfake"
)

type worker struct {
	kill func()
	wait func() error
}

// A crew starts workers, and passes the order to stop on to them.
type crew struct {
	backend  backend.Backend
	stopping context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

func newCrew(stopping context.Context, b backend.Backend) *crew {
	c := &crew{backend: b}
	c.stopping, c.cancel = context.WithCancel(stopping)
	return c
}

// start runs work in a new process, for which kill is SIGKILL. The store of mem:// is in this process's memory, so
// there a goroutine with a session of its own stands in.
func (c *crew) start(role string, output io.Writer) (worker, error) {
	done := make(chan error, 1)
	wait := func() error { return <-done }
	if fake, ok := c.backend.(*memfake.Fake); ok {
		client := fake.Client(role)
		c.running.Go(func() { done <- work(c.stopping, client, role, output) })
		return worker{kill: client.Expire, wait: wait}, nil
	}
	cmd, err := fleet.Start(role, output)
	if err != nil {
		return worker{}, err
	}
	kill := func() { _ = cmd.Process.Kill() }
	context.AfterFunc(c.stopping, func() {
		if cmd.Process.Signal(syscall.SIGTERM) != nil {
			kill() // Windows has no SIGTERM to send.
		}
	})
	c.running.Go(func() { done <- cmd.Wait() })
	return worker{kill: kill, wait: wait}, nil
}

// stop returns once every worker has ended.
func (c *crew) stop() {
	c.cancel()
	c.running.Wait()
}
