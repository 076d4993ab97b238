// Package grain makes a Proto.Actor cluster keep at most one working activation of each grain, whatever its members
// think of each other. Give [Guard] to each kind that needs that, and [Lookup] to the cluster.
package grain

import (
	"strings"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/cluster"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/guard"
	"github.com/actorlock/actorlock/lock"
)

const root = "grains"

// Guard is [lock.Manager.Guard] with a lock for each identity, named grains/CLUSTER/KIND/IDENTITY. An activation gets
// Started and ClusterInit once it holds that lock, and keeps it until it stops. One that finds another holder passes
// its messages on to that one.
func Guard(m *lock.Manager, options ...lock.RequestOption) actor.PropsOption {
	return func(props *actor.Props) { props.Configure(m.Guard(root, options...), guard.Reachable(ownLock)) }
}

func ownLock(c actor.Context) (name string, err error) {
	defer func() {
		if recover() != nil { // the cluster has no other way to ask whether an actor is a grain
			err = errors.New("grain.Guard is for the Props of a cluster's kind; any other actor takes Manager.Guard")
		}
	}()
	return lockName(cluster.GetCluster(c.ActorSystem()), cluster.GetClusterIdentity(c)), nil
}

// segment keeps the kind "a/b" with the identity "c" apart from the kind "a" with the identity "b/c".
var segment = strings.NewReplacer("%", "%25", "/", "%2F")

func lockName(c *cluster.Cluster, id *cluster.ClusterIdentity) string {
	return root + "/" + segment.Replace(c.Config.Name) + "/" + segment.Replace(id.Kind) + "/" + segment.Replace(id.Identity)
}
