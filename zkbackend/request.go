package zkbackend

import (
	"context"
	"math"
	"slices"
	"sync"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/zkbackend/internal/zkconn"
)

// maxUnmeasured is how many replies of unknown size may be on their way. More could hold a heartbeat up for
// seconds, so then each node's size is fetched first.
const maxUnmeasured = 2

// A request is a job of one call, which shares no transaction.
type request struct {
	job
	kind        zkconn.Kind
	path        string
	send        func(*zk.Conn) error
	data, reply int                // bytes, besides the usual ones
	measure     func(*zk.Stat) int // gives reply, if that is not known

	settled         bool // must see all that this session did on earlier connections
	current         bool // must see every write that was committed before it began
	needsOwnBarrier bool // has followed a write that failed, and so proved nothing
	grants          bool // is a listing whose Position may become a token

	stat  *zk.Stat // from the reply
	names []string // from the reply to a listing
	err   error    // the outcome, after await
}

// start queues a request. done gets the server's verdict, or one of package backend's errors.
func (s *session) start(r *request, class backendkit.Class, done func(error)) (cancel func()) {
	if r.measure != nil {
		if stat := s.survey.take(r.path); stat != nil {
			r.reply, r.measure = r.measure(stat), nil
		}
	}
	r.class, r.size, r.done, r.request = class, callOverhead+len(r.path)+r.data+r.reply, done, r
	s.queue(&r.job)
	return r.steps.Cancel
}

// await is start for work that was set aside.
func (s *session) await(r *request) error {
	s.awaitAll(context.Background(), backendkit.HandOff, r)
	return r.err
}

// awaitAll returns when each request has its outcome. Those that are not sent when ctx ends are dropped.
func (s *session) awaitAll(ctx context.Context, class backendkit.Class, requests ...*request) {
	var pending sync.WaitGroup
	pending.Add(len(requests))
	for _, r := range requests {
		if ctx.Err() != nil {
			r.steps.Cancel()
		}
		s.start(r, class, func(err error) {
			r.err = err
			pending.Done()
		})
	}
	defer context.AfterFunc(ctx, func() {
		for _, r := range requests {
			r.steps.Cancel()
		}
	})()
	pending.Wait()
}

func (r *request) call() *zkconn.Call {
	usual := callOverhead + len(r.path)
	return &zkconn.Call{Kind: r.kind, Send: r.send, Size: usual + r.data, Reply: usual + r.reply}
}

// mayFollowWrites reports whether requests need a barrier, and may take the chance that another's write serves as one.
func mayFollowWrites(requests []*request) bool {
	return slices.ContainsFunc(requests, func(r *request) bool { return r.current }) &&
		!slices.ContainsFunc(requests, func(r *request) bool { return r.needsOwnBarrier })
}

// planRequests puts one barrier ahead of all who need it, or borrows a write that the pipeline has already. None may
// rely on one from an earlier pipeline: a write may have been committed since.
func (s *session) planRequests(p *pipeline, requests []*request, borrowed *zkconn.Call) {
	barrier := borrowed
	var unmeasured int64
	for _, r := range requests {
		if barrier == nil && (r.current || r.settled && !s.conn.Settled()) {
			barrier = zkconn.Barrier()
			p.add(barrier)
		}
		if r.measure != nil {
			unmeasured++
		}
	}
	mustMeasure := s.unmeasured.Add(unmeasured) > maxUnmeasured
	p.then(func() { s.unmeasured.Add(-unmeasured) })
	if !s.positionsChecked.Load() && slices.ContainsFunc(requests, func(r *request) bool { return r.grants }) {
		s.planPositionCheck(p)
	}
	for _, r := range requests {
		var measuring *request
		call := r.call()
		if r.measure != nil && mustMeasure {
			measuring = newStat(r.path)
			call = measuring.call()
		}
		p.add(call)
		p.then(func() {
			if borrowed != nil && borrowed.Err != nil && (r.current || r.settled && !call.Settled) {
				r.needsOwnBarrier = true
				s.queue(&r.job)
			} else {
				s.finishRequest(r, call, barrier, measuring)
			}
		})
	}
}

func (s *session) finishRequest(r *request, call, barrier *zkconn.Call, measuring *request) {
	settled := call.Settled || barrier != nil && barrier.Err == nil && barrier.Connection() == call.Connection()
	switch {
	case s.life.Err() != nil:
		r.done(s.life.Err())
	case barrier != nil && barrier.Err != nil && (r.current || r.settled && !settled):
		r.done(unavailable(barrier.Err))
	case r.settled && !settled && call.Connection() != 0 && !backend.Transient(call.Err): // it went on a newer connection than we thought
		s.queue(&r.job)
	case measuring != nil && call.Err == nil:
		r.reply, r.measure, r.current = r.measure(measuring.stat), nil, false
		s.start(r, r.class, r.done)
	default:
		r.done(call.Err)
	}
}

// unavailable is the error of a read that needed a write. Whether that write took effect does not matter.
func unavailable(err error) error {
	if errors.Is(err, backend.ErrUnknown) {
		return errors.Wrap(backend.ErrUnavailable, "the connection to zookeeper was lost")
	}
	return err
}

// newStat returns a request that fails with zk.ErrNoNode if the node is missing.
func newStat(path string) *request {
	r := &request{path: path}
	r.send = func(client *zk.Conn) error {
		exists, stat, err := client.Exists(absolute(path))
		if r.stat = stat; err == nil && !exists {
			return zk.ErrNoNode
		}
		return err
	}
	return r
}

func newDelete(path string, version int32) *request {
	return &request{kind: zkconn.Transaction, path: path, send: func(client *zk.Conn) error { return client.Delete(path, version) }}
}

// ephemeral tells a ticket from a container, to which servers before 3.6 give an owner too.
func ephemeral(stat *zk.Stat) bool {
	return stat.EphemeralOwner != 0 && stat.EphemeralOwner != math.MinInt64
}
