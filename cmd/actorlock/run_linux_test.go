package main

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/testprogram"
	"github.com/actorlock/actorlock/lock"
)

func TestRunPassesThingsOn(t *testing.T) {
	s := newSite(t, "zk", steady)
	m := s.manager()
	before := s.hold(m, "job")
	s.check(before.Release(t.Context()))
	token, err := strconv.ParseInt(s.expect(`actorlock run job -- sh -c 'printf %s $ACTORLOCK_TOKEN; exit 7'`, 7), 10, 64)
	s.check(err)
	s.expect(`actorlock run job -- sh -c 'kill -USR1 $$'`, 128+int(syscall.SIGUSR1))
	s.script("input", "some input")
	s.expect(`actorlock run job -- sh -c 'cat - /dev/fd/3; echo "$0"' "$(printf '\377 $x;')" <input 3<input`, 0, "some inputsome input\xff $x;")
	s.expect(`nohup actorlock run job -- sh -c 'kill -HUP $$; echo immune'`, 0, "immune")
	s.expect(`actorlock run job -- actorlock run other -- grep SigIgn /proc/self/status`, 0, s.expect("grep SigIgn /proc/self/status", 0))
	if env := s.expect(`env -u ACTORLOCK_URL actorlock --url "$ACTORLOCK_URL" run job -- sh -c 'env; cat /proc/$PPID/cmdline'`, 0); strings.Contains(env, s.url) {
		t.Errorf("--url reached the command or the watchdog:\n%s", env)
	}
	if after := s.hold(m, "job").Token(); int64(before.Token()) >= token || token >= int64(after) {
		t.Errorf("tokens %d, %d and %d do not rise", before.Token(), token, after)
	}
}

func TestRunModes(t *testing.T) {
	s := newSite(t, "zk", steady)
	m := s.manager()
	s.hold(m, "read", lock.Shared())
	s.hold(m, "pool", lock.Permits(2))
	s.expect("actorlock run read --shared -n -- echo ran", 0, "ran")
	s.expect("actorlock run read -n -- echo ran", exitBusy, `"read"`, "held by pid "+strconv.Itoa(os.Getpid()))
	s.expect("actorlock run --permits 2 -n pool -- echo ran", 0, "ran")
	s.expect("actorlock run --permits 3 -n pool -- echo ran", exitFailure, "permits")
	s.expect("actorlock run read --wait 2 -E 3 --verbose -- echo ran", 3, "waiting for lock", "is busy, held by pid")
}

func TestNestedRun(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"zk", "etcd", "postgres"} {
		t.Run(scheme, func(t *testing.T) {
			s := newSite(t, scheme, steady)
			otherSpelling, _ := s.store.URL(steady)
			otherStore, _ := testprogram.NewStore(t, scheme).URL(steady)
			const refusal = "would wait for itself"
			s.expect("actorlock run job -- actorlock run job true", exitUsage, refusal)
			s.expect("actorlock run -s 'a&b' -- actorlock run c -- actorlock run -snq -E0 --url '"+otherSpelling+"' 'a&b' true", exitUsage, refusal)
			s.expect("actorlock run job -- actorlock run --url '"+otherStore+"' job echo ran", 0, "ran")
			stale := s.expect("actorlock run job -c 'printf %s $"+ticketsVariable+"'", 0, "job=")
			s.hold(s.manager(), "job")
			s.expect("env '"+ticketsVariable+"="+stale+"' actorlock run -n job true", exitBusy)
		})
	}
}

func TestMinHoldRunsAJobOnce(t *testing.T) {
	s := newSite(t, "zk", steady)
	m := s.manager()
	const cron = `actorlock run --min-hold 1h -E 0 --quiet job -c 'echo "ran $PPID."; exit 3'`
	// finishes waits until the watchdog has exited, which it does after the command.
	finishes := func() *testprogram.Program {
		p := s.start(cron)
		stat := "/proc/" + p.Await(`ran (\d+)\.`) + "/stat"
		if !testenv.Eventually(func() bool { text, _ := os.ReadFile(stat); return strings.Contains(string(text), ") Z ") }) {
			t.Fatalf("the command did not finish:\n%s", p.Output())
		}
		return p
	}
	first := finishes()
	s.check(first.Signal(syscall.SIGWINCH))
	for range 2 {
		if output := s.expect(cron, 0); output != "" {
			t.Errorf("a later host printed %q", output)
		}
	}
	s.check(first.Signal(syscall.SIGTERM))
	first.Exits(3)

	second := finishes()
	s.check(m.Break(t.Context(), s.awaitTickets(m, "job", 1)[0]))
	s.contains(second.Exits(3), "cut short")

	third := s.start(`actorlock run --min-hold 1h job -c 'echo started; exec sleep 120'`)
	third.Await("started")
	s.check(third.Signal(syscall.SIGTERM))
	third.Exits(128 + int(syscall.SIGTERM))

	began := time.Now()
	if s.expect("actorlock run --min-hold 1 job true", 0); time.Since(began) < time.Second {
		t.Errorf("the hold ended after %v", time.Since(began))
	}
}

func TestMaxHoldEndsAHungJob(t *testing.T) {
	s := newSite(t, "zk", steady)
	s.expect("actorlock run --max-hold 1h other -c 'exit 3'", 3)
	s.expect("actorlock run --max-hold 0.1 other sleep 120", exitOverran, "--max-hold")
	s.script("stubborn", stubborn)
	holder := s.start("actorlock run --max-hold 2 job -- sh stubborn")
	holder.Await("watchdog")
	s.hold(s.manager(), "job")
	if alive := s.survivors(); len(alive) > 0 {
		t.Errorf("the lock passed on while these ran: %q", alive)
	}
	s.contains(holder.Exits(exitOverran), "terminated")
}

func TestRunFindsABadCommandBeforeWaiting(t *testing.T) {
	s := newSite(t, "zk", steady)
	s.hold(s.manager(), "job")
	s.expect("actorlock run job -- no-such-command", exitNotFound, `"no-such-command"`)
	s.expect("actorlock run job 'make all'", exitNotFound, "use -c")
	s.expect("actorlock run job -- ./missing", exitNotFound)
	s.expect("actorlock run job -- /etc/passwd", exitCannotRun, "permission denied")
	s.expect("actorlock run job -- /", exitCannotRun, "directory")
	s.script("bare", "echo ran")
	s.expect("actorlock run free -- ./bare", exitCannotRun, "#!")
}

func TestRunForwardsSignals(t *testing.T) {
	s := newSite(t, "zk", steady)
	m := s.manager()
	holder := s.start(`actorlock run job -- sh -c 'trap "echo usr1" USR1; trap "exit 9" TERM; echo started; while :; do sleep 0.1; done'`)
	holder.Await("started")
	waiter := s.start("actorlock run job -- echo ran")
	s.awaitTickets(m, "job", 2)

	s.check(waiter.Signal(syscall.SIGINT))
	waiter.Exits(128 + int(syscall.SIGINT))
	s.check(holder.Signal(syscall.SIGUSR1))
	holder.Await("usr1")
	s.check(holder.Signal(syscall.SIGTERM))
	holder.Exits(9)
	if tickets, err := m.Inspect(t.Context(), "job"); err != nil || len(tickets) > 0 {
		t.Errorf("left behind: %v (%v)", tickets, err)
	}
}

// stubborn has a child, a child in another group, and an orphan in another session. None ends on SIGTERM.
// It ends when the file "finish" appears.
const stubborn = `#!/bin/sh
trap '' TERM
sleep 120 & echo $! >>pids
timeout 120 sh -c "trap '' TERM; exec sleep 120" & echo $! >>pids
(setsid sleep 120 & echo $! >>pids)
echo $$ >>pids
trap 'echo terminated' TERM
echo "watchdog $PPID."
while [ ! -e finish ]; do sleep 0.05 & wait $!; done
`

func (s *site) startStubborn() *testprogram.Program {
	s.script("stubborn", stubborn)
	holder := s.start("actorlock run job -- sh stubborn")
	holder.Await(`watchdog \d+\.`)
	return holder
}

func (s *site) survivors() (alive []string) {
	pids, err := os.ReadFile(filepath.Join(s.dir, "pids"))
	if err != nil || len(strings.Fields(string(pids))) != 4 {
		s.Fatalf("want 4 process ids, got %q (%v)", pids, err)
	}
	for pid := range strings.FieldsSeq(string(pids)) {
		if stat, err := os.ReadFile("/proc/" + pid + "/stat"); err == nil && !strings.Contains(string(stat), ") Z ") {
			alive = append(alive, string(stat))
		}
	}
	return alive
}

func TestNothingOutlivesTheLock(t *testing.T) {
	t.Parallel()
	silence := func(s *site, _ *testprogram.Program) { s.network.Silence() }
	breakIt := func(s *site, _ *testprogram.Program) { s.start("actorlock break -y job") }
	toWatchdog := func(s *site, holder *testprogram.Program, signal syscall.Signal) {
		pid, err := strconv.Atoi(holder.Await(`watchdog (\d+)`))
		s.check(err)
		s.check(syscall.Kill(pid, signal))
	}
	for _, test := range []struct {
		name, scheme string
		fault        func(*site, *testprogram.Program)
		status       int
		says         []string
	}{
		{"silence on ZooKeeper", "zk", silence, exitLost, []string{"terminated", "was stopped"}},
		{"silence on etcd", "etcd", silence, exitLost, []string{"terminated", "was stopped"}},
		{"silence on PostgreSQL", "postgres", silence, exitLost, []string{"terminated", "was stopped"}},
		{"actorlock's whole group is killed", "zk", func(s *site, p *testprogram.Program) { s.check(syscall.Kill(-p.Pid, syscall.SIGKILL)) }, -1, nil},
		{"actorlock is stopped", "zk", func(s *site, p *testprogram.Program) { s.check(p.Signal(syscall.SIGSTOP)) }, exitLost, []string{"terminated"}},
		{"the watchdog is killed", "zk", func(s *site, p *testprogram.Program) { toWatchdog(s, p, syscall.SIGKILL) }, exitFailure, []string{"watchdog died"}},
		{"the watchdog is stopped", "zk", func(s *site, p *testprogram.Program) { toWatchdog(s, p, syscall.SIGSTOP); silence(s, p) }, exitLost, nil},
		{"a break on ZooKeeper", "zk", breakIt, exitLost, []string{"terminated", "was broken"}},
		{"a break on etcd", "etcd", breakIt, exitLost, []string{"terminated", "was broken"}},
		{"a break on PostgreSQL", "postgres", breakIt, exitLost, []string{"terminated", "was broken"}},
		{"the command exits", "zk", func(s *site, _ *testprogram.Program) { s.script("finish", "") }, 0, nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newSite(t, test.scheme, 2*brief)
			holder, rival := s.startStubborn(), s.manager()
			if alive := s.survivors(); len(alive) != 4 {
				t.Fatalf("want 4 processes before the fault, got %q", alive)
			}
			test.fault(s, holder)
			s.hold(rival, "job")
			if alive := s.survivors(); len(alive) > 0 {
				t.Errorf("the lock passed on while these ran: %q", alive)
			}
			_ = holder.Signal(syscall.SIGCONT)
			s.contains(holder.Exits(test.status), test.says...)
		})
	}
}

func TestRunLetsATeeFinish(t *testing.T) {
	s := newSite(t, "zk", steady)
	s.expect(`actorlock run job -- bash -c 'exec > >(cat >/dev/null; echo flushed); echo output'`, 0, "flushed")
}

func TestRunRidesOutAShortOutage(t *testing.T) {
	const timeout = 12 * time.Second
	s := newSite(t, "zk", timeout)
	holder := s.startStubborn()
	// The deadline starts out further ahead than it stays.
	time.Sleep(timeout / 3)
	s.network.Silence()
	time.Sleep(timeout * 3 / 10)
	s.network.Heal()
	time.Sleep(timeout / 6)
	if output := holder.Output(); strings.Contains(output, "terminated") {
		t.Fatalf("the outage cost the command a SIGTERM:\n%s", output)
	}
	s.script("finish", "")
	holder.Exits(0)
}

func TestForcedBreakKillsTheCommandAtOnce(t *testing.T) {
	s := newSite(t, "zk", steady)
	holder := s.startStubborn()
	s.expect("actorlock break job --yes --force", 0, "evicted pid "+strconv.Itoa(holder.Pid))
	if output := holder.Exits(exitLost); strings.Contains(output, "terminated") || len(s.survivors()) > 0 {
		t.Errorf("want a kill with no grace, got %q and:\n%s", s.survivors(), output)
	}
}

// On PostgreSQL, a dead holder's timeout starts only when somebody is there to time it.
func TestATryOutlastsAHolderThatDiedUnseen(t *testing.T) {
	s := newSite(t, "postgres", answerTimeout+time.Second)
	holder := s.start("actorlock run job -c 'echo started; exec sleep 120'")
	holder.Await("started")
	s.check(holder.Kill())
	config, err := pgx.ParseConfig(s.url)
	s.check(err)
	config.RuntimeParams = map[string]string{"search_path": config.RuntimeParams["schema"]}
	db, err := pgx.ConnectConfig(t.Context(), config)
	s.check(err)
	defer db.Close(t.Context())
	_, err = db.Exec(t.Context(), "UPDATE sessions SET beat_at = beat_at - interval '1 day'")
	s.check(err)
	// A last heartbeat may still land, and make the lock look busy for a while.
	s.script("cron", "until actorlock run -qn job echo ran; do [ $? = 75 ] || exit 1; sleep 1; done")
	s.expect("sh cron", 0, "ran")
}

func TestDeadBackend(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"zk", "etcd", "postgres"} {
		t.Run(scheme, func(t *testing.T) {
			s := newSite(t, scheme, brief)
			s.network.Silence()
			patient := s.start("actorlock run job -- echo ran")
			var impatient []*testprogram.Program
			for _, line := range []string{"run -n job true", "run -w 1 job true", "ls -w 1", "break -y -w 1 job"} {
				impatient = append(impatient, s.start("actorlock "+line))
			}
			for _, p := range impatient {
				s.contains(p.Exits(exitUnavailable), "unavailable")
			}
			patient.Await("waiting for the backend")
			s.network.Heal()
			s.contains(patient.Exits(0), "ran")
		})
	}
}

func TestOutageAfterTheCommandKeepsItsStatus(t *testing.T) {
	s := newSite(t, "zk", steady)
	holder := s.start(`actorlock run job -- sh -c 'echo started; until [ -e finish ]; do sleep 0.05; done; exit 3'`)
	holder.Await("started")
	s.network.Cut()
	s.script("finish", "")
	s.contains(holder.Exits(3), "passes on when the session times out")
}

func TestKillingActorlockKillsTheCommandAtOnce(t *testing.T) {
	s := newSite(t, "zk", steady)
	holder := s.startStubborn()
	s.check(holder.Kill())
	if !testenv.Eventually(func() bool { return len(s.survivors()) == 0 }) || strings.Contains(holder.Output(), "terminated") {
		t.Errorf("want a kill with no wait for the deadline, got %q and:\n%s", s.survivors(), holder.Output())
	}
}
