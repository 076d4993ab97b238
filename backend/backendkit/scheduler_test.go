package backendkit_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/internal/rig/testenv"
)

// A wire takes a second for each batch. A call is a word whose first letter is its class, and whose length is its size.
type wire struct {
	t     *testing.T
	life  *backendkit.Life
	calls *backendkit.Scheduler[string]

	mu     sync.Mutex
	sent   []string // each batch, after its second
	failed map[string]error
}

// newWire starts as Connecting, so that a test can queue calls before any is sent.
func newWire(t *testing.T, limits backendkit.Limits) *wire {
	w, start := &wire{t: t, life: backendkit.NewLife(func() {}), failed: map[string]error{}}, time.Now()
	w.calls = backendkit.NewScheduler(w.life, limits, backendkit.Sender[string]{
		Send: func(batch []string) {
			w.mu.Lock()
			w.sent = append(w.sent, fmt.Sprintf("%d:%s", time.Since(start)/time.Second, strings.Join(batch, ",")))
			w.mu.Unlock()
			time.Sleep(time.Second)
		},
		Fail: func(call string, err error) { w.failed[call] = err },
		Size: func(call string) int { return len(call) },
	})
	return w
}

func (w *wire) add(calls string) (last *backendkit.Queued[string]) {
	for call := range strings.FieldsSeq(calls) {
		last = w.calls.Add(backendkit.Class(strings.IndexByte("huci", call[0])), call)
	}
	synctest.Wait()
	return last
}

// want compares the batches of each second in any order, since their goroutines race.
func (w *wire) want(batches string) {
	w.t.Helper()
	time.Sleep(time.Hour)
	w.mu.Lock()
	defer w.mu.Unlock()
	if want := strings.Fields(batches); !slices.Equal(slices.Sorted(slices.Values(w.sent)), slices.Sorted(slices.Values(want))) {
		w.t.Errorf("sent %v\nwant %v", w.sent, want)
	}
}

func (w *wire) wantSoFar(batches int) {
	w.t.Helper()
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.sent) != batches {
		w.t.Errorf("sent %v so far, want %d batches", w.sent, batches)
	}
}

func TestBatches(t *testing.T) {
	type limits = backendkit.Limits
	for _, test := range []struct {
		name        string
		limits      limits
		calls, want string
	}{
		{"no limits", limits{}, "c1 c2 c3", "0:c1,c2,c3"},
		{"most urgent first", limits{Batches: 1}, "i1 c1 u1 h1 c2 h2", "0:h1,h2,u1,c1,c2 1:i1"},
		{"calls in a batch", limits{BatchCalls: 2, Batches: 2}, "c1 c2 c3 c4 c5", "0:c1,c2 0:c3,c4 1:c5"},
		{"only full batches pass the eager ones", limits{BatchCalls: 2, Eager: 1}, "c1 c2 c3 c4 c5", "0:c1,c2 0:c3,c4 1:c5"},
		{"or those full in bytes", limits{BatchBytes: 4, Eager: 1}, "c1 c2 c3 c4 c5", "0:c1,c2 0:c3,c4 1:c5"},
		{"bytes in a batch", limits{BatchBytes: 4, Batches: 1}, "c1 c2 c3 c-large c4", "0:c1,c2 1:c3 2:c-large 3:c4"},
		{"bytes in flight", limits{BatchCalls: 2, Bytes: 6}, "c1 c2 c3 c4", "0:c1,c2 0:c3 1:c4"},
		{"a large call is not kept out", limits{Bytes: 4}, "h1 c-large c2", "0:h1 0:c-large 1:c2"},
		{"inspection has half the batches", limits{BatchCalls: 1, Batches: 4}, "i1 i2 i3", "0:i1 0:i2 1:i3"},
		{"inspection has half the bytes", limits{Batches: 2, Bytes: 8}, "i1 i2 i3", "0:i1,i2 1:i3"},
		{"in up to four parts", limits{Bytes: 32}, "i1 i2 i3 i4 i5 i6 i7 i8 i9", "0:i1,i2 0:i3,i4 0:i5,i6 0:i7,i8 1:i9"},
	} {
		bubble(t, test.name, func(t *testing.T) {
			w := newWire(t, test.limits)
			w.add(test.calls)
			w.life.Update(connect)
			w.want(test.want)
		})
	}
}

func TestScheduler(t *testing.T) {
	bubble(t, "a lone call goes at once, and the rest gather", func(t *testing.T) {
		w := newWire(t, backendkit.Limits{Batches: 1})
		w.life.Update(connect)
		w.add("c1")
		w.add("c2 c3")
		w.add("h1")
		w.want("0:c1 1:h1,c2,c3")
	})
	bubble(t, "under a light load, calls gather for a moment and not for a round trip", func(t *testing.T) {
		w := newWire(t, backendkit.Limits{BatchCalls: 3, Batches: 2, Eager: 1, LightLoad: 7})
		w.life.Update(connect)
		for _, calls := range []string{"c1", "c2", "c3", "c4", "c5", "c6"} {
			w.add(calls)
		}
		time.Sleep(time.Millisecond)
		w.add("c7")
		time.Sleep(time.Millisecond)
		w.add("c8")
		w.want("0:c1 0:c2,c3,c4 0:c5,c6 0:c7 1:c8")
	})
	bubble(t, "a hand-off passes inspection without waiting", func(t *testing.T) {
		w := newWire(t, backendkit.Limits{BatchCalls: 1, Batches: 2})
		w.life.Update(connect)
		w.add("i1 i2")
		w.add("h1")
		w.want("0:i1 0:h1 1:i2")
	})
	bubble(t, "a batch goes once the load has become light", func(t *testing.T) {
		w := newWire(t, backendkit.Limits{BatchCalls: 2, Batches: 2, Eager: 1, LightLoad: 3})
		w.life.Update(connect)
		w.add("c1")
		time.Sleep(time.Second / 2)
		w.calls.HoldCreations(true)
		last := w.add("c2 c3 c4 c5")
		w.calls.HoldCreations(false)
		synctest.Wait()
		last.Cancel()
		time.Sleep(time.Second * 3 / 4)
		w.wantSoFar(3)
		w.want("0:c1 0:c2,c3 1:c4")
	})
	bubble(t, "the first few calls do not gather", func(t *testing.T) {
		w := newWire(t, backendkit.Limits{Batches: 1, LightLoad: 48})
		w.life.Update(connect)
		for _, call := range []string{"c1", "u1", "h1", "h2", "h3"} {
			w.add(call)
		}
		w.want("0:c1 0:u1 0:h1 0:h2,h3")
	})
	bubble(t, "a light load does not keep inspection out", func(t *testing.T) {
		w := newWire(t, backendkit.Limits{Batches: 2, LightLoad: 8})
		w.life.Update(connect)
		for _, call := range []string{"c1", "c2", "c3", "i1"} {
			w.add(call)
			time.Sleep(time.Millisecond)
		}
		w.want("0:c1 0:c2 0:c3 0:i1")
	})
	bubble(t, "inspection does not make a hand-off gather", func(t *testing.T) {
		w := newWire(t, backendkit.Limits{Eager: 1})
		w.life.Update(connect)
		for _, calls := range []string{"i1", "h1", "h2", "h3"} {
			w.add(calls)
		}
		w.want("0:i1 0:h1 1:h2,h3")
	})
	bubble(t, "a call is cancelled at the step that it has reached", func(t *testing.T) {
		w := newWire(t, backendkit.Limits{Batches: 1})
		w.life.Update(connect)
		var queued, sent backendkit.Steps[string]
		queued.Add(w.calls, backendkit.Inspection, "first")
		synctest.Wait()
		queued.Add(w.calls, backendkit.Inspection, "second")
		queued.Cancel()
		time.Sleep(time.Minute)
		sent.Add(w.calls, backendkit.Inspection, "before")
		synctest.Wait()
		sent.Cancel()
		sent.Add(w.calls, backendkit.Inspection, "after")
		if len(w.failed) != 2 || !errors.Is(w.failed["second"], backend.ErrUnavailable) || !errors.Is(w.failed["after"], backend.ErrUnavailable) {
			t.Errorf("failed at once: %v", w.failed)
		}
		w.want("0:first 60:before")
	})
	bubble(t, "held creations let the rest pass", func(t *testing.T) {
		w := newWire(t, backendkit.Limits{Batches: 1})
		w.calls.HoldCreations(true)
		w.add("c1 h1 i1")
		w.life.Update(connect)
		time.Sleep(5 * time.Second)
		w.calls.HoldCreations(false)
		w.want("0:h1 1:i1 5:c1")
	})
	bubble(t, "no class waits for ever", func(t *testing.T) {
		w := newWire(t, backendkit.Limits{BatchCalls: 1, Batches: 1})
		w.add(strings.Repeat("h u c i ", 100))
		w.life.Update(connect)
		time.Sleep(time.Hour)
		w.mu.Lock()
		defer w.mu.Unlock()
		var order string
		for _, batch := range w.sent[:20] {
			order += batch[len(batch)-1:]
		}
		if order != "hhhuhhhchhhihhhhhhhu" {
			t.Errorf("the order was %s", order)
		}
	})
	bubble(t, "a cancelled call fails at once, unless it was sent", func(t *testing.T) {
		w := newWire(t, backendkit.Limits{Batches: 1})
		w.life.Update(connect)
		sent, unsent := w.add("c1"), w.add("c2 c3")
		w.add("c4")
		sent.Cancel()
		unsent.Cancel()
		if len(w.failed) != 1 || !errors.Is(w.failed["c3"], backend.ErrUnavailable) {
			t.Errorf("failed: %v", w.failed)
		}
		clear(w.failed)
		if unsent.Cancel(); len(w.failed) > 0 {
			t.Errorf("failed again: %v", w.failed)
		}
		w.want("0:c1 1:c2,c4")
	})
	bubble(t, "the end fails what is queued, and what comes later", func(t *testing.T) {
		w := newWire(t, backendkit.Limits{Batches: 1})
		w.life.Update(connect)
		w.add("c1")
		w.add("h1 i1")
		w.life.End(backend.Ended, backend.ErrSessionEnded)
		w.add("c2").Cancel()
		for _, call := range []string{"h1", "i1", "c2"} {
			if !errors.Is(w.failed[call], backend.ErrSessionEnded) {
				t.Errorf("%s failed with %v", call, w.failed[call])
			}
		}
		w.want("0:c1")
	})
}

func TestCancelledCallsTakeNoMemory(t *testing.T) {
	calls := backendkit.NewScheduler(backendkit.NewLife(func() {}), backendkit.Limits{}, backendkit.Sender[*[64]byte]{
		Fail: func(*[64]byte, error) {},
	})
	call, freed := new([64]byte), make(chan struct{})
	runtime.AddCleanup(call, func(struct{}) { close(freed) }, struct{}{})
	queued := calls.Add(backendkit.Creation, call)
	queued.Cancel()
	runtime.GC()
	testenv.Receive(t, freed)
	runtime.KeepAlive(queued)
}
