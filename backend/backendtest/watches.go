package backendtest

import (
	"slices"
	"sync/atomic"

	"github.com/actorlock/actorlock/backend"
)

func checkWatch(w *world) {
	owner, watcher := w.connect(), w.connect()
	ahead, target, behind := owner.create(lock), owner.create(lock), owner.create(lock)
	watcher.requireQueue(lock, ahead, target, behind)
	watches := []*call{watcher.StartWatch(target.Key), watcher.StartWatch(target.Key), owner.StartWatch(target.Key)}
	w.pause()

	owner.delete(ahead)
	owner.delete(behind)
	last := owner.create(lock)
	owner.delete(owner.create(lock + "/inner"))
	watcher.requireQueue(lock, target, last)
	w.pause()
	w.require(!slices.ContainsFunc(watches, (*call).Succeeded), "Watch reported nil while its ticket exists")

	owner.delete(target)
	for i, p := range []*probe{watcher, watcher, owner} {
		p.seesGone(target, watches[i])
		listed := p.list(lock, backend.Plain).Tickets
		w.require(!slices.Contains(listed, target.Ticket), "List shows a ticket that Watch has reported gone")
	}
	watcher.seesGone(target, watcher.StartWatch(target.Key))
	owner.delete(last)
	watcher.seesGone(last, watcher.StartWatch(last.Key))

	// The watch may be set before the delete, after it, or while it is under way.
	for range 10 {
		ticket := owner.create(lock)
		watcher.requireQueue(lock, ticket)
		deleting := owner.StartDelete(ticket.Key)
		watcher.seesGone(ticket, watcher.StartWatch(ticket.Key))
		owner.settleDelete(ticket, deleting)
	}
}

func checkWitness(w *world) {
	owner, other := w.connect(), w.connect()
	witness, ok := owner.session.(backend.Witness)
	if !ok {
		return
	}
	for _, watched := range []bool{false, true} {
		ticket := owner.create(lock)
		if watched {
			owner.StartWatchOwn(ticket.Key)
			w.pause()
		}
		owner.link.Silence()
		other.delete(ticket)
		position := other.create("later").queue.Position
		w.require(!witness.Outlived(ticket.Key, position), "Outlived vouches for a ticket whose deletion it cannot have heard of")
		owner.link.Heal()
		owner.list("later", backend.Current)
		w.require(!witness.Outlived(ticket.Key, position), "Outlived vouches for a ticket that was deleted earlier")
	}
}

func checkCancel(w *world) {
	p := w.connect()
	ticket := p.create(lock)
	position := p.list(lock, backend.Plain).Position
	early, own := p.StartWatch(ticket.Key), p.StartWatchOwn(ticket.Key)
	w.cancel(early)
	late, kept, onQueue := p.StartWatch(ticket.Key), p.StartWatch(ticket.Key), p.StartWatchQueue(lock, position)
	w.pause()
	for range 2 {
		w.cancel(late)
		w.cancel(own)
		w.cancel(onQueue)
	}
	w.pause()
	spurious := onQueue.Succeeded() // which the contract allows a watch on a queue

	p.delete(ticket)
	p.seesGone(ticket, kept)
	w.cancel(kept)
	w.pause()
	w.require(!early.Succeeded() && !late.Succeeded(), "Watch reported a delete that came after its cancel")
	w.require(!own.Succeeded(), "WatchOwn reported a delete that came after its cancel")
	w.require(spurious || !onQueue.Succeeded(), "WatchQueue reported a delete that came after its cancel")
}

func checkWatchQueue(w *world) {
	writer, observer := w.connect(), w.connect()
	// observe returns a function that waits for the report of a change to the queue as it is now.
	observe := func() (reported func()) {
		// A watch on a queue may report when nothing has changed, but an observer would spin if it always did.
		for range 5 {
			position := observer.list(lock, backend.Inspection).Position
			start := func() *call { return observer.StartWatchQueue(lock, position) }
			watch := start()
			if w.pause(); !watch.Succeeded() {
				return func() { observer.fires(watch, start) }
			}
		}
		w.require(false, "WatchQueue keeps reporting a queue that does not change")
		return nil
	}
	var first, second created
	for _, change := range []func(){
		func() { first = writer.create(lock) },
		func() { second = writer.create(lock) },
		func() { writer.delete(second) },
		func() { writer.delete(first) },
	} {
		reported := observe()
		change()
		reported()
	}

	// The change may come between the listing and the watch.
	for _, change := range []func(){
		func() { first = writer.create(lock) },
		func() { second = writer.create(lock) },
		func() { writer.delete(first) },
		func() { writer.delete(second) },
	} {
		position := observer.list(lock, backend.Inspection).Position
		change()
		observer.persist(func() *call { return observer.StartWatchQueue(lock, position) }).Expect(nil)
	}
}

// checkReentry calls every method but Close from every kind of callback.
func checkReentry(w *world) {
	p := w.connect()
	gone := p.create(lock)
	p.delete(gone)
	ticket := p.create(lock)

	var waiting atomic.Int64
	reported := func(error) { waiting.Add(-1) }
	onQueue := func(_ backend.Queue, err error) { reported(err) }
	p.mu.Lock()
	p.inCallback = func() {
		waiting.Add(9)
		inner := newTicket("")
		inner.Lock = "inner/" + inner.ID.String()
		p.session.Status()
		p.session.Create(inner, onQueue)
		p.session.List(lock, backend.Plain, onQueue)
		p.session.Delete(gone.Key, reported)
		p.session.Watch(gone.Key, reported)
		p.session.WatchOwn(gone.Key, reported)
		p.session.Verify(gone.Key, reported)
		p.session.Mark(gone.Key, reported)
		p.session.Read(gone.Key, func(_ backend.Contents, err error) { reported(err) })
		p.session.Locks(lock, func(_ []string, err error) { reported(err) })
		p.session.WatchQueue("quiet", 0, func(error) {})()
	}
	p.mu.Unlock()

	for _, c := range p.startEach(lock, ticket) {
		c.Wait()
	}
	w.require(w.within(w.patience, func() bool { return waiting.Load() == 0 }), "a call made from a callback has not reported")
}
