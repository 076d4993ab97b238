package pgbackend

import (
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/actorlock/actorlock/backend"
)

func TestURL(t *testing.T) {
	b, err := backend.Open(" PostgreSQL://me:pw@a:1,b:2/shop?sslmode=prefer&schema=Jobs&session_timeout=3s&token_offset=2048&pool_max_conns=4&application_name=web\n")
	must(t, err)
	s := b.(*store)
	if s.schema != "Jobs" || s.SessionTimeout != 3*time.Second || s.TokenOffset != 2048 || s.hosts != 2 {
		t.Errorf("got %+v", s)
	}
	second, err := s.hostConfig(1)
	must(t, err)
	if second.Host != "b" || second.Port != 2 || second.Database != "shop" || second.TLSConfig == nil || len(second.Fallbacks) != 1 {
		t.Errorf("the second host is %+v", second)
	}
	if len(second.RuntimeParams) != 1 || second.RuntimeParams["application_name"] != "web" {
		t.Errorf("the server would be sent %v", second.RuntimeParams)
	}

	s, err = newStore(Config{URL: "POSTGRES://a,b/shop?sslmode=require&my.setting=a://b"})
	if must(t, err); s.hosts != 2 {
		t.Errorf("with the scheme in capitals there are %d hosts", s.hosts)
	}

	s, err = newStore(Config{URL: "host=a dbname=shop"})
	must(t, err)
	if s.schema != "actorlock" || s.SessionTimeout != 10*time.Second {
		t.Errorf("the defaults are %+v", s)
	}
}

func TestBadConfig(t *testing.T) {
	for want, config := range map[string]Config{
		"URL is empty":          {URL: " "},
		"with a unit":           {URL: "postgres://h/db?session_timeout=10"},
		"whole number":          {URL: "postgres://h/db?token_offset=x"},
		"must not be negative":  {URL: "postgres://h/db?token_offset=-1"},
		"at most 24h":           {URL: "postgres://h/db", SessionTimeout: 25 * time.Hour},
		"the Config says":       {URL: "postgres://h/db?schema=a", Schema: "b"},
		"letters, digits":       {URL: "postgres://h/db", Schema: `a"; DROP TABLE b`},
		"sslmode":               {URL: "postgres://me:hunter2@h/db?sslmode=yes"},
		"cannot parse":          {URL: "postgres://me:hunter2/x@h/db"},
		"postgres: cannot pars": {URL: "postgres://me:hunter2%zz@h/db"},
		"%40":                   {URL: "postgres://me:p@hunter2@h/db"},
		"must start with":       {URL: "postgresql+psycopg://me:hunter2@h/db?sslmode=require"},
		"start with postgres":   {URL: `"postgres://me:hunter2@h/db?sslmode=require"`},
		"with postgres://":      {URL: "jdbc:postgresql://h/db?password=hunter2"},
	} {
		_, err := New(config)
		if wantText(t, err, want); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%v shows the password", err)
		}
	}
}

func FuzzKey(f *testing.F) {
	f.Add("a/b%2F\x00\xff", int64(1))
	f.Add("s/a/1/"+uuid.Nil.String(), int64(1)<<52)
	f.Fuzz(func(t *testing.T, text string, number int64) {
		_, _, _ = parseKey(text)
		want := ref{text, number, uuid.New()}
		schema, got, err := parseKey(want.key("s"))
		if (err == nil) != (number > 0) || err == nil && (schema != "s" || got != want) {
			t.Errorf("%+v came back as %+v, %v", want, got, err)
		}
	})
}

func FuzzNotification(f *testing.F) {
	f.Add("ZwAAAAAAAAAB" + strings.Repeat("A", 22) + "ABYQ==")
	f.Add(strings.Repeat("A", 82) + "==")
	f.Fuzz(func(t *testing.T, payload string) {
		if n, err := decodeNotification(payload); err == nil && len(n.ticket.lock)+len(n.queue.entries)*entrySize > len(payload) {
			t.Errorf("%d bytes gave %+v", len(payload), n)
		}
	})
}
