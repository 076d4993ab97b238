package etcdbackend

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/pkg/errors"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/actorlock/actorlock/backend"
)

// Parts of the session timeout.
const (
	beatsPerTimeout = 12 // also the pace of attempts on other members
	silentPart      = 6  // a heartbeat that takes longer interrupts the session
	marginPart      = 20 // of the deadline, for clocks that run at different rates
)

// longestPause is the longest that a link which worked, and then failed, waits for its successor.
const longestPause = time.Second

// A proof says that the lease will last for ttl from sent.
type proof struct {
	sent time.Time
	ttl  time.Duration
}

func (s *session) pace() time.Duration { return s.timeout() / beatsPerTimeout }

// keepAlive sends heartbeats until the session is over, and then fails its watches.
func (s *session) keepAlive() {
	defer s.failWatches()
	pause := firstPause // grows while links fail as soon as they are made, since each costs the server a login
	for l := s.beat(); l != nil; l = s.beat() {
		soonest := time.After(pause)
		select {
		case <-time.After(s.pace()):
			pause = firstPause
			continue
		case <-l.ctx.Done():
			pause = min(2*pause, s.pace(), longestPause)
		case <-s.ctx.Done():
		}
		select {
		case <-soonest:
		case <-s.ctx.Done():
		}
	}
}

// beat moves the deadline through any member, and returns the link to it, or nil if the session is over.
func (s *session) beat() *link {
	current, deadline := s.currentLink(), s.Status().Deadline
	ctx, first := s.ctx, deadline.IsZero()
	patience := s.timeout() / silentPart
	if first {
		patience += s.pace() // it must also connect, and no pause came before it
	} else {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	l, err := race{
		config: &s.Config, current: current, pace: s.pace(), timeout: s.timeout(),
		request:   func(ctx context.Context, l *link) error { return s.prove(ctx, l, first) },
		patience:  patience,
		impatient: func() { s.update(func(status *backend.Status) { interrupt(status, errSilent) }) },
		failed:    func(l *link, err error, all []error) bool { return s.attemptFailed(l, err, all, first) },
	}.run(ctx)
	// After the deadline the store may have set about revoking the lease, whatever a new leader says.
	if err == nil && (first || time.Now().Before(deadline)) && s.adopt(l) {
		return l
	}
	if l != nil && l != current {
		l.close()
	}
	s.end(backend.Ended, because(backend.ErrSessionEnded, errLapsed))
	return nil
}

// attemptFailed decides what one failed heartbeat means, and reports whether the session is over.
func (s *session) attemptFailed(l *link, err error, all []error, first bool) bool {
	everywhere := len(all) > 0
	allAre := func(kind func(error) bool) bool {
		return everywhere && !slices.ContainsFunc(all, func(err error) bool { return !kind(err) })
	}
	switch {
	case isRejection(err) && (first || allAre(isRejection)): // one odd member must not cost a session its tickets
		s.end(backend.Refused, outcome(err, false))
	case first && allAre(isTLSFailure):
		s.end(backend.Refused, err)
	case !first && errors.Is(err, rpctypes.ErrGRPCLeaseNotFound):
		s.expire()
	default:
		s.drop(l, err)
	}
	if everywhere {
		s.update(func(status *backend.Status) {
			s.unreachable = because(backend.ErrUnavailable, err)
			status.State, status.Err = backend.Interrupted, s.unreachable
		})
	}
	return s.overErr() != nil
}

// adopt makes the session Live on a link that has just proved the lease, unless the session is over.
func (s *session) adopt(l *link) bool {
	var old *link
	s.ttl.Store(int64(l.proof.ttl))
	ran := s.update(func(status *backend.Status) {
		old, s.link, s.unreachable, s.leased = s.link, l, nil, true
		*status = backend.Status{State: backend.Live, Deadline: l.proof.sent.Add(l.proof.ttl - l.proof.ttl/marginPart)}
	})
	if ran && old != l {
		if old != nil {
			old.close()
		}
		s.workers.Go(func() { s.drop(l, errors.Wrapf(s.serveWatches(l), "etcd at %s", l.endpoint)) })
	}
	return ran
}

// prove renews the lease, and leaves the proof in the link.
//
// A renewal alone proves nothing: it bypasses the quorum, so a deposed leader answers it while its
// successor counts the lease down. A linearizable read that follows it in the same term shows that there
// was no successor, and any later one starts the count afresh.
func (s *session) prove(ctx context.Context, l *link, grant bool) error {
	if grant {
		_, err := unary(ctx, l, l.leases.LeaseGrant, &pb.LeaseGrantRequest{ID: s.lease, TTL: int64(s.SessionTimeout / time.Second)})
		if err != nil && !errors.Is(err, rpctypes.ErrGRPCLeaseExist) {
			return errors.Wrap(err, "open a session")
		}
	}
	sent := time.Now()
	renewal, err := l.renew(ctx, s.lease)
	if err != nil {
		return errors.Wrap(err, "renew the session")
	}
	read, err := unary(ctx, l, l.kv.Range, &pb.RangeRequest{Key: []byte(s.guard.key), CountOnly: true})
	if err != nil {
		return errors.Wrapf(err, "read %q", s.guard.key)
	}
	// A link also lasts for only one term, since writes that went to the old leader may never be answered.
	if l.term == 0 {
		l.term = renewal.GetHeader().GetRaftTerm()
	}
	if read.GetHeader().GetRaftTerm() != l.term {
		return errLeaderChanged
	}
	if renewal.TTL <= 0 {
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
		// After io.EOF, Recv has the cause.
		if err := stream.Send(&pb.LeaseKeepAliveRequest{ID: lease}); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		// Ending the stream in good order keeps a warning out of the server's log.
		_ = stream.CloseSend()
		if reply, err = stream.Recv(); err == nil {
			_, _ = stream.Recv()
		}
		return err
	})
	return reply, err
}
