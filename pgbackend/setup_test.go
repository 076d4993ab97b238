package pgbackend

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/internal/rig/testserver"
	"github.com/actorlock/actorlock/pgbackend/pgtest"
)

func (s site) wantRefused(url string, parts ...string) {
	s.Helper()
	wantText(s, s.openURL(url, long).Reach(backend.Refused).Err, parts...)
}

func TestManyMakeTheSchemaAtOnce(t *testing.T) {
	s := newSite(t)
	var clients []client
	for range 20 {
		clients = append(clients, s.openURL(shared.URL(), long))
	}
	for _, c := range clients {
		c.Reach(backend.Live)
		c.MustCreate("a")
	}
	if got := s.sql("SELECT count(*) FROM tickets"); got != "20" {
		t.Errorf("there are %s tickets", got)
	}
	if log := shared.Log(); strings.Contains(log, "duplicate key") {
		t.Errorf("the starters collided:\n%s", log)
	}
}

func TestLeastPrivileges(t *testing.T) {
	s := ownSite(t, pgtest.Options{})
	s.sql("CREATE ROLE app LOGIN")
	url := strings.Replace(s.server.URL(), "postgres@", "app@", 1)
	s.wantRefused(url, "permission denied", s.schema, "schema.sql")

	s.sql("CREATE SCHEMA %q; %s", s.schema, schemaSQL)
	s.wantRefused(url, "permission denied", s.schema)

	s.sql(`GRANT USAGE ON SCHEMA %[1]q TO app;
		GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA %[1]q TO app;
		GRANT USAGE, UPDATE ON ALL SEQUENCES IN SCHEMA %[1]q TO app`, s.schema)
	must(t, s.server.Restart()) // so that it has to begin an epoch too
	c := s.openURL(url, short)
	ticket := c.MustCreate("a")
	c.StartMark(ticket.Key).Expect(nil)
	c.MustDelete(ticket.Key)
	must(t, c.Close(t.Context()))

	c = s.openURL(url, long)
	c.Reach(backend.Live)
	s.sql("REVOKE INSERT ON tickets FROM app")
	c.StartCreate(backend.NewTicket{Lock: "a"})
	wantText(t, c.Reach(backend.Refused).Err, "permission denied", "tickets")
}

func TestSchemaOfAnotherKind(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE SCHEMA %q; CREATE TABLE sessions ()", s.schema)
	s.wantRefused(shared.URL(), `"sessions" already exists`, "choose another")
	s.sql("DROP TABLE sessions")
	s.open(long)
	s.sql("UPDATE actorlock_version SET version = 2")
	s.wantRefused(shared.URL(), "has format 2")
}

func TestDroppedSchemaEndsSessions(t *testing.T) {
	s := newSite(t)
	c := s.open(long)
	c.MustCreate("a")
	s.sql("DROP SCHEMA %q CASCADE", s.schema)
	c.StartList("a", backend.Current).Expect(backend.ErrUnavailable)
	wantText(t, c.Reach(backend.Ended).Err, "no longer has the schema")
	s.open(long).MustCreate("a")
}

func TestPasswordAndTLS(t *testing.T) {
	s := ownSite(t, pgtest.Options{Password: "p@ss/word", TLS: true})
	url := s.server.URL()
	s.openURL(url, long).MustCreate("a")
	s.await("bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'actorlock'")

	s.wantRefused(strings.Replace(url, "word", "wort", 1), "password authentication failed", s.server.Addr())
	s.wantRefused(strings.Replace(url, "/postgres?", "/shop?", 1), `"shop" does not exist`)
	s.wantRefused(url+"&sesion_timeout=3s", "sesion_timeout")
	strangers, err := testserver.NewCerts(t.TempDir())
	must(t, err)
	s.wantRefused(url[:strings.Index(url, "?")]+"?sslmode=verify-full&sslrootcert="+strangers.CAFile, "certificate")
}

func TestBadHostsArePassedOver(t *testing.T) {
	s := newSite(t)
	silent, cut := faultproxy.New(t, shared.Addr()), faultproxy.New(t, shared.Addr())
	silent.Silence()
	cut.Cut()
	s.openURL(shared.URLAt(silent.Addr(), cut.Addr(), shared.Addr()), long).MustCreate("a")
}

func TestPgBouncer(t *testing.T) {
	s := newSite(t)
	host, port, _ := net.SplitHostPort(shared.Addr())
	pooler, err := testserver.New("pgbouncer", 1)
	must(t, err)
	t.Cleanup(pooler.Close)
	_, poolerPort, _ := net.SplitHostPort(pooler.Addrs[0])
	config := filepath.Join(pooler.Dir, "pgbouncer.ini")
	must(t, os.WriteFile(config, fmt.Appendf(nil, `[databases]
postgres = %[1]s pool_mode=session
transactions = %[1]s pool_mode=transaction
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %[2]s
unix_socket_dir =
auth_type = any
`, fmt.Sprintf("host=%s port=%s dbname=postgres user=postgres", host, port), poolerPort), 0o600))
	program, _ := exec.LookPath("pgbouncer")
	pooler.Command = []string{cmp.Or(program, "/usr/sbin/pgbouncer"), config}
	pooler.Ready = func() error {
		conn, err := net.Dial("tcp", pooler.Addrs[0])
		if err == nil {
			err = conn.Close()
		}
		return err
	}
	must(t, pooler.ShedRoot())
	must(t, pooler.Restart())

	url := shared.URLAt(pooler.Addrs[0])
	for range 3 {
		s.wantRefused(strings.Replace(url, "/postgres?", "/transactions?", 1), "transaction mode", "session mode")
	}
	holder, waiter := s.openURL(url, long), s.openURL(url, long)
	held := holder.MustCreate("a")
	waiter.MustCreate("a")
	watch := waiter.StartWatch(held.Key)
	holder.MustDelete(held.Key)
	watch.Expect(nil)
}
