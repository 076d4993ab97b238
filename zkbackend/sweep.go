package zkbackend

import (
	"cmp"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/zkbackend/internal/zkconn"
)

const (
	// sweepInterval makes an idle directory last between one and two intervals, in case its lock is used again.
	sweepInterval = 500 * time.Millisecond
	maxPeriod     = 32

	// Each retry of a sweep's transaction is this much smaller, until it is cheaper to look at each directory.
	retryDivisor = 6
	leastRetry   = 3
)

// A leftover is a directory that we made and no longer use. Nobody else will delete it, since a client cannot tell
// a container from another program's directory. So while others use it, we look at it now and then.
type leftover struct {
	path   string
	madeAt int64 // 0 if we do not know that it is ours
	period int   // in sweeps; 0 before the first
}

func (l leftover) size() int { return callOverhead + len(l.path) }

// sweepRegularly deletes our idle directories. The server collects containers too, but only 10,000 a minute.
func (s *session) sweepRegularly() {
	defer close(s.swept)
	var left []leftover
	for n, ticks := 1, time.Tick(sweepInterval); ; n++ {
		select {
		case <-s.life.Context().Done():
			s.sweep(append(left, s.ledger.retire(true)...))
			return
		case <-ticks:
		}
		s.survey.expire()
		var due, later []leftover
		for _, dir := range append(left, s.ledger.retire(false)...) {
			if n%max(dir.period, 1) == 0 && s.Status().State == backend.Live {
				due = append(due, dir)
			} else {
				later = append(later, dir)
			}
		}
		left = append(later, s.sweep(due)...)
	}
}

// sweep returns the directories that must wait. It sends one request's worth at a time, so that it delays nobody.
func (s *session) sweep(directories []leftover) (left []leftover) {
	slices.SortFunc(directories, childrenFirst)
	for _, group := range s.conn.Split(directories, leftover.size) {
		var likely, doubtful []leftover
		for _, dir := range group {
			if dir.period == 0 && dir.madeAt != 0 {
				likely = append(likely, dir)
			} else {
				doubtful = append(doubtful, dir)
			}
		}
		// One directory that is in use spoils its transaction, so the rest try again in smaller ones.
		for size := max(len(likely), leastRetry); size >= leastRetry; size /= retryDivisor {
			var unclear []leftover
			likely, unclear = s.sweepTogether(likely, size)
			doubtful = append(doubtful, unclear...)
		}
		left = append(left, s.sweepSingly(slices.SortedStableFunc(slices.Values(append(likely, doubtful...)), childrenFirst))...)
	}
	return left
}

func childrenFirst(a, b leftover) int { return cmp.Compare(len(b.path), len(a.path)) }

// sweepTogether deletes directories in transactions of a size. It returns those that one in use has kept, and those
// of any other failure. The latter may have gone, and their paths may be another program's by now.
func (s *session) sweepTogether(directories []leftover, size int) (kept, unclear []leftover) {
	groups := slices.Collect(slices.Chunk(directories, size))
	calls := make([]*zkconn.Call, len(groups))
	for i, group := range groups {
		deletions := make([]*write, len(group))
		for j, dir := range group {
			deletions[j] = deletion(dir.path, 0)
		}
		calls[i] = &newTransaction(deletions).Call
	}
	s.conn.Do(calls...)
	for i, call := range calls {
		if errors.Is(call.Err, zk.ErrNotEmpty) {
			kept = append(kept, groups[i]...)
		} else if call.Err != nil {
			unclear = append(unclear, groups[i]...)
		}
	}
	return kept, unclear
}

// sweepSingly looks before it deletes, since even a delete that fails costs the servers a write.
func (s *session) sweepSingly(directories []leftover) (left []leftover) {
	stats, calls := make([]*request, len(directories)), make([]*zkconn.Call, len(directories))
	for i, dir := range directories {
		stats[i] = newStat(dir.path)
		calls[i] = stats[i].call()
	}
	s.conn.Do(calls...)

	var writes []*zkconn.Call
	going := map[string]int32{} // children, by their parent
	for i, dir := range directories {
		switch stat := stats[i].stat; {
		case calls[i].Err == nil && dir.madeAt == 0 && stat.Cversion == 0:
			calls[i] = s.passThrough(dir.path)
			writes = append(writes, calls[i])
		case calls[i].Err != nil || stat.Czxid > dir.madeAt || stat.Version > 0: // then it is no longer ours
		case stat.NumChildren > going[dir.path]:
			calls[i].Err = zk.ErrNotEmpty
		default:
			parent, _ := splitPath(dir.path)
			going[parent]++
			calls[i] = newDelete(dir.path, 0).call()
			writes = append(writes, calls[i])
		}
	}
	s.conn.Do(writes...)

	for i, dir := range directories {
		if err := calls[i].Err; errors.Is(err, zk.ErrNotEmpty) || backend.Transient(err) {
			dir.period = min(max(1, 2*dir.period), maxPeriod)
			left = append(left, dir)
		}
	}
	return left
}

// passThrough adds and removes a child in one step. The server collects no container that has never had one, and
// another program's directory comes to no harm.
func (s *session) passThrough(dir string) *zkconn.Call {
	child := dir + "/" + checkPrefix
	create := &write{op: &zk.CreateRequest{Path: child, Acl: s.acl, Flags: zk.FlagEphemeral}, opSize: s.createSize(child)}
	return &newTransaction([]*write{create, deletion(child, -1)}).Call
}
