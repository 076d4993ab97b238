package pgbackend

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/lock"
)

// tickets is a lease that has not heard of any loss.
type tickets []string

func (t tickets) Tickets() []string { return t }

func (tickets) Err() error { return nil }

func beginGuarded(t *testing.T, conn *pgx.Conn, level pgx.TxIsoLevel, lease Lease) pgx.Tx {
	t.Helper()
	tx, err := conn.BeginTx(t.Context(), pgx.TxOptions{IsoLevel: level})
	must(t, err)
	must(t, Guard(t.Context(), tx, lease))
	return tx
}

func commitGuarded(t *testing.T, conn *pgx.Conn, lease Lease) error {
	return beginGuarded(t, conn, pgx.ReadCommitted, lease).Commit(t.Context())
}

func wantStale(t *testing.T, err error) {
	t.Helper()
	if sqlState(err) != "40001" {
		t.Fatalf("the commit gave %v, want SQLSTATE 40001", err)
	}
}

func TestGuard(t *testing.T) {
	s := newSite(t)
	holder, other, conn := s.open(long), s.open(long), s.connect()
	s.sql("CREATE TABLE orders ()")
	_, err := conn.Exec(t.Context(), "SET session_replication_role = replica; SET search_path = public")
	must(t, err)
	for _, level := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable} {
		lease := tickets{holder.MustCreate("it's \xff").Key, holder.MustCreate("b").Key}
		write := func() pgx.Tx {
			tx := beginGuarded(t, conn, level, lease)
			_, err := tx.Exec(t.Context(), "INSERT INTO "+pgx.Identifier{s.schema, "orders"}.Sanitize()+" DEFAULT VALUES")
			must(t, err)
			return tx
		}
		// A waiter that gives up, and a mark, both change the holder's row.
		tx := write()
		other.MustDelete(other.MustCreate("b").Key)
		other.StartMark(lease[1]).Expect(nil)
		must(t, tx.Commit(t.Context()))

		tx = write()
		other.MustDelete(lease[1]) // the open transaction is not in the way
		wantStale(t, tx.Commit(t.Context()))
		holder.MustDelete(lease[0])
	}
	if got := s.sql("SELECT count(*) + (SELECT count(*) FROM guards) FROM orders"); got != "3" {
		t.Errorf("there are %s rows, want one for each valid commit", got)
	}
}

func TestTicketStaysWhileItsTransactionCommits(t *testing.T) {
	s := newSite(t)
	c := s.open(long)
	held := c.MustCreate("a")
	tx := beginGuarded(t, s.connect(), pgx.ReadCommitted, tickets{held.Key})
	_, err := tx.Exec(t.Context(), "SET CONSTRAINTS ALL IMMEDIATE") // as the commit does
	must(t, err)
	c.StartDelete(held.Key).Expect(backend.ErrUnavailable)
	c.MustDelete(c.MustCreate("a").Key)
	must(t, tx.Commit(t.Context()))
	c.MustDelete(held.Key)
}

func TestGuardSQLOnLeasesThatShareATicket(t *testing.T) {
	s := newSite(t)
	m, err := lock.New(s.backend(shared.URL(), long), lock.WithFairnessWindow(long))
	must(t, err)
	defer m.Close(context.Background())
	db, err := sql.Open("pgx", shared.URL())
	must(t, err)
	defer db.Close()
	begin := func() *sql.Tx {
		tx, err := db.BeginTx(t.Context(), nil)
		must(t, err)
		return tx
	}

	first, err := m.Acquire(t.Context(), "a")
	must(t, err)
	valid, late := begin(), begin()
	next := make(chan error, 1)
	go func() {
		_, err := m.Acquire(t.Context(), "a")
		next <- err
	}()
	<-first.Wanted()
	must(t, GuardSQL(t.Context(), valid, first))
	must(t, GuardSQL(t.Context(), late, first))
	must(t, valid.Commit())
	must(t, first.Release(t.Context()))
	must(t, <-next)
	wantStale(t, late.Commit())

	tx := begin()
	defer tx.Rollback() //nolint:errcheck // nothing was written
	if err := GuardSQL(t.Context(), tx, first); err == nil || !errors.Is(err, first.Err()) {
		t.Errorf("the guard of a released lease gave %v", err)
	}
	wantText(t, GuardSQL(t.Context(), tx, tickets{"/locks/a/1"}), "not the key of a ticket in PostgreSQL")
	wantText(t, GuardSQL(t.Context(), tx, tickets{}), "no ticket")
	wantText(t, GuardSQL(t.Context(), nil, first), "transaction is nil")
	wantText(t, Guard(t.Context(), nil, first), "transaction is nil")
}
