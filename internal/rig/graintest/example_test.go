package graintest

import (
	"fmt"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/teststore"
	"github.com/actorlock/actorlock/lock"
)

// This file has the code of docs/actors.md, and runs it on two nodes.

func guardedCounter(m *lock.Manager, load func() int64, save func(int64, lock.Token)) *actor.Props {
	var total int64
	props := actor.PropsFromFunc(func(c actor.Context) {
		switch message := c.Message().(type) {
		case *actor.Started:
			total = load()
		case *wrapperspb.Int64Value:
			total += message.Value
			c.Respond(wrapperspb.Int64(total))
		case *actor.Stopping:
			if lease := lock.LeaseOf(c); lease.Err() == nil {
				save(total, lease.Token())
			}
		}
	}, m.Guard("total"))
	return props
}

func callScheduler(m *lock.Manager, system *actor.ActorSystem) (any, error) {
	const timeout = testenv.Patience
	scheduler := actor.PropsFromFunc(func(c actor.Context) {
		if _, ok := c.Message().(*wrapperspb.StringValue); ok {
			c.Respond(wrapperspb.String(system.Address()))
		}
	})

	props, err := m.Singleton("scheduler", scheduler)
	if err != nil {
		return nil, err
	}
	keeper := system.Root.Spawn(props)
	reply, err := system.Root.RequestFuture(keeper, wrapperspb.String("backup"), timeout).Result()

	return reply, err
}

func shipper(m *lock.Manager) *actor.Props {
	props := actor.PropsFromFunc(func(c actor.Context) {
		if order, ok := c.Message().(*wrapperspb.StringValue); ok {
			m.RequestFunc(c, "orders/"+order.Value, func(lease *lock.Lease, err error) {
				if err != nil {
					c.Respond(wrapperspb.String(err.Error()))
					return
				}
				c.Respond(wrapperspb.String(fmt.Sprint("shipped with token ", lease.Token())))
			})
		}
	}, m.Owner())
	return props
}

func politeHolder(m *lock.Manager, work func(*lock.Lease)) *actor.Props {
	props := actor.PropsFromFunc(func(c actor.Context) {
		switch message := c.Message().(type) {
		case *actor.Started, *lock.Lost:
			m.Request(c, "printer", lock.NotifyWanted())
		case *lock.Granted:
			work(message.Lease)
		case *lock.Wanted:
			message.Request.Cancel() // release
		case *lock.Failed:
			c.Stop(c.Self())
		}
	}, m.Owner())
	return props
}

func manual(t *testing.T, store teststore.Store) func() {
	nodes := startNodes(t, store, 2, noKinds)
	here, there := nodes[0], nodes[1]
	spawnThere := func(props *actor.Props) *actor.PID {
		return actor.NewPID(there.ActorSystem.Address(), there.ActorSystem.Root.Spawn(props).Id)
	}
	call := func(pid *actor.PID, message any) *actor.Future {
		return here.ActorSystem.Root.RequestFuture(pid, message, testenv.Patience)
	}
	return func() {
		stored := make(chan int64, 1)
		stored <- 40
		load, save := func() int64 { return <-stored }, func(total int64, _ lock.Token) { stored <- total }
		first := here.ActorSystem.Root.Spawn(guardedCounter(here.manager, load, save))
		must(t, call(first, wrapperspb.Int64(1)).Wait())
		waiting := call(spawnThere(guardedCounter(there.manager, load, save)), wrapperspb.Int64(1))
		here.ActorSystem.Root.Poison(first)
		total, err := waiting.Result()
		must(t, err)
		equal(t, "total", total.(*wrapperspb.Int64Value).Value, 42)

		for _, n := range []*node{there, here} {
			reply, err := callScheduler(n.manager, n.ActorSystem)
			must(t, err)
			equal(t, "the scheduler's node", reply.(*wrapperspb.StringValue).Value, there.ActorSystem.Address())
		}

		shipped, err := call(spawnThere(shipper(there.manager)), wrapperspb.String("42")).Result()
		must(t, err)
		_, err = fmt.Sscanf(shipped.(*wrapperspb.StringValue).Value, "shipped with token %d", new(int))
		must(t, err)

		leases := make(chan *lock.Lease)
		var earlier *lock.Lease
		for _, n := range nodes {
			n.ActorSystem.Root.Spawn(politeHolder(n.manager, func(lease *lock.Lease) { leases <- lease }))
			lease := testenv.Receive(t, leases)
			equal(t, "only the latest lease is held", lease.Err() == nil && earlier.Err() != nil, true)
			earlier = lease
		}
	}
}
