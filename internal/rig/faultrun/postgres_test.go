//go:build linux

package faultrun

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/ensemble"
	"github.com/actorlock/actorlock/pgbackend"
)

func init() {
	services["postgres"] = service{
		start: func(t testing.TB) deployment { return ensemble.Postgres(t) },
		backend: func(addrs []string, timeout time.Duration) (backend.Backend, error) {
			url := "postgres://postgres@" + strings.Join(addrs, ",") + "/postgres?sslmode=disable"
			return pgbackend.New(pgbackend.Config{URL: url, SessionTimeout: timeout})
		},
		faults: postgresFaults,
	}
}

// pair forgets the timeout of the run's operators, who have left. It would set the length of the wait after a crash.
func (r *run) pair() *ensemble.Pair {
	p := r.deployment.(*ensemble.Pair)
	r.await("the schema", func() bool { return p.Query(r.t, "SELECT to_regclass('actorlock.timeouts')") != "" })
	p.Query(r.t, fmt.Sprint("DELETE FROM actorlock.timeouts WHERE timeout > ", shortTimeout.Milliseconds()))
	r.Leader(r.t)
	return p
}

var postgresFaults = []fault{
	{"crash the primary", func(r *run, victim *client) {
		primary := r.pair().Primary()
		r.holdLock(victim)
		primary.Kill()
		r.letTimePassOrNot()
		must(r.t, primary.Restart())
	}},
	{"restart the primary cleanly", func(r *run, victim *client) {
		primary := r.pair().Primary()
		r.holdLock(victim)
		primary.Stop()
		r.letTimePassOrNot()
		must(r.t, primary.Restart())
	}},
	{"promote a standby that lags", func(r *run, victim *client) {
		p := r.pair()
		p.Replication.Cut()
		r.letTimePass()
		r.holdLock(victim)
		// Half the time, the victim does not hear that its ticket was lost.
		if r.round == 0 || r.random.IntN(2) == 0 {
			for _, link := range victim.links {
				link.Silence()
			}
		}
		p.Primary().Kill()
		p.Promote(r.t)
		r.await("the victim's lock to pass to another, or to be kept", func() bool {
			return r.recorder.isKeptLockTakenOver() || p.Query(r.t, "SELECT count(*) = 0 AND EXISTS (TABLE actorlock.epoch) FROM actorlock.sessions WHERE id = 0") == "t"
		})
	}},
	{"promote a synchronous standby beside its primary", func(r *run, victim *client) {
		p := r.pair()
		p.Synchronize(r.t)
		r.holdLock(victim)
		victim.links[1-r.Leader(r.t)].Cut()
		former := p.Primary()
		p.Promote(r.t)
		r.outlastOrNot()
		former.Kill()
	}},
	{"end every connection", func(r *run, victim *client) {
		p := r.pair()
		r.holdLock(victim)
		p.Query(r.t, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'actorlock'")
	}},
}

// letTimePassOrNot makes half of the outages short enough for sessions to survive.
func (r *run) letTimePassOrNot() {
	if r.round > 0 && r.random.IntN(2) == 0 {
		r.letTimePass()
	}
}
