package zkbackend

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/google/uuid"

	"github.com/actorlock/actorlock/backend"
)

const sampleID = "01234567-89ab-cdef-0123-456789abcdef"

// These paths are a stored format. Changing one would let two versions hold the same lock.
var directoryLayout = []struct {
	root       root
	lock, path string
}{
	{"/locks", "write_lock", "/locks/write_lock"},
	{"/locks", "user/1234567890", "/locks/user/1234567890"},
	{"/locks", "a%20b c/é/.../.x/日本", "/locks/a%20b c/é/.../.x/日本"},
	{"/locks", "lock-0000000001", "/locks/lock-0000000001"},
	{"/locks", "zookeeper", "/locks/zookeeper"},
	{"/locks", "a/../.", "/locks/a/_esc1_../_esc1_."},
	{"/locks", "a//b/", "/locks/a/_esc1_/b/_esc1_"},
	{"/locks", "🔒 %", "/locks/_esc1_%F0%9F%94%92+%25"},
	{"/locks", "\xff\x00", "/locks/_esc1_%FF%00"},
	{"/locks", "_esc1_x", "/locks/_esc1__esc1_x"},
	{"/locks", "_c_" + sampleID + "-lock-0000000001", "/locks/_esc1__c_" + sampleID + "-lock-0000000001"},
	{"", "a/zookeeper", "/a/zookeeper"},
	{"", "zookeeper/quota", "/_esc1_zookeeper/quota"},
}

func TestDirectoryLayoutVersion1(t *testing.T) {
	for _, c := range directoryLayout {
		if got := c.root.directory(c.lock); got != c.path {
			t.Errorf("%q is at %q, want %q", c.lock, got, c.path)
		}
	}
}

// FuzzDirectory shows that the mapping has an inverse, and so that two names never share a path.
func FuzzDirectory(f *testing.F) {
	for _, c := range directoryLayout {
		f.Add(c.lock, c.root == "")
	}
	f.Fuzz(func(t *testing.T, lock string, top bool) {
		under := root("/locks")
		if top {
			under = ""
		}
		path := under.directory(lock)
		if back, ok := under.lock(path); !ok || back != lock {
			t.Fatalf("%q is at %q, which reads back as %q, %t", lock, path, back, ok)
		}
		if !under.hasTicket(path+"/lockid0000000000") || strings.HasPrefix(path+"/", "/zookeeper/") {
			t.Fatalf("%q is at %q, which cannot hold a ticket", lock, path)
		}
	})
}

func TestLevelsAreEscapedJustWhenTheServerRefusesThem(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	client, d := plainClient(t, config.Servers[0]), open(t, config)
	makeNodes(t, client, config.Root)
	levels := []string{".", "..", "...", "..a", "a..", " ", "\xc3", "\xed\xa0\x80"}
	for _, edge := range []rune{0x1f, 0x7e, 0x9f, 0xd7ff, 0xdfff, 0xefff, 0xf8ff, 0xffef, 0xffff} {
		levels = append(levels, "a"+string(edge), "a"+string(edge+1))
	}
	for _, level := range levels {
		_, err := client.Create(config.Root+"/"+level, nil, 0, openACL)
		if accepted := err == nil || errors.Is(err, zk.ErrNodeExists); accepted == refused(level) {
			t.Errorf("refused(%+q) = %t, but the server says %v", level, refused(level), err)
		}
		if dir, _ := splitPath(d.cycle(level).Key); (dir != config.Root+"/"+level) != refused(level) {
			t.Errorf("the lock %+q is at %+q", level, dir)
		}
	}
}

func TestOnlyTicketsUnderTheRootCanBeDeleted(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	client, d := plainClient(t, config.Servers[0]), open(t, config)
	nodes := []string{config.Root + "/a/config", config.Root + "x/a/lock-0000000000", config.Root + "/lock-0000000000"}
	makeNodes(t, client, nodes...)
	for _, key := range append(nodes, "", config.Root+"/../lock-0000000000") {
		wantIs(t, d.StartDelete(key).Wait().Err, backend.ErrGone)
	}
}

func TestRootMayBeTheTop(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	config.Root = "/"
	d := open(t, config)
	if key := d.MustCreate("zookeeper").Key; !strings.HasPrefix(key, "/_esc1_zookeeper/_c_") {
		t.Errorf("the ticket is at %q", key)
	}
	if locks := d.StartLocks("zookeeper").Expect(nil).Names; fmt.Sprint(locks) != "[zookeeper]" {
		t.Errorf("the locks in use are %q", locks)
	}
}

func TestTicketLayoutVersion1(t *testing.T) {
	id := uuid.MustParse(sampleID)
	modes := []backend.Mode{{}, {Shared: true}, {Permits: 1000}}
	for dialect, markers := range map[Dialect][3]string{
		Curator:          {"lock-", "read-lock-", "permits1000-lock-"},
		Kazoo:            {"__lock__", "__rlock__", "permits1000-__lock__"},
		CuratorReadWrite: {"__WRIT__", "__READ__", "permits1000-__WRIT__"},
	} {
		for i, mode := range modes {
			stem := dialect.stem(id, mode)
			if want := "_c_" + sampleID + "-" + markers[i]; stem != want {
				t.Errorf("%v names a %v ticket %q, want %q", dialect, mode, stem, want)
			}
			if got, ok := parseTicket(stem + "0000000042"); !ok || got != (ticketName{id, mode, dialect, 42}) {
				t.Errorf("%q reads as %+v, %t", stem, got, ok)
			}
		}
	}
}

const hexID = "0123456789abcdef0123456789abcdef"

var otherTickets = map[string]*ticketName{
	"_c_" + hexID + "-lock-0000000007":          {suffix: 7},
	"lock-0000000007":                           {suffix: 7},
	"thread-lock-0000000007":                    {suffix: 7},
	"_c_" + hexID + "-permits1-lock-0000000007": {suffix: 7},
	hexID + "__lock__0000000007":                {dialect: Kazoo, suffix: 7},
	hexID + "__rlock__0000000007":               {dialect: Kazoo, suffix: 7, mode: backend.Mode{Shared: true}},
	"lockid0000000001":                          {dialect: everyDialect, suffix: 1},
	"lock-2147483647":                           {suffix: spentSuffix},
	"lock--2147483648":                          {suffix: spentSuffix},
	"x__lock__-2147483640":                      {dialect: Kazoo, suffix: spentSuffix},
	"1234567890":                                nil,
	"order-0000000001":                          nil,
	"lock-1":                                    nil,
	"lock-+000000001":                           nil,
}

func TestTicketsOfOthers(t *testing.T) {
	for name, want := range otherTickets {
		if got, ok := parseTicket(name); ok != (want != nil) || ok && got != *want {
			t.Errorf("%q reads as %+v, %t, want %+v", name, got, ok, want)
		}
	}
}

func FuzzParseTicket(f *testing.F) {
	for name := range otherTickets {
		f.Add(name)
	}
	f.Add("_c_" + sampleID + "-permits3-lock-0000000001")
	f.Add("permits-5-lock-0000000001")
	f.Fuzz(func(t *testing.T, name string) {
		ticket, ok := parseTicket(name)
		if !ok || ticket.dialect == everyDialect {
			return
		}
		again, ok := parseTicket(fmt.Sprintf("%s%010d", ticket.dialect.stem(ticket.id, ticket.mode), ticket.suffix))
		if !ok || again != ticket || ticket.suffix < 0 {
			t.Fatalf("%q reads as %+v, and that as %+v, %t", name, ticket, again, ok)
		}
	})
}
