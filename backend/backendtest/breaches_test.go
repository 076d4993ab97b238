package backendtest

import (
	"context"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

var queueBreaches = []breach{
	{"newest ticket first", "Order", "Create reported", editQueues(func(q *backend.Queue) { slices.Reverse(q.Tickets) })},
	{"keys sorted as text", "Order", "Create reported", editQueues(func(q *backend.Queue) {
		slices.SortFunc(q.Tickets, func(a, b backend.Ticket) int { return strings.Compare(a.Key, b.Key) })
	})},
	{"tickets ahead left out", "Contention", "creates made", editQueues(func(q *backend.Queue) {
		q.Tickets = q.Tickets[max(0, len(q.Tickets)-2):]
	})},
	{"ID not kept", "Order", "0 tickets with its ID", editNewTickets(func(t *backend.NewTicket) { t.ID = uuid.New() })},
	{"mode not kept", "Order", "is listed as", editNewTickets(func(t *backend.NewTicket) { t.Mode.Permits %= 256 })},
	{"stale listing", "Order", "own Create", func(b *broken) {
		var last backend.Queue
		b.list = func(lock string, rigor backend.Rigor, done onQueue) {
			b.sound.List(lock, rigor, func(q backend.Queue, err error) {
				if last, q = q, last; rigor > backend.Plain {
					q = last
				}
				done(q, err)
			})
		}
	}},
	{"listing overwritten later", "Position", "changed after it was reported", func(b *broken) {
		var last []backend.Ticket
		editQueues(func(q *backend.Queue) {
			if len(last) > 1 {
				last[0] = backend.Ticket{}
			}
			last = q.Tickets
		})(b)
	}},
	{"payload cut short", "Payloads", "was read as", editNewTickets(func(t *backend.NewTicket) {
		t.Payload = t.Payload[:min(len(t.Payload), 64<<10)]
	})},
	{"Read hides ErrGone", "Payloads", "want ticket is gone", func(b *broken) {
		b.read = func(key string, done func(backend.Contents, error)) {
			b.sound.Read(key, func(c backend.Contents, _ error) { done(c, nil) })
		}
	}},
	{"names cleaned as paths", "Names", "shares its queue", editNames(path.Clean)},
	{"names folded", "Names", "shares its queue", editNames(func(name string) string { return strings.ReplaceAll(name, "A", "a") })},
	{"names made UTF-8", "Names", "shares its queue", editNames(func(name string) string { return strings.ToValidUTF8(name, "?") })},
	{"names cut short", "Names", "shares its queue", editNames(func(name string) string { return name[:min(len(name), 255)] })},
	{"a/b queues with a", "Names", "shares its queue", editNames(func(name string) string { return strings.TrimSuffix(name, "/b") })},
	{"Locks takes whole levels", "Locks", `Locks("a")`, func(b *broken) {
		b.locks = func(prefix string, done func([]string, error)) { b.sound.Locks(prefix+"/", done) }
	}},
	{"Position is zero", "Position", "gave Position 0", editQueues(func(q *backend.Queue) { q.Position = 0 })},
	{"Position is the length", "Position", "after a delete", editQueues(func(q *backend.Queue) { q.Position = int64(len(q.Tickets)) })},
	{"Position starts again", "Position", "had been empty", editQueues(func(q *backend.Queue) {
		q.Position = (q.Position-1)%6 + 1 // the check empties its queue with the sixth write
	})},
	{"each lock counts for itself", "PositionAcrossLocks", "a new lock's Position", editQueues(func(q *backend.Queue) {
		q.Position = int64(len(q.Tickets))
	})},
	{"a delete only adds one to Position", "PositionAcrossLocks", "after a delete", func(b *broken) {
		b.list = func(lock string, rigor backend.Rigor, done onQueue) {
			b.sound.List(lock, rigor, func(q backend.Queue, err error) { q.Position = 3; done(q, err) })
		}
	}},
	{"Verify believes any key", "Verify", "want ticket is gone", func(b *broken) {
		b.verify = func(_ string, done onError) { done(nil) }
	}},
	{"Verify doubts every key", "Verify", "want <nil>", func(b *broken) {
		b.verify = func(_ string, done onError) { done(backend.ErrGone) }
	}},
}

var watchBreaches = []breach{
	{"vouches for any ticket", "Witness", "Outlived vouches", func(b *broken) { b.vouches = true }},
	{"watch never fires", "Watch", "has not reported", func(b *broken) {
		b.watch = func(key string, _ onError) func() { return b.sound.Watch(key, func(error) {}) }
	}},
	{"watch on the list", "Watch", "while its ticket exists", func(b *broken) {
		b.watch = func(key string, done onError) (cancel func()) {
			b.sound.List(lockOf(key), backend.Plain, func(q backend.Queue, _ error) { cancel = b.sound.WatchQueue(lockOf(key), q.Position, done) })
			return cancel
		}
	}},
	{"watch misses a ticket that has gone", "Watch", "has not reported", func(b *broken) {
		b.watch = func(key string, done onError) (cancel func()) {
			cancel = func() {}
			b.sound.Read(key, func(_ backend.Contents, err error) {
				if err == nil {
					cancel = b.sound.Watch(key, done)
				}
			})
			return cancel
		}
	}},
	{"watch fires twice", "Watch", "reported twice", func(b *broken) {
		b.watch = func(key string, done onError) func() {
			b.sound.Watch(key, done)
			return b.sound.Watch(key, done)
		}
	}},
	{"watch reports nil at Close", "Close", "nil at Close", func(b *broken) {
		b.watch = func(key string, done onError) func() { return b.sound.Watch(key, func(error) { done(nil) }) }
	}},
	{"watch forgotten in an outage", "ShortOutage", "has not reported", func(b *broken) {
		announce, cancels := b.changed, []func(){}
		b.watch = func(key string, done onError) func() {
			cancels = append(cancels, b.sound.Watch(key, done))
			return cancels[len(cancels)-1]
		}
		b.changed = func() {
			for _, cancel := range cancels {
				cancel()
			}
			announce()
		}
	}},
	{"cancel does nothing", "Cancel", "after its cancel", func(b *broken) {
		b.watch = func(key string, done onError) func() {
			b.sound.Watch(key, done)
			return func() {}
		}
	}},
	{"cancel ends other watches on the key", "Cancel", "has not reported", func(b *broken) {
		var latest func()
		b.watch = func(key string, done onError) func() {
			own := b.sound.Watch(key, done)
			latest = own
			return func() { own(); latest() }
		}
	}},
	{"WatchQueue never waits", "WatchQueue", "keeps reporting", func(b *broken) {
		b.watchQueue = func(lock string, _ int64, done onError) func() { return b.sound.WatchQueue(lock, -1, done) }
	}},
	{"WatchQueue ignores its position", "WatchQueue", "has not reported", func(b *broken) {
		b.watchQueue = func(lock string, _ int64, done onError) (cancel func()) {
			b.sound.List(lock, backend.Plain, func(q backend.Queue, _ error) { cancel = b.sound.WatchQueue(lock, q.Position, done) })
			return cancel
		}
	}},
}

var markBreaches = []breach{
	{"Mark does nothing", "Mark", "has not reported", func(b *broken) { b.mark = b.sound.Verify }},
	{"Mark deletes", "Mark", "want ticket is marked", func(b *broken) { b.mark = b.sound.Delete }},
	{"Watch reports a mark", "Mark", "which is for WatchOwn", func(b *broken) { b.watch = b.sound.WatchOwn }},
	{"Watch takes a mark for a delete", "Mark", "not its business", func(b *broken) {
		b.watch = func(key string, done onError) func() { return b.sound.WatchOwn(key, func(error) { done(nil) }) }
	}},
	{"WatchOwn misses an earlier mark", "Mark", "has not reported", func(b *broken) {
		b.watchOwn = func(key string, done onError) func() {
			set := time.Now()
			return b.sound.WatchOwn(key, func(err error) {
				if time.Since(set) > 0 || !errors.Is(err, backend.ErrMarked) {
					done(err)
				}
			})
		}
	}},
	{"WatchOwn takes a delete for a mark", "Mark", "want <nil>", func(b *broken) {
		b.watchOwn = func(key string, done onError) func() {
			return b.sound.WatchOwn(key, func(error) { done(backend.ErrMarked) })
		}
	}},
	{"a mark moves the ticket back", "Mark", "the queue of", afterMark(editQueues(func(q *backend.Queue) { slices.Reverse(q.Tickets) }))},
	{"a mark changes the key", "Mark", "the queue of", afterMark(editQueues(func(q *backend.Queue) { q.Tickets[0].Key += "!" }))},
	{"a mark loses a long payload", "Mark", "a payload of 66560 bytes", afterMark(func(b *broken) {
		b.read = func(key string, done func(backend.Contents, error)) {
			b.sound.Read(key, func(c backend.Contents, err error) { c.Payload = c.Payload[:min(len(c.Payload), 100)]; done(c, err) })
		}
	})},
	{"Mark hides ErrGone", "MarkLifetime", "want ticket is gone", func(b *broken) {
		b.mark = func(key string, done onError) { b.sound.Mark(key, func(error) { done(nil) }) }
	}},
	{"a mark outlasts its ticket", "MarkLifetime", "an earlier ticket", afterMark(func(b *broken) {
		b.watchOwn = func(_ string, done onError) func() { done(backend.ErrMarked); return func() {} }
	})},
	{"a mark is lost with its notification", "MarkInOutage", "has not reported", func(b *broken) {
		b.watchOwn = func(key string, done onError) func() {
			return b.sound.WatchOwn(key, func(err error) {
				if !b.link.lossy.Load() {
					done(err)
				}
			})
		}
	}},
	{"WatchOwn ignores its cancel", "Cancel", "WatchOwn reported a delete", func(b *broken) {
		b.watchOwn = func(key string, done onError) func() { b.sound.WatchOwn(key, done); return func() {} }
	}},
}

// afterMark does its damage to a session that has made a mark.
func afterMark(damage func(*broken)) func(*broken) {
	return func(b *broken) {
		b.mark = func(key string, done onError) {
			damage(b)
			b.sound.Mark(key, done)
		}
	}
}

var cancelBreaches = []breach{
	{"Create ignores its cancel", "CancelUnsent", `Create("unwanted") has not reported its cancel`, editNewTickets(func(*backend.NewTicket) {})},
	{"a backlog is sent all the same", "CancelBacklog", "has not reported its cancel", editNewTickets(func(*backend.NewTicket) {})},
	{"Locks ignores its cancel", "CancelUnsent", `Locks("") has not reported its cancel`, func(b *broken) {
		b.locks = func(prefix string, done func([]string, error)) { b.sound.Locks(prefix, done) }
	}},
	{"a dropped create is sent later", "CancelUnsent", `reported ["orders" "unwanted"]`, func(b *broken) {
		b.create = func(ticket backend.NewTicket, done onQueue) {
			if ticket.Lock == "unwanted" {
				done(backend.Queue{}, backend.ErrUnavailable)
				done = ignoreQueue
			}
			b.sound.Create(ticket, done)
		}
	}},
	{"a create that was sent is called dropped", "CancelSent", "added a ticket is true", func(b *broken) {
		b.create = func(ticket backend.NewTicket, done onQueue) {
			b.sound.Create(ticket, func(backend.Queue, error) { done(backend.Queue{}, backend.ErrUnavailable) })
		}
	}},
}

var callBreaches = []breach{
	{"listing made up in an outage", "Expiry", "reported <nil> in an outage", func(b *broken) {
		b.list = func(_ string, _ backend.Rigor, done onQueue) { done(backend.Queue{}, nil) }
	}},
	{"Delete hides ErrGone", "Delete", "want ticket is gone", swapErrors(backend.ErrGone, nil)},
	{"one failure fails its batch", "ManyLocks", "ticket is gone, want <nil>", func(b *broken) {
		var batch atomic.Pointer[atomic.Bool] // whether a delete has failed at this instant
		b.delete = func(key string, done onError) {
			batch.CompareAndSwap(nil, new(atomic.Bool))
			failed := batch.Load()
			b.sound.Delete(key, func(err error) {
				failed.CompareAndSwap(false, err != nil)
				time.AfterFunc(time.Millisecond, func() {
					if batch.Store(nil); failed.Load() {
						err = backend.ErrGone
					}
					done(err)
				})
			})
		}
	}},
	{"callback runs under a mutex", "Reentry", "has not returned", func(b *broken) {
		mutex := make(chan struct{}, 1) // unlike a sync.Mutex, it lets the bubble's clock run
		b.read = func(key string, done func(backend.Contents, error)) {
			select {
			case mutex <- struct{}{}:
				b.sound.Read(key, done)
				<-mutex
			case <-b.t.Context().Done():
			}
		}
	}},
	{"List blocks", "Expiry", "has not returned", func(b *broken) {
		b.list = func(lock string, rigor backend.Rigor, done onQueue) {
			var answered sync.WaitGroup
			answered.Add(1)
			defer answered.Wait()
			b.sound.List(lock, rigor, func(q backend.Queue, err error) { done(q, err); answered.Done() })
		}
	}},
	{"call fails while connecting", "Connect", "failed while Connecting", func(b *broken) {
		b.status = func() backend.Status { return backend.Status{} }
		b.create = func(_ backend.NewTicket, done onQueue) { done(backend.Queue{}, backend.ErrUnavailable) }
	}},
	{"create retried blindly", "LostCreateReply", "added 2 tickets", func(b *broken) {
		b.create = func(ticket backend.NewTicket, done onQueue) {
			b.sound.Create(ticket, func(q backend.Queue, err error) {
				if errors.Is(err, backend.ErrUnknown) {
					b.sound.Create(ticket, ignoreQueue)
				}
				done(q, err)
			})
		}
	}},
	{"lost create called not done", "LostCreateReply", "but added a ticket", swapErrors(backend.ErrUnknown, backend.ErrUnavailable)},
	{"lost delete called not done", "LostDeleteReply", "but removed", swapErrors(backend.ErrUnknown, backend.ErrUnavailable)},
	{"lost reply called final", "LostCreateReply", "reported reset", swapErrors(backend.ErrUnknown, errors.New("reset"))},
	{"lost read called unknown", "LostCreateReply", "is for writes", swapErrors(backend.ErrUnavailable, backend.ErrUnknown)},
	{"live session called ended", "LostCreateReply", "before Status", swapErrors(backend.ErrUnknown, backend.ErrSessionEnded)},
	{"ended session called unavailable", "Close", "want session ended", swapErrors(backend.ErrSessionEnded, backend.ErrUnavailable)},
	{"create applies after it was settled", "DelayedCreate", "and later there were 1", func(b *broken) {
		var silenced atomic.Bool
		announce := b.changed
		b.changed = func() { silenced.Store(true); announce() }
		b.create = func(ticket backend.NewTicket, done onQueue) {
			if !silenced.Load() {
				b.sound.Create(ticket, done)
				return
			}
			time.AfterFunc(timeout/2, func() { b.sound.Create(ticket, ignoreQueue) })
			done(backend.Queue{}, backend.ErrUnknown)
		}
	}},
}

var sessionBreaches = []breach{
	{"Deadline runs late", "Expiry", "before its Deadline", shiftDeadline(timeout / 5)},
	{"Deadline too short for an outage", "ShortOutage", "end of an outage", shiftDeadline(-timeout * 2 / 3)},
	{"Deadline in the past", "Connect", "after a Create", shiftDeadline(-timeout)},
	{"Deadline not renewed", "Hold", "while the session has a ticket", func(b *broken) {
		first := b.sound.Status().Deadline
		editStatus(func(s *backend.Status) { s.Deadline = first })(b)
	}},
	{"Deadline moves back", "Expiry", "moved back", editStatus(func(s *backend.Status) {
		if s.State == backend.Interrupted {
			s.Deadline = time.Time{}
		}
	})},
	{"Deadline not announced", "Hold", "for a new Deadline", editStatus(func(s *backend.Status) {
		s.Deadline = s.Deadline.Truncate(timeout / 10)
	})},
	{"changed never called", "Expiry", "announced a silence", func(b *broken) { b.changed = func() {} }},
	{"silence not noticed", "Expiry", "announced a silence", editStatus(func(s *backend.Status) {
		if s.State == backend.Interrupted {
			s.State, s.Timeout, s.Root = backend.Live, timeout, "memory"
		}
	})},
	{"session never gives up", "Expiry", "before Status showed the end", editStatus(func(s *backend.Status) {
		if s.State == backend.Ended {
			s.State, s.Deadline = backend.Interrupted, time.Now()
		}
	})},
	{"Timeout not shown", "Connect", "Timeout is 0s", editStatus(func(s *backend.Status) { s.Timeout = 0 })},
	{"Root not shown", "Connect", "has no Root", editStatus(func(s *backend.Status) { s.Root = "" })},
	{"no cause given", "Expiry", "with no Err", editStatus(func(s *backend.Status) { s.Err = nil })},
	{"Ended is not final", "ShortOutage", "which is final", editStatus(func(s *backend.Status) {
		if s.State == backend.Interrupted {
			s.State = backend.Ended
		}
	})},
	{"gives up before it has connected", "OpenInOutage", "Status is ended", editStatus(func(s *backend.Status) {
		if s.State == backend.Interrupted {
			s.State = backend.Ended
		}
	})},
	{"tickets go before Status shows the end", "Close", "gone before", func(b *broken) {
		b.close = func(ctx context.Context) error {
			b.sound.List(lock, backend.Plain, func(q backend.Queue, _ error) {
				if len(q.Tickets) == 2 {
					b.sound.Delete(q.Tickets[0].Key, func(error) {})
				}
			})
			return b.sound.Close(ctx)
		}
	}},
	{"Close leaves the tickets", "Close", "the queue of", func(b *broken) {
		b.close = func(ctx context.Context) error {
			b.link.Partition()
			_ = b.sound.Close(ctx)
			return nil
		}
	}},
	{"Close hides an outage", "CloseInOutage", "want ErrUnavailable", func(b *broken) {
		b.close = func(ctx context.Context) error { _ = b.sound.Close(ctx); return nil }
	}},
	{"Close ignores its context", "CloseInOutage", "Close has not returned", func(b *broken) {
		b.close = func(ctx context.Context) error {
			err := b.sound.Close(ctx)
			if err != nil {
				<-b.t.Context().Done()
			}
			return err
		}
	}},
	{"Close drops a callback", "CloseInOutage", "Close returned before Read", func(b *broken) {
		b.read = func(string, func(backend.Contents, error)) {}
	}},
	{"changed called after Close", "Close", "after Close returned", func(b *broken) {
		b.close = func(ctx context.Context) error { defer b.changed(); return b.sound.Close(ctx) }
	}},
	{"Status blocks", "Hold", "is stuck", func(b *broken) {
		opened := time.Now()
		editStatus(func(*backend.Status) {
			if time.Since(opened) > timeout {
				<-b.t.Context().Done()
				runtime.Goexit()
			}
		})(b)
	}},
	{"goroutine left", "Connect", "goroutines are left", func(b *broken) {
		go func() { <-b.t.Context().Done() }()
	}},
}
