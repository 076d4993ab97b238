package grain

import (
	"context"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/cluster"

	"github.com/actorlock/actorlock/internal/guard"
	"github.com/actorlock/actorlock/internal/hook"
	"github.com/actorlock/actorlock/lock"
)

const (
	// probePatience is how long one activation gets to answer before the other way to a grain is tried.
	probePatience = time.Second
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
	if kind, known := l.cluster.TryGetClusterKind(id.Kind); known && !hook.Installed(kind.Props) {
		return l.IdentityLookup.Get(id)
	}
	ctx, cancel := context.WithTimeout(context.Background(), l.cluster.Config.RequestTimeoutTime)
	defer cancel()
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		placed := l.IdentityLookup.Get(id)
		holder, silence := l.probe(placed)
		if holder != nil {
			return holder
		}
		named := l.namedInTicket(id)
		if named == nil && (placed == nil || silence != nil) {
			return placed // there is no other, and it may be busy or have no guard
		}
		if holder, _ := l.probe(named); holder != nil {
			return holder
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return placed // it keeps the caller's message until there is a holder
		}
	}
}

func (l *lookup) probe(pid *actor.PID) (holder *actor.PID, silence error) {
	if pid == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), probePatience)
	defer cancel()
	return guard.Probe(ctx, l.cluster.ActorSystem, pid)
}

func (l *lookup) namedInTicket(id *cluster.ClusterIdentity) *actor.PID {
	ctx, cancel := context.WithTimeout(context.Background(), probePatience)
	defer cancel()
	if leader, _ := l.manager.Leader(ctx, lockName(l.cluster, id)); leader != nil { // an outage names nobody
		if target, ok := guard.Resolve(l.cluster.ActorSystem, leader.Address); ok {
			return target.PID
		}
	}
	return nil
}
