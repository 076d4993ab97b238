package chaos

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

// A Mishap is what can become of one backend call, within the backend's contract.
type Mishap string

// Only Denied can strike a connection. InLimbo makes ReplyLost of a call that writes nothing.
const (
	NoMishap  Mishap = ""
	NotSent   Mishap = "fails unsent"
	ReplyLost Mishap = "is applied, but its reply is lost"
	InLimbo   Mishap = "times out, and may yet be applied"
	Denied    Mishap = "is denied"
)

// ErrDenied is the error of a call or a session that is [Denied].
var ErrDenied = errors.New("permission denied")

// Details that only a rare order of events leads to.
const (
	AppliedLate = "%s: %s is applied after it has timed out"
	SettledLate = "%s: a listing settles its %s as not done"
)

// Opener makes a Backend of a function.
type Opener func(changed func()) backend.Session

// Open implements [backend.Backend].
func (open Opener) Open(changed func()) backend.Session { return open(changed) }

// Link returns a backend whose calls reach store, and whose replies come back, as events.
// mishap is asked about each call as it arrives, and about each connection.
func (p *Process) Link(store backend.Backend, mishap func(connecting bool) Mishap) backend.Backend {
	return Opener(func(changed func()) backend.Session {
		l := &link{process: p, backend: store, mishap: mishap, changed: changed, suffix: fmt.Sprint(" in session ", p.sessions.Add(1))}
		p.Post("connects"+l.suffix, l.connect)
		return l
	})
}

type link struct {
	process *Process
	backend backend.Backend
	mishap  func(connecting bool) Mishap
	changed func()
	suffix  string // tells its events from those of the process's other sessions
	arrived int    // calls; only events touch it

	mu      sync.Mutex
	store   backend.Session // nil until it has connected
	over    backend.Status  // set once it is refused or closing
	open    []*call         // yet to be answered
	inLimbo []*call
}

// A call is one request over a link.
type call struct {
	name string
	// apply makes the call on the store, which answers by passing reply a function that delivers the result.
	apply   func(reply func(outcome string, deliver func())) (cancel func())
	fail    func(error)
	isWrite bool
	creates string // the lock, if it is a Create

	// The link's mutex guards the rest.
	pending *Event // its arrival at the store
	cancel  func() // the store's, once it has arrived
}

func (l *link) guarded(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

// connect does nothing if a call has got there first.
func (l *link) connect() {
	if l.store != nil {
		return
	}
	p := l.process
	if l.mishap(true) == Denied {
		p.world.Story.Tell("%s is refused a session", p.Name)
		l.guarded(func() { l.over = backend.Status{State: backend.Refused, Err: ErrDenied} })
	} else {
		p.world.detail("%s connects", p.Name)
	}
	store := l.backend.Open(l.changed)
	l.guarded(func() { l.store = store })
	l.changed()
	synctest.Wait()
}

func (l *link) Status() backend.Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.over.State.Over() || l.store == nil {
		return l.over
	}
	return l.store.Status()
}

// send puts a call on its way. The function that it returns withdraws the call, and reports whether it was in time.
func (l *link) send(c *call) (withdraw func() bool) {
	p := l.process
	l.mu.Lock()
	if over := l.over; over.State.Over() {
		l.mu.Unlock()
		c.fail(over.Err)
		return func() bool { return false }
	}
	l.open = append(l.open, c)
	arrival := &Event{Name: p.Name + " sends " + c.name + l.suffix, Process: p, Outside: !p.Paused(), Run: func() { l.arrive(c) }}
	c.pending = p.world.Scheduler.Post(arrival)
	l.mu.Unlock()

	return func() bool {
		if p.world.Scheduler.Remove(arrival) {
			return l.answer(c)
		}
		var cancel func()
		if l.guarded(func() { cancel = c.cancel }); cancel != nil {
			cancel()
		}
		return false
	}
}

func (l *link) arrive(c *call) {
	l.connect()
	l.arrived++
	p, what := l.process, l.mishap(false)
	switch {
	case l.Status().State == backend.Refused:
		what = Denied
	case what == InLimbo && !c.isWrite:
		what = ReplyLost
	case what == NoMishap:
		p.world.detail("%s: %s reaches the store", p.Name, c.name)
		cancel := c.apply(func(outcome string, deliver func()) { l.reply(c, outcome, deliver) })
		l.guarded(func() { c.cancel = cancel })
		return
	}
	p.world.Story.Tell("%s's call to %s %s", p.Name, c.name, what)
	err := backend.ErrUnavailable
	switch {
	case what == Denied:
		err = ErrDenied
	case what == InLimbo:
		err = backend.ErrUnknown
		l.applyLater(c)
	case what == ReplyLost && c.isWrite:
		err = backend.ErrUnknown
		c.apply(unheard)
	}
	l.reply(c, err.Error(), func() { c.fail(err) })
}

func unheard(string, func()) {}

func (l *link) applyLater(c *call) {
	p := l.process
	delay := []time.Duration{0, 20 * time.Millisecond, time.Second}[l.arrived%3]
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inLimbo = append(l.inLimbo, c)
	c.pending = p.world.Scheduler.Post(&Event{Name: p.Name + " late " + c.name, Process: p, Outside: true, Delay: delay, Run: func() {
		detail := AppliedLate
		l.guarded(func() {
			if slices.Contains(l.open, c) {
				detail = "%s: %s is applied after all"
			}
		})
		p.world.detail(detail, p.Name, c.name)
		c.apply(unheard)
	}})
}

func (l *link) reply(c *call, outcome string, deliver func()) {
	p := l.process
	p.Post("hears of "+c.name+l.suffix, func() {
		p.world.detail("%s: %s is answered: %s", p.Name, c.name, outcome)
		if l.answer(c) {
			deliver()
		}
	})
}

// answer reports whether the call is still owed its one callback, and marks it paid.
func (l *link) answer(c *call) (owed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.Index(l.open, c)
	if i >= 0 {
		l.open = slices.Delete(l.open, i, i+1)
	}
	return i >= 0
}

// Close is a call like any other, so replies and calls that are on their way may come first.
func (l *link) Close(ctx context.Context) (err error) {
	time.Sleep(time.Nanosecond) // a manager closes a session on one goroutine while it tells its locks on another
	p, closed := l.process, make(chan error, 1)
	l.guarded(func() {
		if !l.over.State.Over() {
			l.over = backend.Status{State: backend.Ended, Err: backend.ErrSessionEnded}
		}
	})
	p.Post("closes"+l.suffix, func() {
		l.connect()
		p.world.detail("%s closes a session", p.Name)
		closed <- l.store.Close(context.Background())
	})
	select {
	case err = <-closed:
	case <-ctx.Done():
		err = backend.ErrUnavailable
	}
	var open []*call
	l.guarded(func() { open, l.open = l.open, nil })
	for _, c := range open {
		c.fail(backend.ErrSessionEnded)
	}
	return err
}

func describe[T any](result T, err error) string {
	queue, isQueue := any(result).(backend.Queue)
	switch {
	case err != nil:
		return err.Error()
	case !isQueue:
		return "done"
	}
	var keys []string
	for _, t := range queue.Tickets {
		keys = append(keys, t.Key)
	}
	return fmt.Sprint(keys)
}
