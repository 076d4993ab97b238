package etcdbackend

import (
	"sync"

	"github.com/pkg/errors"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// A guard is a key of the session's own, on whose revision every create is conditional. A create that
// got no answer may still be on its way through the cluster; removing the guard makes sure that it fails.
//
// Removing it, unlike writing it, works when the database is full. It is written at the first create
// that needs it, so a session that only reads needs no permission to write.
type guard struct {
	key string

	mu       sync.Mutex // held while the key is changed
	revision int64      // 0 if it must be written before the next create
	doubtful bool       // a create at this revision has an unknown outcome
}

// armGuard returns the revision for a create's condition.
func (s *session) armGuard(l *link) (int64, error) {
	g := &s.guard
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.revision == 0 {
		reply, err := s.txn(l, &pb.TxnRequest{Success: []*pb.RequestOp{putOp(g.key, nil, s.lease)}}, s.timeout())
		if err != nil {
			return 0, errors.Wrapf(err, "write %q", g.key)
		}
		g.revision = reply.GetHeader().GetRevision()
	}
	return g.revision, nil
}

// settle makes sure that no create which has reported an unknown outcome can still apply.
func (s *session) settle(l *link) error {
	g := &s.guard
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.doubtful {
		return nil
	}
	if _, err := s.txn(l, &pb.TxnRequest{Success: []*pb.RequestOp{deleteOp(g.key)}}, s.timeout()); err != nil {
		return outcome(errors.Wrapf(err, "delete %q", g.key), false)
	}
	g.revision, g.doubtful = 0, false
	return nil
}

// doubt notes that a create at this revision has an unknown outcome. An older revision is settled already.
func (g *guard) doubt(revision int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.doubtful = g.doubtful || g.revision == revision
}

// moved notes that a condition on this revision failed. It will fail for ever, which settles its creates.
func (g *guard) moved(revision int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.revision == revision {
		g.revision, g.doubtful = 0, false
	}
}
