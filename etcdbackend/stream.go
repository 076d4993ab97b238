package etcdbackend

import (
	"context"

	"github.com/pkg/errors"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
)

var watchLimits = backendkit.Limits{BatchCalls: 512, Batches: 64, Bytes: 512 << 10}

// A watchStream carries all of a session's watches. The watcher of etcd's client would cost a goroutine for each.
type watchStream struct {
	wire pb.Watch_WatchClient
	// unanswered has the new watches of each batch in flight. The server answers in order, and a refusal names no watch.
	unanswered chan *watchBatch
}

type watchBatch struct {
	watches  []*watch
	answered chan struct{}
}

// serveWatches keeps a stream open on the session's link, so it is also what notices a broken connection at once.
func (s *session) serveWatches() {
	for s.life.Err() == nil {
		r := s.route.Load()
		l := r.link
		if l == nil {
			select {
			case l = <-s.onTrial: // setting watches takes many round trips, and need not wait for a heartbeat's two
			case <-r.ctx.Done():
				continue
			}
		}
		// A stream keeps the auth token that it was opened with, and may outlive any number of them.
		switch err := l.authorized(l.inUse, func(ctx context.Context) error { return s.serveStream(ctx, l) }); {
		case errors.Is(err, errProxy):
			s.life.End(backend.Refused, err)
		case !isStaleToken(err) || s.Username == "":
			s.drop(l, errors.Wrapf(err, "etcd at %s", s.Endpoints[l.member]))
		}
	}
}

func (s *session) serveStream(ctx context.Context, l *link) error {
	defer s.setStream(nil)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // first, since a send that is blocked holds streamMu
	wire, err := pb.NewWatchClient(l.conn).Watch(ctx)
	if err != nil {
		return err
	}
	stream := &watchStream{wire: wire, unanswered: make(chan *watchBatch, watchLimits.Batches)}
	s.setStream(stream)
	for _, w := range s.watches.All() {
		s.watchRequests.Add(w.Detail.class(), w)
	}
	for r := s.route.Load(); r.link != l && ctx.Err() == nil; r = s.route.Load() { // answers lead to reads, which need the link
		select {
		case <-r.ctx.Done():
		case <-ctx.Done():
		}
	}
	for batch := (&watchBatch{}); ; {
		reply, err := wire.Recv()
		switch {
		case err != nil:
			return err
		case reply.Created && len(batch.watches)+len(stream.unanswered) > 0:
			if len(batch.watches) == 0 {
				batch = <-stream.unanswered
			}
			if err := s.answered(batch.watches[0], reply); err != nil {
				return err
			}
			if batch.watches = batch.watches[1:]; len(batch.watches) == 0 {
				close(batch.answered)
			}
		case len(reply.Events) > 0 || reply.CompactRevision != 0:
			for _, w := range s.watches.On(reply.WatchId) {
				s.fired(w, reply.Events)
			}
		}
	}
}

func (s *session) setStream(stream *watchStream) {
	s.streamMu.Lock()
	defer s.streamMu.Unlock()
	s.stream = stream
}

// sendWatches sets those that are waiting, and cancels those that no longer are. With no stream, the next will set them.
func (s *session) sendWatches(watches []*watch) {
	s.streamMu.Lock()
	stream, batch := s.stream, &watchBatch{answered: make(chan struct{})}
	var requests []*pb.WatchRequest
	for _, w := range watches {
		switch t, waiting := w.Detail, w.Waiting(); {
		case stream == nil:
		case waiting && t.stream != stream:
			t.stream, batch.watches, requests = stream, append(batch.watches, w), append(requests, createRequest(w.Key, t))
		case !waiting && t.stream == stream:
			cancel := &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: w.Key}}
			t.stream, requests = nil, append(requests, &pb.WatchRequest{RequestUnion: cancel})
		}
	}
	awaited := len(batch.watches) > 0
	if awaited {
		select {
		case stream.unanswered <- batch:
		case <-stream.wire.Context().Done():
		}
	}
	for _, request := range requests {
		_ = stream.wire.Send(request) // if it fails, Recv has the cause
	}
	s.streamMu.Unlock()
	if awaited {
		select {
		case <-batch.answered:
		case <-stream.wire.Context().Done():
		}
	}
}

// answered handles the answer to a request for a watch. An error ends the stream.
func (s *session) answered(w *watch, reply *pb.WatchResponse) error {
	switch {
	case reply.Canceled:
		for _, stale := range staleTokenErrors {
			if reply.CancelReason == stale.Error() {
				return stale
			}
		}
		w.Finish(errors.Errorf("watch %q: %s", w.Detail.key, reply.CancelReason))
	case reply.WatchId != w.Key: // the proxy counts from 0, and we from 1
		return errProxy
	case w.Waiting():
		s.catchUp(w)
	}
	return nil
}

// detectProxy returns errProxy if a watch does not keep its id, and otherwise nil.
func (l *link) detectProxy(ctx context.Context, key string) (verdict error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	_ = l.authorized(ctx, func(ctx context.Context) error {
		wire, err := pb.NewWatchClient(l.conn).Watch(ctx)
		if err != nil {
			return err
		}
		_ = wire.Send(createRequest(1, &target{key: key}))
		reply, err := wire.Recv()
		if err == nil && !reply.Canceled && reply.WatchId != 1 {
			verdict = errProxy
		}
		return err
	})
	return verdict
}
