package pgbackend

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/pkg/errors"
)

var (
	errStandby = errors.New("the server is a standby, and locks need the primary")
	errHungUp  = errors.New("the connection was closed")
)

// A conn carries several statements at once, and notifications between their replies. pgx's own connection does one of
// these at a time. Replies and notifications are handled in the server's order, which spares the session many races.
type conn struct {
	socket net.Conn
	pid    uint32 // as the handshake gave it
	// notified runs on the reader.
	notified atomic.Pointer[func(channel, payload string)]
	// finished is closed when the reader has answered every statement, and gone.
	finished chan struct{}

	writing sync.Mutex
	encoder *pgtype.Map

	mu      sync.Mutex
	waiting []*exchange
	err     error // why it is closed
}

// A statement returns at most one row.
type statement struct {
	sql     string
	args    []any
	results []any
	// replied, if it is set, runs on the reader once results are filled. If such a statement fails the connection is
	// closed, since later replies could show an effect that was never confirmed.
	replied func() error
}

type exchange struct {
	statement
	err  error
	done chan struct{}
}

// dial connects to a primary. pulse is told of all that the server says.
func dial(ctx context.Context, config *pgconn.Config, pulse *pulse) (*conn, error) {
	config.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend { return pgproto3.NewFrontend(pulse.reader(r), w) }
	config.ValidateConnect = func(_ context.Context, c *pgconn.PgConn) error {
		if c.ParameterStatus("in_hot_standby") == "on" {
			return errStandby
		}
		return nil
	}
	connected, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, lastAttempt(err)
	}
	raw, err := connected.Hijack()
	if err != nil {
		return nil, errors.WithStack(err)
	}
	c := &conn{socket: raw.Conn, pid: raw.PID, finished: make(chan struct{}), encoder: pgtype.NewMap()}
	go c.read(raw.Frontend)
	return c, nil
}

// lastAttempt picks one line from an error that lists every address and way of connecting.
func lastAttempt(err error) error {
	var joined interface{ Unwrap() []error }
	if errors.As(err, &joined) {
		all := joined.Unwrap()
		err = all[len(all)-1]
	}
	return errors.WithStack(err)
}

// query runs a statement, and waits for its reply.
func (c *conn) query(sql string, args []any, results ...any) error {
	_, err := c.run(func() (statement, error) { return statement{sql: sql, args: args, results: results}, nil })
	return err
}

// run is query for a statement that is composed at its turn to be written. Once it is composed, it counts as sent.
func (c *conn) run(compose func() (statement, error)) (sent bool, _ error) {
	e, err := c.write(compose)
	if err != nil {
		return false, err
	}
	<-e.done
	return true, e.err
}

func (c *conn) write(compose func() (statement, error)) (*exchange, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if err := c.cause(); err != nil {
		return nil, err
	}
	s, err := compose()
	if err != nil {
		return nil, err
	}
	e := &exchange{statement: s, done: make(chan struct{})}
	message, err := c.encode(s)
	c.mu.Lock()
	if err = cmp.Or(err, c.err); err == nil {
		c.waiting = append(c.waiting, e)
	}
	c.mu.Unlock()
	if err != nil {
		e.err = err
		close(e.done)
	} else if _, err := c.socket.Write(message); err != nil {
		c.hangUp(errors.WithStack(err))
	}
	return e, nil
}

func (c *conn) encode(s statement) (message []byte, err error) {
	binary := []int16{pgtype.BinaryFormatCode}
	parse, bind := &pgproto3.Parse{Query: s.sql}, &pgproto3.Bind{ParameterFormatCodes: binary, ResultFormatCodes: binary}
	for _, arg := range s.args {
		oid := oidOf(c.encoder, arg)
		value, err := c.encoder.Encode(oid, pgtype.BinaryFormatCode, arg, []byte{})
		if err != nil {
			return nil, errors.WithStack(err)
		}
		parse.ParameterOIDs, bind.Parameters = append(parse.ParameterOIDs, oid), append(bind.Parameters, value)
	}
	for _, part := range []pgproto3.FrontendMessage{parse, bind, &pgproto3.Execute{}, &pgproto3.Sync{}} {
		if message, err = part.Encode(message); err != nil {
			return nil, errors.WithStack(err)
		}
	}
	return message, nil
}

func oidOf(types *pgtype.Map, value any) uint32 {
	if t, ok := types.TypeForValue(value); ok {
		return t.OID
	}
	return 0
}

func (c *conn) read(from *pgproto3.Frontend) {
	defer close(c.finished)
	decoder := pgtype.NewMap()
	var failure error // of the statement that is being answered, or else of the connection
	for {
		message, err := from.Receive()
		if err = cmp.Or(c.cause(), err); err != nil { // what was buffered before a hang-up is dropped
			c.hangUp(cmp.Or(failure, errors.WithStack(err)))
			for e := c.oldest(true); e != nil; e = c.oldest(true) {
				e.err = c.cause()
				close(e.done)
			}
			return
		}
		switch m := message.(type) {
		case *pgproto3.NotificationResponse:
			if notified := c.notified.Load(); notified != nil {
				(*notified)(m.Channel, m.Payload)
			}
		case *pgproto3.ErrorResponse:
			failure = errors.WithStack(pgconn.ErrorResponseToPgError(m))
		case *pgproto3.NoticeResponse:
			if m.Routine == "SyncRepWaitForLSN" { // a commit that no standby has confirmed goes on to report success
				failure = errors.New(m.Message)
			}
		case *pgproto3.DataRow:
			if e := c.oldest(false); e != nil && failure == nil {
				failure = e.receive(decoder, m.Values)
			}
		case *pgproto3.ReadyForQuery:
			if e := c.oldest(true); e != nil {
				if failure != nil && e.replied != nil {
					c.hangUp(failure)
				}
				e.err, failure = failure, nil
				close(e.done)
			}
		}
	}
}

func (s statement) receive(types *pgtype.Map, row [][]byte) error {
	if len(row) < len(s.results) {
		return errors.WithStack(errMalformed)
	}
	for i, result := range s.results {
		if row[i] == nil {
			continue
		}
		if err := types.Scan(oidOf(types, result), pgtype.BinaryFormatCode, row[i], result); err != nil {
			return errors.WithStack(err)
		}
	}
	if s.replied != nil {
		return s.replied()
	}
	return nil
}

func (c *conn) oldest(remove bool) (e *exchange) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.waiting) == 0 {
		return nil
	}
	if e = c.waiting[0]; remove {
		c.waiting[0], c.waiting = nil, c.waiting[1:]
	}
	return e
}

// cause returns why the connection is closed, or nil.
func (c *conn) cause() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// hangUp closes the connection, and does not wait.
func (c *conn) hangUp(cause error) {
	c.mu.Lock()
	c.err = cmp.Or(c.err, cause)
	c.mu.Unlock()
	socket := c.socket
	if secured, ok := socket.(*tls.Conn); ok {
		socket = secured.NetConn() // its own Close may wait to write
	}
	_ = socket.Close()
}

// close says goodbye, which keeps a line out of the server's log, and waits for the reader.
func (c *conn) close() {
	if c.oldest(false) == nil { // so the write has room
		goodbye, _ := (&pgproto3.Terminate{}).Encode(nil)
		_, _ = c.socket.Write(goodbye)
	}
	c.hangUp(errHungUp)
	<-c.finished
}

// during closes the connection if ctx ends before the returned function is called.
func (c *conn) during(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { c.hangUp(context.Cause(ctx)) })
}
