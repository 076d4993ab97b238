// Package pgtest runs a real PostgreSQL server for tests, on a free loopback port in a temporary directory.
//
// It takes PostgreSQL's programs from the directory that ACTORLOCK_POSTGRES names, or else from PATH, or else from
// Debian's package postgresql. PostgreSQL refuses to run as root, so root's servers run as the user nobody.
//
// Use [New] in one test. To share a server among tests, call [Start] in TestMain and close it after m.Run.
// On Linux a server also dies with the process that started it.
package pgtest

import (
	"context"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/rig/testserver"
)

const queryTimeout = time.Minute

// Options adjusts a server. The zero value gives one that starts fast and lets the user postgres in with no password.
type Options struct {
	// Settings are more of the server's settings, such as "max_connections=300". They override the defaults.
	Settings []string
	// Fsync makes the server sync its log before it answers, as in production. Without it, data still survives Kill.
	Fsync bool
	// Password makes the server demand passwords. It is that of the user postgres.
	Password string
	// TLS makes the server offer TLS, with a certificate that names 127.0.0.1 and localhost. URL then demands it.
	TLS bool
	// Stopped leaves the server down and empty until Restart or Follow.
	Stopped bool
}

// A Server is one PostgreSQL server.
type Server struct {
	process  *testserver.Server
	programs string
	password string
	certs    *testserver.Certs
}

// New starts a server that is closed when the test ends. It fails the test if PostgreSQL is missing.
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
	programs, err := findPrograms()
	if err != nil {
		return nil, err
	}
	process, err := testserver.New("postgres", 1)
	if err != nil {
		return nil, err
	}
	s := &Server{process: process, programs: programs, password: options.Password}
	if err = s.prepare(options); err == nil && !options.Stopped {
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

// URL returns the URL of the database postgres, for its superuser. It has a query, so parameters can be added with &.
func (s *Server) URL() string { return s.URLAt(s.Addr()) }

// URLAt is URL with other addresses in the server's place, such as those of proxies in front of it.
func (s *Server) URLAt(addrs ...string) string {
	u := url.URL{Scheme: "postgres", User: url.User("postgres"), Host: strings.Join(addrs, ","), Path: "/postgres", RawQuery: "sslmode=disable"}
	if s.password != "" {
		u.User = url.UserPassword("postgres", s.password)
	}
	if s.certs != nil {
		u.RawQuery = url.Values{"sslmode": {"verify-full"}, "sslrootcert": {s.certs.CAFile}}.Encode()
	}
	return u.String()
}

// Query runs SQL statements as the superuser, on a connection of their own. It returns the first value of the last
// statement's first row as text, or "" if there is none.
func (s *Server) Query(sql string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	conn, err := pgconn.Connect(ctx, s.URL())
	if err != nil {
		return "", errors.Wrap(err, "pgtest")
	}
	defer conn.Close(ctx)
	results, err := conn.Exec(ctx, sql).ReadAll()
	if err != nil || len(results) == 0 {
		return "", errors.Wrap(err, "pgtest")
	}
	if rows := results[len(results)-1].Rows; len(rows) > 0 && len(rows[0]) > 0 {
		return string(rows[0][0]), nil
	}
	return "", nil
}

// Log returns what the server has printed.
func (s *Server) Log() string { return s.process.Log() }

// PID returns the id of the server's latest main process, or 0 if it has had none.
func (s *Server) PID() int { return s.process.PID() }

// Kill ends the server as a crash does: what it has not written to its log is lost. Its port and data are kept for Restart.
func (s *Server) Kill() {
	// SIGKILL would end only the main process, and leave those that serve connections.
	s.process.Stop(syscall.SIGQUIT)
}

// Stop shuts the server down cleanly. Its port and data are kept for Restart.
func (s *Server) Stop() { s.process.Stop(syscall.SIGINT) }

// Wipe kills the server and deletes its data, so that Restart brings up an empty one.
func (s *Server) Wipe() error {
	s.Kill()
	return s.process.Wipe(s.dataDir())
}

// Restart kills the server if it runs, starts it on the same port and data, and waits until it serves clients.
func (s *Server) Restart() error {
	s.Kill()
	if _, err := os.Stat(s.dataDir()); err != nil {
		args := []string{"--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"}
		if s.password != "" {
			args = append(args, "--auth=scram-sha-256", "--pwfile="+s.passwordFile())
		}
		if err := s.run("initdb", args...); err != nil {
			return err
		}
	}
	return s.process.Restart()
}

// Follow replaces the server's data with a copy from the primary at an address, and starts it as that one's standby.
func (s *Server) Follow(primary string) error {
	if err := s.Wipe(); err != nil {
		return err
	}
	if err := s.run("pg_basebackup", "--dbname="+s.URLAt(primary), "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"); err != nil {
		return err
	}
	return s.process.Restart()
}

// Promote makes a standby a primary, with whatever it has received.
func (s *Server) Promote() error { return s.run("pg_ctl", "promote", "--wait") }

// Close kills the server and deletes its files. It may be called again.
func (s *Server) Close() {
	s.Kill()
	s.process.Close()
}

func (s *Server) dataDir() string { return filepath.Join(s.process.Dir, "data") }

func (s *Server) passwordFile() string { return filepath.Join(s.process.Dir, "password") }

func (s *Server) prepare(options Options) (err error) {
	host, port, _ := net.SplitHostPort(s.Addr())
	settings := []string{
		"listen_addresses=" + host, "port=" + port, "unix_socket_directories=",
		"dynamic_shared_memory_type=mmap", // in the data directory, so that a killed server leaves none behind
	}
	if !options.Fsync {
		settings = append(settings, "fsync=off")
	}
	if options.TLS {
		if s.certs, err = testserver.NewCerts(s.process.Dir); err != nil {
			return err
		}
		settings = append(settings, "ssl=on", "ssl_cert_file="+s.certs.ServerFile, "ssl_key_file="+s.certs.ServerFile)
	}
	s.process.Command = []string{filepath.Join(s.programs, "postgres"), "-D", s.dataDir()}
	for _, setting := range append(settings, options.Settings...) {
		s.process.Command = append(s.process.Command, "-c", setting)
	}
	s.process.Ready = func() error {
		_, err := s.Query("SELECT")
		return err
	}
	if err := os.WriteFile(s.passwordFile(), []byte(s.password), 0o600); err != nil {
		return errors.Wrap(err, "pgtest")
	}
	return s.process.ShedRoot()
}

// run runs one of PostgreSQL's tools on the server's data.
func (s *Server) run(tool string, args ...string) error {
	cmd := exec.Command(filepath.Join(s.programs, tool), append(args, "--pgdata="+s.dataDir())...)
	s.process.Prepare(cmd)
	output, err := cmd.CombinedOutput()
	return errors.Wrapf(err, "pgtest: %s said:\n%s", tool, output)
}

// findPrograms returns the directory of PostgreSQL's programs.
func findPrograms() (string, error) {
	if dir := os.Getenv("ACTORLOCK_POSTGRES"); dir != "" {
		dir, err := filepath.Abs(dir)
		return dir, errors.Wrap(err, "pgtest")
	}
	if initdb, err := exec.LookPath("initdb"); err == nil {
		initdb, err = filepath.EvalSymlinks(initdb) // the other programs may have no link
		return filepath.Dir(initdb), errors.Wrap(err, "pgtest")
	}
	if versions, _ := filepath.Glob("/usr/lib/postgresql/[1-9][0-9]/bin/initdb"); len(versions) > 0 {
		return filepath.Dir(versions[len(versions)-1]), nil
	}
	return "", errors.New("pgtest: PostgreSQL is not installed: run `apt-get install postgresql`, " +
		"or put its initdb on PATH, or set ACTORLOCK_POSTGRES to the directory that has it")
}
