package faultproxy

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// chunksInFlight bounds what one direction of a connection holds, before the sender has to wait.
const chunksInFlight = 1024

const (
	// pieceSize is how much a connection sends in one turn on a wire with a limit.
	pieceSize = 4 << 10
	// catchUp is how far a sender that woke late may make up for it.
	catchUp = 20 * time.Millisecond
)

// A gate governs one direction of all of a proxy's connections. The zero gate is open.
type gate struct {
	delay  atomic.Int64
	opened atomic.Pointer[chan struct{}] // nil while open

	mu            sync.Mutex
	bitsPerSecond int       // 0 for no limit
	busyUntil     time.Time // the wire is booked until then
}

func (g *gate) limit(bitsPerSecond int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.bitsPerSecond = bitsPerSecond
}

// book reserves the wire for the first n of some bytes, and says when they have passed.
func (g *gate) book(size int) (n int, passed time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.bitsPerSecond == 0 {
		return size, time.Now()
	}
	if earliest := time.Now().Add(-catchUp); g.busyUntil.Before(earliest) {
		g.busyUntil = earliest
	}
	n = min(size, pieceSize)
	g.busyUntil = g.busyUntil.Add(time.Duration(8*n) * time.Second / time.Duration(g.bitsPerSecond))
	return n, g.busyUntil
}

func (g *gate) shut() {
	g.opened.CompareAndSwap(nil, new(make(chan struct{})))
}

func (g *gate) open() {
	if opened := g.opened.Swap(nil); opened != nil {
		close(*opened)
	}
}

// pass waits until the gate is open, and reports whether the connection is still wanted.
func (g *gate) pass(ctx context.Context) bool {
	for opened := g.opened.Load(); opened != nil && ctx.Err() == nil; opened = g.opened.Load() {
		select {
		case <-*opened:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// A chunk is the result of one read. With no data it stands for the end of the stream.
type chunk struct {
	data []byte
	due  time.Time
}

// forward copies one direction of a connection, and then passes its end on.
func (p *Proxy) forward(ctx context.Context, from net.Conn, to *net.TCPConn, g *gate) {
	chunks := make(chan chunk, chunksInFlight)
	p.running.Go(func() { readChunks(from, chunks, g) })
	var alarm alarm
	defer alarm.close()

	// The loop always drains chunks, so the reader ends with its connection.
	for c := range chunks {
		alarm.sleepUntil(ctx, c.due)
		if c.data == nil && g.pass(ctx) {
			_ = to.CloseWrite()
		}
		for len(c.data) > 0 && ctx.Err() == nil {
			n, passed := g.book(len(c.data))
			if alarm.sleepUntil(ctx, passed); g.pass(ctx) {
				// A dead receiver shows as the end of the other direction, which has its own gate to pass.
				_, _ = to.Write(c.data[:n])
			}
			c.data = c.data[n:]
		}
	}
}

func readChunks(from net.Conn, chunks chan<- chunk, g *gate) {
	defer close(chunks)
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		due := time.Now().Add(time.Duration(g.delay.Load()))
		if n > 0 {
			chunks <- chunk{data: bytes.Clone(buffer[:n]), due: due}
		}
		if err != nil {
			chunks <- chunk{due: due}
			return
		}
	}
}

func sleepCoarsely(ctx context.Context, d time.Duration) {
	if d <= 0 {
		return
	}
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
