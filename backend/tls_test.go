package backend_test

import (
	"crypto/tls"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	_ "github.com/actorlock/actorlock/etcdbackend"
	"github.com/actorlock/actorlock/etcdbackend/etcdtest"
	"github.com/actorlock/actorlock/internal/rig/drive"
	"github.com/actorlock/actorlock/internal/rig/faultproxy"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/testserver"
	_ "github.com/actorlock/actorlock/zkbackend"
	"github.com/actorlock/actorlock/zkbackend/zktest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newCerts(t *testing.T) *testserver.Certs {
	t.Helper()
	certs, err := testserver.NewCerts(t.TempDir())
	must(t, err)
	return certs
}

// A mount is a directory of TLS files that are replaced from time to time.
type mount string

func newMount(t *testing.T, from *testserver.Certs) mount {
	m := mount(t.TempDir())
	m.install(t, from.CAFile, "tls_ca")
	m.install(t, from.ClientFile, "tls_cert", "tls_key")
	return m
}

func (m mount) install(t *testing.T, from string, params ...string) {
	t.Helper()
	text, err := os.ReadFile(from)
	must(t, err)
	for _, param := range params {
		must(t, os.WriteFile(filepath.Join(string(m), param), text, 0o600))
	}
}

func (m mount) query() string {
	query := url.Values{}
	for _, param := range []string{"tls_ca", "tls_cert", "tls_key"} {
		query.Set(param, filepath.Join(string(m), param))
	}
	return "?" + query.Encode()
}

// handshake returns the client's error, or else the server's.
func handshake(t *testing.T, client *tls.Config, host string, certs *testserver.Certs) error {
	t.Helper()
	own, err := tls.LoadX509KeyPair(certs.ServerFile, certs.ServerFile)
	must(t, err)
	served := make(chan error, 1)
	addr := testserver.Listen(t, func(conn *net.TCPConn) {
		defer conn.Close()
		config := &tls.Config{Certificates: []tls.Certificate{own}, ClientCAs: certs.ClientTLS().RootCAs, ClientAuth: tls.RequireAndVerifyClientCert}
		served <- tls.Server(conn, config).Handshake()
	})
	client = client.Clone()
	client.ServerName = host
	conn, err := tls.Dial("tcp", addr, client)
	if err != nil {
		return err
	}
	defer conn.Close()
	return testenv.Receive(t, served)
}

func TestTLSChecksTheServer(t *testing.T) {
	certs := newCerts(t)
	query := newMount(t, certs).query()
	for _, test := range []struct {
		hosts, dialled string
		server         *testserver.Certs
		want           string
	}{
		{"localhost", "localhost", certs, ""},
		{"127.0.0.1", "127.0.0.1", certs, ""},
		{"other,[::1],127.0.0.1", "127.0.0.1", certs, ""},
		{"localhost", "localhost", newCerts(t), "unknown authority"},
		{"127.0.0.1", "127.0.0.1", newCerts(t), "unknown authority"},
		{"other,localhost,127.0.0.1", "other", certs, "not other"},
		{"127.0.0.2,localhost", "127.0.0.2", certs, "not 127.0.0.2"},
		{"127.0.0.1,127.0.0.2", "127.0.0.2", certs, "not 127.0.0.2"}, // one member must not pass for another
	} {
		err := handshake(t, parse(t, "test://"+test.hosts+query).TLS, test.dialled, test.server)
		var distrust *tls.CertificateVerificationError
		if test.want == "" && err != nil || test.want != "" && (!errors.As(err, &distrust) || !strings.Contains(err.Error(), test.want)) {
			t.Errorf("%s of %s: got %v, want %q", test.dialled, test.hosts, err, test.want)
		}
	}
}

func TestTLSFollowsItsFiles(t *testing.T) {
	old, renewed := newCerts(t), newCerts(t)
	files := newMount(t, old)
	config := parse(t, "test://localhost"+files.query()).TLS
	authority, err := os.ReadFile(renewed.CAFile)
	must(t, err)
	config.RootCAs.AppendCertsFromPEM(authority)
	try := func(server *testserver.Certs) error { return handshake(t, config, "localhost", server) }

	// Halfway through a renewal the files do not fit together, or are missing.
	files.install(t, renewed.ClientFile, "tls_cert")
	must(t, try(old))
	must(t, os.Remove(filepath.Join(string(files), "tls_key")))
	must(t, try(old))

	files.install(t, renewed.ClientFile, "tls_key")
	must(t, try(renewed))
	if try(old) == nil {
		t.Error("a certificate that has left the files is still sent")
	}

	if sent, err := config.GetClientCertificate(&tls.CertificateRequestInfo{
		Version: tls.VersionTLS13, SignatureSchemes: []tls.SignatureScheme{tls.ECDSAWithP256AndSHA256}, AcceptableCAs: [][]byte{[]byte("another")},
	}); err != nil || sent.Certificate != nil {
		t.Errorf("a server that trusts only another authority was sent a certificate, or %v", err)
	}
}

func TestRenewedTLSFilesReachRealServers(t *testing.T) {
	testenv.Servers(t)
	for scheme, start := range map[string]func(*testing.T) (addr, ca, client string){
		"zookeeper": func(t *testing.T) (addr, ca, client string) {
			server := zktest.New(t, zktest.Options{TLS: true})
			ca, client = server.ClientTLSFiles()
			return server.TLSAddr(), ca, client
		},
		"etcd3": func(t *testing.T) (addr, ca, client string) {
			server := etcdtest.New(t, etcdtest.Options{TLS: true})
			ca, client = server.ClientTLSFiles()
			return server.Addr(), ca, client
		},
	} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			addr, ca, client := start(t)
			proxy, files := faultproxy.New(t, addr), newMount(t, newCerts(t))
			files.install(t, ca, "tls_ca")
			b, err := backend.Open(scheme + "://" + proxy.Addr() + files.query() + "&session_timeout=40s")
			must(t, err)
			_, stale := drive.Open(t, b)
			stale.Reach(backend.Refused)

			files.install(t, client, "tls_cert", "tls_key")
			_, d := drive.Open(t, b)
			d.Reach(backend.Live)
			held := d.MustCreate("orders")

			proxy.Cut()
			d.Reach(backend.Interrupted)
			files.install(t, newCerts(t).ClientFile, "tls_cert") // its key has yet to come
			proxy.Heal()
			d.Reach(backend.Live)
			d.WantQueue("orders", held.Key)
		})
	}
}
