package pgbackend_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5"

	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/pgbackend"
)

func ExampleNew() {
	b, err := pgbackend.New(pgbackend.Config{URL: "postgres://app@db1,db2/shop?sslmode=require"})
	if err != nil {
		log.Fatal(err)
	}
	m, err := lock.New(b)
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close(context.Background())
}

func ExampleGuard() {
	var ( // made elsewhere, on the same database
		m  *lock.Manager
		db *pgx.Conn // or a pool
	)
	ctx := context.Background()
	err := m.Do(ctx, "orders/42", func(ctx context.Context, lease *lock.Lease) error {
		return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
			if err := pgbackend.Guard(ctx, tx, lease); err != nil {
				return err
			}
			_, err := tx.Exec(ctx, "UPDATE orders SET status = 'shipped' WHERE id = 42")
			return err
		})
	})
	fmt.Println(err)
}

func ExampleGuardSQL() {
	var ( // made elsewhere, on the same database
		m  *lock.Manager
		db *sql.DB
	)
	err := m.Do(context.Background(), "orders/42", func(ctx context.Context, lease *lock.Lease) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if err := pgbackend.GuardSQL(ctx, tx, lease); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, "UPDATE orders SET status = 'shipped' WHERE id = 42"); err != nil {
			return err
		}
		return tx.Commit()
	})
	fmt.Println(err)
}
