package memfake_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/memfake"
)

func TestExpireTellsTheOwnerFirst(t *testing.T) {
	fake := memfake.New()
	var story []string
	var owner caller
	owner.Session = fake.Client("a").Open(func() {
		if owner.Session != nil {
			story = append(story, fmt.Sprint(owner.Status().State, " with tickets: ", len(fake.Tickets("x"))))
		}
	})
	open(fake).Watch(owner.create("x", exclusive), func(error) { story = append(story, "rival notified") })
	fake.Client("a").Expire()
	fake.Client("a").Expire()
	if want := []string{"ended with tickets: 1", "rival notified"}; !slices.Equal(story, want) {
		t.Errorf("got %q, want %q", story, want)
	}
}

func TestRacingEndsAllTellTheOwnerFirst(t *testing.T) {
	for range 300 {
		fake := memfake.New()
		client, told := fake.Client("a"), make(chan struct{}, 8)
		owner := caller{client.Open(func() { told <- struct{}{} })}
		<-told
		open(fake).Watch(owner.create("x", exclusive), func(error) {
			if len(told) == 0 {
				t.Error("the ticket went before changed had run")
			}
		})
		var racers sync.WaitGroup
		racers.Go(client.Expire)
		racers.Go(client.Expire)
		wantErr(t, "Close", owner.close(), nil)
		racers.Wait()
		wantCounts(t, fake, memfake.Counts{Sessions: 1})
	}
}

func TestPartitionRunsToExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := memfake.New()
		c := narrate(fake)
		start, tell := c.start, c.tell
		key := c.create("x", exclusive)
		open(fake).Watch(key, func(error) { tell("rival notified") })

		fake.Client("a").Partition()
		deadline := c.Status().Deadline
		c.Delete(key, func(err error) { tell(errors.Cause(err)) })
		synctest.Sleep(timeout / 2)
		fake.Client("a").Partition()
		if got := c.Status().Deadline; !got.Equal(deadline) || got.Sub(start).Round(time.Millisecond) != 9*time.Second {
			t.Errorf("Deadline was %v and is %v after the partition, want 9s", deadline.Sub(start), got.Sub(start))
		}
		synctest.Sleep(timeout / 2)
		c.want(t, "0s live", "1.667s interrupted", "10s ended", "10s session ended", "10s rival notified")
	})
}

func TestHealDeliversWhatWasHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := memfake.New()
		c, other := open(fake.Client("a")), open(fake)
		ahead, own := other.create("x", exclusive), c.create("x", exclusive)
		notified := c.watch(ahead)

		fake.Client("a").Partition()
		other.delete(ahead)
		reports := []*error{notified, c.watch(own), c.delete(own)}
		c.Watch(ahead, func(error) { t.Error("a cancelled watch reported") })()
		synctest.Sleep(timeout - time.Millisecond)
		for _, report := range reports {
			wantErr(t, "before Heal", *report, errPending)
		}
		wantCounts(t, fake, memfake.Counts{Tickets: 1, Watches: 2, Sessions: 2})

		fake.Client("a").Heal()
		for _, report := range reports {
			wantErr(t, "after Heal", *report, nil)
		}
		synctest.Sleep(2 * timeout)
		if status := c.Status(); status.State != backend.Live || !status.Deadline.After(time.Now()) {
			t.Errorf("Status() = %+v after Heal", status)
		}
	})
}

// A narrator is a session of client "a", with the story of what its owner heard and when.
type narrator struct {
	caller
	start time.Time
	story []string
}

func narrate(fake *memfake.Fake) *narrator {
	n := &narrator{start: time.Now()}
	n.Session = fake.Client("a").Open(func() {
		if n.Session != nil {
			n.tell(n.Status().State)
		}
	})
	return n
}

func (n *narrator) tell(what any) {
	n.story = append(n.story, fmt.Sprint(time.Since(n.start).Round(time.Millisecond), " ", what))
}

func (n *narrator) hears(what string) func(error) {
	return func(err error) { n.tell(fmt.Sprint(what, ": ", errors.Cause(err))) }
}

func (n *narrator) want(t *testing.T, story ...string) {
	t.Helper()
	if !slices.Equal(n.story, story) {
		t.Errorf("got %q, want %q", n.story, story)
	}
}

func TestAPausedClientHearsNothingUntilItResumes(t *testing.T) {
	for name, test := range map[string]struct {
		pause       time.Duration
		partitioned bool
		want        []string
	}{
		"short":          {3 * time.Second, false, []string{"3s live", "3s verify: <nil>"}},
		"long":           {time.Minute, false, []string{"10s rival: <nil>", "1m0s ended", "1m0s verify: session ended"}},
		"short, cut off": {3 * time.Second, true, []string{"3s interrupted"}},
		"long, cut off":  {time.Minute, true, []string{"10s rival: <nil>", "1m0s ended", "1m0s verify: session ended"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fake := memfake.New()
				n := narrate(fake)
				key := n.create("x", exclusive)
				open(fake).Watch(key, n.hears("rival"))
				fake.Client("a").Pause()
				if test.partitioned {
					fake.Client("a").Partition()
				}
				before := n.Status()
				n.Verify(key, n.hears("verify"))
				synctest.Sleep(test.pause)
				if got := n.Status(); got != before || got.State != backend.Live {
					t.Errorf("Status() went from %+v to %+v in a pause", before, got)
				}
				fake.Client("a").Resume()
				n.want(t, test.want...)
			})
		})
	}
}

func TestACrashLeavesTicketsForTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := memfake.New()
		n, crashed := narrate(fake), fake.Client("a")
		key := n.create("x", exclusive)
		crashed.Crash()
		crashed.Heal()
		wantErr(t, "Close", n.close(), backend.ErrUnavailable)
		if status := open(crashed).Status(); status.State != backend.Refused {
			t.Errorf("a crashed client opened a session: %+v", status)
		}
		open(fake.Client("a")).Watch(key, n.hears("the restarted process"))
		synctest.Sleep(time.Minute)
		n.story = slices.Compact(n.story)
		n.want(t, "0s refused", "10s the restarted process: <nil>")
	})
}

func TestLatencyDelaysNewsAndKeepsItsOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := memfake.New()
		n, other, client := narrate(fake), open(fake), fake.Client("a")
		key := other.create("x", exclusive)
		client.SetLatency(time.Second)
		n.Watch(key, n.hears("watch"))
		n.Verify(key, n.hears("slow"))
		synctest.Sleep(500 * time.Millisecond)
		other.delete(key)
		client.SetLatency(0)
		n.Verify(key, n.hears("fast"))
		synctest.Sleep(1500 * time.Millisecond)

		client.SetLatency(time.Second)
		n.Verify(key, n.hears("paused"))
		client.Pause()
		synctest.Sleep(2 * time.Second)
		client.Resume()
		n.Verify(key, n.hears("closed"))
		wantErr(t, "Close", n.close(), nil)
		n.want(t, "1s slow: <nil>", "1.5s watch: <nil>", "1.5s fast: ticket is gone",
			"4s live", "4s paused: ticket is gone", "4s ended", "4s closed: ticket is gone")
	})
}

func TestACancelledCallIsNeverSent(t *testing.T) {
	fake := memfake.New()
	c := open(fake.Client("a"))
	fake.Client("a").Partition()
	before, _ := memory()
	for i := range 50_000 {
		var reports []error
		cancel := c.Create(backend.NewTicket{Lock: fmt.Sprint(i)}, func(_ backend.Queue, err error) { reports = append(reports, err) })
		cancel()
		if cancel(); len(reports) != 1 || !errors.Is(reports[0], backend.ErrUnavailable) {
			t.Fatalf("a cancelled call reported %v", reports)
		}
	}
	if after, _ := memory(); after-before > 500_000 {
		t.Errorf("cancelled calls keep %d bytes", after-before)
	}
	fake.Client("a").Heal()
	wantCounts(t, fake, memfake.Counts{Sessions: 1})
}

func TestAFullSessionKeepsRoomForItsOwnLocks(t *testing.T) {
	fake := memfake.New(memfake.WithSessionLimit(8))
	c := open(fake)
	for i := range 7 {
		c.create(fmt.Sprint(i), exclusive)
	}
	create := func(c caller, lock string) error {
		_, err := c.tryCreate(backend.NewTicket{Lock: lock})
		return err
	}
	wantErr(t, "a new lock", create(c, "new"), backend.ErrSessionFull)
	wantErr(t, "a lock with a ticket", create(c, "0"), nil)
	wantErr(t, "past the limit", create(c, "0"), backend.ErrSessionFull)
	wantErr(t, "another session", create(open(fake), "new"), nil)
}

func TestClosedSessionKeepsItsTicketsUntilItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := memfake.New()
		c := open(fake.Client("a"))
		c.create("x", exclusive)
		fake.Client("a").Partition()
		wantErr(t, "Close", c.close(), backend.ErrUnavailable)
		fake.Client("a").Heal()
		synctest.Sleep(timeout - time.Millisecond)
		wantCounts(t, fake, memfake.Counts{Tickets: 1, Sessions: 1})
		synctest.Sleep(time.Millisecond)
		wantCounts(t, fake, memfake.Counts{})
		wantErr(t, "second Close", c.close(), nil)
	})
}

func TestExpiriesAtOneInstantKeepTheirOrder(t *testing.T) {
	for range 100 {
		synctest.Test(t, func(t *testing.T) {
			fake := memfake.New(memfake.WithTraceLimit(4))
			for _, name := range []string{"b", "a"} {
				open(fake.Client(name)).create("x", exclusive)
				fake.Client(name).Partition()
			}
			synctest.Sleep(timeout)
			wantTrace(t, fake, `
				truncated
				b/1 expire
				a/2 expire
				b/1 remove "x#1"
				a/2 remove "x#2"
			`)
		})
	}
}

func TestHealAtTheInstantOfExpiryIsTooLate(t *testing.T) {
	for range 100 {
		synctest.Test(t, func(t *testing.T) {
			client := memfake.New().Client("a")
			c := open(client)
			client.Partition()
			time.Sleep(timeout)
			client.Heal()
			wantErr(t, "Status", c.Status().Err, backend.ErrSessionEnded)
		})
	}
}
