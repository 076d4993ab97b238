package backendkit

import (
	"slices"
	"sync"

	"github.com/actorlock/actorlock/internal/table"
)

// Watches is a session's table of waiting watches. It sees to it that each reports at most once, and that all
// report when the session ends. K is what the store's events name, and D is whatever else a backend keeps of a watch.
type Watches[K comparable, D any] struct {
	life    *Life
	removed func(*Watch[K, D])

	mu    sync.Mutex
	byKey table.Map[K, []*Watch[K, D]]
}

// A Watch is one entry of [Watches].
type Watch[K comparable, D any] struct {
	Key    K
	Detail D
	table  *Watches[K, D]
	done   func(error)
}

// NewWatches returns an empty table. removed may be nil. It is called, with no mutex held, when a watch leaves
// the table for any reason, so that the backend can tell the store.
func NewWatches[K comparable, D any](life *Life, removed func(*Watch[K, D])) *Watches[K, D] {
	t := &Watches[K, D]{life: life, removed: removed}
	life.follow(func() {
		if err := life.Err(); err != nil {
			for _, w := range t.All() {
				w.Finish(err)
			}
		}
	})
	return t
}

// Add enters a watch. If the session is over, it reports that at once, and the watch is not Waiting.
func (t *Watches[K, D]) Add(key K, detail D, done func(error)) *Watch[K, D] {
	w := &Watch[K, D]{Key: key, Detail: detail, table: t, done: done}
	t.mu.Lock()
	err := t.life.Err()
	if err == nil {
		t.byKey.Put(key, append(t.byKey.Get(key), w))
	}
	t.mu.Unlock()
	if err != nil {
		done(err)
	}
	return w
}

// On returns the watches that wait on a key, oldest first.
func (t *Watches[K, D]) On(key K) []*Watch[K, D] {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.byKey.Get(key))
}

// All returns every waiting watch, in no fixed order. A backend sets them again on each new connection.
func (t *Watches[K, D]) All() []*Watch[K, D] {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Concat(slices.Collect(t.byKey.Values())...)
}

// Waiting reports whether the watch has neither reported nor been cancelled.
func (w *Watch[K, D]) Waiting() bool {
	w.table.mu.Lock()
	defer w.table.mu.Unlock()
	return slices.Contains(w.table.byKey.Get(w.Key), w)
}

// Finish removes the watch and reports err, if it is Waiting.
func (w *Watch[K, D]) Finish(err error) {
	if w.remove() {
		defer w.table.life.work.Done()
		w.done(err)
	}
}

// Cancel removes the watch without a report.
func (w *Watch[K, D]) Cancel() {
	if w.remove() {
		w.table.life.work.Done()
	}
}

// remove reports whether the watch was waiting. If so Close waits for the caller, who must call work.Done.
func (w *Watch[K, D]) remove() bool {
	t := w.table
	t.mu.Lock()
	watches := t.byKey.Get(w.Key)
	i := slices.Index(watches, w)
	switch {
	case i < 0:
		t.mu.Unlock()
		return false
	case len(watches) > 1:
		t.byKey.Put(w.Key, slices.Delete(watches, i, i+1))
	default:
		t.byKey.Delete(w.Key)
	}
	t.life.work.Add(1)
	t.mu.Unlock()
	if t.removed != nil {
		t.removed(w)
	}
	return true
}
