package etcdbackend

import (
	"cmp"

	"github.com/pkg/errors"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/actorlock/actorlock/backend/backendkit"
)

// A call is one caller's part of a transaction: a write, up to two reads, or both. done may submit it again.
type call struct {
	verb, key  string // for errors
	class      backendkit.Class
	write      *pb.RequestOp
	reads      []*pb.RequestOp
	bet        []*pb.Compare // if these hold, so does the write's condition, and the reads are not needed
	extraBytes int           // in the request or the reply, besides keys
	done       func(result, error)

	repeated bool // an earlier try may have been applied
	steps    backendkit.Steps[*call]
}

type result struct {
	revision int64
	applied  bool // the write changed its key
	repeated bool
	wonBet   bool
	reads    []*pb.ResponseOp
}

// found returns the keys from one of the call's reads.
func (r result) found(read int) []*mvccpb.KeyValue {
	if read >= len(r.reads) {
		return nil
	}
	return r.reads[read].GetResponseRange().GetKvs()
}

// size allows for the times that a call names its key.
func (c *call) size() int {
	if c.bet != nil && c.write == nil {
		return len(c.key)
	}
	return 2*(1+len(c.reads))*len(c.key) + c.extraBytes
}

func (c *call) creates() bool { return c.class == backendkit.Creation }

func (c *call) fail(err error) { c.done(result{}, errors.Wrapf(err, "%s %q", c.verb, c.key)) }

// submit queues a call for the next transaction of its kind.
func (s *session) submit(c *call) (cancel func()) {
	if c.write != nil {
		c.submitTo(s.writes)
	} else {
		c.submitTo(s.reads)
	}
	return c.steps.Cancel
}

func (c *call) submitTo(scheduler *backendkit.Scheduler[*call]) { c.steps.Add(scheduler, c.class, c) }

func (s *session) failAll(calls []*call, err error) {
	err = cmp.Or(s.life.Err(), err)
	for _, c := range calls {
		c.fail(err)
	}
}

// failSome fails the calls that match, and returns the rest.
func (s *session) failSome(calls []*call, match func(*call) bool, err error) (rest []*call) {
	for i, c := range calls {
		if match(c) {
			s.failAll(calls[i:i+1], err)
		} else {
			rest = append(rest, c)
		}
	}
	return rest
}
