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
	"time"

	"github.com/actorlock/actorlock/internal/rig/testserver"
)

// The opcodes that tests look for.
const (
	opCreate     = 1
	opDelete     = 2
	opExists     = 3
	opGet        = 4
	opChildren   = 12
	opMulti      = 14
	opContainer  = 19
	opSetWatches = 101
	opClose      = 1<<32 - 11
)

var be = binary.BigEndian

// A tap is a proxy that records each request after the handshake.
type tap struct {
	addr string

	mu       sync.Mutex
	requests []frame
	before   func(frame) (pass bool)
	after    func(request, reply frame) frame
	timeout  atomic.Uint32 // if set, the milliseconds that a handshake asks for
	renew    atomic.Bool   // a handshake asks for a new session
}

// A frame is a request or a reply, without its length.
type frame []byte

func (r frame) xid() int32           { return int32(be.Uint32(r)) }
func (r frame) opcode() int32        { return int32(be.Uint32(r[4:])) }
func (r frame) has(text string) bool { return bytes.Contains(r, []byte(text)) }

// path is that of a request for one node.
func (r frame) path() string { return string(r[12:][:be.Uint32(r[8:])]) }

// failed returns a reply with an error in place of its contents.
func (r frame) failed(code int32) frame { return be.AppendUint32(r[:12], uint32(code)) }

func readFrame(from net.Conn) frame {
	length := make([]byte, 4)
	if _, err := io.ReadFull(from, length); err != nil {
		return nil
	}
	f := make(frame, be.Uint32(length))
	if _, err := io.ReadFull(from, f); err != nil {
		return nil
	}
	return f
}

func (r frame) writeTo(to net.Conn) bool {
	_, err := to.Write(append(be.AppendUint32(nil, uint32(len(r))), r...))
	return err == nil
}

func newTap(t testing.TB, target string) *tap {
	p := &tap{}
	p.addr = testserver.Listen(t, func(client *net.TCPConn) {
		defer client.Close()
		server, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer server.Close()
		var asked sync.Map // by xid
		go p.passReplies(server, client, &asked)
		p.passRequests(client, server, &asked)
	})
	return p
}

func (p *tap) passRequests(client, server net.Conn, asked *sync.Map) {
	hello := readFrame(client)
	if hello == nil {
		return
	}
	if timeout := p.timeout.Load(); timeout > 0 {
		be.PutUint32(hello[12:], timeout)
	}
	if p.renew.Load() {
		be.PutUint64(hello[16:], 0)
	}
	for r := hello; r.writeTo(server); {
		if r = readFrame(client); r == nil {
			return
		}
		p.mu.Lock()
		p.requests = append(p.requests, slices.Clone(r))
		before := p.before
		p.mu.Unlock()
		if asked.Store(r.xid(), r); before != nil && !before(r) {
			return
		}
	}
}

func (p *tap) passReplies(server, client net.Conn, asked *sync.Map) {
	defer client.Close()
	for r := readFrame(server); r != nil && r.writeTo(client); {
		if r = readFrame(server); r == nil {
			return
		}
		p.mu.Lock()
		after := p.after
		p.mu.Unlock()
		if request, ok := asked.LoadAndDelete(r.xid()); ok && after != nil {
			r = after(request.(frame), r)
		}
	}
}

// intercept calls before on each request, which it may delay or edit. False drops the connection.
func (p *tap) intercept(before func(frame) (pass bool)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.before = before
}

// rewrite has the client get what after returns for each reply.
func (p *tap) rewrite(after func(request, reply frame) frame) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.after = after
}

// take returns the requests since the last take that have the text.
func (p *tap) take(text string) []frame {
	p.mu.Lock()
	defer p.mu.Unlock()
	requests := slices.DeleteFunc(p.requests, func(r frame) bool { return !r.has(text) })
	p.requests = nil
	return requests
}

func opcodes(requests []frame) []int32 {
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

// roundTrips counts those that work takes, however busy the machine is: replies are held back until the client
// has nothing more to send.
func (p *tap) roundTrips(work func()) int {
	var latest, released, trips atomic.Int32
	p.intercept(func(r frame) bool {
		latest.Store(max(latest.Load(), r.xid()))
		return true
	})
	p.rewrite(func(request, reply frame) frame {
		if request.xid() > released.Load() {
			for quiet := 0; quiet < 20; quiet++ {
				time.Sleep(4 * time.Millisecond)
				if now := latest.Load(); released.Swap(now) != now {
					quiet = 0
				}
			}
			trips.Add(1)
		}
		return reply
	})
	defer p.intercept(nil)
	defer p.rewrite(nil)
	work()
	return int(trips.Load())
}
