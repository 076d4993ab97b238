package etcdbackend

import (
	"bytes"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/internal/table"
)

// A slot has the create revision of its ticket, so that older news cannot free it, or one of these.
// While a ticket is being withdrawn, its revision is negated.
const (
	slotFree     = 0
	slotInDoubt  = -1
	slotCreating = math.MaxInt64
)

// slots remembers which of its keys a session has in use, so that a create can take the lowest free one.
// Safety does not rest on it: a create checks that its key is free, and a wrong guess costs one more try.
type slots struct {
	infix string // comes before the slot in the session's keys, and in no others

	mu      sync.Mutex
	byQueue table.Map[string, []int64] // by the queue's prefix; the last slot is never free
	count   int
}

func predates(slot, revision int64) bool { return slot != slotFree && max(slot, -slot) <= revision }

// take returns the lowest free slot of a queue, and whether the session has no other there.
func (s *slots) take(prefix string, quota backendkit.Quota) (slot int, only bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	queue := s.byQueue.Get(prefix)
	if err := quota.Admit(s.count, 1, len(queue) > 0); err != nil {
		return 0, false, err
	}
	if slot = slices.Index(queue, slotFree); slot < 0 {
		slot, queue = len(queue), append(queue, slotFree)
	}
	queue[slot] = slotCreating
	s.byQueue.Put(prefix, queue)
	s.count++
	return slot, len(queue) == 1, nil
}

func (s *slots) inUse() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.count
}

// get returns slotFree for a key of another session.
func (s *slots) get(key string) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if prefix, slot, ok := s.find(key); ok {
		return s.byQueue.Get(prefix)[slot]
	}
	return slotFree
}

// filled ends a create that did, or may have, put a ticket in its slot.
func (s *slots) filled(key string, created int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if prefix, slot, ok := s.find(key); ok {
		s.byQueue.Get(prefix)[slot] = created
	}
}

// free notes that a key has no ticket from this revision or before.
func (s *slots) free(key string, revision int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if prefix, slot, ok := s.find(key); ok && predates(s.byQueue.Get(prefix)[slot], revision) {
		s.remove(prefix, slot)
	}
}

// keepOnly frees the slots that a listing does not show, such as those of tickets deleted from outside.
// It reports whether the session has any left in that queue.
func (s *slots) keepOnly(prefix string, listed []*mvccpb.KeyValue, revision int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	unlisted, infix := slices.Clone(s.byQueue.Get(prefix)), []byte(s.infix)
	for _, kv := range listed {
		if !bytes.Contains(kv.Key, infix) {
			continue
		}
		if queue, slot, ok := s.find(string(kv.Key)); ok && queue == prefix {
			unlisted[slot] = slotFree
		}
	}
	for slot, created := range unlisted {
		if predates(created, revision) {
			s.remove(prefix, slot)
		}
	}
	return s.byQueue.Get(prefix) != nil
}

// find returns the slot of a key, if that is one of the session's and in use. It needs mu.
func (s *slots) find(key string) (prefix string, slot int, ok bool) {
	prefix, name := splitKey(key)
	_, number, _ := strings.Cut(name, s.infix)
	if number == "" {
		return "", 0, false
	}
	slot, err := strconv.Atoi(number)
	queue := s.byQueue.Get(prefix)
	return prefix, slot, err == nil && slot >= 0 && slot < len(queue) && queue[slot] != slotFree
}

// remove needs mu.
func (s *slots) remove(prefix string, slot int) {
	queue := s.byQueue.Get(prefix)
	queue[slot] = slotFree
	s.count--
	for len(queue) > 0 && queue[len(queue)-1] == slotFree {
		queue = queue[:len(queue)-1]
	}
	if s.byQueue.Put(prefix, queue); len(queue) == 0 {
		s.byQueue.Delete(prefix)
	}
}
