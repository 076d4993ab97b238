package main

import (
	"context"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/pkg/errors"

	_ "github.com/actorlock/actorlock/pgbackend"
	"github.com/actorlock/actorlock/pgbackend/pgtest"
)

const rowLockRetry = 10 * time.Millisecond

type postgres struct {
	process *pgtest.Server
	admin   *pgx.Conn
	schema  string // of the turn that is under way
}

// postgresURL makes a schema of a root.
func postgresURL(addr, root string) string {
	return "postgres://postgres@" + addr + "/postgres?sslmode=disable&schema=" + strings.TrimPrefix(root, "/")
}

func startPostgres() (server, error) {
	process, err := pgtest.Start(pgtest.Options{Fsync: true, Settings: []string{
		"max_connections=300", // the peers need one for each goroutine
		"shared_preload_libraries=pg_stat_statements",
	}})
	if err != nil {
		return nil, err
	}
	p := &postgres{process: process}
	if p.admin, err = dialPostgres(context.Background(), process, process.Addr()); err != nil {
		process.Close()
		return nil, err
	}
	if err := p.exec("CREATE EXTENSION pg_stat_statements"); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func dialPostgres(ctx context.Context, process *pgtest.Server, addr string) (*pgx.Conn, error) {
	conn, err := pgx.Connect(ctx, process.URLAt(addr))
	return conn, errors.Wrap(err, "connect to PostgreSQL")
}

func (p *postgres) exec(sql string) error {
	ctx, cancel := bounded()
	defer cancel()
	_, err := p.admin.Exec(ctx, sql)
	return errors.Wrap(err, sql)
}

func (p *postgres) addr() string { return p.process.Addr() }

func (p *postgres) close() {
	_ = p.admin.Close(context.Background())
	p.process.Close()
}

func (p *postgres) version() (string, error) {
	version, _, _ := strings.Cut(p.admin.PgConn().ParameterStatus("server_version"), " ")
	return version, nil
}

func (p *postgres) peers() []contender {
	return []contender{
		{name: "advisory", label: "advisory locks", peer: true, start: p.withConnections(advisoryLock)},
		{name: "row", label: "row lock", peer: true, only: []string{"solo", "hand-off", "hot", "wide", "fresh"}, start: p.withConnections(rowLock)},
	}
}

// withConnections gives each worker a connection of its own.
func (p *postgres) withConnections(acquire func(context.Context, *pgx.Conn, string) (func() error, error)) func(plan) (load, error) {
	return inProcess(func(plan plan) (session, error) {
		run := func(ctx context.Context, w *worker) error {
			conn, err := dialPostgres(ctx, p.process, plan.addr)
			if err != nil {
				return err
			}
			defer conn.Close(context.Background())
			return w.loop(func(names []string) (func() error, error) { return acquire(ctx, conn, names[0]) })
		}
		return session{run: run, close: func() {}}, nil
	})
}

// The peers' statements get no context, which would cost them a watcher each.

func advisoryLock(_ context.Context, conn *pgx.Conn, name string) (func() error, error) {
	_, err := conn.Exec(context.Background(), "SELECT pg_advisory_lock(hashtextextended($1, 0))", name)
	return func() error {
		_, err := conn.Exec(context.Background(), "SELECT pg_advisory_unlock(hashtextextended($1, 0))", name)
		return err
	}, err
}

// rowLock is the least that such a lock can do: one statement each way, with no heartbeat and no expiry.
func rowLock(ctx context.Context, conn *pgx.Conn, name string) (func() error, error) {
	release := func() error {
		_, err := conn.Exec(context.Background(), "DELETE FROM row_locks WHERE name = $1", name)
		return err
	}
	for ; ctx.Err() == nil; time.Sleep(rowLockRetry) {
		tag, err := conn.Exec(context.Background(), "INSERT INTO row_locks VALUES ($1) ON CONFLICT DO NOTHING", name)
		if err != nil || tag.RowsAffected() == 1 {
			return release, err
		}
	}
	return nil, ctx.Err()
}

func (p *postgres) reader(addr string) (func() error, func(), error) {
	conn, err := dialPostgres(context.Background(), p.process, addr)
	return func() error {
		ctx, cancel := bounded()
		defer cancel()
		return errors.Wrap(conn.Ping(ctx), "read")
	}, func() { _ = conn.Close(context.Background()) }, err
}

func (p *postgres) prepare(root string, _ []string) error {
	p.schema = pgx.Identifier{strings.TrimPrefix(root, "/")}.Sanitize()
	return p.exec("CREATE TABLE IF NOT EXISTS row_locks (name text PRIMARY KEY)")
}

func (p *postgres) sweep(string) error {
	defer func() { p.schema = "" }()
	return p.exec("DROP TABLE row_locks; DROP SCHEMA IF EXISTS " + p.schema + " CASCADE; SELECT pg_stat_statements_reset()")
}

// counters takes a statement for a request, and a ticket's row for a node.
func (p *postgres) counters() (c counters, err error) {
	ctx, cancel := bounded()
	defer cancel()
	var hasTickets bool
	err = p.admin.QueryRow(ctx, "SELECT (SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE query NOT LIKE '%pg_stat_statements%'), "+
		"$1 <> '' AND to_regclass(nullif($1, '') || '.tickets') IS NOT NULL", p.schema).Scan(&c.requests, &hasTickets)
	if err == nil && hasTickets {
		err = p.admin.QueryRow(ctx, "SELECT count(*) FROM "+p.schema+".tickets").Scan(&c.nodes)
	}
	return c, errors.Wrap(err, "read PostgreSQL's counters")
}
