package unittest

import (
	"context"
	"testing"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/locktest"
)

func TestDeposit(t *testing.T) {
	locktest.Run(t, func(w *locktest.World) {
		var row row
		for _, name := range []string{"alice", "bob"} {
			w.Process(name, func(ctx context.Context, p *locktest.Process) error {
				return Deposit(ctx, p.Manager, account{p, &row}, 10)
			})
		}
		w.Finally(func() {
			if row.balance != 10*row.writes {
				w.Errorf("%d deposits of 10 left a balance of %d", row.writes, row.balance)
			}
		})
	}, locktest.WithSchedules(1000))
}

// row stands for the database, and account for one process's connection to it.
type (
	row struct {
		balance, writes int
		token           lock.Token
	}
	account struct {
		process *locktest.Process
		*row
	}
)

func (a account) Read(token lock.Token) (int, error) {
	a.process.Step("reads the balance")
	return a.balance, a.fence(token)
}

func (a account) Write(token lock.Token, balance int) error {
	a.process.Step("writes %d", balance)
	if err := a.fence(token); err != nil {
		return err
	}
	a.balance, a.writes = balance, a.writes+1
	return nil
}

func (r *row) fence(token lock.Token) error {
	if token < r.token {
		return errors.New("a later holder has been here")
	}
	r.token = token
	return nil
}
