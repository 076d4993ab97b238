// Package testenv tells tests how much they were asked to do, and how long to wait.
package testenv

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
)

// HasServers reports whether tests may start real servers. It serves TestMain, which has no test to skip.
func HasServers() bool { return os.Getenv("ACTORLOCK_TEST_SERVERS") == "1" }

// Servers skips a test unless it may start real servers.
func Servers(t testing.TB) {
	t.Helper()
	if !HasServers() {
		t.Skip("needs a real server: run `make test`, or set ACTORLOCK_TEST_SERVERS=1")
	}
}

// Soak reports whether tests should run their long form, as under `make soak`.
func Soak() bool { return os.Getenv("ACTORLOCK_SOAK") == "1" }

// Seed returns the seed of a test's random choices, which is never 0. It is ACTORLOCK_SEED if that is set.
// Otherwise it is 1, except that each soak has a new one. A soak prints it at once, in case the process dies.
func Seed(t testing.TB) uint64 {
	t.Helper()
	seed := uint64(1)
	if text := strings.TrimSpace(os.Getenv("ACTORLOCK_SEED")); text != "" {
		var err error
		if seed, err = strconv.ParseUint(text, 10, 64); err != nil || seed == 0 {
			t.Fatalf("ACTORLOCK_SEED is %q, and must be a whole number above 0", text)
		}
	} else if Soak() {
		seed += rand.Uint64N(math.MaxInt64)
	}
	if Soak() {
		fmt.Printf("%s: ACTORLOCK_SEED=%d\n", t.Name(), seed)
	} else {
		t.Logf("ACTORLOCK_SEED=%d", seed)
	}
	return seed
}

// Patience is how long a test waits for what must happen. It is long, because it only ever ends a failing test.
const Patience = time.Minute

// Eventually polls a state that sends no event, and reports whether it came about within Patience.
func Eventually(holds func() bool) bool {
	for start := time.Now(); !holds(); {
		waited := time.Since(start)
		if waited > Patience {
			return false
		}
		// On a busy machine, eager polling would slow down what it waits for.
		time.Sleep(5*time.Millisecond + min(waited/20, 100*time.Millisecond))
	}
	return true
}

// Until is Eventually for a test that cannot go on otherwise.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	if !Eventually(holds) {
		t.Fatalf("gave up waiting until %s", what)
	}
}

// Receive fails the test if nothing comes within Patience.
func Receive[T any](t testing.TB, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(Patience):
		t.Fatal("nothing came")
		panic("unreachable")
	}
}
