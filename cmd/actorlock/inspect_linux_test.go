package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/drive"
	"github.com/actorlock/actorlock/lock"
)

func TestLs(t *testing.T) {
	s := newSite(t, "zk", steady)
	m := s.manager()
	const hostile = "\x1b[2J\u202e\u009b"
	s.hold(m, "jobs/a", lock.WithData([]byte("note")))
	s.hold(m, "other"+hostile, lock.Shared(), lock.WithData([]byte(hostile)))
	waiter := s.start("actorlock run jobs/a --data 'my turn' true")
	s.awaitTickets(m, "jobs/a", 2)

	table := s.expect("actorlock ls", 0, "LOCK", "holding", "waiting", "shared", `"my turn"`, `"other\x1b[2J\u202e\u009b"`)
	array := s.expect("actorlock ls --json", 0)
	if strings.ContainsAny(table+array, "\x1b\u202e\u009b") {
		t.Errorf("control characters got through: %q", table+array)
	}
	var rows []jsonTicket
	s.check(json.Unmarshal([]byte(array), &rows))
	var got string
	for _, r := range rows {
		got += fmt.Sprintln(r.Lock, r.State, r.Mode, r.PID, r.Data)
	}
	want := fmt.Sprintf("jobs/a holding exclusive %d note\njobs/a waiting exclusive %d my turn\nother%s holding shared %[1]d %[3]s\n", os.Getpid(), waiter.Pid, hostile)
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if some := s.expect("actorlock ls jobs", 0, "jobs/a"); strings.Contains(some, "other") {
		t.Errorf("the prefix was ignored:\n%s", some)
	}
	s.expect("actorlock ls --json none", 0, "[\n]")
}

func TestBreakAsksAndEvictsOnlyWhomItShowed(t *testing.T) {
	s := newSite(t, "zk", steady)
	m := s.manager()
	s.expect("actorlock break -y job", exitNotEvicted, "nobody holds")
	first := s.hold(m, "job", lock.WithData([]byte("first")))
	s.expect("actorlock break job", exitUsage, "--yes")

	c := s.console()
	c.press("actorlock break job\n", `(?s)holding.*first.*\[y/N\]`)
	c.press("\n", "nobody was evicted")
	c.press("actorlock break job\n", `(?s)was evicted.*\[y/N\]`)
	s.check(first.Release(t.Context()))
	second := s.hold(m, "job", lock.WithData([]byte("second")))
	c.press("y\n", "had already let go")
	if tickets := s.awaitTickets(m, "job", 1); tickets[0].Key != second.Ticket() {
		t.Fatalf("the new holder was evicted: %v", tickets)
	}

	c.press("actorlock break job\n", `(?s)second.*\[y/N\]`)
	c.press(" YES\n", "evicted pid")
	s.awaitTickets(m, "job", 0)
}

func TestLsSaysWhereItFoundNothing(t *testing.T) {
	s := newSite(t, "zk", steady)
	addr := s.network.Addr()
	output := s.expect("actorlock ls none --url 'zk://user:hunter2@"+addr+"?session_timeout=1m'", 0, `"none"`, "zk://"+addr+" under the root /")
	if strings.Contains(output, "hunter2") {
		t.Errorf("it echoed the password: %s", output)
	}
}

func TestBreakChoosesAHolder(t *testing.T) {
	s := newSite(t, "zk", steady)
	m := s.manager()
	kept, named := s.hold(m, "job", lock.Shared()), s.hold(m, "job", lock.Shared(), lock.WithData([]byte("named")))
	reader := s.start("actorlock run -s job -c 'echo started; exec sleep 120'")
	reader.Await("started")
	host := strings.ToUpper(s.awaitTickets(m, "job", 3)[0].Host)

	s.expect(fmt.Sprint("actorlock break -y job --host elsewhere --pid ", reader.Pid), exitNotEvicted, "no holder")
	s.expect(fmt.Sprint("actorlock break -y job --host ", host, " --pid ", reader.Pid), 0)
	reader.Exits(exitLost)
	s.expect("actorlock break -y job --ticket "+named.Ticket(), 0)
	if tickets := s.awaitTickets(m, "job", 1); tickets[0].Key != kept.Ticket() || kept.Err() != nil || named.Err() == nil {
		t.Errorf("want only the first holder left, got %v, with %v and %v", tickets, kept.Err(), named.Err())
	}
}

func TestBreakDeletesOnlyWithForce(t *testing.T) {
	s := newSite(t, "zk", steady)
	m := s.manager()
	b, err := backend.Open(s.url)
	s.check(err)
	_, otherLibrary := drive.Open(t, b)
	otherLibrary.MustCreate("foreign")
	frozen := s.start("actorlock run frozen -c 'echo started; exec sleep 120'")
	frozen.Await("started")
	s.check(frozen.Signal(syscall.SIGSTOP))

	for name, says := range map[string]string{"foreign": "cannot be asked", "frozen": "has not yet"} {
		s.expect("actorlock break -y -w 2 "+name, exitNotEvicted, says, "--force")
		s.awaitTickets(m, name, 1)
		s.expect("actorlock break -y --force "+name, 0, "evicted")
		s.awaitTickets(m, name, 0)
	}
}

func TestRefusalsKeepThePasswordOut(t *testing.T) {
	s := newSite(t, "zk", steady)
	s.network.Cut()
	url := "zk://user:hunter2@" + s.network.Addr()
	for _, test := range []struct {
		line   string
		status int
		says   string
	}{
		{"ls --url mem://", exitUsage, "exclude nobody"},
		{"run --url ' MEM:///x?session_timeout=1s' job true", exitUsage, "exclude nobody"},
		{"break -y --url Mem job", exitUsage, "exclude nobody"},
		{"ls --url ''", exitUsage, "ACTORLOCK_URL"},
		{"ls --url http://user:hunter2@" + s.network.Addr(), exitUsage, "must start with"},
		{"run /job true", exitUsage, "starts with a slash"},
		{"ls --url " + url + "?bad=1", exitUsage, `"bad"`},
		{"ls -w 0.2 --url " + url, exitUnavailable, "unavailable"},
		{"ls --wait " + url, exitUsage, "write a time"},
		{"ls ---url=" + url, exitUsage, "syntax"},
		{url + " ls", exitUsage, "is not run"},
		{"run job " + url, exitNotFound, "cannot run"},
		{"run --help", 0, "Usage:"},
		{"ls --url etcd://http://" + s.network.Addr(), exitUsage, "leave that out"},
		{"ls -w postgres:///db?password=hunter2", exitUsage, "write a time"},
	} {
		if output := s.expect("actorlock "+test.line, test.status, test.says); strings.Contains(output, "hunter2") {
			t.Errorf("%q echoed the password: %s", test.line, output)
		}
	}
}
