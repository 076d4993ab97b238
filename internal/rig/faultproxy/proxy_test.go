package faultproxy_test

import (
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/pkg/errors"
	"go.uber.org/goleak"

	"github.com/actorlock/actorlock/internal/rig/faultproxy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func dial(t testing.TB, p *faultproxy.Proxy) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", p.Addr())
	return closeLater(t, conn, err)
}

func accept(t testing.TB, listener net.Listener) net.Conn {
	t.Helper()
	conn, err := listener.Accept()
	return closeLater(t, conn, err)
}

func closeLater(t testing.TB, conn net.Conn, err error) net.Conn {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// connect returns a proxy, its target, and both ends of a connection through it.
func connect(t testing.TB) (p *faultproxy.Proxy, target net.Listener, client, server net.Conn) {
	t.Helper()
	target = listen(t)
	p = faultproxy.New(t, target.Addr().String())
	client = dial(t, p)
	return p, target, client, accept(t, target)
}

func send(t testing.TB, conn net.Conn, text string) {
	t.Helper()
	if _, err := io.WriteString(conn, text); err != nil {
		t.Fatal(err)
	}
}

func read(conn net.Conn, size int, patience time.Duration) (string, error) {
	_ = conn.SetReadDeadline(time.Now().Add(patience))
	buffer := make([]byte, size)
	n, err := io.ReadFull(conn, buffer)
	return string(buffer[:n]), err
}

func wantText(t testing.TB, conn net.Conn, want string) {
	t.Helper()
	if got, err := read(conn, len(want), time.Minute); got != want {
		t.Fatalf("read %q, %v; want %q", got, err, want)
	}
}

func wantNothing(t *testing.T, conn net.Conn) {
	t.Helper()
	if got, err := read(conn, 1, 50*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read %q, %v; want silence", got, err)
	}
}

func wantClosed(t *testing.T, conn net.Conn) {
	t.Helper()
	if got, err := read(conn, 1, time.Minute); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read %q, %v; want the end", got, err)
	}
}

func TestSilenceHoldsDataAndCloseUntilHeal(t *testing.T) {
	p, _, client, server := connect(t)
	p.Silence()
	send(t, server, "reply")
	wantNothing(t, client)
	_ = client.(*net.TCPConn).CloseWrite()
	wantNothing(t, server)

	p.Heal()
	wantText(t, client, "reply")
	wantClosed(t, server)
}

func TestLosingAReply(t *testing.T) {
	p, _, client, server := connect(t)
	p.SilenceReplies()
	send(t, client, "request")
	wantText(t, server, "request")
	send(t, server, "reply")
	wantNothing(t, client)

	p.Drop()
	p.Heal()
	wantClosed(t, client)
}

func TestHangUpInASilenceTellsOnlyTheClient(t *testing.T) {
	p, _, client, server := connect(t)
	p.Silence()
	p.HangUp()
	wantClosed(t, client)
	wantNothing(t, server)
	p.Heal()
	wantClosed(t, server)
}

func TestSilenceHidesADeadTarget(t *testing.T) {
	p, target, _, _ := connect(t)
	p.Silence()
	_ = target.Close()
	client := dial(t, p)
	wantNothing(t, client)
	p.Heal()
	wantClosed(t, client)
}

func TestCutTurnsConnectionsAwayUntilHeal(t *testing.T) {
	p, _, client, server := connect(t)
	p.Cut()
	wantClosed(t, client)
	wantClosed(t, server)
	wantClosed(t, dial(t, p))

	moved := listen(t)
	p.Retarget(moved.Addr().String())
	p.Heal()
	send(t, dial(t, p), "again")
	wantText(t, accept(t, moved), "again")
	if got := p.Accepted(); got != 3 {
		t.Fatalf("accepted %d connections, want 3", got)
	}
}

func TestDelayIsNeverShortAndCloseInterruptsIt(t *testing.T) {
	p, _, client, server := connect(t)
	const delay = 20 * time.Millisecond
	p.Delay(delay)
	start := time.Now()
	send(t, client, "a")
	wantText(t, server, "a")
	send(t, server, "b")
	wantText(t, client, "b")
	if took := time.Since(start); took < delay {
		t.Fatalf("a round trip took %s, want at least %s", took, delay)
	}

	p.Delay(time.Hour)
	send(t, client, "c")
	wantNothing(t, server)
	p.Close()
	wantClosed(t, server)
}

// BenchmarkDelay shows how near a round trip comes to the 2 ms that were asked for.
func BenchmarkDelay(b *testing.B) {
	p, _, client, server := connect(b)
	p.Delay(2 * time.Millisecond)
	for b.Loop() {
		send(b, client, "a")
		wantText(b, server, "a")
		send(b, server, "b")
		wantText(b, client, "b")
	}
}

func TestBandwidthIsSharedInTurns(t *testing.T) {
	p, target, client, server := connect(t)
	otherClient := dial(t, p)
	otherServer := accept(t, target)
	p.SetBandwidth(800_000)

	// At 100 kB a second.
	text, start := strings.Repeat("0123456789", 1000), time.Now()
	send(t, client, text)
	send(t, otherClient, text)
	wantText(t, server, text)
	wantText(t, otherServer, text)
	if took := time.Since(start); took < 180*time.Millisecond {
		t.Errorf("20 kB passed in %v", took)
	}

	// Ninety seconds of one connection's replies keep another's waiting only for a turn.
	flood := strings.Repeat(text, 900)
	send(t, server, flood)
	send(t, otherServer, "small")
	wantText(t, otherClient, "small")
	p.SetBandwidth(0)
	if got, err := read(client, len(flood), time.Minute); got != flood {
		t.Errorf("read %d of %d bytes: %v", len(got), len(flood), err)
	}
}
