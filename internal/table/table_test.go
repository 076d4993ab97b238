package table

import (
	"maps"
	"math"
	"slices"
	"testing"
)

func TestShrinkingKeepsWhatIsLeft(t *testing.T) {
	var m Map[int, int]
	for i := range 10_000 {
		m.Put(i, -i)
	}
	for i := 3; i < 10_000; i++ {
		m.Delete(i)
	}
	if keys := slices.Sorted(m.Keys()); !slices.Equal(keys, []int{0, 1, 2}) || m.Get(2) != -2 || m.Get(3) != 0 {
		t.Errorf("left: %v", m.rest)
	}
	if m.peak > 64 {
		t.Errorf("3 keys keep the room for %d", m.peak)
	}
}

func TestItAgreesWithAPlainMap(t *testing.T) {
	const keys, steps = 3, 6
	for script := range int(math.Pow(2*keys, steps)) {
		m, want := Map[int, int]{}, map[int]int{}
		for step := 1; step <= steps; step, script = step+1, script/(2*keys) {
			if key := script % keys; script/keys%2 == 0 {
				m.Put(key, step)
				want[key] = step
			} else {
				m.Delete(key)
				delete(want, key)
			}
		}
		got := map[int]int{}
		for key := range m.Keys() {
			got[key] = m.Get(key)
		}
		if !maps.Equal(got, want) || m.Len() != len(want) || !slices.Equal(slices.Sorted(m.Values()), slices.Sorted(maps.Values(want))) {
			t.Fatalf("got %+v, want %v", m, want)
		}
	}
}
