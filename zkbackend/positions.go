package zkbackend

import (
	"cmp"
	"crypto/rand"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/zkbackend/internal/zkconn"
)

// checkPrefix starts the name of a node that is neither a lock's directory nor a ticket: it is no valid escape.
const checkPrefix = escapePrefix + "%check-"

// position is the source of tokens.
func (s *session) position(stat *zk.Stat) int64 {
	if stat.Pzxid == 0 {
		return 0
	}
	return stat.Pzxid + s.positionOffset
}

// trusts reports whether a new ticket's listing can do without the check. The Position of a ticket's own creation is
// safe: any other client that saw that Position has made the check.
func (s *session) trusts(list *listing, madeAt int64) bool {
	return list.stat.Pzxid == madeAt || s.positionsChecked.Load()
}

// planPositionCheck refuses a server that does not move a directory's Pzxid when a child is deleted. On it,
// waiters would hold a lock in turn with one token. A queue's listings cannot show that, since others change it too.
func (s *session) planPositionCheck(p *pipeline) {
	dir := string(s.root) + "/" + checkPrefix + rand.Text()
	child, list := dir+"/child", newListing(dir)
	create := &zkconn.Call{Kind: zkconn.Write, Send: func(client *zk.Conn) error {
		_, err := client.Create(child, []byte{}, zk.FlagEphemeral, s.acl)
		return err
	}}
	made, removed, listed, unmade := s.newDirectory(dir), newDelete(child, -1).call(), list.call(), newDelete(dir, -1).call()
	p.add(made, create, removed, listed, unmade)
	p.then(func() {
		if unmade.Err != nil && (made.Err == nil || errors.Is(made.Err, backend.ErrUnknown)) {
			s.ledger.sweepLater(child)
		}
		switch err := cmp.Or(made.Err, create.Err, removed.Err, listed.Err); {
		case err == nil && list.stat.Pzxid <= create.Zxid:
			s.life.End(backend.Refused, errors.New("the server does not move a node's Pzxid when a child is deleted, "+
				"so fencing tokens would not rise: use Apache ZooKeeper"))
		case s.life.Err() == nil && !backend.Transient(err) && !errors.Is(err, zk.ErrNoNode): // if an ACL forbids the check, it always will
			s.positionsChecked.Store(true)
		}
	})
}
