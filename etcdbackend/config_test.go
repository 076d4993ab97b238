package etcdbackend

import (
	"crypto/tls"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/actorlock/actorlock/backend"
)

func TestEndpointsAsPeopleTypeThem(t *testing.T) {
	for _, c := range []struct {
		typed, want string
		secure      bool
	}{
		{"h1", "h1:2379", false},
		{" h1:1, h2 ,", "h1:1 h2:2379", false},
		{"HTTP://h1:2379/,h2", "h1:2379 h2:2379", false},
		{"https://h1, https://[::1]:7", "h1:2379 [::1]:7", true},
		{"::1 [::2]", "[::1]:2379 [::2]:2379", false},
		{"[::1%lo]:7", "[::1%lo]:7", false},
	} {
		b, err := New(Config{Endpoints: []string{c.typed}})
		check(t, err)
		if got := b.(*store); strings.Join(got.Endpoints, " ") != c.want || (got.TLS != nil) != c.secure {
			t.Errorf("%q gave %q with TLS %v", c.typed, got.Endpoints, got.TLS != nil)
		}
	}
}

func TestBadConfigNamesTheCause(t *testing.T) {
	host := []string{"h"}
	for want, config := range map[string]Config{
		"no host":          {},
		"only schemes":     {Endpoints: []string{"unix://socket"}},
		"no scheme or pat": {Endpoints: []string{"h:2379/locks"}},
		"host 2":           {Endpoints: []string{"h", "https://user:secret@h"}},
		"port":             {Endpoints: []string{"h:99999"}},
		"https://":         {Endpoints: []string{"http://h1,https://h2"}},
		"with TLS":         {Endpoints: []string{"http://h"}, TLS: &tls.Config{}},
		"SessionTimeout":   {Endpoints: host, SessionTimeout: -1},
		"TokenOffset":      {Endpoints: host, TokenOffset: -1},
		"Username":         {Endpoints: host, Password: "secret"},
	} {
		if _, err := New(config); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want an error with %q and no password", err, want)
		}
	}
}

func TestURL(t *testing.T) {
	for url, want := range map[string]struct {
		Config
		prefix string
	}{
		"etcd://h": {Config{Endpoints: []string{"h:2379"}, Root: "/locks", SessionTimeout: 10 * time.Second}, "/locks/"},
		"ETCD://u:p@h1:1, h2/a/b/?session_timeout=1500ms&token_offset=5&ignore_mutexes=True": {Config{
			Endpoints: []string{"h1:1", "h2:2379"}, Root: "/a/b", SessionTimeout: 2 * time.Second,
			Username: "u", Password: "p", TokenOffset: 5, IgnoreMutexes: true,
		}, "/a/b/"},
		"etcd://h/%2F": {Config{Endpoints: []string{"h:2379"}, Root: "/", SessionTimeout: 10 * time.Second}, "/"},
	} {
		b, err := backend.Open(url)
		check(t, err)
		if got := b.(*store); !reflect.DeepEqual(got.Config, want.Config) || got.layout.root != want.prefix {
			t.Errorf("%s gave %+v under %q, want %+v", url, got.Config, got.layout.root, want)
		}
	}
	_, err := backend.Open("etcd://h?ignore_mutexes=perhaps")
	wantLasting(t, err, "ignore_mutexes", "true or false")
}

func TestOtherPackagesLinkNothingOfEtcd(t *testing.T) {
	linksEtcd := func(packages ...string) bool {
		out, err := exec.Command("go", append([]string{"list", "-deps"}, packages...)...).CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return strings.Contains(string(out), "go.etcd.io/")
	}
	if linksEtcd("../lock", "../zkbackend", "../memfake") {
		t.Error("lock, zkbackend or memfake imports etcd")
	}
	if !linksEtcd(".") {
		t.Error("the check does not see etcd where it is")
	}
}
