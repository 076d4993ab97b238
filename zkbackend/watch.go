package zkbackend

import (
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/zkbackend/internal/zkconn"
)

// verifyDelay saves a request in each hand-off of a busy lock.
const verifyDelay = 100 * time.Millisecond

// A watch waits for a ticket to go, or for a queue to change. The server keeps one watch for a path, however
// often it is set, and forgets it with the connection. So a watch costs nothing outside the table.
type watch = backendkit.Watch[string, *watchState]

type watchState struct {
	since      atomic.Int64 // a zxid up to which there is nothing to report
	connection atomic.Int32 // the last that had it
	verified   atomic.Bool  // the node is no stray, and since is known
	verifier   atomic.Pointer[time.Timer]
	own        bool
	kind       zkconn.WatchKind
}

func (s *session) Watch(key string, done func(error)) (cancel func()) {
	state := &watchState{}
	state.since.Store(math.MaxInt64) // only the deletion counts
	return s.startWatch(key, state, backendkit.HandOff, done)
}

// WatchOwn takes any write after the ticket's creation for a mark.
func (s *session) WatchOwn(key string, done func(error)) (cancel func()) {
	state := &watchState{own: true}
	_, madeAt := s.ledger.byKey(key)
	state.since.Store(madeAt)
	state.verified.Store(madeAt != 0)
	return s.startWatch(key, state, backendkit.Upkeep, done)
}

// Outlived implements backend.Witness. A server sends a watch's event before any reply that reflects the change.
// So the connection is asked first: a watch that still waits after that has seen nothing up to its zxid.
func (s *session) Outlived(key string, position int64) bool {
	connection, zxid := s.conn.Reported()
	return connection != 0 && zxid >= position-s.positionOffset && slices.ContainsFunc(s.watches.On(key), func(w *watch) bool {
		return w.Detail.own && int(w.Detail.connection.Load()) == connection && w.Waiting()
	})
}

func (s *session) WatchQueue(lock string, position int64, done func(error)) (cancel func()) {
	state := &watchState{kind: zkconn.OnCreation}
	if position != 0 { // there is a directory
		state.kind = zkconn.OnChildren
		state.since.Store(position - s.positionOffset)
	}
	state.verified.Store(true)
	return s.startWatch(s.root.directory(lock), state, backendkit.HandOff, done)
}

func (s *session) startWatch(path string, state *watchState, class backendkit.Class, done func(error)) (cancel func()) {
	w := s.watches.Add(path, state, done)
	if state.kind == zkconn.OnData && !s.root.hasTicket(path) {
		w.Finish(nil)
	} else {
		s.arm(w, class)
	}
	return w.Cancel
}

// arm sets the server's watch, and makes sure of the node.
func (s *session) arm(w *watch, class backendkit.Class) {
	verified := w.Detail.verified.Load()
	if verified || !w.Detail.own {
		s.queue(&job{class: class, size: zkconn.WatchSize(w.Key), watch: w, done: w.Finish})
	}
	switch _, name := splitPath(w.Key); {
	case verified:
	case !w.Detail.own && taken(name): // only a copy made by hand could be a stray
		w.Detail.verifier.Store(time.AfterFunc(verifyDelay, func() { s.verifyWatch(w, class) }))
	default:
		s.verifyWatch(w, class)
	}
}

// stopVerifier spares an idle process a wake-up for each watch that is over.
func stopVerifier(w *watch) {
	if timer := w.Detail.verifier.Load(); timer != nil {
		timer.Stop()
	}
}

func (s *session) verifyWatch(w *watch, class backendkit.Class) {
	if !w.Waiting() {
		return
	}
	state := w.Detail
	s.verify(w.Key, class, func(stat *zk.Stat, err error) {
		switch {
		case errors.Is(err, backend.ErrGone):
			w.Finish(nil)
		case err != nil:
			failWatch(w, err)
		case !state.own:
			state.verified.Store(true)
		case stat.Version > 0:
			w.Finish(backend.ErrMarked)
		default:
			state.since.Store(stat.Mzxid)
			state.verified.Store(true)
			s.arm(w, class)
		}
	})
}

// failWatch leaves a watch to the next connection, if one will follow.
func failWatch(w *watch, err error) {
	if !errors.Is(err, backend.ErrUnavailable) || errors.Is(err, zkconn.ErrThrottled) {
		w.Finish(err)
	}
}

// planWatches sets watches of one kind and zxid with one request. Tickets that shared a transaction have one zxid.
func (s *session) planWatches(p *pipeline, watches []*watch) {
	type terms struct {
		kind  zkconn.WatchKind
		since int64
	}
	alike := map[terms][]*watch{}
	for _, w := range watches {
		t := terms{w.Detail.kind, w.Detail.since.Load()}
		alike[t] = append(alike[t], w)
	}
	for t, watches := range alike {
		for _, group := range s.conn.Split(watches, func(w *watch) int { return zkconn.WatchSize(w.Key) }) {
			paths := make([]string, len(group))
			for i, w := range group {
				paths[i] = w.Key
			}
			call := zkconn.SetWatches(t.kind, t.since, paths)
			p.add(call)
			p.then(func() {
				for _, w := range group {
					if call.Err != nil {
						failWatch(w, describe(call.Err, "watch", w.Key))
					} else {
						w.Detail.connection.Store(int32(call.Connection()))
					}
				}
			})
		}
	}
}

func (s *session) notified(event zk.Event) {
	s.ledger.notified(event)
	for _, w := range s.watches.On(event.Path) {
		switch onTicket := w.Detail.kind == zkconn.OnData; {
		case event.Type == zk.EventNodeDeleted, !onTicket && event.Type != zk.EventNodeDataChanged:
			w.Finish(nil)
		case !onTicket || event.Type != zk.EventNodeDataChanged:
		case w.Detail.own:
			w.Finish(backend.ErrMarked)
		default: // the event has spent the server's watch
			s.arm(w, backendkit.HandOff)
		}
	}
}

// rearmWatches gives one zxid to all that the last connection had, so that they can share a request.
func (s *session) rearmWatches(connection int, reported int64) {
	for _, w := range s.watches.All() {
		if state := w.Detail; connection > 1 && int(state.connection.Load()) == connection-1 {
			state.since.Store(max(state.since.Load(), reported))
		}
		s.arm(w, backendkit.Upkeep)
	}
}
