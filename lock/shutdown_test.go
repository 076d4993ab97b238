package lock_test

import (
	"runtime"
	"sync"
	"testing"

	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

func TestCloseRacesOtherCalls(t *testing.T) {
	for range 3000 {
		fake := memfake.New(memfake.WithTraceLimit(0))
		m, err := lock.New(fake)
		must(t, err)
		_, err = m.Acquire(t.Context(), "held")
		must(t, err)
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				for m.Ready(t.Context()) == nil {
					runtime.Gosched()
				}
			})
		}
		runtime.Gosched()
		closed := make(chan error)
		go func() { closed <- m.Close(t.Context()) }()
		must(t, testenv.Receive(t, closed))
		callers.Wait()
		equal(t, "left in the store", fake.Counts(), memfake.Counts{})
	}
}
