package zkconn

import (
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

// Kind says how a Call is sent and judged.
type Kind uint8

const (
	// Read changes nothing.
	Read Kind = iota
	// Write may have taken effect though its reply is lost.
	Write
	// Transaction is a Write whose success moves the Deadline.
	Transaction
)

// The server's error codes that go-zookeeper has no variable for.
const (
	codeUnimplemented = -6
	codeBadArguments  = -8
	codeLastSystem    = -99
	codeAuthFailed    = -115
	codeLocalSession  = -120
	codeAuthRequired  = -124
	codeQuotaExceeded = -125
	codeThrottled     = -127
)

var (
	// ErrUnimplemented is the error of a call that the server does not know.
	ErrUnimplemented = errors.New("the server does not implement the call")
	// ErrThrottled is the one ErrUnavailable that no new connection follows.
	ErrThrottled = errors.WithMessage(backend.ErrUnavailable, "zookeeper is throttling requests")

	errNotSent = errors.New("not sent")
)

// A Call is one request and its outcome.
type Call struct {
	Kind Kind
	// Send makes exactly one call on the client.
	Send func(*zk.Conn) error
	// Size is at least that of the request, unless that is tiny. Reply is roughly that of the reply.
	Size, Reply int

	// Err is the server's verdict, or one of package backend's errors.
	Err error
	// Zxid is the last transaction that the server had applied when it answered: for a write, the write itself.
	Zxid int64
	// Settled says that, before the call was sent, its server had caught up with all that the session had
	// sent or been told on earlier connections.
	Settled bool

	opcode    uint32 // with body, replaces the client's request
	body      []byte
	urgent    bool // goes ahead of other calls, whatever the window
	turn      sync.WaitGroup
	refusal   error
	socket    *socket // nil if never sent
	sent      time.Time
	xid       uint32
	answered  bool
	code      int32
	committed bool // of a Multi: its first result is no error
	inFlight  int  // bytes, once this call was sent
}

// weight is how much of the link a call takes. Requests and replies do not wait for each other.
func (call *Call) weight() int { return max(call.Size, call.Reply) }

// Connection numbers the connection that carried the call, from 1. It is 0 if the call was not sent.
func (call *Call) Connection() int {
	if call.socket == nil {
		return 0
	}
	return call.socket.number
}

// Do sends calls in order, without waiting for replies in between, and returns when each has an outcome.
//
// The client has only blocking calls, and no order among them. So each gets a goroutine, and is let into
// the client once the socket has seen the one before it.
func (c *Conn) Do(calls ...*Call) {
	if len(calls) == 0 {
		return
	}
	c.mu.Lock()
	for _, call := range calls {
		if call.refusal = c.sizeLimit.check(call); call.refusal != nil {
			continue
		}
		call.turn.Add(1)
		if call.urgent {
			c.waiting = slices.Insert(c.waiting, 0, call)
		} else {
			c.waiting = append(c.waiting, call)
		}
	}
	if c.down {
		c.refuseCalls()
	}
	c.admitNext()
	c.mu.Unlock()

	var rest sync.WaitGroup
	for _, call := range calls[1:] {
		rest.Go(func() { c.run(call) })
	}
	c.run(calls[0])
	rest.Wait()
}

// admitNext needs c.mu.
func (c *Conn) admitNext() {
	if c.head == nil && c.socket != nil && len(c.waiting) > 0 && (c.waiting[0].urgent || c.socket.inFlight < int(c.window)) {
		c.head, c.waiting[0] = c.waiting[0], nil
		c.waiting = c.waiting[1:]
		c.head.turn.Done()
	}
}

// refuseCalls fails the calls that wait, and all others until the next connection. It needs c.mu.
func (c *Conn) refuseCalls() {
	c.down = true
	for _, call := range c.waiting {
		call.refusal = errNotSent
		call.turn.Done()
	}
	c.waiting = nil
}

func (c *Conn) run(call *Call) {
	call.turn.Wait()
	if call.refusal != nil {
		call.Err = c.judge(call, call.refusal)
		return
	}
	err := call.Send(c.client)

	c.mu.Lock()
	unwritten, socket := c.head == call, c.socket
	if unwritten {
		c.head = nil
		c.admitNext()
	}
	c.mu.Unlock()
	if unwritten && socket != nil {
		socket.send(nil, true) // earlier frames may have been held back for this one
	}

	call.Err = c.judge(call, err)
	if call.Err == nil && call.Kind == Transaction {
		c.acknowledged(call)
	}
}

// judge turns the client's error into a Call's.
func (c *Conn) judge(call *Call, err error) error {
	switch {
	case err == nil, errors.Is(err, zk.ErrInvalidPath), errors.Is(err, backend.ErrLimit):
		return err
	case !call.answered, errors.Is(err, zk.ErrConnectionClosed):
	case errors.Is(err, zk.ErrSessionExpired):
		c.expire()
	case errors.Is(err, zk.ErrAuthFailed), call.code == codeAuthRequired:
		c.finish(backend.Refused, errors.WithMessage(errAuthRequired, "zookeeper"))
	case errors.Is(err, zk.ErrAPIError) && call.committed: // the client cannot decode the result for a container
		return nil
	case hasCode(err, codeLocalSession):
		return errors.New("zookeeper allows no ephemeral node in a local session: set its localSessionsUpgradingEnabled")
	case call.code == codeUnimplemented:
		return ErrUnimplemented
	case call.code == codeThrottled:
		return ErrThrottled
	case hasCode(err, codeQuotaExceeded):
		return errors.Wrap(backend.ErrLimit, "zookeeper's quota is used up")
	case errors.Is(err, zk.ErrSessionMoved), errors.Is(err, zk.ErrShortBuffer),
		call.code < 0 && call.code >= codeLastSystem && call.code != codeBadArguments:
		// Such a reply is no verdict. Only a new connection settles the call.
		call.socket.drop(err)
	default:
		return err
	}
	return c.lost(call)
}

// hasCode goes by the text, since in a Multi that is all that we get.
func hasCode(err error, code int) bool { return err.Error() == "unknown error: "+strconv.Itoa(code) }

// lost returns the error of a call that has no verdict.
func (c *Conn) lost(call *Call) error {
	if err := c.life.Err(); err != nil {
		return err
	}
	outcome := backend.ErrUnavailable
	if call.Kind >= Write && call.socket != nil {
		outcome = backend.ErrUnknown
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.outage == nil {
		return errors.Wrap(outcome, "the connection to zookeeper was lost")
	}
	return errors.Wrap(outcome, c.outage.Error())
}
