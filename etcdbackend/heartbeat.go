package etcdbackend

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/pkg/errors"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/internal/errs"
)

// Parts of the session timeout.
const (
	beatsPerTimeout = 12 // also the pace of attempts on other members
	silentPart      = 6  // a heartbeat that takes longer interrupts the session
)

// A proof says that the lease will last for ttl from sent.
type proof struct {
	sent time.Time
	ttl  time.Duration
}

func (s *session) pace() time.Duration { return s.timeout() / beatsPerTimeout }

// keepAlive sends heartbeats until the session is over.
func (s *session) keepAlive() {
	pause := s.backoff() // grows while links fail as soon as they are made
	for r := s.beat(); r != nil; r = s.beat() {
		soonest := time.After(pause.Next())
		select {
		case <-time.After(s.pace()):
			pause.Reset()
			continue
		case <-r.ctx.Done():
		case <-s.beatNow:
		}
		select {
		case <-soonest:
		case <-s.life.Context().Done():
		}
	}
}

// beat moves the deadline through any member, and returns the route to it, or nil if the session is over.
func (s *session) beat() *route {
	began, deadline := time.Now(), s.Status().Deadline
	ctx, first, silence := s.life.Context(), deadline.IsZero(), s.timeout()/silentPart
	if first {
		silence += s.pace() // it must also connect, and no pause came before it
	} else {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	defer time.AfterFunc(silence, func() {
		s.life.Update(func(status *backend.Status) {
			if status.Deadline.Equal(deadline) {
				interrupt(status, errors.WithMessage(errSilent, strings.Join(s.Endpoints, ",")))
			}
		})
	}).Stop()
	l, err := s.onAnyMember(ctx,
		func(ctx context.Context, l *link) error { return s.prove(ctx, l, first) },
		func(err error, all []error) bool { return s.beatFailed(err, all, first) })
	if err == nil {
		// After the deadline the store may have set about revoking the lease, whatever a new leader says.
		if first || time.Now().Before(deadline) {
			return s.adopt(l)
		}
		s.discard(l)
	}
	cause := errLapsed
	if began.After(deadline) || time.Since(deadline) > s.pace() {
		cause = errPaused
	}
	s.life.End(backend.Ended, cause)
	return nil
}

// beatFailed decides what one failed attempt means, and reports whether the session is over.
func (s *session) beatFailed(err error, all []error, first bool) bool {
	allAre := func(kind func(error) bool) bool {
		return all != nil && !slices.ContainsFunc(all, func(err error) bool { return !kind(err) })
	}
	switch {
	case isRejection(err) && (first || allAre(isRejection)): // one odd member must not cost a session its tickets
		s.life.End(backend.Refused, outcome(err, false))
	case first && allAre(isTLSFailure):
		s.life.End(backend.Refused, err)
	case all != nil:
		s.life.Update(func(status *backend.Status) {
			status.State, status.Err = backend.Interrupted, errs.Both(backend.ErrUnavailable, err)
			s.setRoute(nil, status.Err)
		})
	}
	return s.life.Err() != nil
}

// adopt makes the session Live on a link that has just proved the lease, unless the session is over.
func (s *session) adopt(l *link) (r *route) {
	var old *link
	s.life.Update(func(status *backend.Status) {
		if old = s.route.Load().link; old != l {
			s.setRoute(l, nil)
		}
		r, s.leased = s.route.Load(), true
		*status = backend.Status{
			State: backend.Live, Deadline: backendkit.Deadline(l.proof.sent, l.proof.ttl), Timeout: l.proof.ttl, Root: s.Root,
		}
	})
	if r == nil {
		s.discard(l)
	} else if old != nil && old != l && !s.life.Go(func() { old.closeWhenQuiet(s.life.Context(), s.pace()) }) {
		old.close()
	}
	return r
}

// prove renews the lease, and leaves the proof in the link.
//
// A renewal alone proves nothing: it bypasses the quorum, so a deposed leader answers it while its
// successor counts the lease down. A linearizable read that follows it in the same term shows that there
// was no successor, and any later one starts the count afresh.
func (s *session) prove(ctx context.Context, l *link, grant bool) error {
	if grant {
		_, err := l.unary(ctx, l.leases.LeaseGrant, &pb.LeaseGrantRequest{ID: s.lease, TTL: int64(s.SessionTimeout / time.Second)})
		if err != nil && !errors.Is(err, rpctypes.ErrGRPCLeaseExist) {
			return errors.Wrap(err, "open a session")
		}
	}
	sent := time.Now()
	renewal, err := l.renew(ctx, s.lease)
	if errors.Is(err, io.EOF) || status.Code(err) == codes.Canceled { // as it does behind etcd's proxy
		err = cmp.Or(l.detectProxy(ctx, s.guard.key), err)
	}
	if err != nil {
		return errors.Wrap(err, "renew the session")
	}
	read, err := l.unary(ctx, l.kv.Range, &pb.RangeRequest{Key: []byte(s.guard.key), CountOnly: true})
	if err != nil {
		return errors.Wrapf(err, "read %q", s.guard.key)
	}
	// A link also lasts for only one term, since writes that went to the old leader may never be answered.
	term := read.GetHeader().GetRaftTerm()
	if l.term = cmp.Or(l.term, term); term != l.term || term != renewal.GetHeader().GetRaftTerm() {
		return errLeaderChanged
	}
	if renewal.TTL <= 0 {
		if !grant {
			s.expire()
		}
		return errors.WithStack(rpctypes.ErrGRPCLeaseNotFound)
	}
	l.proof = proof{sent: sent, ttl: time.Duration(renewal.TTL) * time.Second}
	return nil
}

// renew sends one keep-alive, on a stream of its own so that the auth token is the newest.
func (l *link) renew(ctx context.Context, lease int64) (reply *pb.LeaseKeepAliveResponse, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	err = l.authorized(ctx, func(ctx context.Context) error {
		stream, err := l.leases.LeaseKeepAlive(ctx)
		if err != nil {
			return err
		}
		_ = stream.Send(&pb.LeaseKeepAliveRequest{ID: lease}) // if it fails, Recv has the cause
		_ = stream.CloseSend()                                // ending in good order keeps a warning out of the server's log
		if reply, err = stream.Recv(); err == nil {
			_, _ = stream.Recv()
		}
		return err
	})
	return reply, err
}
