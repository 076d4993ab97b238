package main

import "slices"

// The names of the contenders that other code refers to.
const (
	blocking  = "blocking"
	lingering = "linger"
	bare      = "bare"
)

// variants are the contenders that run only when they are asked for, to keep the usual run short.
var variants = []string{"actor", "window0", "metered", bare}

// A contender is a lock client, or one way to use ours.
type contender struct {
	name, label string
	peer        bool
	recipes     bool     // it has read/write locks, semaphores and several locks at once
	only        []string // its workloads, if not all
	// dirsMade gives it its locks' directories in advance. It never removes one itself, so a short turn
	// would otherwise charge it for what a long-running service pays once.
	dirsMade bool
	start    func(plan) (load, error)
}

func (c contender) runs(w workload) bool {
	return (c.recipes || !w.recipe) && (c.only == nil || slices.Contains(c.only, w.name))
}
