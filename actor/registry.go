package actor

import (
	"cmp"
	"slices"
	"sync"

	"github.com/actorlock/actorlock/internal/table"
)

// registry maps each lock in use to its actor.
type registry struct {
	mu    sync.Mutex
	locks table.Map[string, *lockActor]
	born  uint64
}

// expect returns a lock's actor, made if need be, and promises it one request.
func (r *registry) expect(e *Engine, name string) *lockActor {
	r.mu.Lock()
	defer r.mu.Unlock()
	a := r.locks.Get(name)
	if a == nil {
		r.born++
		a = newLockActor(e, name, r.born)
		r.locks.Put(name, a)
	}
	a.expected.Add(1)
	return a
}

// retire takes an idle actor out of the registry, unless it has yet to receive a request that it was promised.
func (r *registry) retire(a *lockActor) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a.expected.Load() > 0 {
		return false
	}
	r.locks.Delete(a.name)
	return true
}

func (r *registry) has(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.locks.Get(name) != nil
}

// all returns the actors, oldest first, so that a run does not depend on a map's order.
func (r *registry) all() []*lockActor {
	r.mu.Lock()
	all := slices.Collect(r.locks.Values())
	r.mu.Unlock()
	slices.SortFunc(all, func(a, b *lockActor) int { return cmp.Compare(a.born, b.born) })
	return all
}
