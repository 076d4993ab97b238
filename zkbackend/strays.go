package zkbackend

import (
	"math"
	"slices"
	"sync"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/zkbackend/internal/zkconn"
)

// dropStrays keeps an entry that has vanished since the listing. Leaving it out would show a queue that is
// newer than its Position, and two holders in turn could get the same token.
func (s *session) dropStrays(list *listing) error {
	var calls []*zkconn.Call
	strays := make([]bool, len(list.entries))
	for i, e := range list.entries {
		if (list.rigor == backend.Inspection || s.suspect(e)) && !s.ledger.owns(list.dir, e.ticketName) {
			calls = append(calls, &zkconn.Call{Send: func(client *zk.Conn) error {
				exists, stat, err := client.Exists(e.key)
				strays[i] = err == nil && exists && !ephemeral(stat) && stat.Czxid <= list.stat.Pzxid
				return err
			}})
		}
	}
	for some := range slices.Chunk(calls, maxReads) {
		s.conn.Do(some...)
		for _, call := range some {
			if call.Err != nil && !errors.Is(call.Err, zk.ErrNoAuth) {
				return describe(call.Err, "list", list.dir)
			}
		}
	}
	tickets := list.entries[:0]
	for i, e := range list.entries {
		if strays[i] {
			s.strays.add(e.key)
		} else {
			tickets = append(tickets, e)
		}
	}
	list.entries = tickets
	return nil
}

// ephemeral tells a ticket from a container, to which servers before 3.6 give an owner too.
func ephemeral(stat *zk.Stat) bool {
	return stat.EphemeralOwner != 0 && stat.EphemeralOwner != math.MinInt64
}

// strayTable remembers nodes that were named like tickets and were not ephemeral. A listing looks at them
// again, since a ticket may have taken the name since.
type strayTable struct {
	mu   sync.RWMutex
	keys map[string]bool
}

const maxStrays = 10_000

func (t *strayTable) add(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.keys == nil || len(t.keys) >= maxStrays && !t.keys[key] {
		t.keys = map[string]bool{}
	}
	t.keys[key] = true
}

func (t *strayTable) has(key string) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.keys[key]
}
