package proptest

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/actorlock/actorlock/internal/rig/seeded"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

// When a process leaves a lock's queue, only the one directly behind it is notified, however long the queue is.
// The others make no call at all.
func TestSingleNotification(t *testing.T) {
	seeded.Cases(t, 100, 5_000)
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			fake := memfake.New()
			var queue []string
			leave := map[string]context.CancelFunc{}
			for i, m := range newManagers(t, fake, rapid.IntRange(2, 30).Draw(t, "processes")) {
				name := fmt.Sprint(i)
				ctx, cancel := context.WithCancel(t.Context())
				queue, leave[name] = append(queue, name), cancel
				go func() {
					// Ending ctx makes a holder release, and a waiter give up.
					_ = m.Do(ctx, "orders", func(ctx context.Context, _ *lock.Lease) error {
						<-ctx.Done()
						return nil
					})
				}()
				settle()
			}
			time.Sleep(time.Minute) // the holder starts to watch its own ticket

			for len(queue) > 0 {
				place := rapid.IntRange(0, len(queue)-1).Draw(t, "place")
				leaver, before := queue[place], len(fake.Trace())
				queue = slices.Delete(queue, place, place+1)
				behind := queue[place:min(place+1, len(queue))]
				leave[leaver]()
				time.Sleep(time.Minute)

				var notified []string
				for _, event := range fake.Trace()[before:] {
					switch {
					case event.Client == leaver:
					case event.Op == memfake.OpNotify:
						notified = append(notified, event.Client)
					case !slices.Contains(behind, event.Client):
						t.Fatalf("%s left, and a bystander stirred: %v", leaver, event)
					}
				}
				if !slices.Equal(notified, behind) {
					t.Fatalf("%s left with %v behind it, and %v were notified", leaver, behind, notified)
				}
			}
		})
	})
}
