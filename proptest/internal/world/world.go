// Package world is one generated workload and one set of checks, for the workloads and the simulator to run.
package world

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/chaos"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

// SessionTimeout is that of every manager.
const SessionTimeout = 10 * time.Second

// Two processes only observe, so that every watch of the others is a contender's.
const (
	operatorName = "operator"
	followerName = "follower"
)

var (
	exclusive = backend.Mode{}
	shared    = backend.Mode{Shared: true}

	// usages are the mixes of modes in which a lock may be asked for. The last disagrees about permits.
	usages = [][]backend.Mode{
		{exclusive},
		{exclusive, shared, shared},
		{{Permits: 2}},
		{{Permits: 3}},
		{{Permits: 2}, {Permits: 2}, {Permits: 3}, exclusive, shared},
	}
)

// A setting is where a world runs.
type setting struct {
	// server returns a way to a real store. Without it, the world is on the fake, in a synctest bubble.
	server  func() backend.Backend
	systems Systems
	// scheduler is nil outside the simulator.
	scheduler *scheduler
	// bug, if set, stands between each manager and its backend.
	bug func(backend.Backend) backend.Backend
}

// A world is a few processes that share a few locks, and the record of what they asked for and got.
type world struct {
	setting
	*chaos.World
	*Journal
	recorder *recorder
	window   time.Duration
	// extras says that requests may linger, ask if they are wanted and read their tickets, which each excuse something.
	extras bool
	limit  int // of a session's tickets, or 0
	locks  []string
	usage  map[string][]backend.Mode

	contenders         []*process
	operator, follower *process

	// mu guards the rest, and all requests, holds and processes. Actions run with it held.
	mu         sync.Mutex
	managers   []*manager
	workers    []*worker
	requests   []*request
	holds      []*hold
	inspecting bool
	following  *following
	cleanUps   []func()
	letters    []*letter
	occupied   []*occupation
	ending     bool // no message blocks any more
	background int  // goroutines that have yet to return
	// ctx ends when the world is torn down.
	ctx    context.Context
	cancel context.CancelFunc
}

// A process has one manager at a time, and one worker actor.
type process struct {
	*chaos.Process
	root    *actor.RootContext
	manager *manager
	worker  *worker

	// panicsNext makes the next call of one of its lock actors panic.
	panicsNext atomic.Bool
	// wasSilent says that it has been partitioned or paused, so that some of its calls may never have been sent.
	wasSilent bool
	// For the locks in looksOut it may watch the queue, and for those in follows the leader too.
	// The recorder's mutex guards them.
	looksOut, follows map[string]bool
}

type manager struct {
	*lock.Manager
	process *process
	number  int
	hosted  bool // its lock actors run in the process's actor system
	// stopping says that Drain or Close has been called, and closed that Close has.
	stopping, closed bool
	// lockActors counts those that have yet to stop, and heldBack those that wait for the scheduler.
	lockActors, heldBack atomic.Int32
	// openWaits makes the backend's next Open wait for the scheduler.
	openWaits atomic.Bool
	// inLockActor says that the step under way is a message to one of its lock actors.
	inLockActor atomic.Bool
	panicked    atomic.Bool
	// harmed says that it has met a fault which may cost it a session. It is guarded by the recorder's mutex.
	harmed   bool
	sessions []backend.Session
}

// Systems keeps an actor system for each process from one case to the next: making one costs more than a case.
type Systems map[string]*actor.ActorSystem

func (s Systems) of(name string) *actor.ActorSystem {
	if s[name] == nil {
		s[name] = chaos.NewActorSystem()
	}
	return s[name]
}

func newWorld(s setting, j *Journal, choose chooser) *world {
	w := &world{setting: s, Journal: j, recorder: newRecorder(j), usage: map[string][]backend.Mode{}}
	w.World = &chaos.World{Story: j.Story}
	if s.server == nil {
		w.limit = pick(choose, "session limit", 0, 0, 0, 1, 2, 3)
		w.Fake = memfake.New(memfake.WithSessionTimeout(SessionTimeout), memfake.WithTraceLimit(1<<30), memfake.WithSessionLimit(w.limit))
	}
	if s.scheduler != nil {
		s.scheduler.adopt(w)
	}
	w.extras = choose.oneIn(2, "extras")
	w.window = pick(choose, "window", 10*time.Millisecond, 0, time.Second)
	w.locks = []string{"x", "x/y", "z"}[:1+choose("locks", 3)]
	for _, name := range w.locks {
		w.usage[name] = pick(choose, "usage", usages...)
	}
	names := []string{"a", "b", "c", "d"}[:2+choose("processes", 3)]
	w.Tell("processes %v, fairness window %v, session limit %d, locks %v", names, w.window, w.limit, w.usage)

	w.ctx, w.cancel = context.WithCancel(context.Background())
	for _, name := range names {
		w.contenders = append(w.contenders, w.newProcess(name, choose))
	}
	w.operator, w.follower = w.newProcess(operatorName, choose), w.newProcess(followerName, choose)
	return w
}

func (w *world) newProcess(name string, choose chooser) *process {
	p := &process{Process: w.NewProcess(name, name), root: actor.NewRootContext(w.systems.of(name), nil)}
	p.looksOut, p.follows = map[string]bool{}, map[string]bool{}
	w.countDeadLetters(p)
	w.startManager(p, choose.oneIn(3, "hosted"))
	return p
}

func (w *world) startManager(p *process, hosted bool) {
	m := &manager{process: p, number: len(w.managers), hosted: hosted}
	p.manager, w.managers = m, append(w.managers, m)
	b := w.recorder.wrap(w.connect(m), m)
	if w.bug != nil {
		b = w.bug(b)
	}
	options := []lock.Option{lock.WithFairnessWindow(w.window)}
	if hosted {
		options = append(options, lock.WithActorSystem(w.hostFor(m)))
	}
	var err error
	if m.Manager, err = lock.New(b, options...); err != nil {
		panic(err)
	}
}

// connect returns a manager's way to the store.
func (w *world) connect(m *manager) backend.Backend {
	switch {
	case w.server != nil:
		return w.server()
	case w.scheduler != nil:
		return w.scheduler.connect(m)
	}
	return m.process.Client
}

func (w *world) processes() []*process {
	return append(slices.Clone(w.contenders), w.operator, w.follower)
}

// props gives an actor of the workload to the scheduler, if there is one.
func (w *world) props(p *process, name string, props *actor.Props) *actor.Props {
	if w.scheduler == nil {
		return props
	}
	return props.Configure(p.Mailbox(name))
}

// locked runs f with the world's mutex held.
func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// spawn runs f on a goroutine that must have returned by the end. The world's mutex is held.
func (w *world) spawn(f func()) {
	w.background++
	go func() {
		defer w.locked(func() { w.background-- })
		f()
	}()
}

// An action is one thing that a user or a fault does. It does nothing if it does not apply.
type action struct {
	name   string
	weight int
	run    func(*world, chooser)
}

func (w *world) act(a action, choose chooser) {
	w.locked(func() { a.run(w, choose) })
	w.settle()
	w.locked(w.noticeStoppedActors)
	if w.Fake != nil {
		w.locked(w.checkPromptness)
	}
}

// settle lets what the last step woke run as far as it can. On a real server it only gives that a head start,
// and no check depends on how far it gets.
func (w *world) settle() {
	if w.Fake == nil {
		time.Sleep(time.Millisecond)
		return
	}
	// Each step has an instant of its own, as timers for one instant fire in no fixed order.
	synctest.Sleep(101 * time.Nanosecond)
}

// wait lets time pass.
func (w *world) wait(choose chooser) {
	spans := []time.Duration{time.Millisecond, 12 * time.Millisecond, 25 * time.Millisecond}
	if w.Fake != nil {
		spans = append(spans, chaos.Spans(SessionTimeout)...)
	}
	// The moments that matter most to a silent process are just before and after the store expires its session.
	for _, p := range w.processes() {
		span, silent := p.Silence()
		if left := SessionTimeout - span; silent && left > time.Millisecond {
			spans = append(spans, left-time.Millisecond, left+time.Millisecond, left+time.Millisecond)
		}
	}
	w.pass(pick(choose, "span", spans...))
}

// pass sleeps within an action.
func (w *world) pass(span time.Duration) {
	w.Tell("%v pass", span.Round(time.Millisecond))
	w.mu.Unlock()
	defer w.mu.Lock()
	time.Sleep(span)
}
