package proptest

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/actorlock/actorlock/internal/rig/seeded"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

// However processes ask for a lock, are cut off and lose their sessions, no lease is granted while another is valid.
// Each has a greater token than the one before, and everybody is served in the end.
func TestMutualExclusion(t *testing.T) {
	seeded.Cases(t, 200, 10_000)
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			fake := memfake.New()
			managers := newManagers(t, fake, rapid.IntRange(2, 4).Draw(t, "processes"))
			process := rapid.IntRange(0, len(managers)-1)
			client := func(t *rapid.T) *memfake.Client { return fake.Client(fmt.Sprint(process.Draw(t, "process"))) }
			span := rapid.SampledFrom([]time.Duration{time.Millisecond, time.Second, 11 * time.Second, time.Minute})

			var room room
			var calls sync.WaitGroup
			t.Repeat(map[string]func(*rapid.T){
				"ask": func(t *rapid.T) {
					m, work := managers[process.Draw(t, "process")], span.Draw(t, "work")
					calls.Go(func() {
						// Do fails if the lease is lost, which the faults below may cause.
						_ = m.Do(context.Background(), "orders", func(_ context.Context, lease *lock.Lease) error {
							room.enter(lease)
							time.Sleep(work)
							return nil
						})
					})
				},
				"wait":      func(t *rapid.T) { time.Sleep(span.Draw(t, "span")) },
				"partition": func(t *rapid.T) { client(t).Partition() },
				"heal":      func(t *rapid.T) { client(t).Heal() },
				"expire":    func(t *rapid.T) { client(t).Expire() },
				"":          func(*rapid.T) { settle() }, // runs after each of the others
			})

			for i := range managers {
				fake.Client(fmt.Sprint(i)).Heal()
			}
			calls.Wait() // the bubble fails the test if a call waits for ever
			if len(room.violations) > 0 {
				t.Fatalf("%q\n%v", room.violations, fake.Trace())
			}
		})
	})
}

// A room is what the lock protects.
type room struct {
	mu         sync.Mutex
	latest     *lock.Lease
	violations []string
}

func (r *room) enter(lease *lock.Lease) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// A lease never becomes valid again, so two that are both valid now are valid at once.
	if r.latest.Err() == nil && lease.Err() == nil {
		r.violations = append(r.violations, fmt.Sprint("two holders: ", r.latest.Token(), " and ", lease.Token()))
	}
	if lease.Err() != nil {
		return // it was lost before its goroutine could run, and its successor may have been here
	}
	if lease.Token() <= r.latest.Token() {
		r.violations = append(r.violations, fmt.Sprint("token ", lease.Token(), " follows ", r.latest.Token()))
	}
	r.latest = lease
}
