package pgtest

import (
	"strings"
	"testing"

	"github.com/actorlock/actorlock/internal/rig/testenv"
)

func TestDataSurvivesACrashAndReachesAStandby(t *testing.T) {
	testenv.Servers(t)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	want := func(s *Server, sql, want string) {
		t.Helper()
		if got, err := s.Query(sql); got != want || err != nil {
			t.Fatalf("%s gave %q, %v; want %q", sql, got, err, want)
		}
	}
	primary, standby := New(t, Options{}), New(t, Options{Stopped: true})
	want(primary, "CREATE TABLE kept AS SELECT 1; CREATE UNLOGGED TABLE lost AS SELECT 2", "")
	primary.Stop()
	must(primary.Restart())
	want(primary, "TABLE lost", "2")

	primary.Kill()
	if _, err := primary.Query("SELECT"); err == nil {
		t.Fatal("a killed server answers")
	}
	must(primary.Restart())
	want(primary, "TABLE lost", "")

	must(standby.Follow(primary.Addr()))
	want(standby, "SELECT pg_is_in_recovery()", "t")
	must(standby.Promote())
	want(standby, "DELETE FROM kept RETURNING *", "1")
}

func TestMissingPrograms(t *testing.T) {
	t.Setenv("ACTORLOCK_POSTGRES", t.TempDir())
	if _, err := Start(Options{}); err == nil || !strings.Contains(err.Error(), "initdb") {
		t.Fatalf("Start returned %v, want an error that names initdb", err)
	}
}
