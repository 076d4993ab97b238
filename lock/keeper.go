package lock

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/claim"
)

// singletonPause keeps a singleton that cannot run here from taking the lock in a tight loop.
const singletonPause = time.Second

// A keeper contends for a singleton's lock, and runs the instance while it holds it.
type keeper struct {
	manager *Manager
	name    string
	props   *actor.Props
	options []RequestOption

	request  *Request
	lease    *Lease
	instance *actor.PID
	pause    *time.Timer
	stopping bool
}

// pauseOver is the keeper's reminder to contend again.
type pauseOver struct{ from *Request }

func (m *pauseOver) request() *Request { return m.from }

func (k *keeper) Receive(c actor.Context) {
	switch message := c.Message().(type) {
	case *actor.Started, *pauseOver:
		k.contend(c)
	case *actor.Stopping, *actor.Restarting, *actor.Stopped:
		k.stopping = true
		if k.pause != nil {
			k.pause.Stop()
		}
		if _, stopped := message.(*actor.Stopped); stopped {
			k.request.Cancel()
		}
	case *actor.Terminated:
		if k.instance != nil && k.instance.Equal(message.Who) {
			k.stepDown(c)
		}
	case notice:
		if r := message.request(); r != nil && r.owner == k.request.owner {
			k.heed(c, message)
		} else {
			k.forward(c)
		}
	default:
		k.forward(c)
	}
}

func (k *keeper) contend(c actor.Context) {
	if !k.stopping {
		k.request.Cancel()
		k.request = k.manager.Request(c, k.name, append(slices.Clip(k.options), func(t *claim.Terms) { t.Tended = true })...)
	}
}

func (k *keeper) contendLater() {
	r := k.request
	k.pause = time.AfterFunc(singletonPause, func() { r.owner.post(&pauseOver{r}) })
}

// heed has no case for Lost: the lease's context stops the instance sooner than a message could.
func (k *keeper) heed(c actor.Context, message notice) {
	switch message := message.(type) {
	case *Granted:
		switch {
		case k.stopping:
		case message.Lease.Err() != nil:
			k.contend(c)
		default:
			k.spawn(c, message.Lease)
		}
	case *Failed:
		if errors.Is(message.Err, ErrClosed) {
			c.Stop(c.Self())
			return
		}
		k.manager.book.Log(slog.LevelWarn, "singleton cannot contend", slog.Any("cause", message.Err))
		k.contendLater()
	}
}

// spawn starts the instance. Its producer runs here, and a panic in that must not use up the keeper's restarts.
func (k *keeper) spawn(c actor.Context, lease *Lease) {
	k.lease = lease
	defer func() {
		if reason := recover(); reason != nil {
			k.manager.book.Log(slog.LevelError, "singleton cannot start", slog.String("lock", k.name), slog.Any("reason", reason))
			k.stepDown(c)
		}
	}()
	pid := c.Spawn(instanceProps(k.props, lease))
	k.instance = pid
	if process, running := c.ActorSystem().ProcessRegistry.GetLocal(pid.Id); running {
		context.AfterFunc(lease.Context(), func() { process.Stop(pid) })
	}
}

// stepDown follows the instance's end.
func (k *keeper) stepDown(c actor.Context) {
	lost := errors.Is(k.lease.Err(), ErrLost)
	k.instance, k.lease = nil, nil
	k.request.Cancel()
	if lost {
		k.contend(c)
	} else if !k.stopping {
		k.contendLater()
	}
}

func (k *keeper) forward(c actor.Context) {
	if k.instance != nil {
		c.Forward(k.instance)
		return
	}
	c.ActorSystem().DeadLetter.SendUserMessage(c.Self(), &actor.MessageEnvelope{Message: c.Message(), Sender: c.Sender()})
}
