package zkbackend

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/url"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/zkbackend/zktest"
)

const password = "hunter2"

func as(config Config, password string) Config {
	config.Username, config.Password = "app", password
	return config
}

func TestTLS(t *testing.T) {
	t.Parallel()
	server := sharedServer(t)
	_, port, err := net.SplitHostPort(server.TLSAddr())
	must(t, err)
	openTLS := func(t *testing.T, host string, edit func(*tls.Config)) driver {
		config := as(configFor(net.JoinHostPort(host, port)), password)
		config.TLS = server.ClientTLS()
		edit(config.TLS)
		b := mustStore(t, config)
		b.connection.Lookup = loopback
		return openOn(t, b)
	}
	t.Run("by name", func(t *testing.T) { openTLS(t, "localhost", func(*tls.Config) {}).cycle("a") })
	t.Run("from a URL", func(t *testing.T) {
		ca, client := server.ClientTLSFiles()
		b, err := backend.Open("zk://" + server.TLSAddr() + "/tls?" + url.Values{"tls_ca": {ca}, "tls_cert": {client}, "tls_key": {client}}.Encode())
		must(t, err)
		openOn(t, b).cycle("a")
	})
	for _, c := range []struct {
		name, host, cause string
		edit              func(*tls.Config)
	}{
		{"wrong name", "elsewhere", "not elsewhere", func(*tls.Config) {}},
		{"wrong authority", "localhost", "unknown authority", func(c *tls.Config) { c.RootCAs = x509.NewCertPool() }},
		{"no client certificate", "localhost", "certificate", func(c *tls.Config) { c.Certificates = nil }},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := openTLS(t, c.host, c.edit)
			wantError(t, d.tryCreate("a").Err, c.cause)
			d.Reach(backend.Refused)
		})
	}
}

func TestCredentialsCloseOurNodes(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	proxy := newProxy(t, config)
	d := open(t, as(via(config, proxy.Addr()), password))
	held := d.MustCreate("a")
	stranger := plainClient(t, config.Servers[0])
	_, _, err := stranger.Get(held.Key)
	wantIs(t, err, zk.ErrNoAuth)
	wantIs(t, stranger.Delete(held.Key, -1), zk.ErrNoAuth)

	wire := newTap(t, config.Servers[0])
	m := newManager(t, as(via(config, wire.addr), "wrong-"+password))
	for _, name := range []string{"a", "b/c"} {
		_, err := m.Acquire(patient(t), name)
		wantError(t, err, "permission denied", config.Root+"/"+name[:1])
		if strings.Contains(err.Error(), password) {
			t.Errorf("the password is in %q", err)
		}
	}
	if sent := wire.take("-lock-"); len(sent) != 2 {
		t.Errorf("two refusals took %d creates", len(sent))
	}

	open(t, as(config, password)).MustCreate("a")
	reconnect(d, proxy)
	d.MustDelete(held.Key)
}

// Were the root to go, a client with a wrong password would make it anew, and shut all the others out.
func TestClosedRootOutlastsItsLocks(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	d := open(t, as(config, password))
	d.cycle("a/b")
	must(t, d.close())
	wantError(t, open(t, as(config, "wrong")).tryCreate("a").Err, "permission denied", config.Root+"/a")
	if left := childCount(t, config.Servers[0], config.Root); left > 0 {
		t.Errorf("the root has %d children", left)
	}
}

func TestDeepNameUnderAClosedRoot(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	open(t, as(config, password)).MustCreate("a")
	wantError(t, open(t, config).tryCreate("b"+strings.Repeat("/b", 500)).Err, "permission denied", config.Root+`/b"`)
}

func TestACLOverridesTheDefault(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	secured := as(config, password)
	secured.ACL = openACL
	open(t, secured).MustCreate("a")
	if got := open(t, config).MustCreate("a"); len(got.Tickets) != 2 {
		t.Errorf("the queue is %v", got.Tickets)
	}
}

func TestDefaultACLNamesTheCertificateToo(t *testing.T) {
	t.Parallel()
	server := sharedServer(t)
	config := as(configFor(server.TLSAddr()), password)
	config.TLS = server.ClientTLS()
	open(t, config).MustCreate("a")
	open(t, as(config, "wrong")).MustCreate("a")

	config.TLS = nil
	open(t, via(config, server.Addr())).MustCreate("a")
	wantError(t, open(t, as(via(config, server.Addr()), "wrong")).tryCreate("a").Err, "permission denied")
}

func TestTicketThatCannotBeListedIsWithdrawn(t *testing.T) {
	t.Parallel()
	config := configFor(sharedServer(t).Addr())
	client, dir := plainClient(t, config.Servers[0]), config.Root+"/a"
	makeNodes(t, client, dir+"/x")
	_, err := client.SetACL(dir, zk.WorldACL(zk.PermAll&^zk.PermRead), -1)
	must(t, err)
	wantError(t, open(t, config).tryCreate("a").Err, "permission denied", dir)
	_, err = client.SetACL(dir, openACL, -1)
	must(t, err)
	if left := children(t, client, dir); len(left) != 1 {
		t.Errorf("%v is left", left)
	}

	_, err = client.SetACL(dir, zk.WorldACL(zk.PermCreate), -1)
	must(t, err)
	d := open(t, config)
	wantError(t, d.tryCreate("a").Err, "delete", "permission denied")
	if !d.ledger.holding() {
		t.Error("a ticket that could not be withdrawn does not count against the limit")
	}
}

func TestClosedAncestors(t *testing.T) {
	t.Parallel()
	server := ownServer(t, zktest.Options{})
	client := plainClient(t, server.Addr())
	makeNodes(t, client, "/team")
	_, err := client.SetACL("/", zk.DigestACL(zk.PermAll, "admin", password), -1)
	must(t, err)
	proxy := faultproxy.New(t, server.Addr())
	d := open(t, Config{Servers: []string{proxy.Addr() + "/team"}, SessionTimeout: longTimeout})
	d.MustCreate("a")
	before := d.Status().Deadline
	reconnect(d, proxy)
	testenv.Until(t, "heartbeats that are denied move the deadline", func() bool { return d.Status().Deadline.After(before) })
	d.listing("a", backend.Inspection)
}

func TestServerThatDemandsAuthentication(t *testing.T) {
	t.Parallel()
	server := ownServer(t, zktest.Options{JVMFlags: []string{"-Dzookeeper.enforce.auth.enabled=true", "-Dzookeeper.enforce.auth.schemes=digest"}})
	config := configFor(server.Addr())
	open(t, as(config, password)).cycle("a")
	wantError(t, newManager(t, config).Ready(patient(t)), "authentication", "SASL")
	_, err := newManager(t, config).Acquire(patient(t), "a")
	wantError(t, err, "authentication")
}
