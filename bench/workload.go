package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	workUnderLock = 50 * time.Microsecond
	// capacity is the weight that one lock's holders may have together: all of it for an exclusive holder.
	capacity = 1 << 20
	// scriptLength is how many steps a worker takes before it repeats itself.
	scriptLength = 512
	manyNames    = 10_000
	together     = 30
)

// A workload says what every contender's workers do. Go and Java workers follow the same scripts.
type workload struct {
	name, about       string
	sessions, workers int // workers in each session
	locks             int
	permits           int  // 0 unless the lock is a semaphore
	readWrite         bool // the lock has readers too
	fresh             bool // every cycle adds its number to the lock's name
	recipe            bool // only Curator has a counterpart
	script            func(worker int, random *rand.Rand) []step
}

// A step is one cycle's request.
type step struct {
	locks  []int // ascending, which Curator needs to be free of deadlock
	shared bool
	weight int64
}

var workloads = []workload{
	{name: "solo", about: "1 goroutine", sessions: 1, workers: 1, locks: 1, script: oneLock},
	{name: "hand-off", about: "8 sessions x 1 goroutine, one lock", sessions: 8, workers: 1, locks: 1, script: oneLock},
	{name: "hot", about: "1 session x 64 goroutines, one lock", sessions: 1, workers: 64, locks: 1, script: oneLock},
	{name: "hot-fleet", about: "8 sessions x 16 goroutines, one lock", sessions: 8, workers: 16, locks: 1, script: oneLock},
	wide,
	{name: "fresh", about: "64 goroutines, a new name every cycle", sessions: 1, workers: 64, locks: 64, fresh: true, script: ownLock},
	{name: "skewed", about: "4 sessions x 64 goroutines, 10,000 names, Zipf 1.1", sessions: 4, workers: 64, locks: manyNames, script: zipf},
	{name: "affine", about: "4 sessions x 64 goroutines, 10,000 names, 95% of each name's requests from one session", sessions: 4, workers: 64, locks: manyNames, script: mostlyOwnNames},
	{name: "read-write", about: "4 sessions x 16 goroutines, one lock, 10% writes", sessions: 4, workers: 16, locks: 1, readWrite: true, recipe: true, script: mostlyReads},
	{name: "semaphore", about: "4 sessions x 16 goroutines, 4 permits", sessions: 4, workers: 16, locks: 1, permits: 4, recipe: true, script: onePermitOfFour},
	{name: "several", about: "4 sessions x 16 goroutines, any 3 of 16 locks", sessions: 4, workers: 16, locks: 16, recipe: true, script: threeOfSixteen},
	{name: "together", about: "1 goroutine, 30 free locks at once", sessions: 1, workers: 1, locks: together, recipe: true, script: allTogether},
}

var wide = workload{name: "wide", about: "256 goroutines, a lock each", sessions: 1, workers: 256, locks: 256, script: ownLock}

// scripts returns a script for each worker, session by session. A round's are the same for every contender.
func (w workload) scripts(round int) [][]step {
	scripts := make([][]step, w.sessions*w.workers)
	for i := range scripts {
		scripts[i] = w.script(i, rand.New(rand.NewPCG(uint64(round), uint64(i))))
	}
	return scripts
}

func (w workload) lockNames() []string { return numberedNames(w.locks) }

func numberedNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint("n", i)
	}
	return names
}

func exclusive(locks ...int) step { return step{locks: locks, weight: capacity} }

func oneLock(int, *rand.Rand) []step { return []step{exclusive(0)} }

func ownLock(worker int, _ *rand.Rand) []step { return []step{exclusive(worker)} }

func onePermitOfFour(int, *rand.Rand) []step { return []step{{locks: []int{0}, weight: capacity / 4}} }

func zipf(_ int, random *rand.Rand) []step {
	ranks := rand.NewZipf(random, 1.1, 1, manyNames-1)
	script := draw(func() step { return exclusive(int(ranks.Uint64())) })
	// In the steady state most workers queue for the hottest name. Starting there gets to it in one lap.
	script[0] = exclusive(0)
	return script
}

// mostlyOwnNames goes round the names whose number, modulo 256, is the worker's. One step in 20 is for another session's.
func mostlyOwnNames(worker int, random *rand.Rand) []step {
	const all, inSession = 256, 64
	own := worker
	return draw(func() step {
		for foreign := random.IntN(20) == 0; foreign; {
			if name := random.IntN(manyNames); name%all/inSession != worker/inSession {
				return exclusive(name)
			}
		}
		if own += all; own >= manyNames {
			own = worker
		}
		return exclusive(own)
	})
}

func allTogether(_ int, random *rand.Rand) []step {
	return []step{exclusive(slices.Sorted(slices.Values(random.Perm(together)))...)}
}

func mostlyReads(_ int, random *rand.Rand) []step {
	return draw(func() step {
		if random.IntN(10) == 0 {
			return exclusive(0)
		}
		return step{locks: []int{0}, shared: true, weight: 1}
	})
}

func threeOfSixteen(_ int, random *rand.Rand) []step {
	return draw(func() step { return exclusive(slices.Sorted(slices.Values(random.Perm(16)[:3]))...) })
}

func draw(next func() step) []step {
	script := make([]step, scriptLength)
	for i := range script {
		script[i] = next()
	}
	return script
}
