package world

// A chooser returns a number below n. Zero is the plainest choice, which is what a failure shrinks to.
type chooser func(label string, n int) int

func (choose chooser) oneIn(n int, label string) bool { return choose(label, n) == n-1 }

func pick[T any](choose chooser, label string, items ...T) T { return items[choose(label, len(items))] }

func filter[T any](items []T, keep func(T) bool) (kept []T) {
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
