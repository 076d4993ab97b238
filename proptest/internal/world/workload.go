package world

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/lock"
)

// workload is what programs do with locks, and the end of any outage.
var workload = []action{
	{"ask", 10, (*world).ask},
	{"ask again", 5, (*world).askAgain},
	{"release", 10, (*world).releaseOne},
	{"cancel", 3, (*world).cancelOne},
	{"wait", 4, (*world).wait},
	{"start singleton", 1, (*world).startSingleton},
	{"start guard", 2, (*world).startGuard},
	{"disturb guarded", 2, (*world).disturbGuarded},
	{"occupy worker", 2, (*world).occupyWorker},
	{"end message", 4, (*world).endOneMessage},
	{"ready", 2, (*world).ready},
	{"disturb worker", 1, (*world).disturbWorker},
	{"inspect", 1, (*world).inspect},
	{"survey", 1, (*world).survey},
	{"follow", 1, (*world).follow},
	{"reconnect", 4, (*world).reconnect},
}

// terms are what a request asks for.
type terms struct {
	process *process
	names   []string
	mode    backend.Mode
	data    string
	try     bool
	timeout time.Duration
	linger  time.Duration
	// wants asks to hear when the lease is wanted, and seals reads its tickets' names.
	wants, seals bool
}

// A request is one call or message that asks for locks. A singleton's is granted again after each loss.
type request struct {
	terms
	number  int // in the order in which they were made
	style   string
	manager *manager
	// It reached its manager between these times. latest is zero if that is not known.
	earliest, latest time.Time

	hold      *hold // the one that its user is working under
	grants    int
	failure   error
	cancelled bool
	over      bool

	cancel  func()
	release func()
	// pid is that of a guard, or of a singleton's keeper. disturbed says that it has been sent a job.
	pid       *actor.PID
	disturbed bool
}

func (r *request) String() string { return fmt.Sprintf("%s%d", r.process.Name, r.number) }

func (t terms) options() []lock.RequestOption {
	options := []lock.RequestOption{lock.WithData([]byte(t.data))}
	if t.mode.Shared {
		options = append(options, lock.Shared())
	}
	if t.mode.Permits > 0 {
		options = append(options, lock.Permits(t.mode.Permits))
	}
	if t.try || t.timeout > 0 {
		options = append(options, lock.Wait(t.timeout))
	}
	if t.wants {
		options = append(options, lock.NotifyWanted())
	}
	if t.linger > 0 {
		options = append(options, lock.Linger(t.linger))
	}
	return options
}

func (w *world) newRequest(t terms, style string) *request {
	r := &request{terms: t, number: len(w.requests) + 1, style: style, manager: t.process.manager, earliest: time.Now()}
	w.requests = append(w.requests, r)
	limit := ""
	if t.try || t.timeout > 0 {
		limit = fmt.Sprintf(", waiting %v", t.timeout)
	}
	if t.wants || t.linger > 0 {
		limit += fmt.Sprintf(", lingering %v, asking if it is wanted: %v", t.linger, t.wants)
		w.recorder.guarded(func() {
			for _, name := range t.names {
				t.process.looksOut[name] = true
			}
		})
	}
	w.Note("%v is %s of %v, %v, data %q%s", r, style, t.names, t.mode, t.data, limit)
	return r
}

func (w *world) anyLock(choose chooser) string { return pick(choose, "lock", w.locks...) }

func running(p *process) bool { return !p.Paused() }

// withOne calls f with one of the items that qualify, if there is any.
func withOne[T any](choose chooser, items []T, qualifies func(T) bool, f func(T)) {
	if items = filter(items, qualifies); len(items) > 0 {
		f(pick(choose, "which", items...))
	}
}

func (w *world) ask(choose chooser) {
	withOne(choose, w.contenders, running, func(p *process) {
		name := w.anyLock(choose)
		t := terms{process: p, names: []string{name}, mode: pick(choose, "mode", w.usage[name]...)}
		if choose.oneIn(3, "several") {
			t.names = append(t.names, filter(w.locks, func(other string) bool {
				return other != name && slices.Contains(w.usage[other], t.mode)
			})...)
		}
		if choose.oneIn(4, "data") {
			t.data = fmt.Sprint("address ", len(w.requests)+1)
		}
		w.askFor(t, choose)
	})
}

// askAgain repeats the last request's terms, which is what makes requests share a ticket.
func (w *world) askAgain(choose chooser) {
	if len(w.requests) > 0 {
		if t := w.requests[len(w.requests)-1].terms; running(t.process) {
			t.data = ""
			w.askFor(t, choose)
		}
	}
}

const longLinger = time.Hour

func (w *world) askFor(t terms, choose chooser) {
	t.try = choose.oneIn(5, "try")
	if t.timeout = 0; !t.try && choose.oneIn(5, "timeout") {
		t.timeout = pick(choose, "limit", 5*time.Millisecond, 100*time.Millisecond, 3*time.Second)
	}
	t.wants, t.seals, t.linger = w.extras && choose.oneIn(4, "wanted"), w.extras && choose.oneIn(4, "read the ticket"), 0
	if w.extras && choose.oneIn(4, "linger") {
		// Nobody may have to sit out the long one.
		if t.linger = 30 * time.Millisecond; w.Fake != nil && choose.oneIn(2, "for long") {
			t.linger = longLinger
		}
	}
	w.Tell("%s asks", t.process.Name)
	pick(choose, "style", w.acquire, w.do, w.request, w.requestFunc)(t, choose)
}

// work is what a blocking call runs under each of its leases.
type work = func(context.Context, *lock.Lease) error

func (w *world) acquire(t terms, choose chooser) {
	impatient := choose.oneIn(4, "release with a dead context")
	if t.data != "" && len(t.names) == 1 && t.mode == exclusive && !t.try && t.timeout == 0 {
		w.block(w.newRequest(t, "Campaign"), holdUntilReleased(w.ctx, impatient, func(ctx context.Context, m *manager) (*lock.Lease, error) {
			return m.Campaign(ctx, t.names[0], []byte(t.data))
		}))
		return
	}
	w.block(w.newRequest(t, "Acquire"), holdUntilReleased(w.ctx, impatient, func(ctx context.Context, m *manager) (*lock.Lease, error) {
		return m.AcquireAll(ctx, t.names, t.options()...)
	}))
}

func holdUntilReleased(patient context.Context, impatient bool, acquire func(context.Context, *manager) (*lock.Lease, error)) func(context.Context, *manager, work) error {
	return func(ctx context.Context, m *manager, work work) error {
		lease, err := acquire(ctx, m)
		if err != nil {
			return err
		}
		_ = work(ctx, lease)
		releasing, cancel := context.WithCancel(patient)
		defer cancel()
		if impatient {
			cancel()
		}
		return lease.Release(releasing)
	}
}

func (w *world) do(t terms, _ chooser) {
	w.block(w.newRequest(t, "Do"), func(ctx context.Context, m *manager, work work) error {
		return m.DoAll(ctx, t.names, work, t.options()...)
	})
}

// block makes a blocking call on a goroutine, and returns once the manager has the request.
// The work ends only when an action says so, even after a loss, as a slow program's would.
func (w *world) block(r *request, call func(context.Context, *manager, work) error) {
	ctx, cancel := context.WithCancel(w.ctx)
	released, made := make(chan struct{}, 1), make(chan struct{})
	r.cancel = cancel
	r.release = func() {
		r.hold = nil
		released <- struct{}{}
	}
	waiting := watchedContext{ctx, sync.OnceFunc(func() { close(made) })}
	w.spawn(func() {
		defer cancel()
		var last *lock.Lease
		err := call(waiting, r.manager, func(_ context.Context, lease *lock.Lease) error {
			waiting.onWait()
			last = lease
			var h *hold
			w.locked(func() {
				if w.granted(r, lease); r.runsFunction() {
					w.beginWork(r.hold)
				}
				h = r.hold
			})
			defer w.locked(func() { h.endWork() })
			select {
			case <-released:
			case <-w.ctx.Done():
			}
			return nil
		})
		waiting.onWait()
		w.locked(func() {
			if last == nil {
				w.refused(r, err)
			} else {
				w.returned(r, last, err)
			}
		})
	})
	<-made
	r.latest = time.Now()
}

// watchedContext shows when a call starts to wait, which is after it has made its request.
type watchedContext struct {
	context.Context
	onWait func()
}

func (c watchedContext) Done() <-chan struct{} {
	c.onWait()
	return c.Context.Done()
}

// runsFunction reports whether the library knows when the request's work is running, outside an actor.
func (r *request) runsFunction() bool { return r.style == "Do" || r.style == "RunSingleton" }

// inWorker reports whether the request's answers wait for its process's worker.
func (r *request) inWorker() bool { return strings.HasPrefix(r.style, "Request") }

func (r *request) holding() bool { return !r.over && r.hold != nil }
func (r *request) waiting() bool { return !r.over && r.hold == nil }

func (w *world) releaseOne(choose chooser) {
	withOne(choose, w.requests, func(r *request) bool { return r.holding() && running(r.process) }, w.release)
}

func (w *world) release(r *request) {
	w.Tell("%v lets go", r)
	r.release()
}

// cancelOne also picks blocking calls that hold, whose context must have no say in that.
func (w *world) cancelOne(choose chooser) {
	withOne(choose, w.requests, func(r *request) bool { return !r.over && !r.cancelled && running(r.process) }, func(r *request) {
		w.Tell("%v is cancelled", r)
		r.cancelled = true
		r.cancel()
	})
}
