// Package chaos is the fault model that locktest and the project's own simulator share.
//
// A [Process] is a client of a memfake store, with the faults that can strike it. Its backend calls, their replies
// and its actors' messages wait in a [Scheduler] as events. What is left to a driver is to choose: which event
// comes next, which fault strikes when, and what [Mishap] a call meets.
package chaos

import (
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/memfake"
)

// A World is what the processes of one run share. Only its driver's goroutine may cause faults and run events.
type World struct {
	Fake  *memfake.Fake
	Story *Story
	// Scheduler may be nil if no process has a link, has actors or is paused.
	Scheduler *Scheduler
	// Detail, if set, is told of each event that goes as it should. Faults go in the Story.
	Detail func(format string, args ...any)
}

func (w *World) detail(format string, args ...any) {
	if w.Detail != nil {
		w.Detail(format, args...)
	}
}

// Bubble calls run in a synctest bubble, and returns an error if goroutines are left blocked there.
func Bubble(t *testing.T, run func()) (err error) {
	defer func() {
		if reason := recover(); reason != nil {
			err = errors.Errorf("%v", reason)
		}
	}()
	synctest.Test(t, func(*testing.T) { run() })
	return nil
}

// NewActorSystem returns one that logs nothing. Making it costs more than a run, so runs should share it.
func NewActorSystem() *actor.ActorSystem {
	return actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(slog.DiscardHandler)
	}))
}
