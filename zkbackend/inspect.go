package zkbackend

import (
	"slices"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/zkbackend/internal/zkconn"
)

func (s *session) Read(key string, done func(backend.Contents, error)) func() {
	answer(s, done, func() (backend.Contents, error) {
		contents, _, err := s.readTicket(key, zkconn.Read)
		return contents, err
	})
	return func() {}
}

func (s *session) Verify(key string, done func(error)) {
	s.Read(key, func(_ backend.Contents, err error) { done(err) })
}

// Mark writes the ticket's data again, which raises its version.
func (s *session) Mark(key string, done func(error)) {
	answer(s, func(_ struct{}, err error) { done(err) }, func() (none struct{}, _ error) {
		contents, marked, err := s.readTicket(key, zkconn.Read)
		if err != nil || marked {
			return none, err
		}
		set := &zkconn.Call{Kind: zkconn.Write, Send: func(client *zk.Conn) error {
			_, err := client.Set(key, contents.Payload, -1)
			return err
		}}
		if s.conn.Do(set); errors.Is(set.Err, zk.ErrNoNode) {
			set.Err = backend.ErrGone
		}
		return none, describe(set.Err, "mark", key)
	})
}

func (s *session) readTicket(key string, kind zkconn.Kind) (_ backend.Contents, marked bool, _ error) {
	var data []byte
	var stat *zk.Stat
	call := &zkconn.Call{Kind: kind, Err: zk.ErrNoNode, Send: func(client *zk.Conn) (err error) {
		data, stat, err = client.Get(key)
		return err
	}}
	if s.root.hasTicket(key) {
		s.conn.Do(call)
	}
	switch {
	case errors.Is(call.Err, zk.ErrNoNode):
		s.ledger.gone(key)
	case call.Err != nil:
		return backend.Contents{}, false, describe(call.Err, "read", key)
	case ephemeral(stat):
		return backend.Contents{Payload: data, Created: time.UnixMilli(stat.Ctime)}, stat.Version > 0, nil
	default:
		s.strays.add(key)
	}
	return backend.Contents{}, false, describe(backend.ErrGone, "read", key)
}

func (s *session) Locks(prefix string, done func([]string, error)) func() {
	answer(s, done, func() ([]string, error) { return s.findLocks(prefix) })
	return func() {}
}

// findLocks walks the tree from the deepest directory that the prefix spells out. It passes over the parts
// below that which it may not read.
func (s *session) findLocks(prefix string) ([]string, error) {
	top := string(s.root)
	if slash := strings.LastIndexByte(prefix, '/'); slash >= 0 {
		top = s.root.directory(prefix[:slash])
	}
	var locks []string
	for pending := []string{top}; len(pending) > 0; {
		n := min(len(pending), maxReads)
		lists, calls := make([]*listing, n), make([]*zkconn.Call, n)
		for i, path := range pending[:n] {
			lists[i] = newListing(path)
			calls[i] = &lists[i].Call
		}
		s.conn.Do(calls...)
		pending = pending[n:]

		for _, list := range lists {
			denied := errors.Is(list.Err, zk.ErrNoAuth) && list.dir != top
			switch {
			case errors.Is(list.Err, zk.ErrNoNode):
			case list.Err != nil && !denied:
				return nil, describe(list.Err, "list", list.dir)
			case denied || ephemeral(list.stat):
				dir, _ := splitPath(list.dir)
				if lock, ok := s.root.lock(dir); ok && s.root.hasTicket(list.dir) && strings.HasPrefix(lock, prefix) {
					locks = append(locks, lock)
				}
			default:
				pending = append(pending, s.branches(list, prefix)...)
			}
		}
	}
	slices.Sort(locks)
	return slices.Compact(locks), nil
}

// branches returns the paths of a directory's children that may be tickets, or lead to locks with the prefix.
func (s *session) branches(list *listing, prefix string) (paths []string) {
	for _, name := range list.names {
		path := list.dir + "/" + name
		if lock, ok := s.root.lock(path); ok && strings.HasPrefix(lock, prefix) || s.root.hasTicket(path) {
			paths = append(paths, path)
		}
	}
	return paths
}
