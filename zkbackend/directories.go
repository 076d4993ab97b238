package zkbackend

import (
	"slices"
	"sync/atomic"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/zkbackend/internal/zkconn"
)

// containerSupport learns whether the servers have container nodes. Those that have none drop the connection
// when asked for one, and not all of them say why.
type containerSupport struct {
	proven  atomic.Bool
	strikes atomic.Int32
}

const maxStrikes = 3

func (c *containerSupport) likely() bool { return c.proven.Load() || c.strikes.Load() < maxStrikes }

// observe takes the outcome of the first container in a pipeline. Later ones only share its fate.
func (c *containerSupport) observe(makings []*making) {
	first := slices.IndexFunc(makings, func(m *making) bool { return !m.lasting })
	if first < 0 || !c.likely() {
		return
	}
	switch call := makings[first]; {
	case errors.Is(call.Err, zkconn.ErrUnimplemented):
		c.proven.Store(false)
		c.strikes.Store(maxStrikes)
	case !backend.Transient(call.Err):
		c.proven.Store(true)
	case call.Connection() != 0 && !c.proven.Load():
		c.strikes.Add(1)
	}
}

// making is a call that makes a directory. It goes ahead of the transaction and not in it, so that it fails
// alone, and at no cost in time, if the directory exists.
type making struct {
	*zkconn.Call
	dir     *directory
	lock    bool // the directory is a lock's own, and no ancestor
	lasting bool
}

// lasting reports whether a directory that we make is to stay when it is empty.
func (b *store) lasting(path string) bool {
	// A kazoo lock makes sure of its directory once, and fails for good if that goes. And if a closed root
	// went, any client could make it anew and shut us out, even one that only has the wrong password.
	return b.dialect == Kazoo || len(path) <= len(b.root) && !slices.Equal(b.acl, zk.WorldACL(zk.PermAll))
}

// planDirectories appends the calls that make dir and its ancestors, if we do not know of them. It needs ledger.mu.
func (s *session) planDirectories(makings []*making, dir *directory, container bool) []*making {
	if dir == nil || dir.exists {
		return makings
	}
	dir.exists = true
	m := &making{dir: dir, lock: len(dir.tickets) > 0 && dir.children == 0, lasting: s.lasting(dir.path)}
	m.Call = &zkconn.Call{Kind: zkconn.Write, Send: func(client *zk.Conn) (err error) {
		if container && !m.lasting {
			_, err = client.CreateContainer(dir.path, []byte{}, zk.FlagContainer, s.acl)
		} else {
			_, err = client.Create(dir.path, []byte{}, zk.FlagPersistent, s.acl)
		}
		return err
	}}
	return append(s.planDirectories(makings, dir.parent, container), m)
}

// freshRun is how many locks in a row must have needed a new directory before we bet that the next ones do too.
const freshRun = 32

// errLostBet is the outcome for each directory of a transaction in which one could not be made.
var errLostBet = errors.WithMessage(backend.ErrUnavailable, "not all of the directories were new")

// makingCalls returns the calls to send. While every name is new, one of them makes all the locks' own
// directories. If it fails after all, the creates behind it fail too, and cost a round trip. It needs ledger.mu.
func (s *session) makingCalls(makings []*making) (calls []*zkconn.Call) {
	bet := len(makings) > 1 && s.ledger.newInARow >= freshRun && s.containers.proven.Load()
	var ops []any
	together := &zkconn.Call{Kind: zkconn.Write, Send: func(client *zk.Conn) error {
		// The client can decode every failure, but not a container's success.
		if results, err := client.Multi(ops...); err == nil || len(results) == 0 && errors.Is(err, zk.ErrAPIError) {
			return nil
		}
		return errLostBet
	}}
	for _, m := range makings {
		if bet && m.lock && !m.lasting {
			m.Call = together
			ops = append(ops, &zk.CreateRequest{Path: m.dir.path, Data: []byte{}, Acl: s.acl, Flags: zk.FlagContainer})
		} else {
			calls = append(calls, m.Call)
		}
	}
	if len(ops) > 0 {
		calls = append(calls, together)
	}
	return calls
}

func (l *ledger) recordMakings(makings []*making) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range makings {
		m.dir.makeErr = m.Err
		if m.lock {
			l.crowded = errors.Is(m.Err, zk.ErrNodeExists) || errors.Is(m.Err, zk.ErrNoAuth)
			if l.newInARow = min(l.newInARow+1, freshRun); m.Err != nil {
				l.newInARow = 0
			}
		}
		switch {
		case m.Err == nil:
			m.dir.made = !m.lasting
		case !errors.Is(m.Err, zk.ErrNodeExists) && !errors.Is(m.Err, zk.ErrNoAuth): // the server checks the ACL first
			m.dir.doubt()
		}
	}
}

// doubt has the directory and its ancestors made again before the next ticket. It needs ledger.mu.
func (d *directory) doubt() {
	for ; d != nil; d = d.parent {
		d.exists = false
	}
}

// missing records that a directory was not there. It returns an error if trying again would not help.
func (l *ledger) missing(dir *directory) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	dir.doubt()
	dir.made = false
	for errors.Is(dir.makeErr, zk.ErrNoNode) && dir.parent != nil {
		dir = dir.parent
	}
	err := dir.makeErr
	if err == nil || backend.Transient(err) || errors.Is(err, zk.ErrNodeExists) || errors.Is(err, zkconn.ErrUnimplemented) {
		return nil
	}
	return describe(err, "make directory", dir.path)
}

// renew deletes a directory whose counter is spent, so that it can be made anew. The error is
// ErrUnavailable while tickets are in the way.
func (s *session) renew(dir *directory) error {
	list, err := s.list(dir.path, backend.Inspection)
	switch {
	case err != nil:
		return err
	case list.stat.DataLength > 0 || len(list.entries) < int(list.stat.NumChildren):
		return errors.Errorf("the sequence counter of %q is spent, and the directory has data or sub-locks: delete it", dir.path)
	case len(list.entries) == 0:
		err = s.deleteNow(dir.path, list.stat.Version)
	default:
		err = zk.ErrNotEmpty
	}
	switch {
	case err == nil || errors.Is(err, zk.ErrNoNode):
		return nil
	case backend.Transient(err) || errors.Is(err, zk.ErrNotEmpty) || errors.Is(err, zk.ErrBadVersion):
		return errors.Wrapf(backend.ErrUnavailable, "the sequence counter of %q is spent, and its queue must empty first", dir.path)
	}
	return describe(err, "the sequence counter is spent: delete", dir.path)
}
