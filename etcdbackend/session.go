package etcdbackend

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pkg/errors"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/internal/errs"
)

// briefTry is how long Close waits for a store that was already out of reach.
const briefTry = 250 * time.Millisecond

// tryPerTicket is added to briefTry for each of the session's tickets.
const tryPerTicket = 50 * time.Millisecond

// A session is one etcd lease, and the link that keeps it alive.
type session struct {
	*store
	lease   int64
	life    *backendkit.Life
	route   atomic.Pointer[route] // written only in life.Update
	leased  bool                  // likewise: the lease may be on the store, with tickets
	beatNow chan struct{}
	onTrial chan *link // offers new links to serveWatches

	writes, reads *backendkit.Scheduler[*call]
	atLimit       *backendkit.Scheduler[*call] // creates that wait to learn the session's quota
	restricted    *backendkit.Scheduler[*call] // creates of a user without the root role, for which no delete must wait
	guard         guard
	slots         slots
	foundFree     atomic.Int64 // how many creates in a row had their queue to themselves
	longPayloads  atomic.Bool  // one of the session's tickets has had a key for its payload

	watches       *backendkit.Watches[int64, *target]
	watchRequests *backendkit.Scheduler[*watch]
	lastWatch     atomic.Int64
	streamMu      sync.Mutex   // held to use stream, and to send on it
	stream        *watchStream // nil while there is none
}

// A route is the session's way to etcd for the time being. With neither a link nor an error, one is being looked for.
type route struct {
	link   *link
	err    error           // every member has failed
	ctx    context.Context // ends when the route is replaced, or the session ends
	cancel context.CancelFunc
}

// Open implements [backend.Backend].
func (st *store) Open(changed func()) backend.Session {
	// With an id of our own, attempts on several members ask for the same lease.
	s := &session{store: st, lease: 1 + rand.Int64N(math.MaxInt64), life: backendkit.NewLife(changed)}
	s.beatNow, s.onTrial = make(chan struct{}, 1), make(chan *link)
	s.guard.key, s.slots.infix = st.layout.guardKey(s.lease), "."+leaseName(s.lease)+"."
	s.setRoute(nil, nil)
	s.writes, s.reads = s.newScheduler(writeLimits, s.commit), s.newScheduler(readLimits, s.commit)
	s.restricted, s.atLimit = s.newScheduler(writeLimits, s.commitRestricted), s.newScheduler(backendkit.Limits{Batches: 1}, s.learnQuota)
	s.watchRequests = backendkit.NewScheduler(s.life, watchLimits, backendkit.Sender[*watch]{
		Send: s.sendWatches, Fail: func(*watch, error) {}, Size: func(w *watch) int { return len(w.Detail.key) },
	})
	s.watches = backendkit.NewWatches(s.life, func(w *watch) { s.watchRequests.Add(backendkit.Upkeep, w) })
	s.life.Go(s.serveWatches)
	s.life.Go(s.keepAlive)
	return s
}

func (s *session) newScheduler(limits backendkit.Limits, send func([]*call)) *backendkit.Scheduler[*call] {
	return backendkit.NewScheduler(s.life, limits, backendkit.Sender[*call]{Send: send, Fail: (*call).fail, Size: (*call).size})
}

// Status implements [backend.Session].
func (s *session) Status() backend.Status { return s.life.Status() }

// timeout is the lease's time to live: as configured at first, and then as granted.
func (s *session) timeout() time.Duration { return max(s.Status().Timeout, s.SessionTimeout) }

func (s *session) setRoute(l *link, err error) {
	r := &route{link: l, err: err}
	r.ctx, r.cancel = context.WithCancel(s.life.Context())
	if old := s.route.Swap(r); old != nil {
		old.cancel()
	}
}

// awaitLink waits until there is a link, or every member has failed.
func (s *session) awaitLink() (*link, error) {
	for s.life.Err() == nil {
		r := s.route.Load()
		if r.link != nil || r.err != nil {
			return r.link, r.err
		}
		<-r.ctx.Done()
	}
	return nil, s.life.Err()
}

// interrupt marks the store as out of reach. An earlier cause is kept.
func interrupt(status *backend.Status, cause error) {
	if status.State != backend.Interrupted {
		status.State, status.Err = backend.Interrupted, errs.Both(backend.ErrUnavailable, cause)
	}
}

// drop gives up a link that has failed, if it is the session's. Once the session is over, Close may need it.
func (s *session) drop(l *link, cause error) {
	dropped := false
	s.life.Update(func(status *backend.Status) {
		if dropped = s.route.Load().link == l; dropped {
			s.setRoute(nil, nil)
			interrupt(status, cause)
		}
	})
	if dropped {
		l.close()
	}
}

// expire ends a session whose lease the store no longer has.
func (s *session) expire() {
	s.life.Update(func(status *backend.Status) { s.leased, status.State, status.Err = false, backend.Ended, errRevoked })
}

// Close implements [backend.Session]. Revoking the lease removes every ticket.
func (s *session) Close(ctx context.Context) error {
	limit := s.timeout()
	if s.Status().State != backend.Live {
		// A store that seems away may only be busy with the session's own tickets.
		limit = min(limit, min(s.pace(), briefTry)+time.Duration(s.slots.inUse())*tryPerTicket)
	}
	return s.life.Close(ctx, func(ctx context.Context) error {
		if current := s.route.Load().link; current != nil {
			defer current.close()
		}
		if !s.leased {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		l, err := s.onAnyMember(ctx, s.revoke, func(_ error, all []error) bool { return all != nil })
		if err == nil {
			l.close()
		} else if s.slots.inUse() > 0 {
			return errors.WithMessage(errs.Both(backend.ErrUnavailable, err), "tickets stay until the session times out")
		}
		return nil
	})
}

func (s *session) revoke(ctx context.Context, l *link) error {
	_, err := l.unary(ctx, l.leases.LeaseRevoke, &pb.LeaseRevokeRequest{ID: s.lease})
	if errors.Is(err, rpctypes.ErrGRPCLeaseNotFound) {
		return nil
	}
	return err
}
