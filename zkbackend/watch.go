package zkbackend

import (
	"slices"
	"sync"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/table"
	"github.com/actorlock/actorlock/zkbackend/internal/zkconn"
)

// A watch waits for a ticket to go, or for a queue to change. The server keeps one watch for a path, however
// often it is set, and forgets it with the connection. So a watch costs nothing outside the table.
type watch struct {
	path     string
	own      bool
	queue    bool
	position int64 // of the queue
	done     func(error)
}

type watchTable struct {
	mu     sync.Mutex
	byPath table.Map[string, []*watch]
}

func (t *watchTable) add(w *watch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byPath.Put(w.path, append(t.byPath.Get(w.path), w))
}

// remove reports whether the watch was still waiting.
func (t *watchTable) remove(w *watch) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	watches := t.byPath.Get(w.path)
	i := slices.Index(watches, w)
	switch {
	case i < 0:
		return false
	case len(watches) > 1:
		t.byPath.Put(w.path, slices.Delete(watches, i, i+1))
	default:
		t.byPath.Delete(w.path)
	}
	return true
}

func (t *watchTable) on(path string) []*watch {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.byPath.Get(path))
}

func (t *watchTable) all() (watches []*watch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for some := range t.byPath.Values() {
		watches = append(watches, some...)
	}
	return watches
}

func (s *session) Watch(key string, done func(error)) (cancel func()) {
	return s.startWatch(&watch{path: key, done: done})
}

func (s *session) WatchOwn(key string, done func(error)) (cancel func()) {
	return s.startWatch(&watch{path: key, own: true, done: done})
}

func (s *session) WatchQueue(lock string, position int64, done func(error)) (cancel func()) {
	return s.startWatch(&watch{path: s.root.directory(lock), queue: true, position: position, done: done})
}

func (s *session) startWatch(w *watch) (cancel func()) {
	err := s.admit(func() error {
		s.watches.add(w)
		s.arm(w)
		return nil
	})
	if err != nil {
		w.done(err)
	}
	return func() { s.watches.remove(w) }
}

func (s *session) finishWatch(w *watch, err error) {
	if s.watches.remove(w) {
		w.done(err)
	}
}

// arm sets the server's watch. If the connection is down, the next one does.
func (s *session) arm(w *watch) {
	s.tasks.Add(func() {
		if !slices.Contains(s.watches.on(w.path), w) {
			return
		}
		var err error
		if w.queue {
			err = s.armQueue(w)
		} else {
			// A Get of a missing node sets no watch. An Exists would, and that watch would never fire.
			var marked bool
			if _, marked, err = s.readTicket(w.path, zkconn.Watch); marked && w.own {
				err = backend.ErrMarked
			}
		}
		switch {
		case errors.Is(err, backend.ErrGone), errors.Is(err, errChanged):
			s.finishWatch(w, nil)
		case errors.Is(err, backend.ErrUnavailable) && !errors.Is(err, zkconn.ErrThrottled):
		case err != nil:
			s.finishWatch(w, err)
		}
	})
}

var errChanged = errors.New("the queue has changed")

func (s *session) armQueue(w *watch) error {
	list := newListing(w.path)
	list.Kind = zkconn.Watch
	s.conn.Do(&list.Call)
	if err := list.parse(); err != nil {
		return err
	}
	if s.position(list.stat) != w.position {
		return errChanged
	}
	if list.Err == nil {
		return nil
	}
	// There is no directory, so wait for one.
	appeared := &zkconn.Call{Kind: zkconn.Watch, Send: func(client *zk.Conn) error {
		exists, _, err := client.Exists(w.path)
		if err == nil && exists {
			return errChanged
		}
		return err
	}}
	s.conn.Do(appeared)
	return describe(appeared.Err, "watch", w.path)
}

func (s *session) fireWatches(event zk.Event) {
	for _, w := range s.watches.on(event.Path) {
		switch {
		case event.Type == zk.EventNodeDeleted, w.queue && event.Type != zk.EventNodeDataChanged:
			if !w.queue {
				s.ledger.gone(w.path)
			}
			s.finishWatch(w, nil)
		case !w.queue && event.Type == zk.EventNodeDataChanged:
			s.arm(w)
		}
	}
}

func (s *session) rearmWatches() {
	for _, w := range s.watches.all() {
		s.arm(w)
	}
}

func (s *session) failWatches() {
	s.admission.Lock() // no watch is on its way into the table
	watches := s.watches.all()
	s.admission.Unlock()
	for _, w := range watches {
		s.finishWatch(w, s.ended())
	}
}
