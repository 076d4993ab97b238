package ensemble

import (
	"testing"

	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/pgbackend/pgtest"
)

// A Pair is a PostgreSQL primary and its standby, which follows it through a fault proxy.
type Pair struct {
	servers [2]*pgtest.Server
	primary int
	// Replication leads to the primary.
	Replication *faultproxy.Proxy
	// split says that the standby was promoted, and the former primary has yet to follow it.
	split bool
}

// Postgres starts a Pair with asynchronous replication.
func Postgres(t testing.TB) *Pair {
	t.Helper()
	p := &Pair{split: true}
	for i := range p.servers {
		p.servers[i] = pgtest.New(t, pgtest.Options{Stopped: i != p.primary, Settings: []string{"wal_retrieve_retry_interval=100ms", "wal_keep_size=256MB"}})
	}
	p.Replication = faultproxy.New(t, p.Primary().Addr())
	p.Leader(t)
	return p
}

// Primary returns the server that was promoted last.
func (p *Pair) Primary() *pgtest.Server { return p.servers[p.primary] }

func (p *Pair) standby() *pgtest.Server { return p.servers[1-p.primary] }

// Addrs returns the servers' own addresses, in an order that no failover changes.
func (p *Pair) Addrs() []string { return []string{p.servers[0].Addr(), p.servers[1].Addr()} }

// Promote makes the standby the primary, with what it has received. It leaves the former primary as it is until Leader.
func (p *Pair) Promote(t testing.TB) {
	t.Helper()
	p.Replication.Cut()
	if err := p.standby().Promote(); err != nil {
		t.Fatal(err)
	}
	p.primary, p.split = 1-p.primary, true
}

// Heal mends the link between the servers.
func (p *Pair) Heal() { p.Replication.Heal() }

// Leader waits until the standby has all that the primary has written so far, and returns the primary's index in Addrs.
func (p *Pair) Leader(t testing.TB) int {
	t.Helper()
	if p.split {
		p.Replication.Retarget(p.Primary().Addr())
		p.Heal()
		if err := p.standby().Follow(p.Replication.Addr()); err != nil {
			t.Fatal(err)
		}
		p.split = false
	}
	written := p.Query(t, "SELECT pg_current_wal_lsn()")
	testenv.Until(t, "the standby has caught up", func() bool {
		return p.Query(t, "SELECT flush_lsn >= '"+written+"' FROM pg_stat_replication WHERE state = 'streaming'") == "t"
	})
	return p.primary
}

// Synchronize makes the present primary's commits wait for the standby.
func (p *Pair) Synchronize(t testing.TB) {
	t.Helper()
	p.Query(t, "ALTER SYSTEM SET synchronous_standby_names = '*'")
	p.Query(t, "SELECT pg_reload_conf()")
	testenv.Until(t, "the standby is synchronous", func() bool {
		return p.Query(t, "SELECT sync_state FROM pg_stat_replication") == "sync"
	})
}

// Query runs SQL on the primary, as [pgtest.Server.Query] does.
func (p *Pair) Query(t testing.TB, sql string) string {
	t.Helper()
	value, err := p.Primary().Query(sql)
	if err != nil {
		t.Fatal(err)
	}
	return value
}
