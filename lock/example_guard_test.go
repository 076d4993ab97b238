package lock_test

import (
	"context"
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/lock"
)

func ExampleManager_Guard() {
	m, system, done := inMemory(), actor.NewActorSystem(), make(chan struct{})

	pid := system.Root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
		switch message := c.Message().(type) {
		case string:
			fmt.Println("ships", message, "with token", lock.LeaseOf(c).Token())
			close(done)
		case *actor.Stopping:
			fmt.Println("may save its state:", lock.LeaseOf(c).Err() == nil)
		}
	}, m.Guard("orders")))

	system.Root.Send(pid, "42")
	<-done
	check(m.Drain(context.Background()))
	// Output:
	// ships 42 with token 1024
	// may save its state: true
}
