package pgbackend

import (
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendtest"
	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/pgbackend/pgtest"
)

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
