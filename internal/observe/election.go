package observe

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/serial"
	"github.com/actorlock/actorlock/internal/session"
)

// A result is who leads an election, if anyone, and the position of the listing that said so.
type result struct {
	leader   *Ticket
	position int64
}

func (r result) key() string {
	if r.leader == nil {
		return ""
	}
	return r.leader.Key
}

// Leader returns the ticket of an election's leader, or nil if there is no candidate.
func (o *Observer) Leader(ctx context.Context, name string) (*Ticket, error) {
	found, err := o.await(ctx, func(e *errand, done func(result, error)) { e.findLeader(name, nil, done) })
	return found.leader, errs.ForLock(name, err)
}

// findLeader passes over the keys that were found gone before it listed them: those are strays.
func (e *errand) findLeader(name string, gone []string, done func(result, error)) {
	e.list(name, func(queue backend.Queue, err error) {
		i := slices.IndexFunc(queue.Tickets, func(t backend.Ticket) bool { return !slices.Contains(gone, t.Key) })
		if err != nil || i < 0 {
			done(result{nil, queue.Position}, err)
			return
		}
		e.read(name, queue.Tickets[i], func(t described, err error) {
			switch t.Holding = true; {
			case errors.Is(err, backend.ErrGone):
				e.findLeader(name, append(gone, t.Key), done)
			case err != nil:
				done(result{}, err)
			default:
				done(result{&t.Ticket, queue.Position}, nil)
			}
		})
	})
}

// An election serves all of a manager's followers of one lock, with one listing and one watch.
type election struct {
	observer *Observer
	name     string
	turns    serial.Queue[func()]
	users    int // guarded by the observer's mutex

	// Only turns touch the rest.
	followers []*follower
	errand    *errand
	looking   bool
	lookAgain bool // a follower has come since the listing began
}

type follower struct {
	report   func(*Ticket, error)
	lastKey  string
	informed bool
	gone     bool
}

// Follow reports an election's leader now and after each change, nil if there is none. It rides out outages, and
// an error is its last report. report must not block. One that races cancel may still come.
func (o *Observer) Follow(name string, report func(leader *Ticket, err error)) (cancel func()) {
	o.mu.Lock()
	el := o.elections.Get(name)
	if el == nil {
		el = &election{observer: o, name: name}
		o.elections.Put(name, el)
	}
	el.users++
	o.mu.Unlock()

	f := &follower{report: report}
	el.do(func() {
		el.followers = append(el.followers, f)
		el.look() // what is known may be older than something that the new follower has done
	})
	return func() { el.do(func() { el.remove(f) }) }
}

func (el *election) do(turn func()) {
	if el.turns.Push(turn) {
		el.turns.Run(func(turn func()) { turn() })
	}
}

func (el *election) remove(f *follower) {
	if f.gone {
		return
	}
	f.gone = true
	if el.followers = slices.DeleteFunc(el.followers, func(other *follower) bool { return other == f }); len(el.followers) == 0 {
		el.endErrand()
	}
	o := el.observer
	o.mu.Lock()
	defer o.mu.Unlock()
	if el.users--; el.users == 0 {
		o.elections.Delete(el.name)
	}
}

func (el *election) endErrand() {
	if el.errand != nil {
		el.errand.end()
	}
	el.errand, el.looking, el.lookAgain = nil, false, false
}

// onErrand takes a turn, unless the errand has been replaced by then.
func (el *election) onErrand(e *errand, turn func()) {
	el.do(func() {
		if el.errand == e {
			turn()
		}
	})
}

func (el *election) look() {
	if el.looking {
		el.lookAgain = true
		return
	}
	el.endErrand()
	e, audience := &errand{observer: el.observer}, slices.Clone(el.followers)
	el.errand, el.looking = e, true
	e.findLeader(el.name, nil, func(found result, err error) {
		el.onErrand(e, func() { el.announce(audience, found, err) })
	})
}

func (el *election) announce(audience []*follower, found result, err error) {
	if err != nil {
		el.fail(err)
		return
	}
	for _, f := range audience {
		if !f.gone && (!f.informed || f.lastKey != found.key()) {
			f.informed, f.lastKey = true, found.key()
			f.report(found.leader.clone(), nil)
		}
	}
	if el.looking = false; el.lookAgain {
		el.look()
	} else {
		el.watch(found)
	}
}

// watch watches the leader's ticket, so that candidates who come and go wake no follower. Only when there is no
// leader does it watch the queue.
func (el *election) watch(found result) {
	e := el.errand
	e.try(session.NoResult(func(s backend.Session, done func(error)) func() {
		if found.leader == nil {
			return s.WatchQueue(el.name, found.position, done)
		}
		return s.Watch(found.leader.Key, done)
	}), func(_ struct{}, err error) {
		el.onErrand(e, func() {
			if err != nil && !backend.Transient(err) {
				el.fail(err)
			} else {
				el.look()
			}
		})
	})
}

func (el *election) fail(err error) {
	for _, f := range slices.Clone(el.followers) {
		el.remove(f)
		f.report(nil, errs.ForLock(el.name, err))
	}
}

func (o *Observer) closeElections() {
	o.mu.Lock()
	elections := slices.Collect(o.elections.Values())
	o.mu.Unlock()
	slices.SortFunc(elections, func(a, b *election) int { return strings.Compare(a.name, b.name) })
	for _, el := range elections {
		el.do(func() { el.fail(errs.ErrClosed) })
	}
}

func (t *Ticket) clone() *Ticket {
	if t == nil {
		return nil
	}
	twin := *t
	twin.Data = bytes.Clone(t.Data)
	return &twin
}
