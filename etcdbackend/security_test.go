package etcdbackend

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/etcdbackend/etcdtest"
	"github.com/actorlock/actorlock/internal/rig/drive"
	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

const password = "open-sesame"

// secured starts a server with the users root and app. app may read under root, and write under each prefix in it.
func secured(t *testing.T, options etcdtest.Options, writable ...string) (*etcdtest.Server, Config) {
	options.Flags = append([]string{"--bcrypt-cost=4"}, options.Flags...)
	server := etcdtest.New(t, options)
	config, etcd, ctx := at(server.Addr()), admin(t, server.Addr(), server.ClientTLS()), t.Context()
	config.Username, config.Password, config.TLS = "app", password, server.ClientTLS()
	for _, name := range []string{"root", "app"} {
		did(t)(etcd.UserAdd(ctx, name, password))
		did(t)(etcd.RoleAdd(ctx, name))
		did(t)(etcd.UserGrantRole(ctx, name, name))
	}
	grant := func(prefix string, kind clientv3.PermissionType) {
		did(t)(etcd.RoleGrantPermission(ctx, "app", prefix, clientv3.GetPrefixRangeEnd(prefix), kind))
	}
	grant(config.Root, clientv3.PermissionType(clientv3.PermRead))
	for _, prefix := range writable {
		grant(config.Root+"/"+prefix, clientv3.PermissionType(clientv3.PermWrite))
	}
	did(t)(etcd.AuthEnable(ctx))
	return server, config
}

// wantLasting checks that an error names its cause, holds no password and asks for no retry.
func wantLasting(t testing.TB, err error, words ...string) {
	t.Helper()
	if err == nil || is(err, backend.ErrUnavailable, backend.ErrUnknown) || strings.Contains(err.Error(), password) {
		t.Fatalf("got %v, want a lasting error with no password", err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("%q is missing from: %v", word, err)
		}
	}
}

func TestPasswordsAndPermissions(t *testing.T) {
	parallel(t)
	server, config := secured(t, etcdtest.Options{}, "%guard.", "mine/")

	for name, spoil := range map[string]func(*Config){
		"invalid user ID or password": func(c *Config) { c.Password += "!" },
		"Username and Password":       func(c *Config) { c.Username, c.Password = "", "" },
		`"/elsewhere/`:                func(c *Config) { c.Root = "/elsewhere" },
	} {
		proxy, config := faultproxy.New(t, server.Addr()), config
		config.Endpoints = []string{proxy.Addr()}
		spoil(&config)
		c := open(t, config)
		wantLasting(t, c.startCreate("mine", nil).Wait().Err, name)
		wantLasting(t, c.Reach(backend.Refused).Err, name)
		if proxy.Accepted() != 1 {
			t.Errorf("%s: %d connections, want no retry", name, proxy.Accepted())
		}
	}

	c := open(t, config)
	var mine, theirs *drive.Call
	old := c.create("mine")
	c.together(func() { theirs, mine = c.startCreate("theirs", nil), c.startCreate("mine", nil) })
	wantLasting(t, theirs.Wait().Err, "permission denied", config.Root+"/theirs/")
	c.WantQueue("mine", old, mine.Expect(nil).Key)

	denied, gone := c.StartWatch("/elsewhere/a/b"), c.StartWatch(old)
	wantLasting(t, denied.Wait().Err, "permission denied", "/elsewhere/a/b")
	c.MustDelete(old)
	gone.Expect(nil)
}

func TestPasswordForAServerThatWantsNone(t *testing.T) {
	parallel(t)
	config := at(shared.Addr())
	config.Username, config.Password = "app", password
	open(t, config).create("a")
}

func TestTokensExpire(t *testing.T) {
	parallel(t)
	signingKey := filepath.Join(t.TempDir(), "key")
	check(t, os.WriteFile(signingKey, []byte(rand.Text()), 0o600))
	const life = 2 * time.Second
	for _, flag := range []string{"--auth-token=jwt,sign-method=HS256,ttl=2s,priv-key=" + signingKey, "--auth-token-ttl=1"} {
		t.Run(flag[2:16], func(t *testing.T) {
			t.Parallel()
			server, config := secured(t, etcdtest.Options{Flags: []string{flag}}, "")
			proxy := faultproxy.New(t, server.Addr())
			config.Endpoints = []string{proxy.Addr()}
			idle := open(t, config)
			config.Endpoints, config.SessionTimeout = []string{server.Addr()}, brisk
			beating := open(t, config)
			key := idle.create("a")
			first := idle.StartWatch(key)
			logins := func() int {
				return metric(t, server, `grpc_server_started_total{grpc_method="Authenticate",grpc_service="etcdserverpb.Auth",grpc_type="unary"}`)
			}
			beating.Reach(backend.Live)
			before := logins()
			beating.liveSince(time.Now().Add(life + time.Second))

			second := idle.StartWatch(key)
			idle.MustDelete(key)
			first.Expect(nil)
			second.Expect(nil)
			if logins() == before || proxy.Accepted() != 1 {
				t.Fatalf("%d more logins on %d connections, want some on one", logins()-before, proxy.Accepted())
			}
		})
	}
}

func TestHeartbeatIsNotStuckBehindALogin(t *testing.T) {
	parallel(t)
	proxy := faultproxy.New(t, shared.Addr())
	proxy.Silence()
	l, err := newStore(t, Config{Endpoints: []string{proxy.Addr()}, Username: "app", Password: password}).newLink(t.Context(), 0, calm)
	check(t, err)
	defer l.close()
	go func() { _ = l.logIn(t.Context()) }()
	testenv.Until(t, "the login starts", func() bool { return proxy.Accepted() > 0 })
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = l.renew(ctx, 1)
	wantErr(t, err, context.Canceled)
}

func TestTLS(t *testing.T) {
	parallel(t)
	server, config := secured(t, etcdtest.Options{TLS: true}, "")
	config.Endpoints = []string{"https://" + server.Addr()}
	open(t, config).create("a") // as app, not as the certificate's name

	config.TLS.ServerName = "localhost"
	open(t, config).create("a")

	for cause, spoil := range map[string]func(*tls.Config){
		"unknown authority":    func(c *tls.Config) { c.RootCAs = x509.NewCertPool() },
		"not other.invalid":    func(c *tls.Config) { c.ServerName = "other.invalid" },
		"certificate required": func(c *tls.Config) { c.Certificates = nil },
	} {
		config.TLS = server.ClientTLS()
		spoil(config.TLS)
		wantLasting(t, open(t, config).Reach(backend.Refused).Err, cause, server.Addr())
	}
}
