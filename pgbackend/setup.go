package pgbackend

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	_ "embed"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/pkg/errors"
)

const (
	formatVersion = 1
	oldestServer  = 15
	// probeWait is how long a notification gets to reach an idle connection.
	probeWait = 200 * time.Millisecond
)

//go:embed schema.sql
var schemaSQL string

// A refusal is a failure that every new session would meet.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func isRefusal(err error) bool {
	switch code := sqlState(err); {
	case strings.HasPrefix(code, "28"): // not let in
		return true
	case code == "3D000", code == "42501", code == "42704", code == "22023": // no such database, right, setting or value
		return true
	}
	return errors.As(err, new(refusal)) || errors.As(err, new(*tls.CertificateVerificationError))
}

// lacksSchema reports whether a statement failed for want of a table, a procedure or the schema.
func lacksSchema(err error) bool {
	code := sqlState(err)
	return code == "42P01" || code == "42883" || code == "3F000"
}

func sqlState(err error) string {
	if fromServer := (*pgconn.PgError)(nil); errors.As(err, &fromServer) {
		return fromServer.Code
	}
	return ""
}

// checkServer refuses a server that is too old, and a pooler that shares the connection out.
func checkServer(ctx context.Context, c *conn, dialAgain func() (*conn, error)) error {
	var pid, major int32
	if err := c.query("SELECT pg_backend_pid(), current_setting('server_version_num')::integer / 10000", nil, &pid, &major); err != nil {
		return err
	}
	if major < oldestServer {
		return refusal{errors.Errorf("the server is PostgreSQL %d, and locks need %d or later", major, oldestServer)}
	}
	if int64(pid) == int64(c.pid) { // a pooler makes one up
		return nil
	}
	other, err := dialAgain()
	if err != nil {
		return err
	}
	defer other.during(ctx)()
	defer other.close()
	return probe(c, other)
}

// probe checks that one connection hears another. To notify itself would prove nothing, as the reply brings that along.
func probe(listener, other *conn) error {
	channel, heard := "actorlock_"+strings.ToLower(rand.Text()), make(chan struct{}, 1)
	notified := func(on, _ string) {
		if on == channel && len(heard) == 0 {
			heard <- struct{}{}
		}
	}
	listener.notified.Store(&notified)
	if err := listener.query("LISTEN "+channel, nil); err != nil {
		return err
	}
	if err := other.query("NOTIFY "+channel, nil); err != nil {
		return err
	}
	select {
	case <-heard:
		return listener.query("UNLISTEN "+channel, nil)
	case <-time.After(probeWait):
	}
	// If the server is only slow, the notification comes before this reply.
	if err := listener.query("SELECT", nil); err != nil {
		return err
	}
	if err := listener.query("UNLISTEN "+channel, nil); err != nil || len(heard) > 0 {
		return err
	}
	return refusal{errors.New("notifications do not reach this connection, as behind a pooler in transaction mode: " +
		"give actorlock the server's own address, or a pool in session mode")}
}

// configure overrides whatever the database's or the role's settings could break.
func (s *store) configure(c *conn) error {
	// The server drops a client that is gone, whose unread notifications would otherwise pile up for everybody.
	patience := strconv.FormatInt((2*s.SessionTimeout + time.Minute).Milliseconds(), 10)
	var names, values []string
	for name, value := range map[string]string{
		"search_path": pgx.Identifier{s.schema}.Sanitize() + ", pg_temp",
		// A listing must be read after the lock's name is locked, not from an older snapshot.
		"default_transaction_isolation": "read committed",
		"statement_timeout":             "0",
		"lock_timeout":                  "0",
		"idle_session_timeout":          patience,
		"tcp_user_timeout":              patience,
		"client_min_messages":           "warning",
		// Plans are kept, and are mostly made while the tables are empty. They must still do when those have grown.
		"plan_cache_mode":   "force_generic_plan",
		"enable_seqscan":    "off",
		"enable_bitmapscan": "off",
		"enable_hashjoin":   "off",
		"enable_mergejoin":  "off",
		"enable_memoize":    "off",
		"jit":               "off",
	} {
		names, values = append(names, name), append(values, value)
	}
	return c.query("SELECT set_config(name, value, false) FROM unnest($1, $2) AS setting(name, value)", []any{names, values})
}

// ensureSchema makes the schema if it is missing. If it is there, that takes no right to create anything.
func (s *store) ensureSchema(c *conn) error {
	schema := pgx.Identifier{s.schema}.Sanitize()
	var version int32
	read := func() error { return c.query("SELECT version FROM "+schema+".actorlock_version", nil, &version) }
	err := read()
	if lacksSchema(err) {
		// The name has only characters that mean nothing between quotes.
		err = c.query(fmt.Sprintf(`DO $do$ BEGIN
			PERFORM pg_advisory_xact_lock('pg_namespace'::regclass::integer, 0);
			IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '%[1]s') THEN
				CREATE SCHEMA %[2]s;
			END IF;
			IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = '%[1]s' AND tablename = 'actorlock_version') THEN
				EXECUTE $schema$%[3]s$schema$;
			END IF;
		END $do$`, s.schema, schema, schemaSQL), nil)
		if strings.HasPrefix(sqlState(err), "42") || sqlState(err) == "3F000" {
			return refusal{errors.WithMessagef(err, "cannot make the schema %s; choose another, or have an administrator run pgbackend/schema.sql", schema)}
		}
		if err == nil {
			err = read()
		}
	}
	if err == nil && version != formatVersion {
		return refusal{errors.Errorf("the schema %s has format %d, and this release of actorlock needs format %d", schema, version, formatVersion)}
	}
	return err
}
