package zkconn

import (
	"bufio"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

const (
	maxReply   = 256 << 20
	bufferSize = 16 << 10
)

// socket is the net.Conn that the client sees. The client writes one whole frame at a time.
type socket struct {
	*link  // nil in the last socket, which leads nowhere
	conn   *Conn
	number int

	greeted  bool
	greeting []byte        // what the client has yet to read of the handshake's reply
	farewell chan struct{} // in the last socket, closed when the client asks to close

	in     *bufio.Reader
	unread int // of the current frame

	outMu sync.Mutex
	out   []byte

	// Guarded by conn.mu.
	pending  []*Call
	inFlight int           // their weight
	fastest  time.Duration // of all calls
	settled  bool
	anchors  []anchor
}

// Write never fails: the client can deadlock if it does. A broken connection shows in Read.
func (s *socket) Write(frame []byte) (int, error) {
	switch {
	case !s.greeted:
		s.greet(frame)
	case !whole(frame):
		s.conn.finish(backend.Refused, errStrangeClient)
	case s.farewell != nil:
		if wire.Uint32(frame[opcodeAt:]) == opClose {
			close(s.farewell)
		}
	case int32(wire.Uint32(frame[xidAt:])) < 0: // a ping
		s.send(frame, true)
	default:
		s.writeCall(frame)
	}
	return len(frame), nil
}

func whole(frame []byte) bool {
	return len(frame) >= requestHeader && int(wire.Uint32(frame)) == len(frame)-lengthPrefix
}

// greet connects, or else makes this the last socket, on which the client waits quietly to be closed.
func (s *socket) greet(hello []byte) {
	c := s.conn
	s.greeted = true
	// The client's buffer for replies starts at 1.5 MB or at this limit, which Read lifts again.
	zk.WithMaxBufferSize(bufferSize)(c.client)
	if !whole(hello) {
		c.finish(backend.Refused, errStrangeClient)
	} else if l := c.connect(hello); l != nil && s.publish(l) {
		s.greeting = l.greeting
		return
	}
	s.farewell = make(chan struct{})
	s.greeting = make([]byte, greetingHeader+lengthPrefix)
	wire.PutUint32(s.greeting, greetingHeader)
	wire.PutUint32(s.greeting[timeoutAt:], uint32(time.Hour.Milliseconds()))
	wire.PutUint64(s.greeting[sessionAt:], 1)
	close(c.parked)
}

// writeCall sends the frame of the one call that is in the client, and lets the next call in.
func (s *socket) writeCall(frame []byte) {
	c := s.conn
	c.mu.Lock()
	call, live := c.head, c.socket == s
	if live && call != nil {
		s.pending, s.inFlight = append(s.pending, call), s.inFlight+call.weight()
		call.socket, call.sent, call.Settled, call.inFlight = s, time.Now(), s.settled, s.inFlight
		call.xid = wire.Uint32(frame[xidAt:])
	}
	c.head = nil
	c.admitNext()
	last := c.head == nil
	c.mu.Unlock()
	switch {
	case call == nil:
		c.finish(backend.Refused, errStrangeClient)
	case live && call.opcode != 0:
		s.send(requestFrame(call.xid, call.opcode, call.body), last)
	case live:
		s.send(frame, last)
	}
}

// send holds a frame back while another is on its way, so that a pipeline costs one system call.
func (s *socket) send(frame []byte, flush bool) {
	s.outMu.Lock()
	s.out = append(s.out, frame...)
	var err error
	if flush || len(s.out) >= bufferSize {
		_, err = s.Conn.Write(s.out)
		s.out = s.out[:0]
	}
	s.outMu.Unlock()
	if err != nil {
		s.drop(err)
	}
}

func (s *socket) Read(p []byte) (int, error) {
	if len(s.greeting) > 0 {
		n := copy(p, s.greeting)
		s.greeting = s.greeting[n:]
		return n, nil
	}
	if s.farewell != nil {
		<-s.farewell
		return 0, io.EOF
	}
	zk.WithMaxBufferSize(maxReply)(s.conn.client)
	n, err := s.readFrame(p)
	if err != nil {
		s.drop(err)
	}
	return n, err
}

func (s *socket) readFrame(p []byte) (int, error) {
	if s.unread == 0 {
		if err := s.startFrame(); err != nil {
			return 0, err
		}
	}
	n, err := s.in.Read(p[:min(len(p), s.unread)])
	s.unread -= n
	return n, errors.WithStack(err)
}

func (s *socket) startFrame() error {
	start, err := s.in.Peek(lengthPrefix)
	if err != nil {
		return errors.WithStack(err)
	}
	length := wire.Uint32(start)
	if length < replyHeader-lengthPrefix || length > maxReply {
		return errors.Errorf("a reply claims to have %d bytes", length)
	}
	s.unread = lengthPrefix + int(length)
	if start, err = s.in.Peek(min(s.unread, replyHeader+4)); err != nil {
		return errors.WithStack(err)
	}
	if int32(wire.Uint32(start[xidAt:])) < 0 { // a ping or a notification
		return nil
	}
	return s.noteReply(start)
}

// noteReply gives a call the parts of its reply that the client keeps to itself.
func (s *socket) noteReply(start []byte) error {
	c, code := s.conn, int32(wire.Uint32(start[codeAt:]))
	if code == codeUnimplemented { // this reply does not wait for its turn
		c.noContainers.Store(true)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(s.pending) == 0 || s.pending[0].xid != wire.Uint32(start[xidAt:]) {
		return errors.New("a reply came out of order")
	}
	call := s.pending[0]
	s.pending[0], s.pending, s.inFlight = nil, s.pending[1:], s.inFlight-call.weight()
	call.answered, call.Zxid, call.code = true, int64(wire.Uint64(start[zxidAt:])), code
	call.committed = call.code == 0 && len(start) == replyHeader+4 && wire.Uint32(start[replyHeader:]) != opError
	c.lastZxid = max(c.lastZxid, call.Zxid)

	took := time.Since(call.sent)
	s.fastest = min(s.fastest, took)
	c.window.adjust(call, took-s.fastest, c.timeout)
	c.sizeLimit.noteReply(call)
	c.admitNext()
	return nil
}

// listener reads the stream, and fails on a silence that the heartbeats should have broken.
type listener struct{ *socket }

func (l listener) Read(p []byte) (int, error) {
	if err := l.Conn.SetReadDeadline(time.Now().Add(l.conn.timeout / silenceDivisor)); err != nil {
		return 0, errors.WithStack(err)
	}
	n, err := l.Conn.Read(p)
	if n > 0 {
		l.conn.heard = time.Now()
	}
	return n, errors.WithStack(err)
}

// drop ends the connection. The client then fails the calls on it, and asks for another socket.
func (s *socket) drop(cause error) {
	c := s.conn
	c.mu.Lock()
	if c.socket == s {
		c.socket, c.outage = nil, errors.Wrapf(cause, "zookeeper at %s", c.options.Servers[s.server])
		if !errors.Is(cause, os.ErrDeadlineExceeded) {
			c.sizeLimit.noteHangUp(s.pending, c.timeout)
		} else if window(s.inFlight) > leastWindow { // the link may be too slow for what we sent
			c.window = leastWindow
		}
	}
	c.mu.Unlock()
	c.announce()
	s.close()
}

func (s *socket) Close() error {
	if s.link != nil {
		s.drop(net.ErrClosed)
	}
	return nil
}

// The client's deadlines are far too long, and it would move them four times for each call.
func (*socket) SetReadDeadline(time.Time) error  { return nil }
func (*socket) SetWriteDeadline(time.Time) error { return nil }
