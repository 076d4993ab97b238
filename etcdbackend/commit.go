package etcdbackend

import (
	"context"
	"slices"
	"time"

	"github.com/pkg/errors"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/actorlock/actorlock/backend/backendkit"
)

// etcd allows 128 operations in a transaction by default. A create has up to three, with two more nested in one, or
// up to two conditions. A read has up to two. The bytes of a write are under the 512 KiB that gRPC accepts whatever the server's own limit is.
var (
	writeLimits = backendkit.Limits{BatchCalls: 42, Batches: 6, Eager: 2, LightLoad: 64, Bytes: 256 << 10}
	readLimits  = backendkit.Limits{BatchCalls: 64, Batches: 128, Bytes: 512 << 10}
)

// inspectionTimeout is the least time that a large reply gets to pass a slow link.
const inspectionTimeout = time.Minute

// commit runs a batch of writes or a batch of reads, and reports to each call.
func (s *session) commit(calls []*call) {
	for part := range slices.Chunk(calls, int(s.callsPerTxn.Load())) {
		l, err := s.awaitLink()
		part = s.failSome(part, func(c *call) bool { return c.steps.Cancelled() }, backendkit.ErrCancelled)
		if err == nil && len(part) > 0 && part[0].write == nil {
			err = s.settle(l)
		}
		switch {
		case err != nil || len(part) == 0:
			s.failAll(part, err)
		case slices.ContainsFunc(part, (*call).creates):
			s.commitCreates(l, part)
		default:
			reply, err := s.run(l, nil, part)
			s.report(part, reply, err)
		}
	}
}

// commitCreates commits a batch that has creates, and perhaps other writes.
func (s *session) commitCreates(l *link, calls []*call) {
	// A create that does not bet may be for the lock of one that does, and conditions cannot see the batch's own writes.
	if slices.ContainsFunc(calls, func(c *call) bool { return c.creates() && c.bet == nil }) {
		for _, c := range calls {
			c.bet = nil
		}
	}
	for {
		revision, err := s.armGuard(l)
		if err != nil {
			s.commit(s.failSome(calls, (*call).creates, outcome(err, false)))
			return
		}
		reply, err := s.run(l, unchangedSince(s.guard.key, revision), calls)
		switch {
		case err == nil && !reply.Succeeded: // a listing settled another create
			s.guard.moved(revision)
			continue
		case errors.Is(err, rpctypes.ErrGRPCNoSpace):
			s.commit(s.failSome(calls, (*call).creates, errFull))
			return
		case err != nil && !isRejection(err):
			s.guard.doubt(revision)
		}
		s.report(calls, reply, err)
		return
	}
}

// A batchReply says which form of a batch's transaction it answers.
type batchReply struct {
	*pb.TxnResponse
	flat bool
}

// run bets that every call's condition holds, as it does unless a ticket was changed from outside.
func (s *session) run(l *link, guard *pb.Compare, calls []*call) (reply batchReply, err error) {
	limit := s.timeout()
	if calls[0].class == backendkit.Inspection {
		limit = max(limit, inspectionTimeout)
	}
	for _, reply.flat = range [...]bool{true, false} {
		if reply.TxnResponse, err = s.txn(l, transaction(guard, calls, reply.flat), limit); err != nil || reply.Succeeded {
			break
		}
	}
	if errors.Is(err, rpctypes.ErrGRPCNoSpace) { // the transaction that fills the database is applied, and then reported as failed
		for _, c := range calls {
			c.repeated = true
		}
	}
	return reply, err
}

// transaction puts the reads last, so that each shows the store as it is at the transaction's one revision.
//
// In the flat form, bets and the conditions of single writes are conditions of the whole, which takes less work and
// fewer bytes. It does the same as the other form if it succeeds, and otherwise nothing.
func transaction(guard *pb.Compare, calls []*call, flat bool) *pb.TxnRequest {
	txn := &pb.TxnRequest{}
	if guard != nil {
		txn.Compare = append(txn.Compare, guard)
	}
	for _, c := range calls {
		switch nested := c.write.GetRequestTxn(); {
		case flat && len(nested.GetSuccess()) == 1:
			if txn.Success = append(txn.Success, nested.Success...); c.bet == nil {
				txn.Compare = append(txn.Compare, nested.Compare...)
			}
		case c.write != nil:
			txn.Success = append(txn.Success, c.write)
		}
	}
	for i, c := range calls {
		if flat && bets(calls, i) {
			txn.Compare = append(txn.Compare, c.bet...)
		} else {
			txn.Success = append(txn.Success, c.reads...)
		}
	}
	return txn
}

// bets is false for the first of a batch of reads, since a transaction with no operation is not linearizable.
func bets(calls []*call, i int) bool { return calls[i].bet != nil && (i > 0 || calls[i].write != nil) }

// report gives each call its part of a transaction's reply.
func (s *session) report(calls []*call, reply batchReply, err error) {
	write := calls[0].write != nil
	switch {
	case isRejection(err) && len(calls) > 1:
		// Halving finds the call at fault, or the size that the server accepts.
		half := (len(calls) + 1) / 2
		if errors.Is(err, rpctypes.ErrGRPCTooManyOps) {
			s.callsPerTxn.Store(min(s.callsPerTxn.Load(), int64(half)))
		}
		s.commit(calls[:half])
		s.commit(calls[half:])
		return
	case err != nil:
		s.failAll(calls, outcome(err, write))
		return
	}
	reads := reply.Responses
	if write {
		reads = reads[len(calls):]
	}
	for i, c := range calls {
		r := result{revision: reply.GetHeader().GetRevision(), repeated: c.repeated, wonBet: reply.flat && bets(calls, i)}
		r.applied = write && applied(reply.Responses[i])
		if !r.wonBet {
			r.reads, reads = reads[:len(c.reads)], reads[len(c.reads):]
		}
		c.done(r, nil)
	}
}

func (s *session) txn(l *link, request *pb.TxnRequest, limit time.Duration) (*pb.TxnResponse, error) {
	// A context's deadline would go to the server, which would pay for a second timer beside its own.
	ctx, cancel := context.WithCancel(s.life.Context())
	defer cancel()
	timeout := time.AfterFunc(limit, cancel)
	reply, err := l.unary(ctx, l.kv.Txn, request)
	switch late := !timeout.Stop(); {
	case errors.Is(err, rpctypes.ErrGRPCLeaseNotFound):
		s.expire()
	case late && (status.Code(err) == codes.Canceled || errors.Is(err, context.Canceled)):
		err = errSilent
	}
	return reply, err
}
