// This is a user's first program.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/lock"
	_ "github.com/actorlock/actorlock/zkbackend"
)

func main() {
	ctx := context.Background()
	b, err := backend.Open(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	m, err := lock.New(b)
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close(ctx)
	err = m.Do(ctx, "install", func(_ context.Context, lease *lock.Lease) error {
		fmt.Println("token", lease.Token())
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
}
