package proptest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/actorlock/actorlock/backend"
)

// The methods here turn a session's calls into a link's.

// answering adapts a callback to a call's reply.
func answering[T any](reply func(string, func()), show func(T) string, done func(T, error)) func(T, error) {
	return func(result T, err error) {
		outcome := show(result)
		if err != nil {
			outcome = err.Error()
		}
		reply(outcome, func() { done(result, err) })
	}
}

func keysOf(queue backend.Queue) string {
	var keys []string
	for _, t := range queue.Tickets {
		keys = append(keys, t.Key)
	}
	return fmt.Sprint(keys)
}

func plain[T any](T) string { return "done" }

// newCall describes a call whose result is a T.
func newCall[T any](name string, show func(T) string, done func(T, error), apply func(done func(T, error))) *call {
	return &call{
		name:  name,
		apply: func(reply func(string, func())) { apply(answering(reply, show, done)) },
		fail:  func(err error) { done(*new(T), err) },
	}
}

// newErrorCall describes a call that has no result.
func newErrorCall(name string, done func(error), apply func(done func(error))) *call {
	return newCall(name, plain, func(_ struct{}, err error) { done(err) }, func(done func(struct{}, error)) {
		apply(func(err error) { done(struct{}{}, err) })
	})
}

func (l *link) Create(ticket backend.NewTicket, done func(backend.Queue, error)) func() {
	c := newCall("create in "+ticket.Lock, keysOf, done, func(done func(backend.Queue, error)) {
		if l.strays && l.choose.oneIn(3, "stray") {
			l.guarded(func() { l.strayIn[ticket.Lock] = true })
		}
		l.store.Create(ticket, l.unverified(ticket.Lock, done))
	})
	c.isWrite, c.creates = true, ticket.Lock
	l.send(c)
	return func() {}
}

func (l *link) List(lock string, rigor backend.Rigor, done func(backend.Queue, error)) func() {
	var unsettled []*call
	l.guarded(func() { unsettled = filter(l.open, func(c *call) bool { return c.creates == lock && c.answered }) })
	name := rigor.String() + " list " + lock
	l.send(newCall(name, keysOf, done, func(done func(backend.Queue, error)) {
		l.guarded(func() {
			for _, c := range unsettled {
				if slices.Contains(l.events, c.pending) {
					l.world.reach("a listing settles a create as not done")
					l.remove(c.pending)
				}
			}
		})
		if rigor < backend.Inspection {
			done = l.unverified(lock, done)
		}
		l.store.List(lock, rigor, done)
	}))
	return func() {}
}

const straySuffix = "#stray"

// lockOf takes the lock's name from one of the fake's keys.
func lockOf(key string) string {
	lock, _, _ := strings.Cut(key, "#")
	return lock
}

func (w *world) onStore(key string) bool {
	return slices.ContainsFunc(w.fake.Tickets(lockOf(key)), func(t backend.Ticket) bool { return t.Key == key })
}

// unverified makes a listing like that of a store which gives only names, with the lock's stray at its head.
func (l *link) unverified(lock string, done func(backend.Queue, error)) func(backend.Queue, error) {
	return func(queue backend.Queue, err error) {
		queue.Verified = !l.strays
		l.guarded(func() {
			if err == nil && l.strayIn[lock] {
				l.world.reach("a listing has a stray")
				queue.Tickets = slices.Concat([]backend.Ticket{{Key: lock + straySuffix}}, queue.Tickets)
			}
		})
		done(queue, err)
	}
}

func (l *link) Delete(key string, done func(error)) {
	c := newErrorCall("delete "+key, done, func(done func(error)) { l.store.Delete(key, done) })
	c.isWrite = true
	l.send(c)
}

func (l *link) Read(key string, done func(backend.Contents, error)) func() {
	l.send(newCall("read "+key, plain, done, func(done func(backend.Contents, error)) { l.store.Read(key, done) }))
	return func() {}
}

func (l *link) Locks(prefix string, done func([]string, error)) func() {
	l.send(newCall("name the locks", plain, done, func(done func([]string, error)) { l.store.Locks(prefix, done) }))
	return func() {}
}

func (l *link) Watch(key string, done func(error)) func() {
	return l.watch("watch "+key, done, func(done func(error)) func() {
		if strings.HasSuffix(key, straySuffix) {
			l.guarded(func() { delete(l.strayIn, lockOf(key)) })
		} else if !l.world.onStore(key) {
			l.world.reach("a ticket goes between the listing and the watch")
		}
		return l.store.Watch(key, done)
	})
}

func (l *link) Verify(key string, done func(error)) {
	l.send(newErrorCall("verify "+key, done, func(done func(error)) { l.store.Verify(key, done) }))
}

func (l *link) Mark(key string, done func(error)) {
	c := newErrorCall("mark "+key, done, func(done func(error)) { l.store.Mark(key, done) })
	c.isWrite = true
	l.send(c)
}

func (l *link) WatchOwn(key string, done func(error)) func() {
	return l.watch("watch own "+key, done, func(done func(error)) func() { return l.store.WatchOwn(key, done) })
}

func (l *link) WatchQueue(lock string, position int64, done func(error)) func() {
	return l.watch("watch the list of "+lock, done, func(done func(error)) func() { return l.store.WatchQueue(lock, position, done) })
}

// watch lets a report that is already on its way outrun a cancellation.
func (l *link) watch(name string, done func(error), set func(done func(error)) (cancel func())) func() {
	unset := func() {}
	c := newErrorCall(name, done, func(done func(error)) {
		cancel := set(done)
		l.guarded(func() { unset = cancel })
	})
	l.send(c)
	return func() {
		var cancel func()
		l.guarded(func() {
			l.remove(c.pending)
			cancel = unset
		})
		cancel()
	}
}
