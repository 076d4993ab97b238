package chaos

import (
	"slices"

	"github.com/actorlock/actorlock/backend"
)

// The methods here turn a session's calls into a link's.

// newCall describes a call whose result is a T.
func newCall[T any](name string, done func(T, error), apply func(done func(T, error)) (cancel func())) *call {
	return &call{
		name: name,
		apply: func(reply func(string, func())) func() {
			return apply(func(result T, err error) { reply(describe(result, err), func() { done(result, err) }) })
		},
		fail: func(err error) { done(*new(T), err) },
	}
}

// newErrorCall describes a call that has no result.
func newErrorCall(name string, done func(error), apply func(done func(error)) (cancel func())) *call {
	return newCall(name, func(_ struct{}, err error) { done(err) }, func(done func(struct{}, error)) func() {
		return apply(func(err error) { done(struct{}{}, err) })
	})
}

// request sends a call that reports even if it is cancelled.
func (l *link) request(c *call) (cancel func()) {
	withdraw := l.send(c)
	return func() {
		if withdraw() {
			c.fail(backend.ErrUnavailable)
		}
	}
}

func (l *link) Create(ticket backend.NewTicket, done func(backend.Queue, error)) func() {
	c := newCall("queue for "+ticket.Lock, done, func(done func(backend.Queue, error)) func() { return l.store.Create(ticket, done) })
	c.isWrite, c.creates = true, ticket.Lock
	return l.request(c)
}

func (l *link) List(lock string, rigor backend.Rigor, done func(backend.Queue, error)) func() {
	var unsettled []*call
	l.guarded(func() {
		unsettled = slices.DeleteFunc(slices.Clone(l.inLimbo), func(c *call) bool { return c.creates != lock || slices.Contains(l.open, c) })
	})
	return l.request(newCall("list "+lock+" ("+rigor.String()+")", done, func(done func(backend.Queue, error)) func() {
		for _, c := range unsettled {
			if w := l.process.world; w.Scheduler.Remove(c.pending) {
				w.detail(SettledLate, l.process.Name, c.name)
			}
		}
		return l.store.List(lock, rigor, done)
	}))
}

func (l *link) Read(key string, done func(backend.Contents, error)) func() {
	return l.request(newCall("read "+key, done, func(done func(backend.Contents, error)) func() { return l.store.Read(key, done) }))
}

func (l *link) Locks(prefix string, done func([]string, error)) func() {
	return l.request(newCall("name the locks", done, func(done func([]string, error)) func() { return l.store.Locks(prefix, done) }))
}

func (l *link) Verify(key string, done func(error)) {
	l.onTicket("verify", false, backend.Session.Verify, key, done)
}

func (l *link) Delete(key string, done func(error)) {
	l.onTicket("delete", true, backend.Session.Delete, key, done)
}

func (l *link) Mark(key string, done func(error)) {
	l.onTicket("mark", true, backend.Session.Mark, key, done)
}

func (l *link) onTicket(verb string, isWrite bool, method func(backend.Session, string, func(error)), key string, done func(error)) {
	c := newErrorCall(verb+" "+key, done, func(done func(error)) func() {
		method(l.store, key, done)
		return nil
	})
	c.isWrite = isWrite
	l.send(c)
}

func (l *link) Watch(key string, done func(error)) func() {
	return l.watch("watch "+key, done, func(done func(error)) func() { return l.store.Watch(key, done) })
}

func (l *link) WatchOwn(key string, done func(error)) func() {
	return l.watch("watch its own "+key, done, func(done func(error)) func() { return l.store.WatchOwn(key, done) })
}

func (l *link) WatchQueue(lock string, position int64, done func(error)) func() {
	return l.watch("watch the list of "+lock, done, func(done func(error)) func() { return l.store.WatchQueue(lock, position, done) })
}

// watch lets a report that is already on its way outrun a cancellation.
func (l *link) watch(name string, done func(error), set func(done func(error)) (cancel func())) func() {
	withdraw := l.send(newErrorCall(name, done, set))
	return func() { withdraw() }
}
