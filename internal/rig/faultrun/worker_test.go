//go:build linux

package faultrun

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/rpc"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/pkg/errors"
	"golang.org/x/sync/errgroup"

	"github.com/actorlock/actorlock/internal/rig/faultrun/history"
	"github.com/actorlock/actorlock/lock"
)

var lockNames = []string{"a", "a/b", "c"}

var largeData = make([]byte, 64<<10)

const drainSignal, closeSignal = syscall.SIGTERM, syscall.SIGINT

// goroutinesPerLock is more than one, so that requests share tickets and hand over locally.
const goroutinesPerLock = 2

// A worker is a client that takes locks and adds to their counters in the store.
type worker struct {
	id       int
	manager  *lock.Manager
	recorder *rpc.Client
	closing  atomic.Bool
}

// runWorker works until its first cue. It keeps its session until the second, so that an orphan would show.
func runWorker(spec clientSpec) error {
	manager, err := newManager(spec.Service, spec.Servers, shortTimeout)
	if err != nil {
		return err
	}
	recorder, err := rpc.Dial("tcp", spec.Recorder)
	if err != nil {
		return errors.Wrap(err, "dial the recorder")
	}
	w := &worker{id: spec.ID, manager: manager, recorder: recorder}

	ctx, stop := context.WithCancel(context.Background())
	go func() {
		awaitCue()
		stop()
	}()
	loops, ctx := errgroup.WithContext(ctx)
	idle, signals := make(chan error, 1), make(chan os.Signal, 1)
	signal.Notify(signals, drainSignal, closeSignal)
	for _, name := range lockNames {
		for range goroutinesPerLock {
			loops.Go(func() error { return w.loop(ctx, name) })
		}
	}
	go func() { idle <- loops.Wait() }()
	select {
	case err := <-idle:
		if err != nil {
			return err
		}
	case which := <-signals:
		return w.shutDown(which, idle)
	}
	if err := say("idle"); err != nil {
		return err
	}
	awaitCue()
	return manager.Close(context.Background())
}

func (w *worker) shutDown(how os.Signal, idle <-chan error) error {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	var err error
	if how == drainSignal {
		err = unless(w.manager.Drain(context.Background()), lock.ErrUnavailable)
	} else {
		w.closing.Store(true)
		err = unless(w.manager.Close(ended), lock.ErrUnavailable, context.Canceled)
	}
	return cmp.Or(err, unless(<-idle, lock.ErrClosed), unless(w.manager.Close(context.Background()), lock.ErrUnavailable))
}

func (w *worker) loop(ctx context.Context, name string) error {
	for ctx.Err() == nil {
		if err := w.cycle(ctx, name); err != nil {
			return errors.WithMessagef(err, "client %d, lock %s", w.id, name)
		}
		if rand.N(2) == 0 {
			time.Sleep(rand.N(200 * time.Millisecond))
		}
	}
	return nil
}

func (w *worker) cycle(ctx context.Context, name string) error {
	var options []lock.RequestOption
	shared := rand.N(5) == 0
	if shared {
		options = append(options, lock.Shared())
	}
	switch rand.N(20) {
	case 0, 1:
		options = append(options, lock.Wait(0))
	case 2, 3:
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, rand.N(10*time.Millisecond))
		defer cancel()
	case 4:
		options = append(options, lock.WithData(largeData))
	}

	var record history.Lease
	function := rand.N(2) == 0
	var failure error // the rig's own, which must not pass for the lock's
	work := func(_ context.Context, lease *lock.Lease) error {
		record = describe(name, lease)
		record.Client, record.Shared, record.Function = w.id, shared, function
		failure = w.use(lease, &record)
		// Recorded first, or a kill would leave a released lease looking held until its deadline.
		record.Released = now()
		if !function && w.closing.Load() {
			record.Certain = record.Seen // Close waits only for functions
		}
		failure = cmp.Or(failure, w.call("Note", record, new(bool)))
		return nil
	}
	var err error
	if function {
		err = w.manager.Do(ctx, name, work, options...)
		if record.Kept = err == nil; record.Kept {
			err = w.call("Note", record, new(bool))
		}
	} else {
		var lease *lock.Lease
		if lease, err = w.manager.Acquire(ctx, name, options...); err == nil {
			// The context may well have ended, and the ticket must go all the same.
			err = cmp.Or(work(ctx, lease), lease.Release(ctx))
		}
	}
	return cmp.Or(failure, unless(err, lock.ErrBusy, lock.ErrUnavailable, lock.ErrLost, ctx.Err()))
}

// use is a careless holder: it writes whether or not its lease has lasted, and leaves it to the store to refuse.
func (w *worker) use(lease *lock.Lease, record *history.Lease) error {
	update := history.Access{Lock: record.Lock, Token: record.Token}
	if rand.N(10) == 0 {
		lease.Ticket() // which keeps the next holder from sharing it
	}
	if !record.Shared {
		var counter int64
		if err := w.call("Access", update, &counter); err != nil {
			return err
		}
		update.Wrote = counter + 1
	}
	for keep := true; keep; {
		if err := w.call("Note", *record, &keep); err != nil {
			return err
		}
		time.Sleep(rand.N(5 * time.Millisecond))
		if err := unless(observe(lease, record), lock.ErrLost); err != nil {
			return err
		}
	}
	if record.Shared {
		return nil
	}
	return w.call("Access", update, new(int64))
}

func (w *worker) call(method string, argument, reply any) error {
	return errors.Wrap(w.recorder.Call("recorder."+method, argument, reply), method)
}

// unless returns err if it is none of the expected errors.
func unless(err error, expected ...error) error {
	for _, target := range expected {
		if errors.Is(err, target) {
			return nil
		}
	}
	return err
}
