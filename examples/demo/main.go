// Demo shows contention, a crashed holder and a stale token being refused. It needs no server.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

// ledger is what the lock protects. Like a SQL row with a token column, it refuses a token that has been superseded.
type ledger struct{ newest lock.Token }

func (l *ledger) write(who string, token lock.Token) {
	if token < l.newest {
		fmt.Printf("   the ledger REFUSES %s's write: token %d is older than %d\n", who, token, l.newest)
		return
	}
	l.newest = token
	fmt.Printf("   the ledger accepts %s's write with token %d\n", who, token)
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx); err != nil && ctx.Err() == nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	fake := memfake.New(memfake.WithSessionTimeout(500 * time.Millisecond))
	// Each manager stands for a process.
	alice, err := lock.New(fake.Client("alice"))
	if err != nil {
		return err
	}
	defer alice.Close(ctx)
	bob, err := lock.New(fake.Client("bob"))
	if err != nil {
		return err
	}
	defer bob.Close(ctx)
	var books ledger

	fmt.Println("1. Contention")
	first, err := alice.Acquire(ctx, "ledger")
	if err != nil {
		return err
	}
	fmt.Println("   alice holds the lock")
	books.write("alice", first.Token())
	_, err = bob.TryAcquire(ctx, "ledger")
	fmt.Println("   bob tries:", err)

	fmt.Println("2. A crash")
	fake.Client("alice").Partition()
	fmt.Println("   alice's machine goes silent, with the lock held; bob waits")
	began := time.Now()
	second, err := bob.Acquire(ctx, "ledger")
	if err != nil {
		return err
	}
	fmt.Printf("   her session times out, and bob holds the lock after %v\n", time.Since(began).Round(100*time.Millisecond))
	fmt.Println("   her own clock had already told her:", first.Err())
	books.write("bob", second.Token())

	fmt.Println("3. A stale token")
	fake.Client("alice").Heal()
	fmt.Println("   the network heals, and a write that alice sent before the crash arrives")
	books.write("alice", first.Token())
	return nil
}
