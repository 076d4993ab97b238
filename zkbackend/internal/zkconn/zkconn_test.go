package zkconn

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
)

// The tests of package zkbackend run a Conn against real servers. These are for what a server cannot stage.

func TestAnchorRule(t *testing.T) {
	start, changes := time.Now(), 0
	at := func(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }
	c := &Conn{timeout: 100 * time.Second, life: backendkit.NewLife(func() { changes++ })}

	first, second := &socket{anchors: []anchor{{sent: at(0)}}}, &socket{anchors: []anchor{{sent: at(70)}}}
	c.addAnchor(&Call{socket: first, sent: at(10)}, at(12))
	c.addAnchor(&Call{socket: first, sent: at(20)}, at(40))
	for _, step := range []struct {
		why               string
		socket            *socket
		sent              int
		deadline, changes int
	}{
		{"the handshake counts at once", first, 1, 95, 1},
		{"a request does not count for a quarter of the timeout", first, 37, 95, 1},
		{"then it does", first, 38, 105, 2},
		{"the quarter starts at the answer", first, 60, 105, 2},
		{"a new connection has its own handshake", second, 71, 165, 3},
		{"the deadline never moves back", first, 66, 165, 3},
	} {
		c.acknowledged(&Call{socket: step.socket, sent: at(step.sent)})
		if got := c.life.Status().Deadline; !got.Equal(at(step.deadline)) || changes != step.changes {
			t.Errorf("%s: the deadline is at %v after %d changes", step.why, got.Sub(start), changes)
		}
	}
}

func TestRepliesThatAreNoVerdict(t *testing.T) {
	for _, c := range []struct {
		code      int32
		err, want error
		state     backend.State
	}{
		{-101, zk.ErrNoNode, zk.ErrNoNode, backend.Live},
		{codeBadArguments, zk.ErrBadArguments, zk.ErrBadArguments, backend.Live},
		{codeThrottled, errors.New("throttled"), backend.ErrUnavailable, backend.Live},
		{-7, errors.New("operation timeout"), backend.ErrUnknown, backend.Interrupted},
		{-118, zk.ErrSessionMoved, backend.ErrUnknown, backend.Interrupted},
		{0, zk.ErrSessionExpired, backend.ErrSessionEnded, backend.Ended}, // inside a Multi
	} {
		conn := &Conn{options: Options{Servers: []string{"pipe"}}, life: backendkit.NewLife(func() {}), stop: func() {}}
		conn.announce()
		tcp, _ := net.Pipe()
		conn.socket = &socket{conn: conn, link: &link{tcp: tcp}}
		got := conn.judge(&Call{Kind: Transaction, socket: conn.socket, answered: true, code: c.code}, c.err)
		if state := conn.life.Status().State; !errors.Is(got, c.want) || state != c.state {
			t.Errorf("%v gives %v and %v, want %v and %v", c.err, got, state, c.want, c.state)
		}
	}
}

// FuzzReplies shows that the client is given the stream unchanged, up to a header that makes no sense.
func FuzzReplies(f *testing.F) {
	reply := func(length, xid uint32) []byte {
		return append(binary.BigEndian.AppendUint64(nil, uint64(length)<<32|uint64(xid)), make([]byte, 12)...)
	}
	f.Add(append(reply(16, 1<<32-1), reply(16, 1)...))
	f.Add(reply(16, 2))
	f.Add(reply(3, 1))
	f.Add([]byte("HTTP/1.1 400 Bad Request\r\n\r\n"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		call := &Call{xid: 1}
		s := &socket{conn: &Conn{}, in: bufio.NewReader(bytes.NewReader(stream)), pending: []*Call{call}}
		passed, _ := io.ReadAll(frames{s})
		if !bytes.HasPrefix(stream, passed) || call.answered && len(passed) < replyHeader {
			t.Fatalf("%x was passed on as %x", stream, passed)
		}
		if len(passed) > 0 && (len(passed) < replyHeader || binary.BigEndian.Uint32(passed) > maxReply) {
			t.Fatalf("the client was given a bad frame, %x", passed)
		}
	})
}

type frames struct{ *socket }

func (f frames) Read(p []byte) (int, error) { return f.readFrame(p) }

func TestAnotherVersionOfTheClientIsRefused(t *testing.T) {
	goMod, err := os.ReadFile("../../../go.mod")
	if err != nil || !strings.Contains(string(goMod), clientModule+" "+clientVersion+"\n") {
		t.Errorf("go.mod does not require %s: %v", clientVersion, err)
	}
	for _, c := range []struct {
		module  debug.Module
		refusal string
	}{
		{debug.Module{Path: clientModule, Version: clientVersion}, ""},
		{debug.Module{Path: "example.com/other", Version: "v2.0.0"}, ""},
		{debug.Module{Path: clientModule, Version: "v1.0.5", Replace: &debug.Module{Path: clientModule, Version: clientVersion}}, ""},
		{debug.Module{Path: clientModule, Version: "v1.0.5"}, "`replace " + clientModule + " => " + clientModule + " v1.0.4`"},
		{debug.Module{Path: clientModule, Version: clientVersion, Replace: &debug.Module{Path: "../fork"}}, "../fork"},
	} {
		err := CheckClient(&debug.BuildInfo{Deps: []*debug.Module{&c.module}})
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v gives %v", c.module, err)
		}
	}
}

func TestAClientThatWritesOtherwiseIsRefused(t *testing.T) {
	request := requestFrame(1, opExists, []byte("body"))
	for name, written := range map[string][]byte{
		"a part of a frame":               request[:lengthPrefix],
		"two frames":                      append(request, request...),
		"a request that nobody asked for": request,
	} {
		c := &Conn{life: backendkit.NewLife(func() {}), stop: func() {}}
		_, _ = (&socket{conn: c, greeted: true}).Write(written)
		if status := c.life.Status(); status.State != backend.Refused || !errors.Is(status.Err, errStrangeClient) {
			t.Errorf("%s gives %+v", name, status)
		}
	}
}
