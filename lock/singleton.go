package lock

import (
	"context"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/errs"
)

// Singleton returns the Props of a keeper: an actor that contends for a lock, and runs an instance of props
// as its child while it holds it. Spawn a keeper in every process, and one instance runs across them all.
//
// The instance gets its lease from [LeaseOf]. When that ends it is stopped, without working through its
// backlog. The lock is given up only after it has stopped, and the keeper then contends again. Messages to
// the keeper go to the instance, or to dead letters if it runs elsewhere. The keeper stops with the manager.
//
// A guardian or a spawn function in props is ignored, so a router's Props give one routee.
func (m *Manager) Singleton(name string, props *actor.Props, options ...RequestOption) (*actor.Props, error) {
	if err := errs.Both(m.usable(context.Background()), checkSingleton(name, options)); err != nil {
		return nil, err
	}
	if props == nil {
		return nil, errs.ForLock(name, errors.New("the Props are nil"))
	}
	return actor.PropsFromProducer(func() actor.Actor {
		return &keeper{manager: m, name: name, props: props, options: options}
	}, m.Owner()), nil
}
