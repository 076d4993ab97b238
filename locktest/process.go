package locktest

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/internal/chaos"
	"github.com/actorlock/actorlock/lock"
)

// A program is a process through all its lives.
type program struct {
	name   string
	main   func(context.Context, *Process) error
	latest *Process
	errors int // how many lives have returned one
	err    error
}

// Process adds a process that runs main. Call it only from the function given to [Run].
//
// main must return nil in the end. If it returns an error or the process crashes, it is started again with a new
// manager, as by a supervisor. Goroutines and actors that it starts go on after it has returned nil. They must stop
// when ctx ends, which is after the final checks.
func (w *World) Process(name string, main func(ctx context.Context, p *Process) error) {
	if slices.ContainsFunc(w.programs, func(p *program) bool { return p.name == name }) {
		w.Errorf("two processes are named %q", name)
	}
	w.programs = append(w.programs, &program{name: name, main: main})
}

// A Process is one life of a process, from a start to a crash or the end.
type Process struct {
	// Name is the one given to [World.Process].
	Name string
	// Manager is closed for you.
	Manager *lock.Manager
	// Root spawns the process's actors, which are stopped for you. They and their children get a mailbox of
	// locktest's, which has no bound, and handles each message at an instant of its own. All processes share one
	// actor system, so a PID works in any of them.
	Root *actor.RootContext

	program *program
	world   *World
	host    *chaos.Process
	cancel  context.CancelFunc

	// Only the goroutine that runs the events touches these.
	leases            []lock.Entry // as the story last told them
	mishap            chaos.Mishap // for its next call
	returned, stopped bool

	mu      sync.Mutex
	spawned int
	actors  []*actor.PID // Root's own
	lost    []lock.Token
}

// stepTime is about what a lock takes to pass on, so that a successor sometimes gets ahead of a step and sometimes not.
const stepTime = 20 * time.Millisecond

// Step marks the point just before your code touches something outside its process, such as a database. It takes 20 to
// 45 ms of fake time, and adds a line to the story. If the process is paused, it waits until that is over.
// If it has crashed, Step returns only after the final checks.
//
// Steps return one at a time, so what the processes share needs no mutex if each use comes straight after a Step.
// Do not hold a sync.Mutex across a Step: fake time stands still while another goroutine waits for one.
func (p *Process) Step(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	p.host.Await("step: "+text, stepTime, func() { p.world.world.Story.Tell("%s %s", p.Name, text) })
}

func (w *World) start(program *program) {
	if w.judged {
		return
	}
	if program.latest != nil {
		w.world.Story.Tell("%s starts again", program.name)
	}
	life := fmt.Sprint(program.name, ".", len(w.lives))
	p := &Process{Name: program.name, program: program, world: w, host: w.world.NewProcess(program.name, life)}
	var err error
	if p.Manager, err = lock.New(p.host.Link(p.host.Client, p.nextMishap), lock.WithLogger(slog.New(lossLog{p}))); err != nil {
		w.Errorf("%v", err)
		return
	}
	p.Root = actor.NewRootContext(w.system, nil).WithSpawnMiddleware(p.adopt(life), p.schedule)
	program.latest, w.lives = p, append(w.lives, p)

	ctx, cancel := context.WithCancel(context.Background())
	p.cancel = cancel
	go func() {
		var err error
		defer func() { p.host.Post("returns", func() { p.exit(err) }) }()
		w.guard(p.Name, func() { err = program.main(ctx, p) })
	}()
}

func (p *Process) nextMishap(connecting bool) (next chaos.Mishap) {
	if !connecting {
		next, p.mishap = p.mishap, chaos.NoMishap
	}
	return next
}

func (p *Process) exit(err error) {
	w, program := p.world, p.program
	if p.returned = true; err == nil || w.judged {
		return
	}
	w.world.Story.Tell("%s fails: %v", p.Name, err)
	p.stop()
	w.after(time.Second<<min(program.errors, 10), p.Name+" starts", func() { w.start(program) })
	program.errors, program.err = program.errors+1, err
}

// stop ends a life as a program that shuts down would.
func (p *Process) stop() {
	if p.stopped {
		return
	}
	p.stopped = true
	p.cancel()
	p.mu.Lock()
	actors := p.actors
	p.mu.Unlock()
	for _, pid := range actors {
		p.Root.Stop(pid)
	}
	go p.Manager.Close(context.Background()) // in an outage, the tickets stay until they time out
}

// adopt remembers the actors to stop, and keeps their names apart from those of other lives.
func (p *Process) adopt(life string) actor.SpawnMiddleware {
	return func(next actor.SpawnFunc) actor.SpawnFunc {
		return func(system *actor.ActorSystem, id string, props *actor.Props, parent actor.SpawnerContext) (*actor.PID, error) {
			pid, err := next(system, fmt.Sprint(p.world.plays, "/", life, "/", id), props, parent)
			if err == nil {
				p.mu.Lock()
				defer p.mu.Unlock()
				p.actors = append(p.actors, pid)
			}
			return pid, err
		}
	}
}

// schedule makes events of the messages of an actor and its descendants.
func (p *Process) schedule(next actor.SpawnFunc) actor.SpawnFunc {
	return func(system *actor.ActorSystem, id string, props *actor.Props, parent actor.SpawnerContext) (*actor.PID, error) {
		p.mu.Lock()
		p.spawned++
		mailbox := p.host.Mailbox(fmt.Sprint("actor ", p.spawned))
		p.mu.Unlock()
		return next(system, id, props.Clone(mailbox, actor.WithSpawnMiddleware(p.schedule)), parent)
	}
}
