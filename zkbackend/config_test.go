package zkbackend

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/actorlock/actorlock/backend"
)

func TestSpellingsOfServersAndRoot(t *testing.T) {
	for _, c := range []struct {
		servers    []string
		root, want string
	}{
		{[]string{"h1"}, "", "[h1:2181] /locks"},
		{[]string{"::1", "[::2]", "[::3]:1"}, "/", "[[::1]:2181 [::2]:2181 [::3]:1] "},
		{[]string{" h1:1, h2 ,", "h3"}, "/a/b/", "[h1:1 h2:2181 h3:2181] /a/b"},
		{[]string{"h1:1,h2:2/app/x"}, "", "[h1:1 h2:2] /app/x/locks"},
		{[]string{"h1/app/", "h2/app"}, "/", "[h1:2181 h2:2181] /app"},
		{[]string{"h1:1/"}, "/a", "[h1:1] /a"},
	} {
		b := mustStore(t, Config{Servers: c.servers, Root: c.root})
		if got := fmt.Sprint(b.connection.Servers, " ", b.root); got != c.want {
			t.Errorf("%q with Root %q gives %q, want %q", c.servers, c.root, got, c.want)
		}
	}
}

func TestBadConfiguration(t *testing.T) {
	one := []string{"h"}
	for _, c := range []struct {
		cause  string
		config Config
	}{
		{"no host", Config{}},
		{"port", Config{Servers: []string{"h:99999"}}},
		{"backend.Open", Config{Servers: []string{"zk://u:secret@h/locks"}}},
		{"host 1", Config{Servers: []string{"u:secret@h"}}},
		{"port", Config{Servers: []string{"u:x/secret@h"}}},
		{"chroots", Config{Servers: []string{"h1/a", "h2/b"}}},
		{"start with a slash", Config{Servers: one, Root: "locks"}},
		{"ZooKeeper accepts", Config{Servers: one, Root: "/a//b"}},
		{"ZooKeeper accepts", Config{Servers: one, Root: "/🔒"}},
		{"reserved", Config{Servers: one, Root: "/zookeeper/x"}},
		{"longer", Config{Servers: one, Root: strings.Repeat("/a", 600)}},
		{"SessionTimeout is 10ns", Config{Servers: one, SessionTimeout: 10}},
		{"SessionTimeout", Config{Servers: one, SessionTimeout: 1000 * time.Hour}},
		{"Dialect 3", Config{Servers: one, Dialect: 3}},
		{"no Username", Config{Servers: one, Password: "secret"}},
		{"no Password", Config{Servers: one, Username: "u"}},
		{"colon", Config{Servers: one, Username: "u:secret", Password: "secret"}},
		{"TokenOffset", Config{Servers: one, TokenOffset: -1}},
		{"MaxTicketBytes", Config{Servers: one, MaxTicketBytes: -1}},
		{"ACL", Config{Servers: one, ACL: []zk.ACL{{}}}},
	} {
		b, err := New(c.config)
		wantError(t, err, c.cause)
		if b != nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, %v", b, err)
		}
	}
}

func TestURL(t *testing.T) {
	opened, err := backend.Open("ZK://u:p%40ss@h1, h2:2/a/b/?session_timeout=4s&token_offset=4096&dialect=Curator-Read-Write")
	must(t, err)
	b := opened.(*store)
	got := fmt.Sprintln(b.connection.Servers, b.root, b.connection.Timeout, b.connection.Digest, b.positionOffset, b.dialect)
	if want := "[h1:2181 h2:2] /a/b 4s u:p@ss 4 CuratorReadWrite\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	for d, dialect := range dialects {
		if got, err := parseDialect(dialect.param); err != nil || got != Dialect(d) {
			t.Errorf("dialect=%s gives %v, %v", dialect.param, got, err)
		}
	}
	_, err = backend.Open("zk://h?dialect=java")
	wantError(t, err, "dialect", "kazoo")
}

func TestTokenOffsetRaisesEveryPosition(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	plain := open(t, config)
	config.TokenOffset = 1 << 50
	raised := open(t, config)
	created := raised.MustCreate("a").Position
	want := plain.listing("a", backend.Plain).Position + config.TokenOffset/backend.TokensPerPosition
	if listed := raised.listing("a", backend.Plain).Position; created != want || listed != want {
		t.Errorf("the positions are %d and %d, want %d", created, listed, want)
	}
}
