package lock

import (
	"github.com/asynkron/protoactor-go/actor"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/guard"
)

// Guard makes an actor run only while it holds a lock. It includes [Manager.Owner].
//
// The actor and its middleware get Started after the grant, so load state there and not in the producer. Up to 10,000
// messages wait in order until then. On Poison or [Manager.Drain] the actor finishes its backlog, can save its state
// under a valid lease in Stopping, and then lets go. On a loss it handles nothing more, and stops. A restart keeps the
// lease. Every message that it does not handle becomes a dead letter.
//
// If the request fails, or it is poisoned while it waits, the actor stops without having started.
func (m *Manager) Guard(name string, options ...RequestOption) actor.PropsOption {
	return guard.Option(m.guardConfig(name, options))
}

// Singleton returns the Props of a keeper: an actor that contends for a lock, and runs an instance of props
// as its child while it holds it. Spawn a keeper in every process, and one instance runs across them all. The instance
// is guarded as by [Manager.Guard], and when it has stopped the keeper contends again.
//
// A message to any keeper goes to the instance, at most once and with its sender: to another node over Proto.Actor's
// remote, which must have started before the keeper. Up to 10,000 wait through a hand-over. They are dead letters if the
// holder cannot be reached that way. What the instance sends its parent goes to the keeper's parent.
//
// On Poison or [Manager.Drain] the keeper lets the instance finish, forwards to its successor for a second, and stops.
//
// A guardian or a spawn function in props is ignored, so a router's Props give one routee.
func (m *Manager) Singleton(name string, props *actor.Props, options ...RequestOption) (*actor.Props, error) {
	config := m.guardConfig(name, options)
	if err := errs.Both(config.Err, checkSingleton(name, options)); err != nil {
		return nil, err
	}
	if props == nil {
		return nil, errs.ForLock(name, errors.New("the Props are nil"))
	}
	return guard.KeeperProps(config, props), nil
}

// LeaseOf returns the lease of a guarded actor, a guarded grain or a singleton's instance, from Started to Stopped.
// In any other actor it is nil.
func LeaseOf(c actor.Context) *Lease { return (*Lease)(guard.ClaimOf(c)) }

func (m *Manager) guardConfig(name string, options []RequestOption) guard.Config {
	terms, err := m.actorTerms([]string{name}, options)
	if err != nil {
		return guard.Config{Err: err}
	}
	return guard.Config{Book: m.book, Observer: m.observer, Terms: terms, Word: word}
}
