package zkbackend

import (
	"slices"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/zkbackend/internal/zkconn"
)

const (
	// maxMakingBytes bounds the directories that one ticket makes in one round trip. A name may have 1,000 levels.
	maxMakingBytes = 32 << 10
	// freshRun is how many locks in a row must have needed a new directory before we bet that the next ones do too.
	freshRun = 32
)

// errLostBet is the outcome for each directory of a transaction in which one could not be made.
var errLostBet = errors.WithMessage(backend.ErrUnavailable, "not all of the directories were new")

// lasting reports whether a directory that we make is to stay when it is empty.
func (b *store) lasting(path string) bool {
	// A kazoo lock makes sure of its directory once, and fails for good if that goes. And if a closed root
	// went, any client could make it anew and shut us out, even one that only has the wrong password.
	return b.dialect == Kazoo || len(path) <= len(b.root) && !slices.Equal(b.acl, zk.WorldACL(zk.PermAll))
}

func (b *store) createSize(path string) int { return callOverhead + len(path) + b.aclSize }

// container reports whether we make a directory as one that the server deletes once it has been emptied.
func (s *session) container(path string) bool { return !s.lasting(path) && s.conn.HasContainers() }

func (s *session) newDirectory(path string) *zkconn.Call {
	return &zkconn.Call{Kind: zkconn.Write, Size: s.createSize(path), Send: func(client *zk.Conn) (err error) {
		if s.container(path) {
			_, err = client.CreateContainer(path, []byte{}, zk.FlagContainer, s.acl)
		} else {
			_, err = client.Create(path, []byte{}, zk.FlagPersistent, s.acl)
		}
		return err
	}}
}

// A directoryPlan is the directories that one batch makes, parents first.
type directoryPlan struct {
	directories []*directory
	included    map[*directory]bool
}

// include adds dir and its ancestors, if we do not know of them. It returns dir, or the ancestor at which it had to
// stop. It needs ledger.mu.
func (p *directoryPlan) include(s *session, dir *directory) *directory {
	var missing []*directory
	for d := dir; d != nil && !d.exists; d = d.parent {
		missing = append(missing, d)
	}
	bytes := 0
	for _, d := range slices.Backward(missing) {
		if p.included == nil {
			p.included = map[*directory]bool{}
		}
		if !p.included[d] {
			p.included[d], p.directories = true, append(p.directories, d)
		}
		if bytes += s.createSize(d.path); bytes > maxMakingBytes {
			return d
		}
	}
	return dir
}

// planDirectories makes directories ahead of the tickets' transaction and not in it, so that one which exists fails
// alone, and at no cost in time. While every name is new, the locks' own directories share a transaction too. If that
// fails after all, so do the creates behind it, which costs a round trip. It needs ledger.mu.
func (s *session) planDirectories(p *pipeline, directories []*directory) {
	bet := len(directories) > 1 && s.ledger.newInARow >= freshRun
	var together []*directory
	for _, dir := range directories {
		if bet && dir.isLock() && s.container(dir.path) {
			together = append(together, dir)
			continue
		}
		call := s.newDirectory(dir.path)
		p.add(call)
		p.then(func() { s.recordMaking(dir, call.Zxid, call.Err) })
	}
	for _, group := range s.conn.Split(together, func(dir *directory) int { return s.createSize(dir.path) }) {
		writes := make([]*write, len(group))
		for i, dir := range group {
			op := &zk.CreateRequest{Path: dir.path, Data: []byte{}, Acl: s.acl, Flags: zk.FlagContainer}
			writes[i] = &write{op: op, opSize: s.createSize(dir.path)}
		}
		t := newTransaction(writes)
		p.add(&t.Call)
		p.then(func() {
			if t.Err != nil && !backend.Transient(t.Err) {
				t.Err = errLostBet
			}
			for _, dir := range group {
				s.recordMaking(dir, t.Zxid, t.Err)
			}
		})
	}
}

func (s *session) recordMaking(dir *directory, zxid int64, err error) {
	l := &s.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	there := errors.Is(err, zk.ErrNodeExists) || errors.Is(err, zk.ErrNoAuth) // the server checks the ACL first
	if dir.isLock() {
		if l.crowded, l.newInARow = there, min(l.newInARow+1, freshRun); err != nil {
			l.newInARow = 0
		}
	}
	if err == nil && !s.lasting(dir.path) {
		dir.madeAt = zxid
	}
	dir.maybeMade = dir.maybeMade || errors.Is(err, backend.ErrUnknown) && s.container(dir.path)
	if dir.makeErr, dir.exists = err, true; err != nil && !there {
		dir.doubt()
	}
}

// continueDirectories follows a round trip that made a ticket's directories only as far as last.
func (s *session) continueDirectories(c *creation, last *directory) {
	s.ledger.mu.Lock()
	exists, err := last.exists, last.makeErr
	s.ledger.mu.Unlock()
	switch {
	case exists:
		s.queue(&c.job)
	case backend.Transient(err):
		s.notCreated(c, unavailable(err), false)
	default:
		if err := s.ledger.missing(last); err != nil {
			s.abandon(c, err)
		} else {
			s.notCreated(c, zk.ErrNoNode, false)
		}
	}
}

func (d *directory) isLock() bool { return len(d.tickets) > 0 && d.children == 0 }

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
	dir.madeAt = 0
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
// ErrUnavailable while tickets are in the way. It blocks.
func (s *session) renew(dir string) error {
	list, err := s.awaitListing(dir, backend.Current, false)
	if err != nil {
		return err
	}
	lasts := list.stat.DataLength > 0 || len(list.entries) < len(list.names)
	if len(list.entries) > 0 { // a stray would be all that is left in the end
		first := newStat(list.entries[0].key)
		lasts = lasts || s.await(first) == nil && !ephemeral(first.stat)
	}
	switch {
	case lasts:
		return errors.Errorf("the sequence counter of %q is spent, and the directory has data or sub-locks: delete it", dir)
	case len(list.entries) == 0:
		err = s.await(newDelete(dir, list.stat.Version))
	default:
		err = zk.ErrNotEmpty
	}
	switch {
	case err == nil || errors.Is(err, zk.ErrNoNode):
		return nil
	case backend.Transient(err) || errors.Is(err, zk.ErrNotEmpty) || errors.Is(err, zk.ErrBadVersion):
		return errors.Wrapf(backend.ErrUnavailable, "the sequence counter of %q is spent, and its queue must empty first", dir)
	}
	return describe(err, "the sequence counter is spent: delete", dir)
}
