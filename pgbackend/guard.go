package pgbackend

import (
	"context"
	"database/sql"
	"encoding/json"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/pkg/errors"
)

var errNoTransaction = errors.New("postgres: guard: the transaction is nil")

// A Lease is what a guard needs of a *lock.Lease.
type Lease interface {
	Tickets() []string
	Err() error
}

// Guard lets a transaction commit only while the lease's tickets stand, and so before any conflicting lease is granted.
// Otherwise the commit fails with SQLSTATE 40001. If the lease has ended already, Guard returns its error.
//
// The transaction must be in the database that keeps the locks. Begin it after the lease is granted, and call Guard
// outside any savepoint. The check is made at the commit, so a transaction that stalls does not keep the lock.
func Guard(ctx context.Context, tx pgx.Tx, lease Lease) error {
	if tx == nil {
		return errNoTransaction
	}
	return guard(lease, func(sql, keys string) error {
		_, err := tx.Exec(ctx, sql, keys)
		return err
	})
}

// GuardSQL is [Guard] for package database/sql, with any driver for PostgreSQL.
func GuardSQL(ctx context.Context, tx *sql.Tx, lease Lease) error {
	if tx == nil {
		return errNoTransaction
	}
	return guard(lease, func(sql, keys string) error {
		_, err := tx.ExecContext(ctx, sql, keys)
		return err
	})
}

type guardedKey struct {
	Name   []byte    `json:"name"`
	Number int64     `json:"number"`
	ID     uuid.UUID `json:"id"`
}

func guard(lease Lease, exec func(sql, keys string) error) error {
	if lease == nil {
		return errors.New("postgres: guard: the lease is nil")
	}
	tickets := lease.Tickets()
	if err := lease.Err(); err != nil {
		return errors.WithMessage(err, "postgres: guard")
	}
	if len(tickets) == 0 {
		return errors.New("postgres: guard: the lease has no ticket")
	}
	var schema string // the same for all of a lease's tickets
	keys := make([]guardedKey, len(tickets))
	for i, key := range tickets {
		in, ticket, err := parseKey(key)
		if err != nil {
			return errors.WithMessage(err, "postgres: guard")
		}
		schema, keys[i] = in, guardedKey{[]byte(ticket.lock), ticket.number, ticket.id}
	}
	encoded, _ := json.Marshal(keys) // these types cannot fail
	err := exec("SELECT "+pgx.Identifier{schema, "guard"}.Sanitize()+"($1::text::json)", string(encoded))
	return errors.Wrap(err, "postgres: guard")
}
