// Package hook stands between a user's actor and its mailbox. From there it knows when the actor is running, can have
// it run a function between two messages, and sees the messages that Proto.Actor drops when an actor stops.
package hook

import (
	"reflect"
	"slices"

	"github.com/asynkron/protoactor-go/actor"
)

// Install gives every actor of props an [Actor], and their descendants too: a child that cannot finish stopping would
// hold up its parent for good. It may be applied twice, and before or after the other options.
func Install(props *actor.Props) {
	if wrapMailbox(props); Uses(props, outermost) {
		return
	}
	props.Configure(actor.WithOnInit(attach), actor.WithSpawnMiddleware(passDown))
	middleware, spawner := middlewareOf(props), private[actor.SpawnFunc](props, "spawner")
	if middleware == nil || spawner == nil {
		props.Configure(actor.WithReceiverMiddleware(outermost)) // enough for a gate to keep the actor from running
		return
	}
	*middleware = slices.Concat([]actor.ReceiverMiddleware{outermost}, *middleware)
	props.Configure(actor.WithReceiverMiddleware(), wrapAgainAtSpawn(*spawner))
}

// Uses reports whether props have a top-level function among their receiver middleware.
func Uses(props *actor.Props, f actor.ReceiverMiddleware) bool {
	middleware := middlewareOf(props)
	return middleware != nil && slices.ContainsFunc(*middleware, func(other actor.ReceiverMiddleware) bool {
		return reflect.ValueOf(other).Pointer() == reflect.ValueOf(f).Pointer()
	})
}

func middlewareOf(props *actor.Props) *[]actor.ReceiverMiddleware {
	return private[[]actor.ReceiverMiddleware](props, "receiverMiddleware")
}

func wrapMailbox(props *actor.Props) {
	field := private[actor.MailboxProducer](props, "mailboxProducer")
	if field == nil {
		return
	}
	produce := *field
	if produce == nil {
		produce = actor.Unbounded()
	}
	*field = func() actor.Mailbox {
		inner := produce()
		if _, wrapped := inner.(*mailbox); wrapped {
			return inner
		}
		return &mailbox{Mailbox: inner}
	}
}

// wrapAgainAtSpawn catches a mailbox that a later option has put in place of ours.
func wrapAgainAtSpawn(spawn actor.SpawnFunc) actor.PropsOption {
	if spawn == nil {
		spawn = actor.DefaultSpawner
	}
	return actor.WithSpawnFunc(func(system *actor.ActorSystem, id string, props *actor.Props, parent actor.SpawnerContext) (*actor.PID, error) {
		own := *props
		return spawn(system, id, own.Configure(wrapMailbox), parent)
	})
}

func passDown(next actor.SpawnFunc) actor.SpawnFunc {
	return func(system *actor.ActorSystem, id string, props *actor.Props, parent actor.SpawnerContext) (*actor.PID, error) {
		inherit := actor.WithOnInit(func(c actor.Context) {
			if above, ok := parent.(actor.ExtensionContext); ok && Of(above) != nil {
				Of(c).Books = append(Of(c).Books, Of(above).Books...)
			}
		})
		return next(system, id, props.Clone(Install, inherit), parent)
	}
}

// private returns a field that Proto.Actor does not export, or nil if this version has no such field.
// Its options can replace a mailbox or add middleware at the inner end, but can neither wrap the one nor go outside the other.
func private[Field, Struct any](of *Struct, name string) *Field {
	field := reflect.ValueOf(of).Elem().FieldByName(name)
	if !field.IsValid() || field.Type() != reflect.TypeFor[Field]() {
		return nil
	}
	return (*Field)(field.Addr().UnsafePointer())
}
