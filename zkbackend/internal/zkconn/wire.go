package zkconn

import (
	"encoding/binary"
	"slices"

	"github.com/go-zookeeper/zk"
)

// A frame is a length and a body. A request's body starts with xid and opcode, a reply's with xid, zxid and error code.
// The reply to a handshake starts with protocol version, timeout and session id.
const (
	lengthPrefix  = 4
	xidAt         = 4
	opcodeAt      = 8
	requestHeader = 12

	zxidAt      = 8
	codeAt      = 16
	replyHeader = 20

	timeoutAt      = 8
	sessionAt      = 12
	greetingHeader = 20

	opError      = 1<<32 - 1
	opExists     = 3
	opAuth       = 100
	opSetWatches = 101
	opClose      = 1<<32 - 11
	xidAuth      = 1<<32 - 4
)

var wire = binary.BigEndian

func appendText(b []byte, text string) []byte {
	return append(wire.AppendUint32(b, uint32(len(text))), text...)
}

func requestFrame(xid, opcode uint32, body []byte) []byte {
	header := wire.AppendUint32(nil, uint32(requestHeader-lengthPrefix+len(body)))
	return slices.Concat(wire.AppendUint32(wire.AppendUint32(header, xid), opcode), body)
}

// rawCall is a request that the client has no method for. It takes the place of a delete, whose reply is empty too.
// The delete itself is one that no server would carry out.
func rawCall(opcode uint32, body []byte) *Call {
	return &Call{opcode: opcode, body: body, Send: func(client *zk.Conn) error { return client.Delete("/", 0) }}
}

// A WatchKind says what a watch waits for.
type WatchKind uint8

// The kinds, in the order of their lists in a request.
const (
	OnData     WatchKind = iota // a change of a node's data, or its deletion
	OnCreation                  // a missing node
	OnChildren                  // a change of a node's children, or its deletion
	watchKinds
)

// WatchSize is what a path adds to SetWatches, at most.
func WatchSize(path string) int { return 32 + len(path) }

// SetWatches returns a call that sets watches for as long as its connection lasts. Each fires at once, ahead of the
// reply, if what it waits for came about after the zxid since. Other clients send this only on a new connection, but
// servers take it at any time. Unlike a read, it serves many nodes, fetches nothing, and leaves no watch that cannot fire.
func SetWatches(kind WatchKind, since int64, paths []string) *Call {
	body, size := wire.AppendUint64(nil, uint64(since)), 0
	body = append(body, make([]byte, lengthPrefix*kind)...)
	body = wire.AppendUint32(body, uint32(len(paths)))
	for _, path := range paths {
		body, size = appendText(body, path), size+WatchSize(path)
	}
	call := rawCall(opSetWatches, append(body, make([]byte, lengthPrefix*(watchKinds-1-kind))...))
	call.Size = size
	return call
}
