package memfake

import (
	"slices"

	"github.com/actorlock/actorlock/internal/table"
)

// numbered is a set of items that each have a serial number.
type numbered[T any] struct{ table.Map[int64, T] }

// inOrder returns the items, oldest first.
func (n *numbered[T]) inOrder() []T {
	items := make([]T, 0, n.Len())
	for _, number := range slices.Sorted(n.Keys()) {
		items = append(items, n.Get(number))
	}
	return items
}

func without[T comparable](items []T, item T) []T {
	return slices.DeleteFunc(items, func(other T) bool { return other == item })
}
