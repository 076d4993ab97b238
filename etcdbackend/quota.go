package etcdbackend

import (
	"context"

	"github.com/pkg/errors"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// The most tickets in one session.
const (
	// etcd deletes the keys of a lease in one step, and all the cluster's writes wait for that.
	maxTickets = 16000
	// At each put by a user without the root role, etcd checks the permission of every key on the lease.
	maxRestricted = 512
)

// restrictedInFlight bounds such puts across a backend's sessions. Heartbeats wait for the server to apply them.
const restrictedInFlight = 256

// commitRestricted commits creates, in turn with the backend's other sessions.
func (s *session) commitRestricted(creates []*call) {
	if err := s.restrictedPuts.Acquire(s.life.Context(), int64(len(creates))); err != nil {
		s.failAll(creates, err)
		return
	}
	defer s.restrictedPuts.Release(int64(len(creates)))
	s.commit(creates)
}

// learnQuota finds out which limit applies to the backend's sessions, and lets the creates that met the lower try again.
//
// The configuration cannot tell, since a client certificate may name a user. But etcd lists its roles
// for just those whom it spares the check: a user with the root role, or anyone if authentication is off.
func (s *session) learnQuota(creates []*call) {
	l, err := s.awaitLink()
	if err == nil && s.quota.Load() == 0 {
		ctx, cancel := context.WithTimeout(s.life.Context(), s.timeout())
		defer cancel()
		switch _, err = l.unary(ctx, pb.NewAuthClient(l.conn).RoleList, &pb.AuthRoleListRequest{}); {
		case err == nil:
			s.quota.Store(maxTickets)
		case errors.Is(err, rpctypes.ErrGRPCPermissionDenied):
			s.quota.Store(maxRestricted)
		}
	}
	if s.quota.Load() == 0 {
		s.failAll(creates, outcome(err, false))
		return
	}
	for _, c := range creates {
		c.done(result{}, nil)
	}
}
