package main

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pkg/errors"
)

// patience bounds every wait, so that a stuck contender fails its turn and not the run.
const patience = time.Minute

var (
	errExclusion = errors.New("exclusion violated")
	errStopped   = errors.New("stopped")
)

func bounded() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), patience)
}

// A plan is all that a contender needs for one turn.
type plan struct {
	workload
	scripts [][]step
	work    time.Duration
	// firstLap is how many cycles a Go worker must finish for its first lap to count, if more than one.
	firstLap   int
	addr, root string
}

// A load is a contender's workers, cycling until they are stopped.
type load interface {
	// now reads the clock that times the cycles.
	now() (time.Duration, error)
	// lap returns once every worker has finished the cycle that it is in.
	lap() error
	// stop ends the workers, closes the sessions, and returns each worker's finished cycles.
	stop() ([][]cycle, error)
}

type cycle struct{ asked, granted, released time.Duration }

// A session is one connection of a Go contender.
type session struct {
	// run cycles until there is an error or ctx ends.
	run   func(ctx context.Context, w *worker) error
	close func()
}

// goLoad is the load of a contender in this process. CuratorLoad.java is its twin.
type goLoad struct {
	plan
	began   time.Time
	names   []string
	holders []atomic.Int64 // their weight, for each lock

	ctx      context.Context
	cancel   context.CancelCauseFunc
	sessions []session
	crew     []*worker
	running  sync.WaitGroup
}

// inProcess makes a contender's start function from its way to open a session.
func inProcess(open func(plan) (session, error)) func(plan) (load, error) {
	return func(p plan) (load, error) {
		l := &goLoad{plan: p, began: time.Now(), names: p.lockNames(), holders: make([]atomic.Int64, p.locks)}
		l.ctx, l.cancel = context.WithCancelCause(context.Background())
		for range p.sessions {
			s, err := open(p)
			if err != nil {
				_, _ = l.stop()
				return nil, err
			}
			l.sessions = append(l.sessions, s)
		}
		for i, script := range p.scripts {
			w := &worker{load: l, script: script}
			l.crew = append(l.crew, w)
			l.running.Go(func() { l.cancel(l.sessions[i/p.workers].run(l.ctx, w)) })
		}
		return l, nil
	}
}

func (l *goLoad) now() (time.Duration, error) { return time.Since(l.began), nil }

func (l *goLoad) lap() error {
	from := time.Since(l.began)
	for _, w := range l.crew {
		for time.Duration(w.lastRelease.Load()) < from && l.ctx.Err() == nil {
			if time.Since(l.began) > from+patience {
				l.cancel(errors.Errorf("a cycle took more than %v", patience))
			}
			time.Sleep(5 * time.Millisecond)
		}
	}
	return context.Cause(l.ctx)
}

func (l *goLoad) stop() ([][]cycle, error) {
	l.cancel(errStopped)
	// zk.Lock takes no context, and closing its connection under it can hang it, so its queue must drain first.
	drained := make(chan struct{})
	go func() {
		l.running.Wait()
		close(drained)
	}()
	select {
	case <-drained:
	case <-time.After(patience):
		return nil, errors.Errorf("workers were still running %v after: %v", patience, context.Cause(l.ctx))
	}
	var closing sync.WaitGroup
	for _, s := range l.sessions {
		closing.Go(s.close)
	}
	closing.Wait()
	if err := context.Cause(l.ctx); !errors.Is(err, errStopped) {
		return nil, err
	}
	cycles := make([][]cycle, len(l.crew))
	for i, w := range l.crew {
		cycles[i] = w.cycles
	}
	return cycles, nil
}

// A worker is one goroutine or actor. A cycle is ask, hold and finish, in that order.
type worker struct {
	load        *goLoad
	script      []step
	step        step
	current     cycle
	cycles      []cycle
	lastRelease atomic.Int64
}

// loop runs cycles on a blocking lock.
func (w *worker) loop(acquire func(names []string) (release func() error, err error)) error {
	for w.load.ctx.Err() == nil {
		release, err := acquire(w.ask())
		if err != nil {
			return errors.Wrap(err, "acquire")
		}
		w.hold()
		if err := release(); err != nil {
			return errors.Wrap(err, "release")
		}
		w.finish()
	}
	return errStopped
}

// ask begins a cycle, and returns the names to lock.
func (w *worker) ask() []string {
	w.step = w.script[len(w.cycles)%len(w.script)]
	names := make([]string, len(w.step.locks))
	for i, lock := range w.step.locks {
		names[i] = w.load.names[lock]
	}
	if w.load.fresh {
		names[0] += "-" + strconv.Itoa(len(w.cycles))
	}
	w.current.asked = time.Since(w.load.began)
	return names
}

// hold does the work under the lock, and checks exclusion.
func (w *worker) hold() {
	l := w.load
	w.current.granted = time.Since(l.began)
	for _, lock := range w.step.locks {
		if l.holders[lock].Add(w.step.weight) > capacity {
			l.cancel(errExclusion)
		}
	}
	for time.Since(l.began) < w.current.granted+l.work {
		continue
	}
	for _, lock := range w.step.locks {
		l.holders[lock].Add(-w.step.weight)
	}
}

func (w *worker) finish() {
	w.current.released = time.Since(w.load.began)
	w.cycles = append(w.cycles, w.current)
	if len(w.cycles) >= w.load.firstLap {
		w.lastRelease.Store(int64(w.current.released))
	}
}
