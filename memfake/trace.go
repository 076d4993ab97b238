package memfake

import (
	"fmt"
	"slices"
	"strings"

	"github.com/actorlock/actorlock/backend"
)

// Op is a kind of [Event].
type Op string

// Calls, recorded when they reach the store. One from a session that has ended, or one that a partition or
// a pause holds back until it is cancelled or its session ends, is not recorded.
const (
	OpCreate     Op = "create"
	OpList       Op = "list"
	OpDelete     Op = "delete"
	OpMark       Op = "mark"
	OpWatch      Op = "watch"
	OpWatchQueue Op = "watch-queue"
	OpRead       Op = "read"
	OpLocks      Op = "locks"
	OpClose      Op = "close"
)

// Other events.
const (
	// OpOpen begins a session.
	OpOpen Op = "open"
	// OpUnwatch cancels a watch that was waiting. It has no Key if the watch was on a queue.
	OpUnwatch Op = "unwatch"
	// OpRemove is a ticket leaving its queue, after an OpDelete, OpClose, OpExpire or OpBreak. Client and Session
	// are the ticket's owner. The notifications that it causes follow it directly.
	OpRemove Op = "remove"
	// OpNotify fires a watch on the ticket Key. A partitioned client hears of it when it is healed.
	OpNotify Op = "notify"
	// OpNotifyQueue fires a watch on a queue, because the ticket Key came or went.
	OpNotifyQueue Op = "notify-queue"
	// OpExpire is the store ending a session, for [Client.Expire] or after a silence.
	OpExpire Op = "expire"
	// OpBreak is a call of [Fake.Break].
	OpBreak Op = "break"
	// OpPartition is a call of [Client.Partition].
	OpPartition Op = "partition"
	// OpHeal is a call of [Client.Heal].
	OpHeal Op = "heal"
	// OpPause is a call of [Client.Pause].
	OpPause Op = "pause"
	// OpResume is a call of [Client.Resume].
	OpResume Op = "resume"
	// OpCrash is a call of [Client.Crash].
	OpCrash Op = "crash"
	// OpTruncated comes first in a trace that has lost its oldest events. See [WithTraceLimit].
	OpTruncated Op = "truncated"
)

// An Event is one step in a store's history. It holds no time and nothing random.
type Event struct {
	Op Op
	// Client is the name given to [Fake.Client], if any.
	Client string
	// Session counts the store's sessions from 1. It is 0 if the event concerns no one session.
	Session int
	// Lock is the lock's name, or the prefix of an OpLocks.
	Lock string
	// Key is the ticket's key: the lock's name, "#", and a number that counts the store's tickets from 1.
	Key string
	// Mode is set for OpCreate. A lock's queue is in the order of its OpCreate events that have a Key.
	Mode backend.Mode
	// Own says that the ticket which is watched, notified of, read or deleted belongs to Session.
	Own bool
	// ReplyLost marks a call that [Client.LoseReply] chose.
	ReplyLost bool
	// Err says why a call had no effect. It is [backend.ErrGone] for a watch that had nothing to wait for.
	Err error
}

// String returns one line, such as `b/2 notify "orders#1"`.
func (e Event) String() string {
	var words []string
	add := func(when bool, format string, args ...any) {
		if when {
			words = append(words, fmt.Sprintf(format, args...))
		}
	}
	add(e.Session != 0, "%s/%d", e.Client, e.Session)
	add(e.Session == 0 && e.Client != "", "%s", e.Client)
	add(true, "%s", e.Op)
	add(e.Key != "", "%q", e.Key)
	add(e.Key == "" && e.Lock != "", "%q", e.Lock)
	add(e.Op == OpCreate, "%v", e.Mode)
	add(e.Own, "(own)")
	add(e.Err != nil, "(%v)", e.Err)
	add(e.ReplyLost, "(reply lost)")
	return strings.Join(words, " ")
}

// A Trace is a store's history, oldest event first.
type Trace []Event

// String returns a line for each event.
func (t Trace) String() string {
	var text strings.Builder
	for _, event := range t {
		text.WriteString(event.String() + "\n")
	}
	return text.String()
}

// Trace returns the calls, notifications and faults so far. If there were more than [WithTraceLimit] allows, it
// returns an [OpTruncated] event and then the latest.
func (f *Fake) Trace() Trace {
	f.mu.Lock()
	defer f.mu.Unlock()
	var mark Trace
	if f.trace.truncated {
		mark = Trace{{Op: OpTruncated}}
	}
	return slices.Concat(mark, f.trace.ring[f.trace.oldest:], f.trace.ring[:f.trace.oldest])
}

// A recorder keeps the latest events.
type recorder struct {
	ring      Trace
	limit     int
	oldest    int
	truncated bool
}

func (r *recorder) add(event Event) {
	if len(r.ring) < r.limit {
		r.ring = append(r.ring, event)
		return
	}
	r.truncated = true
	if r.limit > 0 {
		r.ring[r.oldest] = event
		r.oldest = (r.oldest + 1) % r.limit
	}
}

func (s *session) record(event Event) {
	event.Client, event.Session = s.client.name, s.number
	s.fake.trace.add(event)
}
