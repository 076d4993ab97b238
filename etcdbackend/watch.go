package etcdbackend

import (
	"context"
	"slices"
	"sync"

	"github.com/pkg/errors"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/table"
)

// watches are a session's waiting watches. They share one gRPC stream, and are set again on each new one.
// The client's own watcher would cost a goroutine for each.
type watches struct {
	mu     sync.Mutex
	byID   table.Map[int64, *watch]
	lastID int64
	stream *watchStream // nil while there is none
}

type watch struct {
	request *pb.WatchCreateRequest
	ticket  string // empty for a watch on a queue
	own     bool
	done    func(error)
}

// A watchStream's fields are under watches.mu.
type watchStream struct {
	unsent     []*pb.WatchRequest
	wake       chan struct{}
	unanswered []int64 // the server answers in order, and a refusal names no watch
}

// Watch implements [backend.Session].
//
// The server serves a watch from a past revision only every 100 ms, and not at all after a compaction.
// So this one starts from now, and once it is set, a read covers the time before.
func (s *session) Watch(ticket string, done func(error)) (cancel func()) {
	return s.watchTicket(ticket, false, done)
}

// WatchOwn implements [backend.Session].
func (s *session) WatchOwn(ticket string, done func(error)) (cancel func()) {
	return s.watchTicket(ticket, true, done)
}

func (s *session) watchTicket(ticket string, own bool, done func(error)) (cancel func()) {
	key, created := splitTicket(ticket)
	report := func(err error) {
		if err == nil {
			s.slots.free(key, created) // for a ticket of our own that was deleted from outside
		}
		done(err)
	}
	request := &pb.WatchCreateRequest{Key: []byte(key)}
	if !own {
		request.Filters = []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT}
	}
	return s.addWatch(&watch{ticket: ticket, own: own, done: report, request: request})
}

// WatchQueue implements [backend.Session].
func (s *session) WatchQueue(lock string, position int64, done func(error)) (cancel func()) {
	prefix := s.layout.queuePrefix(lock)
	return s.addWatch(&watch{done: done, request: &pb.WatchCreateRequest{
		Key: []byte(prefix), RangeEnd: []byte(prefix + payloadMark),
		StartRevision: max(position-s.positionOffset(), 0) + 1,
	}})
}

func (s *session) addWatch(w *watch) (cancel func()) {
	ws := &s.watches
	ws.mu.Lock()
	if err := s.overErr(); err != nil {
		ws.mu.Unlock()
		w.done(err)
		return func() {}
	}
	ws.lastID++
	id := ws.lastID
	w.request.WatchId = id
	ws.byID.Put(id, w)
	ws.stream.set(w)
	ws.mu.Unlock()
	return func() { ws.remove(id) }
}

// remove returns nil if the watch has reported or was cancelled.
func (ws *watches) remove(id int64) *watch {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byID.Get(id)
	if w != nil {
		ws.byID.Delete(id)
		ws.stream.send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: id}}})
	}
	return w
}

func (ws *watches) finish(id int64, err error) {
	if w := ws.remove(id); w != nil {
		w.done(errors.Wrapf(err, "watch %q", w.request.Key))
	}
}

// failWatches is called once the session is over, when no more can be added.
func (s *session) failWatches() {
	s.watches.mu.Lock()
	ids := slices.Collect(s.watches.byID.Keys())
	s.watches.mu.Unlock()
	for _, id := range ids {
		s.watches.finish(id, s.overErr())
	}
}

func (st *watchStream) set(w *watch) {
	if st != nil {
		st.unanswered = append(st.unanswered, w.request.WatchId)
		st.send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: w.request}})
	}
}

func (st *watchStream) send(request *pb.WatchRequest) {
	if st == nil {
		return
	}
	st.unsent = append(st.unsent, request)
	select {
	case st.wake <- struct{}{}:
	default:
	}
}

// serveWatches runs until the link fails, so it is also what notices a broken connection at once.
func (s *session) serveWatches(l *link) error {
	for {
		// A stream keeps the auth token that it was opened with, and may outlive any number of them.
		err := l.authorized(s.ctx, func(ctx context.Context) error { return s.serveStream(ctx, l) })
		if !isStaleToken(err) {
			return err
		}
	}
}

func (s *session) serveStream(ctx context.Context, l *link) error {
	var sender sync.WaitGroup
	defer sender.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	wire, err := pb.NewWatchClient(l.conn).Watch(ctx)
	if err != nil {
		return err
	}
	st := s.attach(l)
	if st == nil {
		return errReplaced
	}
	defer s.watches.detach(st)
	sender.Go(func() { s.watches.pump(ctx, st, wire) })
	for {
		reply, err := wire.Recv()
		if err != nil {
			return err
		}
		switch {
		case reply.Created:
			if err := s.watchAnswered(st, reply); err != nil {
				return err
			}
		case len(reply.Events) > 0 || reply.CompactRevision != 0:
			s.watchFired(reply)
		}
	}
}

// attach moves the watches to a new stream on l. It returns nil if l has been replaced, since the
// watches may be on its successor already, and nothing would move them back.
func (s *session) attach(l *link) *watchStream {
	ws := &s.watches
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if s.currentLink() != l {
		return nil
	}
	ws.stream = &watchStream{wake: make(chan struct{}, 1)}
	for w := range ws.byID.Values() {
		ws.stream.set(w)
	}
	return ws.stream
}

func (ws *watches) detach(st *watchStream) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.stream == st {
		ws.stream = nil
	}
}

// pump sends a stream's requests, which may block, until the stream ends.
func (ws *watches) pump(ctx context.Context, st *watchStream, wire pb.Watch_WatchClient) {
	for {
		select {
		case <-st.wake:
		case <-ctx.Done():
			return
		}
		ws.mu.Lock()
		requests := st.unsent
		st.unsent = nil
		ws.mu.Unlock()
		for _, request := range requests {
			if wire.Send(request) != nil {
				return // Recv has the cause
			}
		}
	}
}

// watchAnswered handles the answer to the oldest request for a watch. An error ends the stream.
func (s *session) watchAnswered(st *watchStream, reply *pb.WatchResponse) error {
	ws := &s.watches
	ws.mu.Lock()
	var id int64
	if len(st.unanswered) > 0 {
		id, st.unanswered = st.unanswered[0], st.unanswered[1:]
	}
	w := ws.byID.Get(id)
	ws.mu.Unlock()
	switch {
	case reply.Canceled:
		for _, stale := range staleTokenErrors {
			if reply.CancelReason == stale.Error() {
				return stale
			}
		}
		ws.finish(id, errors.New(reply.CancelReason))
	case w != nil && w.ticket != "":
		s.find(w.ticket, func(t storedTicket, err error) {
			if t.marked && w.own {
				err = backend.ErrMarked
			}
			if errors.Is(err, backend.ErrGone) {
				ws.finish(id, nil)
			} else if err != nil {
				ws.finish(id, err)
			}
		})
	}
	return nil
}

func (s *session) watchFired(reply *pb.WatchResponse) {
	ws := &s.watches
	ws.mu.Lock()
	w := ws.byID.Get(reply.WatchId)
	ws.mu.Unlock()
	if w == nil {
		return
	}
	switch _, created := splitTicket(w.ticket); {
	case w.ticket == "":
		ws.finish(reply.WatchId, nil)
	case len(reply.Events) == 0: // the member fell behind, and lost the events to a compaction
		ws.finish(reply.WatchId, because(backend.ErrUnavailable, rpctypes.ErrCompacted))
	case reply.Events[len(reply.Events)-1].Kv.CreateRevision == created:
		if reply.Events[len(reply.Events)-1].Kv.Version > 1 {
			ws.finish(reply.WatchId, backend.ErrMarked)
		}
	case reply.Events[len(reply.Events)-1].Kv.ModRevision > created: // not an earlier ticket with this key
		ws.finish(reply.WatchId, nil)
	}
}
