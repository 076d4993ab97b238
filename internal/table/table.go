// Package table has a map whose memory follows its size. Go's maps cost 200 bytes for one entry, and never shrink.
package table

import (
	"iter"
	"maps"
)

// Map is ready to use as its zero value. It is not safe for concurrent use.
type Map[K comparable, V any] struct {
	// One entry stands apart, as most of a lock's tables never have a second.
	key    K
	value  V
	rest   map[K]V
	peak   int32
	hasOne bool
}

// Get returns a key's value, or the zero value.
func (m *Map[K, V]) Get(key K) V {
	if m.hasOne && m.key == key {
		return m.value
	}
	return m.rest[key]
}

// Put sets a key's value.
func (m *Map[K, V]) Put(key K, value V) {
	if m.Len() == 0 || m.hasOne && m.key == key {
		m.key, m.value, m.hasOne = key, value, true
		return
	}
	if m.rest == nil {
		m.rest = map[K]V{}
	}
	m.rest[key] = value
	m.peak = max(m.peak, int32(len(m.rest)))
}

// Delete removes a key, if it is there.
func (m *Map[K, V]) Delete(key K) {
	if m.hasOne && m.key == key {
		*m = Map[K, V]{rest: m.rest, peak: m.peak}
		return
	}
	delete(m.rest, key)
	if WorthShrinking(len(m.rest), int(m.peak)) {
		m.rest, m.peak = maps.Collect(maps.All(m.rest)), int32(len(m.rest))
	}
}

// Len returns the number of keys.
func (m *Map[K, V]) Len() int {
	if m.hasOne {
		return 1 + len(m.rest)
	}
	return len(m.rest)
}

// Keys yields the keys in no fixed order. The loop must not change the map.
func (m *Map[K, V]) Keys() iter.Seq[K] {
	return func(yield func(K) bool) {
		if !m.hasOne || yield(m.key) {
			maps.Keys(m.rest)(yield)
		}
	}
}

// Values is like Keys, for the values.
func (m *Map[K, V]) Values() iter.Seq[V] {
	return func(yield func(V) bool) {
		if !m.hasOne || yield(m.value) {
			maps.Values(m.rest)(yield)
		}
	}
}

// WorthShrinking says when a copy of what is in use has been paid for by the deletions before it.
func WorthShrinking(used, allocated int) bool { return allocated > 64 && used < allocated/4 }
