package memfake

import "github.com/actorlock/actorlock/backend"

// A watch belongs to its session from the call until it reports or is cancelled. It is attached to a ticket or
// a queue for all that time, except while a partition holds back the call or the notification.
type watch struct {
	session  *session
	done     func(error) // nil once the watch has reported or been cancelled
	target   string      // a key, or a lock if onQueue
	position int64
	onQueue  bool
	own      bool // it reports a mark too
	fired    bool
	verdict  error // once fired

	attached            *chain[watch]
	inSession, inTarget link[watch]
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
		s.watches.push(&w.inSession, w)
		s.fake.watches++
		switch {
		case s.status.State.Over():
			w.finish(s.status.Err)
		case !s.client.partitioned:
			w.resume()
		}
	})
	return w.cancel
}

// resume does whatever a partition may have held back.
func (w *watch) resume() {
	switch {
	case w.fired:
		w.finish(w.verdict)
	case w.attached == nil:
		w.attach()
	}
}

func (w *watch) attach() {
	event, watchers := w.find()
	if watchers == nil {
		event.Err = backend.ErrGone
	}
	if lost := w.session.recordCall(event); lost != nil || watchers == nil {
		w.finish(lost)
		return
	}
	if w.own && w.session.fake.tickets.Get(w.target).marked {
		w.finish(backend.ErrMarked)
		return
	}
	if w.onQueue {
		w.session.fake.observers.Put(w.target, watchers)
	}
	w.attached = watchers
	watchers.push(&w.inTarget, w)
}

// find returns the chain to wait in, or nil if the change has already happened.
func (w *watch) find() (Event, *chain[watch]) {
	f := w.session.fake
	if !w.onQueue {
		event := Event{Op: OpWatch, Lock: lockOf(w.target), Key: w.target}
		t := f.tickets.Get(w.target)
		if t == nil {
			return event, nil
		}
		event.Own = t.owner == w.session
		return event, &t.watchers
	}
	event := Event{Op: OpWatchQueue, Lock: w.target}
	if f.listing(w.target).Position != w.position {
		return event, nil
	}
	if observers := f.observers.Get(w.target); observers != nil {
		return event, observers
	}
	return event, &chain[watch]{}
}

func (w *watch) fire(notification Event, verdict error) {
	w.session.record(notification)
	w.detach()
	w.fired, w.verdict = true, verdict
	if !w.session.client.partitioned {
		w.resume()
	}
}

func (w *watch) finish(err error) {
	done := w.done
	w.free()
	w.session.report(func() { done(err) })
}

func (w *watch) cancel() {
	w.session.fake.update(func() {
		if w.attached != nil && !w.session.client.partitioned {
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
	w.session.watches.remove(&w.inSession)
	w.session.fake.watches--
}

func (w *watch) detach() {
	if w.attached == nil {
		return
	}
	w.attached.remove(&w.inTarget)
	if w.onQueue && w.attached.empty() {
		w.session.fake.observers.Delete(w.target)
	}
	w.attached = nil
}
