package etcdtest_test

import (
	"crypto/tls"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/actorlock/actorlock/etcdbackend/etcdtest"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

// put writes a key through the server's JSON gateway.
func put(url string, config *tls.Config) bool {
	client := http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	response, err := client.Post(url+"/v3/kv/put", "application/json", strings.NewReader(`{"key":"YQ=="}`))
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

func TestDataSurvivesRestartButNotWipe(t *testing.T) {
	testenv.Servers(t)
	t.Parallel()
	s := etcdtest.New(t, etcdtest.Options{})
	if !put("http://"+s.Addr(), nil) {
		t.Fatal("cannot write")
	}
	for _, want := range []string{"2", "1"} {
		if err := s.Restart(); err != nil {
			t.Fatal(err)
		}
		stats, err := s.Stats()
		if got := stats["etcd_debugging_mvcc_current_revision"]; got != want {
			t.Fatalf("revision %q (%v), want %s", got, err, want)
		}
		if err := s.Wipe(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestTLSDemandsAClientCertificate(t *testing.T) {
	testenv.Servers(t)
	t.Parallel()
	s := etcdtest.New(t, etcdtest.Options{TLS: true})
	if !put("https://"+s.Addr(), s.ClientTLS()) {
		t.Errorf("refused with a certificate\n%s", s.Log())
	}
	if put("https://"+s.Addr(), &tls.Config{RootCAs: s.ClientTLS().RootCAs}) {
		t.Error("served with no certificate")
	}
}

func TestMissingServerSaysHowToInstall(t *testing.T) {
	t.Setenv("ACTORLOCK_ETCD", filepath.Join(t.TempDir(), "etcd"))
	_, err := etcdtest.Start(etcdtest.Options{})
	if err == nil || !strings.Contains(err.Error(), "ACTORLOCK_ETCD") {
		t.Fatalf("got %v", err)
	}
}
