package pgbackend

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendtest"
	"github.com/actorlock/actorlock/internal/rig/drive"
	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/pgbackend/pgtest"
)

// A session with the long timeout must live, and one with the short timeout is meant to die.
const long, short = time.Minute, 2 * time.Second

// shared has the defaults that suit the backend least.
var shared *pgtest.Server

var schemas atomic.Int64

func TestMain(m *testing.M) {
	if testenv.HasServers() {
		var err error
		shared, err = pgtest.Start(pgtest.Options{Settings: []string{
			"default_transaction_isolation=serializable", "synchronous_commit=off", "max_connections=200",
		}})
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		defer shared.Close()
	}
	m.Run()
}

func newSchema() string { return fmt.Sprint("Locks-", schemas.Add(1)) }

func parallel(t *testing.T) {
	testenv.Servers(t)
	t.Parallel()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%+v", err)
	}
}

func TestConformance(t *testing.T) {
	parallel(t)
	const timeout = 4 * time.Second
	backendtest.Run(t, backendtest.Config{SessionTimeout: timeout, NewStore: func(t *testing.T) backendtest.Store {
		schema := newSchema()
		return func() (backend.Backend, backendtest.Link) {
			proxy := faultproxy.New(t, shared.Addr())
			b, err := New(Config{URL: shared.URLAt(proxy.Addr()), Schema: schema, SessionTimeout: timeout})
			must(t, err)
			return b, proxy
		}
	}})
}

// A site is one schema on a server.
type site struct {
	*testing.T
	server *pgtest.Server
	schema string
}

func newSite(t *testing.T) site {
	parallel(t)
	return site{t, shared, newSchema()}
}

// ownSite has a server to itself, for a test that harms it.
func ownSite(t *testing.T, options pgtest.Options) site {
	parallel(t)
	return site{t, pgtest.New(t, options), newSchema()}
}

// sql runs statements in the schema, and returns the last one's first value.
func (s site) sql(format string, args ...any) string {
	s.Helper()
	value, err := s.server.Query(fmt.Sprintf("SET search_path = %q; ", s.schema) + fmt.Sprintf(format, args...))
	must(s, err)
	return value
}

func (s site) await(condition string) {
	s.Helper()
	testenv.Until(s, condition, func() bool { return s.sql("SELECT %s", condition) == "t" })
}

// connect returns a connection of the test's own, with the schema on its path.
func (s site) connect() *pgx.Conn {
	s.Helper()
	conn, err := pgx.Connect(s.Context(), s.server.URL())
	must(s, err)
	s.Cleanup(func() { _ = conn.Close(context.Background()) })
	_, err = conn.Exec(s.Context(), fmt.Sprintf("SET search_path = %q; SET default_transaction_isolation = 'read committed'", s.schema))
	must(s, err)
	return conn
}

func (s site) backend(url string, timeout time.Duration) backend.Backend {
	s.Helper()
	b, err := New(Config{URL: url, Schema: s.schema, SessionTimeout: timeout})
	must(s, err)
	return b
}

type client struct {
	*session
	drive.Driver
	proxy *faultproxy.Proxy
}

func (s site) openURL(url string, timeout time.Duration) client {
	opened, driver := drive.Open(s, s.backend(url, timeout))
	return client{session: opened.(*session), Driver: driver}
}

// open returns a Live session behind a proxy of its own.
func (s site) open(timeout time.Duration) client {
	s.Helper()
	proxy := faultproxy.New(s, s.server.Addr())
	c := s.openURL(s.server.URLAt(proxy.Addr()), timeout)
	c.proxy = proxy
	c.Reach(backend.Live)
	return c
}

func (s site) manager() *lock.Manager {
	s.Helper()
	m, err := lock.New(s.backend(s.server.URL(), long))
	must(s, err)
	s.Cleanup(func() { _ = m.Close(context.Background()) })
	return m
}

func wantText(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
			t.Fatalf("got %v, want an error on one line with %q", err, part)
		}
	}
}
