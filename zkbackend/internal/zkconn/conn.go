// Package zkconn runs exactly one ZooKeeper session on a go-zookeeper client, and adds what a lock needs of it:
// calls that reach the server in order, certainty about which were sent, a safe deadline and a clean end.
//
// All of that is done in the socket that the client is given. The client sees only handshakes that succeed
// and writes that do not fail, and is told of no watch and no credentials. That keeps it out of the paths in
// which it sleeps, races, deadlocks, or opens a second session without saying so.
package zkconn

import (
	"context"
	"crypto/tls"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
)

// maxSessions leaves room for other programs: by default, a server allows 60 connections from one address.
const maxSessions = 32

// Options say how to reach an ensemble.
type Options struct {
	Servers []string // host:port, at least one
	Root    string
	Timeout time.Duration
	TLS     *tls.Config
	Digest  string // user:password, or empty
	Lookup  func(ctx context.Context, host string) ([]string, error)
}

// Hooks connect a Conn to its owner. They must not block, and run with no mutex held.
type Hooks struct {
	// FoundRoot is called during the first handshake, if Options.Root exists.
	FoundRoot func()
	// Connected follows every handshake. The new connection has no watches. Those of the one before it
	// had reported every change up to the given zxid.
	Connected func(connection int, reported int64)
	// Notified receives a watch's event, before any later reply is delivered.
	Notified func(zk.Event)
	// Holding reports whether the session may own a ticket, and so needs its Deadline kept up.
	Holding func() bool
}

// Conn is one session, over as many connections as it takes.
type Conn struct {
	options Options
	hooks   Hooks
	life    *backendkit.Life
	client  *zk.Conn
	events  <-chan zk.Event // closed as the client's last goroutine ends

	running   context.Context // ends at Stop, which may be a little after the session's end
	stop      context.CancelFunc
	started   chan struct{}
	connected chan struct{} // asks for a heartbeat at once
	parked    chan struct{} // closed once the client has been given its last socket

	noContainers atomic.Bool

	// Only the client's goroutines use these, one after another.
	nextServer int
	dialed     time.Time
	heard      time.Time
	sessionID  uint64
	lastZxid   int64

	mu          sync.Mutex
	timeout     time.Duration // as negotiated; zero before the first handshake
	socket      *socket       // nil between connections
	outage      error         // why there is no socket
	down        bool          // no server could be reached, so calls fail at once
	connections int
	expired     bool
	head        *Call // with the client, and not yet written
	waiting     []*Call
	window      window
	sizeLimit   sizeLimit
}

// New returns a Conn that does nothing until Run. It keeps life's State and Deadline.
func New(life *backendkit.Life, options Options, hooks Hooks) *Conn {
	c := &Conn{
		options:    options,
		hooks:      hooks,
		life:       life,
		started:    make(chan struct{}),
		connected:  make(chan struct{}, 1),
		parked:     make(chan struct{}),
		nextServer: rand.IntN(len(options.Servers)),
		window:     firstWindow,
	}
	life.Update(func(status *backend.Status) { status.MaxSessions = maxSessions })
	c.running, c.stop = context.WithCancel(context.Background())
	// Connect fails only on an empty list or an error from the host provider.
	c.client, c.events, _ = zk.Connect(options.Servers, options.Timeout,
		zk.WithHostProvider(quiet{}), zk.WithLogger(quiet{}), zk.WithLogInfo(false), zk.WithMaxConnBufferSize(maxRequest),
		zk.WithDialer(func(string, string, time.Duration) (net.Conn, error) {
			<-c.started
			return &socket{conn: c}, nil
		}),
		zk.WithEventCallback(func(event zk.Event) {
			if event.Type != zk.EventSession {
				hooks.Notified(event)
			}
		}))
	return c
}

// Reported returns the present connection, or 0 if there is none. Every change up to zxid that the watches set on it
// were to report has been passed to Hooks.Notified.
func (c *Conn) Reported() (connection int, zxid int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.socket == nil {
		return 0, 0
	}
	return c.socket.number, c.lastZxid
}

// Run keeps the session alive. It returns after Stop or the session's end, with no goroutine left.
func (c *Conn) Run() {
	close(c.started)
	var heart sync.WaitGroup
	heart.Go(c.beat)
	// Closing the client any earlier races with the replies that it is decoding, and can take a second.
	<-c.parked
	c.client.Close()
	for range c.events {
		continue
	}
	heart.Wait()
}

// HasContainers is true until a server says that it does not know a call. A hang-up alone shows nothing.
func (c *Conn) HasContainers() bool { return !c.noContainers.Load() }

// announce shows in the status whether there is a connection.
func (c *Conn) announce() {
	c.life.Update(func(status *backend.Status) {
		c.mu.Lock() // read afresh, since announcements can overtake each other
		defer c.mu.Unlock()
		status.State, status.Err, status.Timeout, status.Root = backend.Live, c.outage, c.timeout, c.options.Root
		if c.outage != nil {
			status.State = backend.Interrupted
		}
	})
}

// Leave runs tidy, asks the server to close the session, and stops. It gives up when ctx ends or no server can be
// reached, and reports whether the session is known to be gone. The status must be final already.
func (c *Conn) Leave(ctx context.Context, tidy func()) bool {
	defer context.AfterFunc(ctx, c.Stop)()
	c.mu.Lock()
	hopeless := c.down || c.timeout == 0
	c.mu.Unlock()
	if hopeless {
		c.Stop()
	}
	tidy()
	goodbye := rawCall(opClose, nil) // the client's own Close would not say whether it worked
	goodbye.urgent = true
	c.Do(goodbye)
	c.Stop()
	c.mu.Lock()
	defer c.mu.Unlock()
	return goodbye.Err == nil || c.expired
}

// Stop drops the connection for good, and fails every call. The status must be final already.
func (c *Conn) Stop() {
	c.stop()
	c.mu.Lock()
	socket := c.socket
	c.refuseCalls()
	c.mu.Unlock()
	if socket != nil {
		socket.drop(net.ErrClosed)
	}
}

func (c *Conn) finish(state backend.State, cause error) {
	c.life.End(state, cause)
	c.Stop()
}

func (c *Conn) expire() {
	c.mu.Lock()
	c.expired = true
	c.mu.Unlock()
	c.finish(backend.Ended, errors.Wrap(backend.ErrSessionEnded, "zookeeper expired it"))
}

// quiet is the client's logger and host provider. The socket chooses servers and reports faults.
type quiet struct{}

func (quiet) Printf(string, ...any) {}
func (quiet) Init([]string) error   { return nil }
func (quiet) Len() int              { return 1 }
func (quiet) Next() (string, bool)  { return "", false }
func (quiet) Connected()            {}
