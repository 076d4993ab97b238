package unittest

import (
	"context"

	"github.com/actorlock/actorlock/lock"
)

// An Account is a row in a database. It refuses a call whose token is less than one that it has seen.
type Account interface {
	Read(lock.Token) (balance int, err error)
	Write(token lock.Token, balance int) error
}

// Deposit adds to an account. Every process may call it.
func Deposit(ctx context.Context, m *lock.Manager, account Account, amount int) error {
	return m.Do(ctx, "account", func(_ context.Context, lease *lock.Lease) error {
		balance, err := account.Read(lease.Token())
		if err != nil {
			return err
		}
		return account.Write(lease.Token(), balance+amount)
	})
}
