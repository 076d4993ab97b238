// Singleton runs one actor across three processes that all call it, and kills the process that has it, twice.
// It needs a server:
//
//	go run ./examples/singleton -url 'zk://127.0.0.1:2181/locks?session_timeout=4s'
package main

import (
	"context"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/remote"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/actorlock/actorlock/examples/internal/fleet"
	"github.com/actorlock/actorlock/examples/internal/quiet"
	"github.com/actorlock/actorlock/lock"
)

func main() {
	if err := fleet.Run(member, conduct); err != nil {
		log.Fatal(err)
	}
}

// member is what every process of the fleet runs.
func member(ctx context.Context, m *lock.Manager, name string) error {
	scheduler := actor.PropsFromFunc(func(c actor.Context) {
		switch c.Message().(type) {
		case *emptypb.Empty:
			c.Respond(wrapperspb.String(fmt.Sprint(name, " ", lock.LeaseOf(c).Token())))
		case *actor.Stopping:
			if lock.LeaseOf(c).Err() == nil {
				fmt.Println("the scheduler saves its state in", name)
			}
		}
	})
	props, err := m.Singleton("scheduler", scheduler)
	if err != nil {
		return err
	}
	system := quiet.System()
	remote.NewRemote(system, remote.Configure("127.0.0.1", 0)).Start()
	keeper := system.Root.Spawn(props)

	for ctx.Err() == nil {
		// Each process calls its own keeper, wherever the scheduler runs.
		if reply, err := system.Root.RequestFuture(keeper, &emptypb.Empty{}, time.Second).Result(); err == nil {
			fmt.Println("reached", name, reply.(*wrapperspb.StringValue).Value)
		}
		time.Sleep(100 * time.Millisecond)
	}
	return nil
}

// conduct kills each process but the last, once the scheduler runs there and all the others have reached it.
func conduct(ctx context.Context) error {
	group, err := fleet.StartGroup("red", "green", "blue")
	if err != nil {
		return err
	}
	defer func() {
		for _, words := range group.Stop() {
			if words[0] != "reached" {
				fmt.Println(strings.Join(words, " "))
			}
		}
	}()
	for callers := map[string]bool{}; ; {
		words, err := group.Next(ctx)
		if err != nil {
			return err
		}
		if words[0] != "reached" || !group.Has(words[1]) || !group.Has(words[2]) {
			continue
		}
		if callers[words[1]] = true; len(callers) < group.Size() {
			continue
		}
		fmt.Printf("the scheduler runs in %s with token %s, and %d of %[3]d processes reach it\n", words[2], words[3], len(callers))
		if group.Size() == 1 {
			return nil
		}
		fmt.Println("killing", words[2])
		group.Kill(words[2])
		clear(callers)
	}
}
