package zkconn

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
)

const (
	// firstAttempt is the longest that a server which says nothing keeps us from the next one, whatever the timeout.
	firstAttempt = 2 * time.Second
	maxGreeting  = 256
)

var errAuthRequired = errors.New("it requires a kind of authentication that was not given (zkbackend has digest and TLS, but no SASL)")

// A link is a connection on which a server has answered the handshake.
type link struct {
	net.Conn          // the stream, perhaps with TLS
	tcp      net.Conn // closing this cannot block, as closing TLS can
	server   int
	sent     time.Time
	took     time.Duration
	greeting []byte
}

func (l *link) close() { _ = l.tcp.Close() } // it may be closed already

func (l *link) grantedTimeout() time.Duration {
	return time.Duration(int32(wire.Uint32(l.greeting[timeoutAt:]))) * time.Millisecond
}

// connect tries the servers until one answers the client's handshake. It returns nil once the Conn has stopped.
// They are tried one at a time, since a late handshake would take the session from the server that answered first.
func (c *Conn) connect(hello []byte) *link {
	pause := backendkit.Backoff{First: 50 * time.Millisecond, Longest: 500 * time.Millisecond}
	if c.timeout > 0 { // there is a deadline to beat
		pause.Longest = min(c.timeout/30, 150*time.Millisecond)
	}
	select { // a server may accept us and hang up, over and over
	case <-time.After(time.Until(c.dialed.Add(pause.Next()))):
	case <-c.running.Done():
		return nil
	}
	l, _ := backendkit.Redial[*link]{
		Servers: len(c.options.Servers), First: c.nextServer, Pause: pause, Discard: (*link).close, Failed: c.dialFailed,
		Try: func(ctx context.Context, server, failures int) (*link, error) {
			l, err := c.tryServer(ctx, server, hello, c.attemptTime(failures))
			return l, errors.Wrapf(err, "zookeeper at %s", c.options.Servers[server])
		},
	}.Run(c.running)
	c.dialed = time.Now()
	return l
}

// attemptTime grows with a server's failures, since it may simply be slow.
func (c *Conn) attemptTime(failures int) time.Duration {
	limit := firstAttempt << min(failures, 3)
	if c.timeout > 0 {
		return min(limit, c.timeout/redialDivisor)
	}
	return limit
}

// dialFailed reports whether the Conn has stopped. all is nil until every server has failed.
func (c *Conn) dialFailed(err error, all []error) bool {
	switch {
	case c.timeout > 0 && time.Since(c.heard) > c.timeout:
		// A wiped ensemble never says "expired": it only hangs up.
		c.finish(backend.Ended, errors.Wrapf(backend.ErrSessionEnded, "no word from zookeeper for %v", c.timeout))
	case all == nil:
	case c.timeout == 0 && !slices.ContainsFunc(all, func(err error) bool { return !isRefusal(err) }):
		c.finish(backend.Refused, err)
	case c.life.Err() != nil:
		c.Stop()
	default:
		c.mu.Lock()
		c.outage = err
		c.refuseCalls()
		c.mu.Unlock()
		c.announce()
	}
	return c.running.Err() != nil
}

// isRefusal reports whether either side rejected the other's identity.
func isRefusal(err error) bool {
	var distrust *tls.CertificateVerificationError
	var op *net.OpError
	alerted := errors.As(err, &op) && op.Op == "remote error"
	return errors.As(err, &distrust) || alerted || errors.Is(err, errAuthRequired) || errors.Is(err, zk.ErrAuthFailed)
}

// tryServer resolves the server's name afresh, and tries each of its addresses.
func (c *Conn) tryServer(ctx context.Context, server int, hello []byte, limit time.Duration) (*link, error) {
	host, port, err := net.SplitHostPort(c.options.Servers[server])
	if err != nil {
		return nil, errors.WithStack(err)
	}
	lookup, cancel := context.WithTimeout(ctx, limit)
	addresses, err := c.options.Lookup(lookup, host)
	cancel()
	if err != nil {
		return nil, errors.WithStack(err)
	}
	failure := errors.New("the name has no address")
	for _, i := range rand.Perm(len(addresses)) {
		l := &link{server: server}
		if err = c.tryAddress(ctx, l, host, net.JoinHostPort(addresses[i], port), hello, limit); err == nil {
			return l, nil
		}
		if !isRefusal(failure) {
			failure = err
		}
	}
	return nil, failure
}

func (c *Conn) tryAddress(ctx context.Context, l *link, host, address string, hello []byte, limit time.Duration) (err error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if l.tcp, err = new(net.Dialer).DialContext(ctx, "tcp", address); err != nil {
		return errors.WithStack(err)
	}
	l.Conn = l.tcp
	if config := c.options.TLS; config != nil {
		if config.ServerName == "" {
			config = config.Clone()
			config.ServerName = host
		}
		l.Conn = tls.Client(l.tcp, config)
	}
	keep := context.AfterFunc(ctx, l.close)
	err = c.handshake(l, hello)
	if !keep() {
		return errors.Errorf("no answer to the handshake in %v", limit)
	}
	if err != nil {
		l.close()
	}
	return err
}

func (c *Conn) handshake(l *link, hello []byte) (err error) {
	l.sent = time.Now()
	if l.greeting, err = l.exchange(hello); err != nil || l.grantedTimeout() <= 0 {
		return errors.Wrap(err, "handshake")
	}
	l.took = time.Since(l.sent)
	if c.options.Digest != "" {
		body := appendText(appendText(make([]byte, 4), "digest"), c.options.Digest)
		if _, err := l.ask(requestFrame(xidAuth, opAuth, body)); err != nil {
			return errors.Wrap(err, "digest authentication")
		}
	}
	if c.timeout > 0 {
		return nil
	}
	// A server that wants more credentials says so only in answer to a request.
	found, err := l.ask(requestFrame(0, opExists, append(appendText(nil, c.options.Root), 0)))
	if found {
		c.hooks.FoundRoot()
	}
	// The Deadline counts from the handshake, so this session's first lease would be lost almost at once.
	if age := time.Since(l.sent); err == nil && age > l.grantedTimeout()/2 {
		return errors.Errorf("the handshake took %v, which is over half of the session timeout", age.Round(time.Millisecond))
	}
	return err
}

// ask reports whether a request succeeded, and fails if its reply turns the session away.
func (l *link) ask(frame []byte) (bool, error) {
	reply, err := l.exchange(frame)
	if err != nil {
		return false, err
	}
	switch code := int32(wire.Uint32(reply[codeAt:])); code {
	case codeAuthFailed:
		return false, errors.WithStack(zk.ErrAuthFailed)
	case codeAuthRequired:
		return false, errAuthRequired
	default:
		return code == 0, nil
	}
}

// exchange sends a frame, and reads a short one.
func (l *link) exchange(frame []byte) ([]byte, error) {
	// If this fails so does the read, which may find a TLS alert that says why.
	_, _ = l.Write(frame)
	reply := make([]byte, maxGreeting)
	if _, err := io.ReadFull(l, reply[:lengthPrefix]); err != nil {
		return nil, errors.WithStack(err)
	}
	length := wire.Uint32(reply)
	if length < max(greetingHeader, replyHeader)-lengthPrefix || length > maxGreeting-lengthPrefix {
		return nil, errors.New("the reply is not in ZooKeeper's protocol")
	}
	reply = reply[:lengthPrefix+length]
	_, err := io.ReadFull(l, reply[lengthPrefix:])
	return reply, errors.WithStack(err)
}

// publish opens the socket to calls, unless the handshake showed that the session is over.
func (s *socket) publish(l *link) bool {
	c := s.conn
	switch id, server := wire.Uint64(l.greeting[sessionAt:]), c.options.Servers[l.server]; {
	case l.grantedTimeout() <= 0 || id == 0:
		c.expire()
	case c.sessionID != 0 && id != c.sessionID: // the old one's tickets are not this one's to keep alive
		c.finish(backend.Ended, errors.Wrapf(backend.ErrSessionEnded, "%s answered a reconnect with a new session", server))
	case l.grantedTimeout() < c.timeout: // the Deadline already given out may be too late now
		c.finish(backend.Ended, errors.Wrapf(backend.ErrSessionEnded, "%s cut the timeout to %v", server, l.grantedTimeout()))
	default:
		c.sessionID, c.heard, c.nextServer = id, time.Now(), l.server+1
	}

	c.mu.Lock()
	if c.running.Err() != nil {
		c.mu.Unlock()
		l.close()
		return false
	}
	if c.timeout == 0 {
		c.timeout, s.settled = l.grantedTimeout(), true
	}
	c.connections++
	s.link, s.number, s.anchors, s.fastest = l, c.connections, []anchor{{sent: l.sent}}, l.took
	s.in = bufio.NewReaderSize(listener{s}, bufferSize)
	c.socket, c.outage, c.down = s, nil, false
	c.admitNext()
	c.mu.Unlock()
	c.announce()

	select {
	case c.connected <- struct{}{}:
	default:
	}
	c.hooks.Connected(s.number, c.lastZxid)
	return true
}
