package zktest_test

import (
	"crypto/tls"
	"io"
	"log"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/zkbackend/zktest"
)

func TestDataSurvivesRestartButNotWipe(t *testing.T) {
	testenv.Servers(t)
	t.Parallel()
	s := zktest.New(t, zktest.Options{})
	conn, _, err := zk.Connect([]string{s.Addr()}, 30*time.Second, zk.WithLogger(log.New(io.Discard, "", 0)))
	must(t, err)
	_, err = conn.Create("/kept", nil, zk.FlagEphemeral, zk.WorldACL(zk.PermAll))
	must(t, err)
	s.Kill()
	conn.Close()
	if _, err := s.Stats(); err == nil {
		t.Fatal("a killed server answered")
	}

	wantEphemeralsAfterRestart := func(want string) {
		t.Helper()
		must(t, s.Restart())
		stats, err := s.Stats()
		must(t, err)
		if got := stats["zk_ephemerals_count"]; got != want {
			t.Fatalf("%q ephemeral nodes, want %s", got, want)
		}
	}
	wantEphemeralsAfterRestart("1")
	must(t, s.Wipe())
	wantEphemeralsAfterRestart("0")

	s.Close()
	if _, err := os.Stat(s.DataDir()); !os.IsNotExist(err) {
		t.Fatalf("the data is left after Close: %v", err)
	}
}

func TestTLSDemandsAClientCertificate(t *testing.T) {
	testenv.Servers(t)
	t.Parallel()
	s := zktest.New(t, zktest.Options{TLS: true, Config: []string{"tickTime=250"}})
	ask := func(config *tls.Config) string {
		conn, err := tls.Dial("tcp", s.TLSAddr(), config)
		if err != nil {
			return err.Error()
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, "conf")
		answer, _ := io.ReadAll(conn)
		return string(answer)
	}
	if got := ask(s.ClientTLS()); !strings.Contains(got, "tickTime=250") {
		t.Errorf("with a certificate: %q\n%s", got, s.Log())
	}
	if got := ask(&tls.Config{RootCAs: s.ClientTLS().RootCAs}); strings.Contains(got, "tickTime") {
		t.Errorf("served with no certificate: %q", got)
	}
}

func TestBadConfigurationShowsTheServersWords(t *testing.T) {
	testenv.Servers(t)
	t.Parallel()
	_, err := zktest.Start(zktest.Options{Config: []string{"tickTime=soon"}})
	if err == nil || !strings.Contains(err.Error(), "soon") {
		t.Fatalf("got %v", err)
	}
}

func TestMissingServerSaysHowToInstall(t *testing.T) {
	t.Setenv("ZOOKEEPER_HOME", t.TempDir())
	_, err := zktest.Start(zktest.Options{})
	if err == nil || !strings.Contains(err.Error(), "apt-get install") {
		t.Fatalf("got %v", err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
