package memfake

import "github.com/actorlock/actorlock/backend"

// A watch belongs to its session from the call until it reports or is cancelled. It is attached to a ticket or
// a queue for all that time, except while a silence holds back the call or the notification.
type watch struct {
	session  *session
	done     func(error) // nil once the watch has reported or been cancelled
	target   string      // a key, or a lock if onQueue
	position int64
	onQueue  bool
	own      bool // it reports a mark too
	fired    bool
	verdict  error // once fired

	attached bool
	number   int64
}

func (s *session) Watch(key string, done func(error)) (cancel func()) {
	return s.watch(&watch{session: s, done: done, target: key})
}

func (s *session) WatchOwn(key string, done func(error)) (cancel func()) {
	return s.watch(&watch{session: s, done: done, target: key, own: true})
}

func (s *session) WatchQueue(lock string, position int64, done func(error)) (cancel func()) {
	return s.watch(&watch{session: s, done: done, target: lock, position: position, onQueue: true})
}

func (s *session) watch(w *watch) (cancel func()) {
	s.fake.update(func() {
		s.fake.lastCall++
		w.number = s.fake.lastCall
		s.watches.Put(w.number, w)
		s.fake.watches++
		switch {
		case s.status.State.Over():
			w.finish(s.status.Err)
		case !s.client.silent():
			w.resume()
		}
	})
	return w.cancel
}

// resume does whatever a silence may have held back.
func (w *watch) resume() {
	switch {
	case w.fired:
		w.finish(w.verdict)
	case !w.attached:
		w.attach()
	}
}

func (w *watch) attach() {
	f := w.session.fake
	event, t := w.find()
	switch lost := w.session.recordCall(event); {
	case lost != nil || event.Err != nil:
		w.finish(lost)
	case w.onQueue:
		w.attached = true
		f.observers.Put(w.target, append(f.observers.Get(w.target), w))
	case w.own && t.marked:
		w.finish(backend.ErrMarked)
	default:
		w.attached, t.watchers = true, append(t.watchers, w)
	}
}

// find describes the watch's call, with ErrGone if the change has already happened. It also returns the watched ticket.
func (w *watch) find() (event Event, t *ticket) {
	f := w.session.fake
	if w.onQueue {
		event = Event{Op: OpWatchQueue, Lock: w.target}
	} else {
		t = f.tickets.Get(w.target)
		event = Event{Op: OpWatch, Lock: lockOf(w.target), Key: w.target, Own: t != nil && t.owner == w.session}
	}
	if t == nil && (!w.onQueue || f.listing(w.target).Position != w.position) {
		event.Err = backend.ErrGone
	}
	return event, t
}

func (w *watch) fire(notification Event, verdict error) {
	w.session.record(notification)
	w.detach()
	w.fired, w.verdict = true, verdict
	if !w.session.client.silent() {
		w.resume()
	}
}

func (w *watch) finish(err error) {
	done := w.done
	w.free()
	w.session.send(func() { done(err) })
}

func (w *watch) cancel() {
	w.session.fake.update(func() {
		if w.attached && !w.session.client.silent() {
			event, _ := w.find()
			event.Op = OpUnwatch
			w.session.record(event)
		}
		if w.done != nil {
			w.free()
		}
	})
}

func (w *watch) free() {
	w.detach()
	w.done = nil
	w.session.watches.Delete(w.number)
	w.session.fake.watches--
}

// detach leaves alone the watchers of a ticket or queue that is firing them all: the store no longer has those.
func (w *watch) detach() {
	if !w.attached {
		return
	}
	w.attached = false
	f := w.session.fake
	if !w.onQueue {
		if t := f.tickets.Get(w.target); t != nil {
			t.watchers = without(t.watchers, w)
		}
	} else if rest := without(f.observers.Get(w.target), w); len(rest) > 0 {
		f.observers.Put(w.target, rest)
	} else {
		f.observers.Delete(w.target)
	}
}
