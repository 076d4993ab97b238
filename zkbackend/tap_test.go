package zkbackend

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/actorlock/actorlock/internal/rig/testserver"
)

// The opcodes that tests look for.
const (
	opCreate    = 1
	opGet       = 4
	opChildren  = 12
	opMulti     = 14
	opContainer = 19
	opClose     = 1<<32 - 11
)

// A tap is a proxy that records each request after the handshake.
type tap struct {
	addr string

	mu       sync.Mutex
	requests []request
	before   func(request) (pass bool)
	timeout  atomic.Uint32 // if set, the milliseconds that a handshake asks for
}

// A request is a frame without its length.
type request []byte

func (r request) opcode() int32        { return int32(binary.BigEndian.Uint32(r[4:])) }
func (r request) has(text string) bool { return bytes.Contains(r, []byte(text)) }

func newTap(t testing.TB, target string) *tap {
	p := &tap{}
	p.addr = testserver.Listen(t, func(client *net.TCPConn) {
		defer client.Close()
		server, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer server.Close()
		go func() {
			_, _ = io.Copy(client, server)
			_ = client.Close()
		}()
		for first := true; p.forward(client, server, first); {
			first = false
		}
	})
	return p
}

func (p *tap) forward(client, server net.Conn, handshake bool) bool {
	frame := make([]byte, 4)
	if _, err := io.ReadFull(client, frame); err != nil {
		return false
	}
	frame = slices.Concat(frame, make([]byte, binary.BigEndian.Uint32(frame)))
	if _, err := io.ReadFull(client, frame[4:]); err != nil {
		return false
	}
	if timeout := p.timeout.Load(); handshake && timeout > 0 {
		binary.BigEndian.PutUint32(frame[16:], timeout)
	}
	if !handshake {
		p.mu.Lock()
		p.requests = append(p.requests, slices.Clone(frame[4:]))
		before := p.before
		p.mu.Unlock()
		if before != nil && !before(frame[4:]) {
			return false
		}
	}
	_, err := server.Write(frame)
	return err == nil
}

// intercept calls before on each request, which it may delay or edit. False drops the connection.
func (p *tap) intercept(before func(request) (pass bool)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.before = before
}

// take returns the requests since the last take that have the text.
func (p *tap) take(text string) []request {
	p.mu.Lock()
	defer p.mu.Unlock()
	requests := slices.DeleteFunc(p.requests, func(r request) bool { return !r.has(text) })
	p.requests = nil
	return requests
}

func opcodes(requests []request) []int32 {
	var codes []int32
	for _, r := range requests {
		codes = append(codes, r.opcode())
	}
	return codes
}

// tapped opens a session on the shared server through a tap.
func tapped(t *testing.T) (driver, *tap, Config) {
	config := configFor(sharedServer(t).Addr())
	wire := newTap(t, config.Servers[0])
	return open(t, via(config, wire.addr)), wire, config
}
