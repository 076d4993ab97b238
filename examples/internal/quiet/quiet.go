// Package quiet keeps Proto.Actor's log out of the examples' output.
package quiet

import (
	"log/slog"

	"github.com/asynkron/protoactor-go/actor"
)

// System returns an actor system that logs nothing.
func System() *actor.ActorSystem {
	return actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
}
