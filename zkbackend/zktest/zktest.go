// Package zktest runs a real ZooKeeper server for tests, on free loopback ports in a temporary directory.
//
// It uses the release unpacked at ZOOKEEPER_HOME, or else Debian's zookeeper package, and the java on PATH.
// Use [New] in one test. To share a server among tests, call [Start] in TestMain and close it after m.Run.
// On Linux a server also dies with the process that started it.
package zktest

import (
	"crypto/tls"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/rig/testserver"
)

// Options adjusts a server. The zero value gives one that starts fast, has a tick of 100 ms, allows
// sessions of 1 s to 60 s, and answers every four-letter word.
type Options struct {
	// Config is more lines for zoo.cfg, such as "tickTime=2000". They override the defaults.
	Config []string
	// JVMFlags is more flags for java, such as "-Dznode.container.checkIntervalMs=100".
	JVMFlags []string
	// Fsync makes the server sync its log before it answers, as in production. Without it, data
	// still survives Kill.
	Fsync bool
	// FullJIT leaves Java's compiler and collector at their defaults: slower to warm up, faster once warm.
	FullJIT bool
	// TLS opens a second port, TLSAddr, which demands a client certificate.
	TLS bool
	// ID is the myid of a member of an ensemble, whose server.N lines go in Config.
	ID int
	// Stopped leaves the server down until Restart. That suits the members of an ensemble, which serve
	// only once they have a quorum, and so must be started concurrently.
	Stopped bool
}

// A Server is one ZooKeeper process. It is safe for concurrent use.
type Server struct {
	process *testserver.Server
	certs   *testserver.Certs
}

// New starts a server that is closed when the test ends. It fails the test if ZooKeeper is missing.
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
	process, err := testserver.New("zookeeper", 2)
	if err != nil {
		return nil, err
	}
	s := &Server{process: process}
	if err = s.configure(options); err == nil && !options.Stopped {
		err = s.Restart()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Addr returns the host:port for plain connections.
func (s *Server) Addr() string { return s.process.Addrs[0] }

// TLSAddr returns the host:port that Options.TLS opens. Its certificate names 127.0.0.1 and localhost.
func (s *Server) TLSAddr() string { return s.process.Addrs[1] }

// ClientTLS returns a new configuration that TLSAddr accepts, or nil without Options.TLS.
func (s *Server) ClientTLS() *tls.Config { return s.certs.ClientTLS() }

// ClientTLSFiles returns the same as paths of PEM files: the authority, and a certificate with its key.
func (s *Server) ClientTLSFiles() (ca, certAndKey string) { return s.certs.ClientFiles() }

// DataDir returns the server's dataDir. Snapshots and logs are in its version-2 directory.
func (s *Server) DataDir() string { return filepath.Join(s.process.Dir, "data") }

// Log returns what the server has printed.
func (s *Server) Log() string { return s.process.Log() }

// PID returns the id of the server's latest process, or 0 if it has had none.
func (s *Server) PID() int { return s.process.PID() }

// Kill ends the server without warning. Its ports and data are kept for Restart.
func (s *Server) Kill() { s.process.Kill() }

// Wipe kills the server and deletes its data, so that Restart brings up an empty one.
func (s *Server) Wipe() error { return s.process.Wipe(filepath.Join(s.DataDir(), "version-2")) }

// Restart kills the server if it runs, starts it on the same ports and data, and waits until it serves clients.
func (s *Server) Restart() error { return s.process.Restart() }

// Close kills the server and deletes its files. It may be called again.
func (s *Server) Close() { s.process.Close() }

func (s *Server) configure(options Options) error {
	classpath, err := Classpath()
	if err != nil {
		return err
	}
	java, err := findJava()
	if err != nil {
		return err
	}
	if options.TLS {
		if s.certs, err = testserver.NewCerts(s.process.Dir); err != nil {
			return err
		}
	}
	if err := os.Mkdir(s.DataDir(), 0o700); err != nil {
		return errors.Wrap(err, "zktest")
	}
	config := filepath.Join(s.process.Dir, "zoo.cfg")
	files := map[string]string{
		config:                             strings.Join(s.configLines(options), "\n"),
		filepath.Join(s.DataDir(), "myid"): strconv.Itoa(options.ID),
	}
	for path, text := range files {
		if err := os.WriteFile(path, []byte(text+"\n"), 0o600); err != nil {
			return errors.Wrap(err, "zktest")
		}
	}
	s.process.Ready = s.ready
	s.process.Command = slices.Concat([]string{java, "-cp", classpath}, jvmFlags(options),
		[]string{"org.apache.zookeeper.server.quorum.QuorumPeerMain", config})
	return nil
}

func (s *Server) configLines(options Options) []string {
	host, port, _ := net.SplitHostPort(s.Addr())
	lines := []string{
		"dataDir=" + filepath.ToSlash(s.DataDir()),
		"clientPortAddress=" + host,
		"clientPort=" + port,
		"tickTime=100",
		"minSessionTimeout=1000",
		"maxSessionTimeout=60000",
		"maxClientCnxns=0",
		"admin.enableServer=false",
		"4lw.commands.whitelist=*",
	}
	if !options.Fsync {
		lines = append(lines, "forceSync=no", "preAllocSize=1024")
	}
	if options.TLS {
		host, port, _ := net.SplitHostPort(s.TLSAddr())
		lines = append(lines,
			"secureClientPortAddress="+host,
			"secureClientPort="+port,
			"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
			"ssl.keyStore.location="+filepath.ToSlash(s.certs.ServerFile),
			"ssl.trustStore.location="+filepath.ToSlash(s.certs.CAFile),
			"ssl.clientAuth=need",
		)
	}
	return append(lines, options.Config...)
}

func jvmFlags(options Options) []string {
	flags := []string{
		"-XX:-UsePerfData", // A killed JVM would leave its counters in the temporary directory.
		"-Dzookeeper.jmx.log4j.disable=true",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Dorg.slf4j.simpleLogger.showDateTime=true",
		"-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
	}
	if !options.FullJIT {
		flags = append(flags, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
	}
	return append(flags, options.JVMFlags...)
}
