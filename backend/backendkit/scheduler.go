package backendkit

import (
	"cmp"
	"math"
	"sync"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

// A Class says how urgent a call is. Heartbeats have none: they go around the Scheduler.
type Class uint8

// The classes, most urgent first.
const (
	// HandOff is for calls that pass a lock on: deletes, marks, and a contender's listings and watches.
	HandOff Class = iota
	// Upkeep is for holders' watches, and those set again on a new connection. They come by the thousand.
	Upkeep
	// Creation is for new tickets.
	Creation
	// Inspection is for callers who only look. These calls share no batch with others, and together take
	// at most half of what may be in flight.
	Inspection

	classes
)

// ListClass returns the class of a listing.
func ListClass(rigor backend.Rigor) Class {
	if rigor == backend.Inspection {
		return Inspection
	}
	return HandOff
}

// While several classes wait, they take turns to lead every fairTurn-th batch, so that none waits for ever.
const fairTurn = 4

// fillTime is the wait of [Limits.LightLoad].
const fillTime = 400 * time.Microsecond

// ErrCancelled is what a call reports if it was cancelled before it was sent. It matches [backend.ErrUnavailable].
var ErrCancelled = errors.WithMessage(backend.ErrUnavailable, "cancelled before it was sent")

// Limits bound what a [Scheduler] sends. Zero means no limit. A call that passes a limit in bytes by itself goes alone.
type Limits struct {
	BatchCalls int // in one batch
	BatchBytes int // in one batch
	Batches    int // in flight at once
	Bytes      int // in flight at once: heartbeats wait behind these, so they must pass a slow link quickly

	// While this many batches are in flight besides Inspection's, the next waits until it is full.
	// Small batches cost a store more.
	Eager int
	// While fewer calls than LightLoad are in flight besides Inspection's, Batches and Eager hold a batch back for
	// only 0.4 ms. So a burst of that many takes one round trip, however it is cut into batches. Below a sixteenth of
	// it nothing waits, as the few calls of one busy lock have no others to wait for.
	LightLoad int
}

// A Sender is what a [Scheduler] needs of a backend whose calls have type C. Its functions run with no mutex held,
// and may add calls.
type Sender[C any] struct {
	// Send blocks until it has reported to every call of a batch. It must not keep the slice.
	Send func(batch []C)
	// Fail reports to a call that will never be sent: it was cancelled, or the session is over.
	Fail func(call C, err error)
	// Size estimates the bytes of a call and its reply. If it is nil, only calls are counted.
	Size func(call C) int
}

// A Scheduler sends a session's calls in batches, most urgent first, and in order within a class.
//
// Within the limits a call goes at once. Calls that arrive while they are reached form the next batch, so batches grow
// with the load. Nothing goes while the session is Connecting. When idle it has no goroutine.
type Scheduler[C any] struct {
	life   *Life
	limits Limits
	sender Sender[C]

	mu       sync.Mutex
	queues   [classes]Queued[C] // the heads of rings
	queued   struct{ calls, bytes int }
	all      load
	looking  load  // the part of all that is Inspection
	holding  bool  // creations stay queued
	starting bool  // a goroutine is on its way to take a batch
	contests int   // batches in a row that several classes were ready to lead
	favoured Class // led the last fair turn

	fillTimer *time.Timer // set once the next batch has had to wait for more calls
	overdue   bool        // it has fired
}

// A load is what is in flight.
type load struct{ batches, calls, bytes int }

// Queued is a call's place in a [Scheduler].
type Queued[C any] struct {
	scheduler  *Scheduler[C]
	prev, next *Queued[C] // nil once it has left
	call       C
	size       int
}

// NewScheduler returns a Scheduler that lasts as long as life.
func NewScheduler[C any](life *Life, limits Limits, sender Sender[C]) *Scheduler[C] {
	for _, limit := range []*int{&limits.BatchCalls, &limits.BatchBytes, &limits.Batches, &limits.Bytes, &limits.Eager} {
		*limit = cmp.Or(*limit, math.MaxInt)
	}
	s := &Scheduler[C]{life: life, limits: limits, sender: sender}
	for class := range s.queues {
		head := &s.queues[class]
		head.prev, head.next = head, head
	}
	life.follow(s.stateChanged)
	return s
}

// Add queues a call, and never blocks. If the session is over, the call fails before Add returns.
func (s *Scheduler[C]) Add(class Class, call C) *Queued[C] {
	q := &Queued[C]{scheduler: s}
	s.enqueue(q, class, call, nil)
	return q
}

func (s *Scheduler[C]) enqueue(q *Queued[C], class Class, call C, steps *Steps[C]) {
	if s.sender.Size != nil {
		q.size = s.sender.Size(call)
	}
	s.mu.Lock()
	err := s.life.Err()
	if err == nil && steps != nil && steps.Cancelled() {
		err = ErrCancelled
	}
	if err == nil {
		head := &s.queues[class]
		q.call, q.prev, q.next = call, head.prev, head
		q.prev.next, head.prev = q, q
		s.queued.calls++
		s.queued.bytes += q.size
		s.wake()
	}
	s.mu.Unlock()
	if err != nil {
		s.sender.Fail(call, err)
	}
}

// HoldCreations keeps calls of the class Creation in their queue, where they can be cancelled, or lets them go again.
func (s *Scheduler[C]) HoldCreations(hold bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holding = hold
	s.wake()
}

// Cancel fails the call with [ErrCancelled] if it is still queued, and otherwise does nothing.
func (q *Queued[C]) Cancel() {
	s := q.scheduler
	s.mu.Lock()
	if q.next == nil {
		s.mu.Unlock()
		return
	}
	call := q.leave()
	s.life.work.Add(1)
	s.mu.Unlock()
	defer s.life.work.Done()
	s.sender.Fail(call, ErrCancelled)
}

// leave forgets the call, since its caller may keep q for long. It needs the mutex.
func (q *Queued[C]) leave() (call C) {
	q.prev.next, q.next.prev = q.next, q.prev
	q.prev, q.next = nil, nil
	q.scheduler.queued.calls--
	q.scheduler.queued.bytes -= q.size
	call, q.call = q.call, call
	return call
}

func (s *Scheduler[C]) stateChanged() {
	var failed []C
	s.mu.Lock()
	err := s.life.Err()
	for class := range classes {
		for err != nil && s.first(class) != nil {
			failed = append(failed, s.first(class).leave())
		}
	}
	s.resetFilling()
	s.wake()
	s.mu.Unlock()
	for _, call := range failed {
		s.sender.Fail(call, err)
	}
}

func (s *Scheduler[C]) stopFilling() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.overdue = true
	s.wake()
}

// work sends batches for as long as any is ready.
func (s *Scheduler[C]) work() {
	growStack(0)
	var batch []C
	s.mu.Lock()
	s.starting = false
	for s.readyClasses() > 0 {
		lead := s.chooseLead()
		var bytes int
		batch, bytes = s.take(lead, batch[:0])
		s.count(lead, +1, len(batch), bytes)
		s.resetFilling()
		s.wake()
		s.mu.Unlock()
		s.sender.Send(batch)
		clear(batch)
		s.mu.Lock()
		s.count(lead, -1, -len(batch), -bytes)
	}
	s.wake() // the load may have become light
	s.mu.Unlock()
}

// growStack gives a new goroutine a stack of 16 KiB, which a client library and the callbacks will need. That is cheap
// now, while there are no frames to move. The index keeps the compiler from dropping the array.
//
//go:noinline
func growStack(i int) byte {
	var frame [10 << 10]byte
	return frame[i]
}

// The methods below need the mutex.

// wake starts a goroutine if a batch is ready. Calls that arrive while it starts join that batch.
func (s *Scheduler[C]) wake() {
	if !s.starting && s.readyClasses() > 0 {
		s.starting = true
		s.life.work.Go(s.work)
	}
	if s.fillTimer == nil && s.queued.calls > 0 && s.lightLoad() && !s.hasPlace() {
		s.fillTimer = time.AfterFunc(fillTime, s.stopFilling)
	}
}

func (s *Scheduler[C]) first(class Class) *Queued[C] {
	if head := &s.queues[class]; head.next != head {
		return head.next
	}
	return nil
}

// next is first, unless the class is held.
func (s *Scheduler[C]) next(class Class) *Queued[C] {
	if class == Creation && s.holding {
		return nil
	}
	return s.first(class)
}

// readyClasses counts the classes that could lead a batch now.
func (s *Scheduler[C]) readyClasses() (n int) {
	if state := s.life.status.Load().State; state == backend.Connecting || state.Over() {
		return 0
	}
	for class := range classes {
		if s.ready(class) {
			n++
		}
	}
	return n
}

// ready asks only for some room, not enough for the first call: small calls could keep a large one out for ever.
func (s *Scheduler[C]) ready(class Class) bool {
	if class == Inspection && s.looking.batches >= s.inspectionBatches() {
		return false
	}
	return s.next(class) != nil && s.room(class) > 0 && (s.hasPlace() || s.overdue && s.lightLoad())
}

func (s *Scheduler[C]) inspectionBatches() int { return max(1, s.limits.Batches/2) }

// hasPlace reports whether the next batch may go with no wait.
func (s *Scheduler[C]) hasPlace() bool {
	if s.working().calls < s.limits.LightLoad/16 {
		return true
	}
	full := s.queued.calls >= s.limits.BatchCalls || s.queued.bytes >= s.limits.BatchBytes
	return s.all.batches < s.limits.Batches && (full || s.working().batches < s.limits.Eager)
}

func (s *Scheduler[C]) lightLoad() bool { return s.working().calls < s.limits.LightLoad }

// working is what is in flight besides Inspection.
func (s *Scheduler[C]) working() load {
	return load{s.all.batches - s.looking.batches, s.all.calls - s.looking.calls, s.all.bytes - s.looking.bytes}
}

func (s *Scheduler[C]) resetFilling() {
	if s.fillTimer != nil {
		s.fillTimer.Stop()
	}
	s.fillTimer, s.overdue = nil, false
}

// room is how many more bytes a class may put in flight.
func (s *Scheduler[C]) room(class Class) int {
	room := s.limits.Bytes - s.all.bytes
	if class == Inspection {
		return min(room, max(1, s.limits.Bytes/2)-s.looking.bytes)
	}
	return room
}

// chooseLead returns the class whose calls open the next batch. One must be ready.
func (s *Scheduler[C]) chooseLead() Class {
	if s.contests++; s.readyClasses() == 1 {
		s.contests = 0
	}
	fair, lead := s.contests == fairTurn, HandOff
	if fair {
		lead = (s.favoured + 1) % classes
	}
	for !s.ready(lead) {
		lead = (lead + 1) % classes
	}
	if fair {
		s.contests, s.favoured = 0, lead
	}
	return lead
}

// take fills a batch from lead, and then from the other classes that may share it.
func (s *Scheduler[C]) take(lead Class, batch []C) (_ []C, bytes int) {
	room := min(s.room(lead), s.limits.BatchBytes)
	if lead == Inspection { // with several batches in flight, the link and both ends work at once
		room = min(room, s.limits.Bytes/2/min(s.inspectionBatches(), 4))
	}
	for _, class := range [...]Class{lead, HandOff, Upkeep, Creation} {
		for q := s.next(class); q != nil; q = s.next(class) {
			if len(batch) > 0 && (len(batch) == s.limits.BatchCalls || q.size > room-bytes) {
				return batch, bytes
			}
			bytes += q.size
			batch = append(batch, q.leave())
		}
		if lead == Inspection {
			break
		}
	}
	return batch, bytes
}

func (s *Scheduler[C]) count(lead Class, batches, calls, bytes int) {
	s.all = load{s.all.batches + batches, s.all.calls + calls, s.all.bytes + bytes}
	if lead == Inspection {
		s.looking = load{s.looking.batches + batches, s.looking.calls + calls, s.looking.bytes + bytes}
	}
}
