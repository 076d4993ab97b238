// Package etcdtest runs a real etcd server for tests, on free loopback ports in a temporary directory.
//
// It runs the program that ACTORLOCK_ETCD names, or else the etcd on PATH, which must be 3.5.7 or later.
// Use [New] in one test. To share a server among tests, call [Start] in TestMain and close it after m.Run.
// On Linux a server also dies with the process that started it.
package etcdtest

import (
	"cmp"
	"crypto/tls"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/rig/testserver"
)

// Options adjusts a server. The zero value gives one that starts fast and grants leases as short as 1 s.
type Options struct {
	// Flags is more flags for etcd, such as "--quota-backend-bytes=1048576". They override the defaults.
	Flags []string
	// Fsync makes the server sync its log before it answers, as in production. Without it, data
	// still survives Kill.
	Fsync bool
	// TLS makes Addr demand TLS and a client certificate. Its own names 127.0.0.1 and localhost.
	TLS bool
	// Stopped leaves the server down until Restart. That suits the members of a cluster, which serve
	// only once they have a quorum, and so must be started concurrently.
	Stopped bool
}

// A Server is one etcd process. It is safe for concurrent use.
type Server struct {
	process *testserver.Server
	certs   *testserver.Certs
}

// New starts a server that is closed when the test ends. It fails the test if etcd is missing.
func New(t testing.TB, options Options) *Server {
	t.Helper()
	s, err := Start(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// Start starts a server and waits until it serves clients. The caller must close it.
func Start(options Options) (*Server, error) {
	program, err := exec.LookPath(cmp.Or(os.Getenv("ACTORLOCK_ETCD"), "etcd"))
	if err != nil {
		return nil, errors.Wrap(err, "etcdtest: etcd is not installed: put a release from https://etcd.io/docs/latest/install/ on PATH, "+
			"or set ACTORLOCK_ETCD to the program's full path (in actorlock's own tree, `make bin/etcd` builds one)")
	}
	process, err := testserver.New("etcd", 2)
	if err != nil {
		return nil, err
	}
	s := &Server{process: process}
	if options.TLS {
		s.certs, err = testserver.NewCerts(process.Dir)
	}
	if err == nil {
		process.Command, process.Ready = append([]string{program}, s.flags(options)...), s.ready
	}
	if err == nil && !options.Stopped {
		err = s.Restart()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Addr returns the host:port for clients.
func (s *Server) Addr() string { return s.process.Addrs[0] }

// ClientTLS returns a new configuration that the server accepts, or nil without Options.TLS.
func (s *Server) ClientTLS() *tls.Config { return s.certs.ClientTLS() }

// ClientTLSFiles returns the same as paths of PEM files: the authority, and a certificate with its key.
func (s *Server) ClientTLSFiles() (ca, certAndKey string) { return s.certs.ClientFiles() }

// Log returns what the server has printed.
func (s *Server) Log() string { return s.process.Log() }

// PID returns the id of the server's latest process, or 0 if it has had none.
func (s *Server) PID() int { return s.process.PID() }

// Kill ends the server without warning. Its ports and data are kept for Restart.
func (s *Server) Kill() { s.process.Kill() }

// Wipe kills the server and deletes its data, so that Restart brings up an empty one.
func (s *Server) Wipe() error { return s.process.Wipe(s.dataDir()) }

// Restart kills the server if it runs, starts it on the same ports and data, and waits until it serves clients.
func (s *Server) Restart() error { return s.process.Restart() }

// Close kills the server and deletes its files. It may be called again.
func (s *Server) Close() { s.process.Close() }

// Stats returns the server's Prometheus metrics by name with labels, as in stats["etcd_server_is_leader"].
func (s *Server) Stats() (map[string]string, error) {
	answer, err := s.get("/metrics", 30*time.Second)
	if err != nil {
		return nil, err
	}
	stats := map[string]string{}
	for line := range strings.Lines(answer) {
		if name, value, found := strings.CutLast(line, " "); found && line[0] != '#' {
			stats[name] = strings.TrimSpace(value)
		}
	}
	return stats, nil
}

func (s *Server) dataDir() string { return filepath.Join(s.process.Dir, "data") }

func (s *Server) url() string {
	if s.certs != nil {
		return "https://" + s.Addr()
	}
	return "http://" + s.Addr()
}

func (s *Server) flags(options Options) []string {
	peerURL := "http://" + s.process.Addrs[1]
	flags := []string{
		"--name=test",
		"--data-dir=" + s.dataDir(),
		"--listen-client-urls=" + s.url(),
		"--advertise-client-urls=" + s.url(),
		"--listen-peer-urls=" + peerURL,
		"--initial-advertise-peer-urls=" + peerURL,
		"--initial-cluster=test=" + peerURL,
		// The shortest lease is one and a half election timeouts, rounded up to seconds.
		"--heartbeat-interval=20",
		"--election-timeout=200",
		"--log-level=warn",
	}
	if !options.Fsync {
		flags = append(flags, "--unsafe-no-fsync")
	}
	if options.TLS {
		flags = append(flags, "--client-cert-auth", "--trusted-ca-file="+s.certs.CAFile,
			"--cert-file="+s.certs.ServerFile, "--key-file="+s.certs.ServerFile)
	}
	return append(flags, options.Flags...)
}

func (s *Server) ready() error {
	_, err := s.get("/health?exclude=NOSPACE", 2*time.Second) // /readyz came only in 3.5.11
	return err
}

func (s *Server) get(path string, timeout time.Duration) (string, error) {
	client := http.Client{Timeout: timeout, Transport: &http.Transport{TLSClientConfig: s.ClientTLS(), DisableKeepAlives: true}}
	response, err := client.Get(s.url() + path)
	if err != nil {
		return "", errors.Wrap(err, "etcdtest")
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.Errorf("%s: %s", response.Status, body)
	}
	return string(body), errors.Wrapf(err, "etcdtest: get %s", path)
}
