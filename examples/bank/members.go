package main

import (
	"context"
	"encoding/json"
	"time"

	"github.com/asynkron/protoactor-go/cluster"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/lock"
)

const membersLock = "bank/members"

// members is a small cluster provider, so that the example needs no other server: each member holds a shared lock,
// and reads who else does. The guard works with any of Proto.Actor's own providers.
type members struct {
	ctx   context.Context
	locks *lock.Manager
	lease *lock.Lease
}

func (p *members) StartMember(c *cluster.Cluster) error {
	host, port, err := c.ActorSystem.GetHostPort()
	if err != nil {
		return errors.WithStack(err)
	}
	self, err := json.Marshal(&cluster.Member{Id: c.ActorSystem.ID, Host: host, Port: int32(port), Kinds: c.GetClusterKinds()})
	if err != nil {
		return errors.WithStack(err)
	}
	if p.lease, err = p.locks.Acquire(context.Background(), membersLock, lock.Shared(), lock.WithData(self), lock.Wait(30*time.Second)); err != nil {
		return err
	}
	go func() {
		for ; p.ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
			if tickets, err := p.locks.Inspect(p.ctx, membersLock); err == nil {
				c.MemberList.UpdateClusterTopology(membersIn(tickets))
			}
		}
	}()
	return nil
}

func membersIn(tickets []lock.Ticket) (all cluster.Members) {
	for _, ticket := range tickets {
		if member := new(cluster.Member); json.Unmarshal(ticket.Data, member) == nil {
			all = append(all, member)
		}
	}
	return all
}

func (p *members) StartClient(*cluster.Cluster) error { return errors.New("the bank has only members") }

func (p *members) Shutdown(bool) error { return p.lease.Release(context.Background()) }
