//go:build bug

package unittest

import (
	"context"
	"testing"

	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/locktest"
)

// This test is meant to fail. `make demo` runs it, with -tags bug.
func TestDepositWithNoToken(t *testing.T) {
	locktest.Run(t, func(w *locktest.World) {
		balance := 0
		for _, name := range []string{"alice", "bob"} {
			w.Process(name, func(ctx context.Context, p *locktest.Process) error {
				return p.Manager.Do(ctx, "account", func(context.Context, *lock.Lease) error {
					p.Step("reads the balance")
					read := balance
					p.Step("writes %d", read+10)
					if balance != read {
						w.Errorf("%s overwrote a deposit", name)
					}
					balance = read + 10
					return nil
				})
			})
		}
	})
}
