package lock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
	"github.com/actorlock/actorlock/zkbackend"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// inMemory returns a manager that needs no server.
func inMemory() *lock.Manager {
	m, err := lock.New(memfake.New())
	check(err)
	return m
}

func ship(context.Context, string, lock.Token) error { return nil }

func Example() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	b, err := zkbackend.New(zkbackend.Config{Servers: []string{"127.0.0.1:2181"}})
	check(err)
	m, err := lock.New(b)
	check(err)
	defer m.Close(ctx)

	err = m.Do(ctx, "orders/42", func(ctx context.Context, lease *lock.Lease) error {
		return ship(ctx, "42", lease.Token()) // ctx ends on SIGTERM, or if the lock is lost
	})
	fmt.Println("shipped:", err == nil)
}

func ExampleManager_Drain() {
	m := inMemory()

	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	if err := m.Drain(ctx); err != nil { // lets running work finish under valid leases
		log.Print(err, m.Close(ctx)) // ends the leases of work that took too long
	}

	_, err := m.Acquire(ctx, "orders/42")
	fmt.Println(err)
	// Output: lock "orders/42": manager is closed
}

func ExampleLease_Wanted() {
	ctx, m := context.Background(), inMemory()
	defer m.Close(ctx)
	working, done := make(chan struct{}), make(chan error)
	step := sync.OnceFunc(func() { close(working) })
	go func() {
		<-working
		_, err := m.Acquire(ctx, "compaction")
		done <- err
	}()

	err := m.Do(ctx, "compaction", func(ctx context.Context, lease *lock.Lease) error {
		for {
			select {
			case <-lease.Wanted():
				return nil // step down between two steps
			case <-time.After(time.Millisecond):
				step()
			}
		}
	})

	fmt.Println(err, <-done)
	// Output: <nil> <nil>
}

func ExampleLinger() {
	ctx, m := context.Background(), inMemory()
	defer m.Close(ctx)
	work := func(_ context.Context, lease *lock.Lease) error {
		fmt.Println(lease.Token())
		return nil
	}

	for range 3 {
		check(m.Do(ctx, "counter", work, lock.Linger(time.Second))) // only the first asks the backend
	}

	// Output:
	// 1024
	// 1025
	// 1026
}

func ExampleManager_Snapshot() {
	ctx, m := context.Background(), inMemory()
	defer m.Close(ctx)
	_, err := m.Acquire(ctx, "orders/42", lock.WithData([]byte("nightly import")))
	check(err)

	for _, lease := range m.Snapshot().Leases {
		fmt.Printf("%q is held for %q, with token %d\n", lease.Names, lease.Data, lease.Token)
	}

	// Output: ["orders/42"] is held for "nightly import", with token 1024
}

func ExampleManager_Acquire() {
	ctx, m := context.Background(), inMemory()
	defer m.Close(ctx)

	lease, err := m.Acquire(ctx, "orders/42", lock.Wait(5*time.Second))
	check(err)
	defer lease.Release(ctx)

	_, err = m.TryAcquire(ctx, "orders/42")
	fmt.Println(errors.Is(err, lock.ErrBusy), err)
	// Output: true lock "orders/42": held by another: this process is in the way, with 1 ticket ahead
}

func ExampleManager_Do() {
	ctx, client := context.Background(), memfake.New().Client("a")
	m, err := lock.New(client)
	check(err)
	defer m.Close(ctx)

	err = m.Do(ctx, "orders/42", func(ctx context.Context, lease *lock.Lease) error {
		fmt.Println("held:", lease.Err() == nil)
		client.Expire()
		<-ctx.Done()
		return nil
	})
	fmt.Println("lost:", errors.Is(err, lock.ErrLost))
	// Output:
	// held: true
	// lost: true
}

func ExampleShared() {
	ctx, m := context.Background(), inMemory()
	defer m.Close(ctx)

	for range 2 {
		_, err := m.TryAcquire(ctx, "catalog", lock.Shared())
		fmt.Println("reader:", err)
	}
	_, err := m.TryAcquire(ctx, "catalog")
	fmt.Println("writer:", err)
	// Output:
	// reader: <nil>
	// reader: <nil>
	// writer: lock "catalog": held by another: this process is in the way, with 1 ticket ahead
}

func ExamplePermits() {
	ctx, m := context.Background(), inMemory()
	defer m.Close(ctx)

	for range 3 {
		_, err := m.TryAcquire(ctx, "exports", lock.Permits(2))
		fmt.Println(err)
	}
	// Output:
	// <nil>
	// <nil>
	// lock "exports": held by another: this process is in the way, with 2 tickets ahead
}

func ExampleManager_DoAll() {
	ctx, m := context.Background(), inMemory()
	defer m.Close(ctx)

	err := m.DoAll(ctx, []string{"accounts/7", "accounts/3"}, func(ctx context.Context, lease *lock.Lease) error {
		fmt.Println(lease.Tokens())
		return nil
	})
	check(err)
	// Output: map[accounts/3:2048 accounts/7:2048]
}

func ExampleManager_Campaign() {
	ctx, m := context.Background(), inMemory()
	defer m.Close(ctx)

	lease, err := m.Campaign(ctx, "scheduler", []byte("10.0.0.7:8080"))
	check(err)

	for leader, err := range m.Follow(ctx, "scheduler") {
		check(err)
		if leader == nil {
			break
		}
		fmt.Printf("%s leads\n", leader.Data)
		check(lease.Release(ctx)) // resign
	}
	// Output: 10.0.0.7:8080 leads
}

func ExampleManager_Inspect() {
	ctx, m := context.Background(), inMemory()
	defer m.Close(ctx)
	lease, err := m.Acquire(ctx, "orders/42", lock.WithData([]byte("nightly import")))
	check(err)

	tickets, err := m.Inspect(ctx, "orders/42")
	check(err)
	fmt.Printf("%s, %v, holding: %v\n", tickets[0].Data, tickets[0].Mode, tickets[0].Holding)
	check(m.Break(ctx, tickets[0]))

	fmt.Println(lease.Release(ctx))
	// Output:
	// nightly import, exclusive, holding: true
	// lock "orders/42": lease lost: the lock was broken
}

func ExampleManager_Request() {
	m, system, done := inMemory(), actor.NewActorSystem(), make(chan struct{})
	defer m.Close(context.Background())

	props := actor.PropsFromFunc(func(c actor.Context) {
		switch message := c.Message().(type) {
		case *actor.Started:
			m.Request(c, "orders")
		case *lock.Granted:
			fmt.Println("granted with token", message.Lease.Token())
			message.Request.Cancel() // release
			close(done)
		case *lock.Lost:
			m.Request(c, "orders")
		case *lock.Failed:
			fmt.Println(message.Err)
		}
	}, m.Owner())

	system.Root.Spawn(props)
	<-done
	// Output: granted with token 1024
}

func ExampleManager_RequestFunc() {
	m, system := inMemory(), actor.NewActorSystem()
	defer m.Close(context.Background())

	props := actor.PropsFromFunc(func(c actor.Context) {
		if order, ok := c.Message().(string); ok {
			m.RequestFunc(c, "orders/"+order, func(lease *lock.Lease, err error) {
				if err != nil {
					c.Respond(err)
					return
				}
				c.Respond(fmt.Sprint("shipped with token ", lease.Token()))
			})
		}
	}, m.Owner())

	reply, err := system.Root.RequestFuture(system.Root.Spawn(props), "42", time.Minute).Result()
	check(err)
	fmt.Println(reply)
	// Output: shipped with token 1024
}

func ExampleManager_Singleton() {
	m, system, done := inMemory(), actor.NewActorSystem(), make(chan struct{})
	defer m.Close(context.Background())

	keeper, err := m.Singleton("scheduler", actor.PropsFromFunc(func(c actor.Context) {
		if _, ok := c.Message().(*actor.Started); ok {
			fmt.Println("running here with token", lock.LeaseOf(c).Token())
			close(done)
		}
	}))
	check(err)
	system.Root.Spawn(keeper)

	<-done
	// Output: running here with token 1024
}
