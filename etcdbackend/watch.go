package etcdbackend

import (
	"slices"
	"sync/atomic"

	"github.com/pkg/errors"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/internal/errs"
)

// A watch's Key is its id on the stream.
//
// The server serves a watch from a past revision only every 100 ms, and not at all after a compaction.
// So each of ours starts from now, and once it is set, a read covers the time before.
type watch = backendkit.Watch[int64, *target]

// A target is a ticket's key and create revision, or a queue's prefix and the revision of its listing.
type target struct {
	key      string
	revision int64
	kind     targetKind
	checked  atomic.Bool  // a read has found it as it was
	stream   *watchStream // where it is set; under session.streamMu
}

type targetKind uint8

const (
	othersTicket targetKind = iota
	ownTicket
	wholeQueue
)

// class puts behind a hand-off the watches that come by the thousand.
func (t *target) class() backendkit.Class {
	if t.kind == ownTicket || t.checked.Load() {
		return backendkit.Upkeep
	}
	return backendkit.HandOff
}

// Watch implements [backend.Session].
func (s *session) Watch(ticket string, done func(error)) (cancel func()) {
	key, created := splitTicket(ticket)
	return s.addWatch(&target{key: key, revision: created}, done)
}

// WatchOwn implements [backend.Session].
func (s *session) WatchOwn(ticket string, done func(error)) (cancel func()) {
	key, created := splitTicket(ticket)
	return s.addWatch(&target{key: key, revision: created, kind: ownTicket}, done)
}

// WatchQueue implements [backend.Session].
func (s *session) WatchQueue(lock string, position int64, done func(error)) (cancel func()) {
	return s.addWatch(&target{key: s.layout.queuePrefix(lock), revision: max(position-s.positionOffset, 1), kind: wholeQueue}, done)
}

func (s *session) addWatch(t *target, done func(error)) (cancel func()) {
	w := s.watches.Add(s.lastWatch.Add(1), t, done)
	s.watchRequests.Add(t.class(), w)
	return w.Cancel
}

func createRequest(id int64, t *target) *pb.WatchRequest {
	request := &pb.WatchCreateRequest{WatchId: id, Key: []byte(t.key)}
	switch t.kind {
	case othersTicket:
		request.Filters = []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT}
	case wholeQueue:
		request.RangeEnd = queueRange(t.key).RangeEnd
	case ownTicket:
	}
	return &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: request}}
}

// catchUp looks for what happened before a watch was set.
func (s *session) catchUp(w *watch) {
	t := w.Detail
	if t.kind == wholeQueue {
		s.catchUpQueue(w)
		return
	}
	c := s.findCall(ticketKey(t.key, t.revision), t.class(), func(found storedTicket, _ result, err error) {
		switch {
		case errors.Is(err, backend.ErrGone):
			s.ticketGone(w)
		case err != nil:
			w.Finish(err)
		case found.marked && t.kind == ownTicket:
			w.Finish(backend.ErrMarked)
		default:
			t.checked.Store(true)
		}
	})
	if c.class == backendkit.Upkeep {
		c.bet = []*pb.Compare{unchangedSince(t.key, t.revision)}
	}
	s.submit(c)
}

// catchUpQueue finds the queue unchanged if it has no newer key, and as many as it had.
func (s *session) catchUpQueue(w *watch) {
	t := w.Detail
	now, then := queueRange(t.key), queueRange(t.key)
	now.MinCreateRevision, now.KeysOnly, now.Limit = t.revision+1, true, 1 // none of which affects Count
	then.Revision, then.CountOnly = t.revision, true
	s.submit(&call{verb: "watch", key: t.key, class: t.class(), reads: []*pb.RequestOp{rangeOp(now), rangeOp(then)}, done: func(r result, err error) {
		switch {
		case err != nil && !is(err, rpctypes.ErrGRPCCompacted, rpctypes.ErrGRPCFutureRev):
			w.Finish(err)
		case err != nil || len(r.found(0)) > 0 || r.reads[0].GetResponseRange().GetCount() != r.reads[1].GetResponseRange().GetCount():
			w.Finish(nil)
		default:
			t.checked.Store(true)
		}
	}})
}

// fired handles a watch's events. There are none if its member fell behind, and lost them to a compaction.
func (s *session) fired(w *watch, events []*mvccpb.Event) {
	t := w.Detail
	isMark := func(e *mvccpb.Event) bool { return e.Kv.Version > 1 }
	switch last := len(events) - 1; {
	case last < 0:
		w.Finish(errors.Wrapf(errs.Both(backend.ErrUnavailable, rpctypes.ErrCompacted), "watch %q", t.key))
	case t.kind == wholeQueue:
		if slices.ContainsFunc(events, func(e *mvccpb.Event) bool { return e.Kv.ModRevision > t.revision && !isMark(e) }) {
			w.Finish(nil)
		}
	case events[last].Kv.ModRevision <= t.revision: // a member that lags tells of the ticket's creation, and of earlier tickets
	case events[last].Kv.CreateRevision == t.revision:
		w.Finish(backend.ErrMarked)
	default:
		s.ticketGone(w)
	}
}

func (s *session) ticketGone(w *watch) {
	if w.Detail.kind == ownTicket && w.Waiting() {
		select {
		case s.beatNow <- struct{}{}: // etcd may have revoked the lease, and then tickets with no watch are gone too
		default:
		}
	}
	s.slots.free(w.Detail.key, w.Detail.revision)
	w.Finish(nil)
}
