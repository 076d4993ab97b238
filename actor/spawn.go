package actor

import (
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"
)

const maxSpareNames = 4096

var (
	// privateSystem is shared by all engines: a system costs 4 ms and 3 MB to make, and has no goroutine.
	privateSystem = sync.OnceValue(func() *actor.ActorSystem {
		return actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
			return slog.New(slog.DiscardHandler)
		}))
	})
	lastName atomic.Uint64
)

// A spawner makes lock actors known to Proto.Actor.
type spawner struct {
	mu sync.Mutex
	// spareNames are those of actors that have stopped. Proto.Actor allocates for each name's hash and never
	// frees that, so a new name for every actor would grow by 10 MB with the locks ever used.
	spareNames []string
	// props serve all actors in the private system, which saves a tenth of a lock's memory. They yield next.
	props *actor.Props
	next  *lockActor
}

// spawn returns the PID of a, or nil if the user's middleware refuses it.
func (s *spawner) spawn(a *lockActor, hosted *actor.ActorSystem) *actor.PID {
	name := s.takeName()
	if hosted != nil {
		// The user's middleware may block, or change the Props that it sees.
		pid, _ := hosted.Root.SpawnNamed(propsOf(func() *lockActor { return a }), name)
		return pid
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.props == nil {
		s.props = propsOf(func() *lockActor { return s.next })
	}
	s.next = a
	pid, _ := privateSystem().Root.SpawnNamed(s.props, name) // no other actor has that name
	s.next = nil
	return pid
}

// propsOf sets the mailbox as the last step of a spawn, so that middleware cannot replace it.
func propsOf(next func() *lockActor) *actor.Props {
	withMailbox := actor.WithMailbox(func() actor.Mailbox { return (*mailbox)(next()) })
	return actor.PropsFromProducer(func() actor.Actor { return next() }, actor.WithSpawnFunc(
		func(system *actor.ActorSystem, name string, props *actor.Props, parent actor.SpawnerContext) (*actor.PID, error) {
			return actor.DefaultSpawner(system, name, props.Configure(withMailbox), parent)
		}))
}

func (s *spawner) takeName() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := len(s.spareNames) - 1
	if last < 0 {
		return "actorlock" + strconv.FormatUint(lastName.Add(1), 36)
	}
	name := s.spareNames[last]
	s.spareNames = s.spareNames[:last]
	return name
}

// recycle takes back the name of an actor that has stopped.
func (s *spawner) recycle(pid *actor.PID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.spareNames) < maxSpareNames {
		s.spareNames = append(s.spareNames, pid.Id)
	}
}
