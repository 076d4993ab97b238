// Package faultproxy is a TCP proxy on loopback that can delay, slow, silence and cut what passes through it.
package faultproxy

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pkg/errors"
)

// A Proxy forwards each connection that it accepts to its target. It is safe for concurrent use.
type Proxy struct {
	listener net.Listener
	running  sync.WaitGroup

	requests, replies gate
	patience          atomic.Int64

	mu       sync.Mutex
	target   string
	cut      bool
	accepted int
	// era ends at each Drop, and takes the connections accepted in it along.
	era    context.Context
	endEra context.CancelFunc
	// clientEra also ends at each HangUp, and takes only the clients' sides along.
	clientEra    context.Context
	endClientEra context.CancelFunc
}

// Start starts a proxy for a target's host:port. The caller must close it.
func Start(target string) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, errors.Wrap(err, "faultproxy")
	}
	p := &Proxy{listener: listener, target: target}
	p.beginEra()
	p.running.Go(p.accept)
	return p, nil
}

// New starts a proxy that is closed when the test ends.
func New(t testing.TB, target string) *Proxy {
	t.Helper()
	p, err := Start(target)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p
}

// Addr returns the host:port for clients to dial.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Accepted returns how many connections have been accepted, those turned away by Cut included.
func (p *Proxy) Accepted() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.accepted
}

// Retarget sends new connections to another host:port. Open ones stay where they are.
func (p *Proxy) Retarget(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

// AwaitTarget makes the proxy keep dialling a target that refuses, for up to patience. It is for clients
// that would retry a refusal, which a proxy can only pass on as a close.
func (p *Proxy) AwaitTarget(patience time.Duration) { p.patience.Store(int64(patience)) }

// Delay holds what is sent from now on for half of roundTrip in each direction. Writes in flight
// overlap, as on a long wire. Heal leaves the delay in place.
func (p *Proxy) Delay(roundTrip time.Duration) {
	p.requests.delay.Store(int64(roundTrip / 2))
	p.replies.delay.Store(int64(roundTrip / 2))
}

// SetBandwidth limits each direction, which the connections share in turns. What does not fit waits in the proxy, as
// in a deep buffer. 0 lifts the limit, and Heal does not.
func (p *Proxy) SetBandwidth(bitsPerSecond int) {
	p.requests.limit(bitsPerSecond)
	p.replies.limit(bitsPerSecond)
}

// Silence passes nothing in either direction, not even a close. New connections are accepted, but the
// target does not see them. As with TCP over a dead link, all that was sent arrives after Heal, unless
// Drop or Cut comes first.
func (p *Proxy) Silence() {
	p.requests.shut()
	p.replies.shut()
}

// SilenceReplies is like Silence for what the target sends. Requests still reach it.
func (p *Proxy) SilenceReplies() { p.replies.shut() }

// Drop closes every open connection, and discards what a silence or a delay was holding.
func (p *Proxy) Drop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.endEra()
	p.beginEra()
}

// HangUp closes the client's side of every open connection. During a silence the target does not learn of it.
func (p *Proxy) HangUp() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.endClientEra()
	p.clientEra, p.endClientEra = context.WithCancel(p.era)
}

// Cut is like Drop, and also closes each new connection at once until Heal.
func (p *Proxy) Cut() {
	p.setCut(true)
	p.Drop()
}

// Heal ends a cut or a silence.
func (p *Proxy) Heal() {
	p.setCut(false)
	p.requests.open()
	p.replies.open()
}

// Close stops the proxy and waits for its goroutines. It may be called again.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.Cut()
	p.running.Wait()
}

func (p *Proxy) setCut(cut bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut = cut
}

func (p *Proxy) beginEra() {
	p.era, p.endEra = context.WithCancel(context.Background())
	p.clientEra, p.endClientEra = context.WithCancel(p.era)
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.Adopt(client.(*net.TCPConn))
	}
}

// Adopt treats a connection that was accepted elsewhere as one of the proxy's own.
func (p *Proxy) Adopt(client *net.TCPConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.accepted++
	if p.cut {
		_ = client.Close()
		return
	}
	ctx, end := context.WithCancel(p.era)
	clientCtx, endClient := context.WithCancel(p.clientEra)
	p.closeAfter(clientCtx, client)
	target := p.target
	p.running.Go(func() {
		defer end()
		defer endClient()
		p.serve(ctx, client, target)
	})
}

func (p *Proxy) serve(ctx context.Context, client *net.TCPConn, target string) {
	if !p.requests.pass(ctx) {
		return
	}
	server, err := p.dial(ctx, target)
	if err != nil {
		p.replies.pass(ctx) // A refusal is a reply too.
		return
	}
	p.closeAfter(ctx, server)

	var directions sync.WaitGroup
	directions.Go(func() { p.forward(ctx, client, server.(*net.TCPConn), &p.requests) })
	directions.Go(func() { p.forward(ctx, server, client, &p.replies) })
	directions.Wait()
}

func (p *Proxy) dial(ctx context.Context, target string) (net.Conn, error) {
	giveUp := time.Now().Add(time.Duration(p.patience.Load()))
	for {
		server, err := new(net.Dialer).DialContext(ctx, "tcp", target)
		if err == nil || ctx.Err() != nil || time.Now().After(giveUp) {
			return server, err
		}
		sleepCoarsely(ctx, 10*time.Millisecond)
	}
}

func (p *Proxy) closeAfter(ctx context.Context, conn net.Conn) {
	p.running.Add(1)
	context.AfterFunc(ctx, func() {
		defer p.running.Done()
		_ = conn.Close()
	})
}
