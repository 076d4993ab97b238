// Jobs shows an actor that owns a lock. It keeps the jobs that arrive while it waits, and over a loss.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/examples/internal/quiet"
	"github.com/actorlock/actorlock/examples/internal/shutdown"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

type job string

// printer may print only while it holds the lock. It never blocks, and has nothing to clean up.
type printer struct {
	locks   *lock.Manager
	lease   *lock.Lease
	backlog []job
	events  chan<- string
}

func (p *printer) Receive(c actor.Context) {
	switch message := c.Message().(type) {
	case *actor.Started, *lock.Lost:
		p.locks.Request(c, "printer", lock.NotifyWanted())
	case *lock.Granted:
		p.lease = message.Lease
		p.print()
	case *lock.Wanted:
		// Another process waits, or this one drains. The jobs that have come so far are still printed.
		c.Poison(c.Self())
	case *lock.Failed:
		// A request with no time limit rides out outages, so this is final: the manager was closed, for one.
		c.Stop(c.Self())
	case job:
		p.backlog = append(p.backlog, message)
		if p.print(); len(p.backlog) > 0 {
			p.events <- fmt.Sprintf("keeps %s for later", message)
		}
	}
}

// print asks the lease before each job, since a Lost message may be waiting in the mailbox. A nil lease is not held.
func (p *printer) print() {
	for len(p.backlog) > 0 && p.lease.Err() == nil {
		p.events <- fmt.Sprintf("prints %s with token %d", p.backlog[0], p.lease.Token())
		p.backlog = p.backlog[1:]
	}
}

func main() {
	signalled, stop := shutdown.Signalled()
	defer stop()
	fake := memfake.New()
	network := fake.Client("printer")
	locks, err := lock.New(network)
	check(err)
	go func() {
		defer stop()
		tell(locks, fake, network)
	}()
	<-signalled.Done()
	check(shutdown.Gracefully(locks, 10*time.Second))
}

func tell(locks *lock.Manager, fake *memfake.Fake, network *memfake.Client) {
	ctx, system := context.Background(), quiet.System()
	rival, err := lock.New(fake)
	check(err)
	defer rival.Close(ctx)

	held, err := rival.Acquire(ctx, "printer")
	check(err)
	fmt.Println("another process holds the lock")

	events := make(chan string, 10)
	hear := func() { fmt.Println("  the actor", <-events) }
	// Owner ends the actor's requests and leases when it stops or restarts.
	pid := system.Root.Spawn(actor.PropsFromProducer(func() actor.Actor { return &printer{locks: locks, events: events} }, locks.Owner()))
	for _, name := range []job{"invoice", "label"} {
		system.Root.Send(pid, name)
		hear()
	}

	fmt.Println("the other process releases it")
	check(held.Release(ctx))
	hear()
	hear()

	fmt.Println("the network fails, and the actor's session expires")
	network.Partition()
	network.Expire()
	system.Root.Send(pid, job("receipt"))
	hear()

	fmt.Println("the network heals")
	network.Heal()
	hear()

	fmt.Println("the other process wants the lock again")
	_, err = rival.Acquire(ctx, "printer")
	check(err)
	fmt.Println("the actor has stopped, which freed the lock")
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
