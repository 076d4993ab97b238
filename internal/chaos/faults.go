package chaos

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/actorlock/actorlock/memfake"
)

// Spans returns lengths for a fault that lead to different outcomes, given the session timeout: the lock passes on,
// only the lease is lost, the outage is only noticed, and it is not even that.
func Spans(timeout time.Duration) []time.Duration {
	return []time.Duration{timeout * 11 / 10, timeout * 19 / 20, timeout / 5, timeout * 3 / 50, timeout * 3 / 200}
}

// A Process is one life of a program that takes locks.
type Process struct {
	Name   string
	Client *memfake.Client
	world  *World

	mail, sessions             atomic.Int32
	paused                     atomic.Bool
	partitioned, slow, crashed bool
	unaware                    bool      // it has had no news of its sessions since it was paused
	silentSince                time.Time // zero unless it is partitioned or paused
}

// NewProcess returns a process whose client has the given name, which must be new.
func (w *World) NewProcess(name, client string) *Process {
	p := &Process{Name: name, world: w}
	if w.Fake != nil {
		p.Client = w.Fake.Client(client)
	}
	return p
}

// Paused reports whether the process stands still, as it does for good after a crash. Any goroutine may ask.
func (p *Process) Paused() bool { return p.paused.Load() }

// Partitioned reports whether the process is cut off from the store.
func (p *Process) Partitioned() bool { return p.partitioned }

// Crashed reports whether Crash has been called.
func (p *Process) Crashed() bool { return p.crashed }

// Unaware reports whether the process's sessions still look as they did when it was paused. That outlasts the pause a
// little, and meanwhile only the clock can tell it of a loss.
func (p *Process) Unaware() bool { return p.unaware }

// Troubled reports whether Recover has anything to end.
func (p *Process) Troubled() bool { return p.partitioned || p.slow || p.Paused() }

// Silence returns for how long the process has been partitioned or paused, and whether it is.
func (p *Process) Silence() (time.Duration, bool) {
	return time.Since(p.silentSince), !p.silentSince.IsZero()
}

func (p *Process) fallSilent() {
	if p.silentSince.IsZero() {
		p.silentSince = time.Now()
	}
}

// Expire ends the process's sessions now.
func (p *Process) Expire() {
	p.world.Story.Tell("%s's session expires", p.Name)
	p.Client.Expire()
}

// Slow delays what the process hears from the store, until Recover.
func (p *Process) Slow(latency time.Duration) {
	p.world.Story.Tell("replies to %s take %v", p.Name, latency)
	p.slow = true
	p.Client.SetLatency(latency)
}

// Partition cuts the process off from the store, until Recover.
func (p *Process) Partition() {
	p.world.Story.Tell("%s is cut off from the lock server", p.Name)
	p.partitioned = true
	p.fallSilent()
	p.Client.Partition()
}

// Pause holds back all of the process's events, until Recover.
func (p *Process) Pause() {
	p.world.Story.Tell("%s is paused", p.Name)
	p.stop()
}

// Crash is a pause that lasts for the rest of the run. Goroutines cannot be killed, so a driver calls Recover once it
// has its verdict, to let them return.
func (p *Process) Crash() {
	p.world.Story.Tell("%s crashes", p.Name)
	p.crashed = true
	p.stop()
}

func (p *Process) stop() {
	p.paused.Store(true)
	p.unaware = true
	p.fallSilent()
	p.Client.Pause()
}

// Recover ends whatever troubles the process.
func (p *Process) Recover() {
	switch {
	case p.paused.Swap(false):
		p.world.Story.Tell("%s resumes", p.Name)
		p.Post("catches up", func() {
			p.world.detail("%s hears what has become of its sessions", p.Name)
			p.unaware = false
			p.Client.Resume()
		})
	case p.Troubled():
		p.world.Story.Tell("%s's network heals", p.Name)
	}
	p.partitioned, p.slow, p.silentSince = false, false, time.Time{}
	p.Client.SetLatency(0)
	p.Client.Heal()
}

// DeleteTicket removes a ticket from outside, even one that its owner has yet to hear of.
func (w *World) DeleteTicket(key, description string) {
	w.Story.Tell("%s is deleted from outside", description)
	s := w.Fake.Open(func() {})
	s.Delete(key, func(error) {})
	_ = s.Close(context.Background()) // it meets no faults
}
