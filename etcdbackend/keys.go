package etcdbackend

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"github.com/pkg/errors"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/actorlock/actorlock/backend"
)

// layout is the stored format, version 1:
//
//	<root>/<lock>/v1.<mode>.<lease>.<slot>    a ticket; its value is "<id> <payload>", or "<id>" for a long payload
//	<root>/<lock>/~v1.<mode>.<lease>.<slot>   the long payload, out of the range that a listing reads
//	<root>/<lock>/<lease>                     a ticket of concurrency.Mutex
//	<root>/%guard.<lease>                     a session's guard
//
// A ticket is marked once its key has been written again, so that its version is over 1.
//
// A lock's slashes are escaped, so that listing "a" never scans the tickets of "a/b".
//
// A session uses its keys again and again, because a listing walks over every key that was deleted since the
// last compaction. So it takes a key and its create revision to name a ticket: Ticket.Key is "<key>@<revision>".
type layout struct {
	root string // ends in a slash
}

const (
	formatVersion = "v1"
	payloadMark   = "~"
	maxInline     = 512 // bytes of payload in a ticket's own value
)

var (
	escaper   = strings.NewReplacer("%", "%25", "/", "%2F")
	unescaper = strings.NewReplacer("%25", "%", "%2F", "/")
)

// Holds is the condition that a ticket, as Lease.Ticket returns it, still exists. It guards a transaction
// on the cluster that keeps the lock:
//
//	client.Txn(ctx).If(etcdbackend.Holds(lease.Ticket())).Then(clientv3.OpPut(key, value)).Commit()
func Holds(ticket string) clientv3.Cmp {
	key, created := splitTicket(ticket)
	return clientv3.Compare(clientv3.CreateRevision(key), "=", created)
}

func ticketKey(key string, created int64) string { return key + "@" + strconv.FormatInt(created, 10) }

// splitTicket takes a Ticket.Key apart. For any other text, it returns a revision that no key has.
func splitTicket(ticket string) (key string, created int64) {
	if at := strings.LastIndexByte(ticket, '@'); at > 0 {
		if created, err := strconv.ParseInt(ticket[at+1:], 10, 64); err == nil && created > 0 {
			return ticket[:at], created
		}
	}
	return ticket + "@", -1
}

// namesPrefix is the prefix of the keys of all locks whose names start with prefix.
func (l layout) namesPrefix(prefix string) string { return l.root + escaper.Replace(prefix) }

func (l layout) queuePrefix(lock string) string { return l.namesPrefix(lock) + "/" }

// mutexPrefix is where a concurrency.Mutex with a lock's name has its keys.
func (l layout) mutexPrefix(lock string) string { return l.root + lock + "/" }

// blindMutex fails if one of these keys is that of a Mutex with the lock's name, in another queue.
func (l layout) blindMutex(lock string, kvs []*mvccpb.KeyValue) error {
	prefix := l.mutexPrefix(lock)
	for _, kv := range kvs {
		name := kv.Key[len(prefix):]
		inQueue := !bytes.HasPrefix(name, []byte{'/'}) && !strings.ContainsAny(lock, "/%")
		if !inQueue && kv.Lease != 0 && string(bytes.TrimLeft(name, "/")) == leaseName(kv.Lease) {
			return errors.Errorf("%q is the key of a concurrency.Mutex that cannot see our tickets: to share its lock, make Root and a name "+
				"with no / or %% spell its prefix, with no slash at the end; or take both locks, and set Config.IgnoreMutexes (%s=true in a URL)",
				kv.Key, ignoreMutexesParam)
		}
	}
	return nil
}

func (l layout) guardKey(lease int64) string { return l.root + "%guard." + leaseName(lease) }

func leaseName(lease int64) string { return strconv.FormatInt(lease, 16) }

// namePrefix is a ticket's name without its slot.
func namePrefix(mode backend.Mode, lease int64) string {
	return modePrefix(mode) + leaseName(lease) + "."
}

func modePrefix(mode backend.Mode) string { return formatVersion + "." + mode.String() + "." }

// splitKey parts a key into its queue's prefix and its name.
func splitKey(key string) (prefix, name string) {
	slash := strings.LastIndexByte(key, '/')
	return key[:slash+1], key[slash+1:]
}

func payloadKey(key string) string {
	prefix, name := splitKey(key)
	return prefix + payloadMark + name
}

// ticketValue returns the value of a ticket's key, and whether the payload is in it.
func ticketValue(t backend.NewTicket) (value []byte, inline bool) {
	value = []byte(t.ID.String())
	if len(t.Payload) > maxInline {
		return value, false
	}
	return append(append(value, ' '), t.Payload...), true
}

// A storedTicket is a ticket as it is read back.
type storedTicket struct {
	backend.Ticket
	lock    string
	payload []byte
	inline  bool
	marked  bool
}

// ticket reads a stored key. ok is false for a stray.
func (l layout) ticket(kv *mvccpb.KeyValue) (t storedTicket, ok bool) {
	key := string(kv.Key)
	prefix, name := splitKey(key)
	t.lock = unescaper.Replace(strings.TrimSuffix(strings.TrimPrefix(prefix, l.root), "/"))
	mode := parseMode(name)
	// A put from outside may take a ticket off its lease. Its holder may still be at work, so it must keep its place.
	overwritten := kv.Version > 1 && strings.HasPrefix(name, modePrefix(mode))
	if kv.Lease == 0 && !overwritten || t.lock == "" || l.queuePrefix(t.lock) != prefix {
		return storedTicket{}, false
	}
	t.marked = kv.Version > 1
	t.Key = ticketKey(key, kv.CreateRevision)
	if strings.HasPrefix(name, namePrefix(mode, kv.Lease)) {
		var id []byte
		id, t.payload, t.inline = bytes.Cut(kv.Value, []byte{' '})
		t.ID, _ = uuid.ParseBytes(id) // with a spoilt value it is still a place in the queue
		t.Mode = mode
		return t, true
	}
	// Another client's ticket counts as exclusive, which is always safe.
	t.payload, t.inline = kv.Value, true
	return t, name == leaseName(kv.Lease) || isVersioned(name)
}

// parseMode returns the only mode that a name can have, if it is a ticket's.
func parseMode(name string) backend.Mode {
	text, _, _ := strings.Cut(strings.TrimPrefix(name, formatVersion+"."), ".")
	if count, found := strings.CutPrefix(text, "permits="); found {
		permits, _ := strconv.Atoi(count)
		return backend.Mode{Permits: max(permits, 0)}
	}
	return backend.Mode{Shared: text == "shared"}
}

// isVersioned reports whether a name starts like "v2.", as the tickets of any version of the format do.
func isVersioned(name string) bool {
	version, _, found := strings.Cut(name, ".")
	return found && len(version) > 1 && strings.TrimRight(version, "0123456789") == "v"
}

// tickets returns the tickets among one lock's keys, oldest first.
func (l layout) tickets(kvs []*mvccpb.KeyValue) []backend.Ticket {
	// The keys of one transaction share a revision, and stay in the server's order.
	slices.SortStableFunc(kvs, func(a, b *mvccpb.KeyValue) int { return cmp.Compare(a.CreateRevision, b.CreateRevision) })
	tickets := make([]backend.Ticket, 0, len(kvs))
	for _, kv := range kvs {
		if t, ok := l.ticket(kv); ok {
			tickets = append(tickets, t.Ticket)
		}
	}
	return tickets
}
