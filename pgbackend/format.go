package pgbackend

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

var errMalformed = errors.New("the server's reply is malformed")

// The letters that start an answer about a ticket, or a notification. schema.sql describes their forms.
const (
	letterGone    = 'g'
	letterRemoved = 'r'
	letterOverdue = 'o'
	letterLong    = 'l'
	letterMarked  = 'm'
	letterQueue   = 'q'
)

const (
	numberSize = 8
	refSize    = numberSize + len(uuid.UUID{})
	entrySize  = refSize + 2
	headerSize = numberSize + 1
)

// A ref names a ticket. With only a lock, it names that lock's queue.
type ref struct {
	lock   string
	number int64
	id     uuid.UUID
}

// key has the schema, so that a guard needs nothing else.
func (r ref) key(schema string) string {
	return schema + "/" + url.PathEscape(r.lock) + "/" + strconv.FormatInt(r.number, 10) + "/" + r.id.String()
}

func parseKey(key string) (schema string, r ref, err error) {
	if parts := strings.Split(key, "/"); len(parts) == 4 && schemaName.MatchString(parts[0]) {
		var badLock, badNumber, badID error
		r.lock, badLock = url.PathUnescape(parts[1])
		r.number, badNumber = strconv.ParseInt(parts[2], 10, 64)
		r.id, badID = uuid.Parse(parts[3])
		if cmp.Or(badLock, badNumber, badID) == nil && r.number > 0 {
			return parts[0], r, nil
		}
	}
	return "", ref{}, errors.Errorf("%.200q is not the key of a ticket in PostgreSQL", key)
}

func encodeMode(mode backend.Mode) int16 {
	if mode.Shared {
		return 1
	}
	return int16(mode.Permits)
}

func decodeMode(code int16) backend.Mode {
	if code == 1 {
		return backend.Mode{Shared: true}
	}
	return backend.Mode{Permits: int(code)}
}

type entry struct {
	ref
	mode int16
}

// toldOf reports whether the server tells a ticket's owner when the ticket directly ahead goes.
func (e entry) toldOf(ahead entry) bool { return e.mode == 0 || e.mode != ahead.mode }

type listing struct {
	position int64
	overdue  bool
	entries  []entry
}

func decodeNumber(data []byte) int64 { return int64(binary.BigEndian.Uint64(data)) }

func decodeRef(lock string, data []byte) ref {
	return ref{lock, decodeNumber(data), uuid.UUID(data[numberSize:refSize])}
}

func decodeListing(lock string, data []byte) (l listing, err error) {
	if len(data) < headerSize || (len(data)-headerSize)%entrySize != 0 {
		return l, errors.WithStack(errMalformed)
	}
	l.position, l.overdue = decodeNumber(data), data[numberSize] != 0
	for e := range slices.Chunk(data[headerSize:], entrySize) {
		l.entries = append(l.entries, entry{decodeRef(lock, e), int16(binary.BigEndian.Uint16(e[refSize:]))})
	}
	slices.SortFunc(l.entries, func(a, b entry) int { return cmp.Compare(a.number, b.number) })
	return l, nil
}

// cutName takes a name, which follows its length, from the front of data.
func cutName(data []byte) (name string, rest []byte, err error) {
	if len(data) < 2 || len(data) < 2+int(binary.BigEndian.Uint16(data)) {
		return "", nil, errors.WithStack(errMalformed)
	}
	end := 2 + int(binary.BigEndian.Uint16(data))
	return string(data[2:end]), data[end:], nil
}

type notification struct {
	letter byte
	ticket ref
	// queue is as it stood after the event, or has position 0.
	queue listing
}

func decodeNotification(payload string) (n notification, err error) {
	data, err := base64.StdEncoding.DecodeString(payload)
	if err != nil || len(data) < 1+refSize {
		return n, errors.WithStack(errMalformed)
	}
	lock, rest, err := cutName(data[1+refSize:])
	if err == nil && len(rest) > 0 {
		n.queue, err = decodeListing(lock, rest)
	}
	n.letter, n.ticket = data[0], decodeRef(lock, data[1:])
	return n, err
}

func (s *store) queue(l listing) backend.Queue {
	queue := backend.Queue{Position: s.position(l), Verified: !l.overdue, Tickets: make([]backend.Ticket, len(l.entries))}
	for i, e := range l.entries {
		queue.Tickets[i] = backend.Ticket{Key: e.key(s.schema), ID: e.id, Mode: decodeMode(e.mode)}
	}
	return queue
}

func (s *store) position(l listing) int64 {
	if l.position == 0 {
		return 0
	}
	return l.position + s.PositionOffset()
}
