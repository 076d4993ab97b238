package grain

import (
	"context"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/cluster"

	"github.com/actorlock/actorlock/internal/guard"
	"github.com/actorlock/actorlock/lock"
)

const (
	// briefTry bounds a question that may never be answered.
	briefTry = time.Second
	// An activation that is stopping may be named for a while yet, so tries are this far apart.
	firstPause, longestPause = 2 * time.Millisecond, 250 * time.Millisecond
)

// Lookup wraps a cluster's identity lookup, so that callers reach the activation that holds a grain's lock, on
// whichever node it is. During a hand-over it waits for the next holder, for up to the cluster's request timeout.
//
// inner still places new activations. Finding a grain where inner expects it costs no call to the backend.
func Lookup(m *lock.Manager, inner cluster.IdentityLookup) cluster.IdentityLookup {
	return &lookup{IdentityLookup: inner, manager: m}
}

type lookup struct {
	cluster.IdentityLookup
	manager *lock.Manager
	cluster *cluster.Cluster
}

func (l *lookup) Setup(c *cluster.Cluster, kinds []string, isClient bool) {
	l.cluster = c
	l.IdentityLookup.Setup(c, kinds, isClient)
}

func (l *lookup) Get(id *cluster.ClusterIdentity) *actor.PID {
	kind, hosted := l.cluster.TryGetClusterKind(id.Kind)
	if hosted && !guard.IsReachable(kind.Props) {
		return l.IdentityLookup.Get(id)
	}
	ctx, cancel := context.WithTimeout(context.Background(), l.cluster.Config.RequestTimeoutTime)
	defer cancel()
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		placed := l.IdentityLookup.Get(id)
		switch holder, silent := l.probe(ctx, placed, hosted); {
		case holder != nil:
			return holder
		case silent:
			return placed // it waits for its lock, and keeps the caller's message until there is a holder
		}
		// The activation is stopping, or its node cannot be reached. The ticket may name another.
		named := l.namedInTicket(id)
		if holder, _ := l.probe(context.Background(), named, false); holder != nil || placed == nil && named == nil {
			return holder
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return placed
		}
	}
}

// probe is patient only if pid is sure to be alive and guarded. Any other may be dead, or busy with the caller.
func (l *lookup) probe(ctx context.Context, pid *actor.PID, patient bool) (holder *actor.PID, silent bool) {
	if pid == nil {
		return nil, false
	}
	if !patient {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, briefTry)
		defer cancel()
	}
	holder, err := guard.Probe(ctx, l.cluster.ActorSystem, pid)
	return holder, err != nil
}

func (l *lookup) namedInTicket(id *cluster.ClusterIdentity) *actor.PID {
	ctx, cancel := context.WithTimeout(context.Background(), briefTry)
	defer cancel()
	if leader, _ := l.manager.Leader(ctx, lockName(l.cluster, id)); leader != nil { // an outage names nobody
		if target, ok := guard.Resolve(l.cluster.ActorSystem, leader.Address); ok {
			return target.PID
		}
	}
	return nil
}
