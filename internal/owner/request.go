package owner

import (
	"container/list"
	"context"
	"sync"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/claim"
	"github.com/actorlock/actorlock/internal/errs"
	"github.com/actorlock/actorlock/internal/observe"
)

// A Notice is news for an actor. Only the fields that suit its Kind are set.
type Notice struct {
	Kind    Kind
	Request *Request
	Name    string
	Claim   *claim.Claim
	Leader  *observe.Ticket
	Err     error
}

// Kind tells notices apart.
type Kind uint8

// These match the messages of package lock.
const (
	Granted Kind = iota
	Failed
	Wanted
	Lost
	LeaderChanged
)

// Wording turns a notice into the message that the user's actor gets.
type Wording func(Notice) any

// A Request is something that an actor has asked for. Its answers are messages, or go to a function.
type Request struct {
	name string
	word Wording // for messages
	call *call   // for a function

	// These are set when it is adopted.
	owner       *Owner
	incarnation int
	entry       *list.Element
	stop        func()

	cancelled atomic.Bool
}

// New returns a request that is answered by messages. It begins with Claim, Follow or Refuse.
func New(name string, word Wording) *Request { return &Request{name: name, word: word} }

// Cancel ends the request, and does not wait.
func (r *Request) Cancel() {
	if r != nil && r.stop != nil && !r.cancelled.Swap(true) {
		r.stop()
	}
}

// Refuse answers a caller's mistake, even in an actor that has no owner.
func (r *Request) Refuse(c actor.Context, mistake error) {
	if r.begin(c, func() {}) {
		r.fail(mistake)
	}
}

// begin puts the request in the actor's care, or tells the actor why it cannot.
func (r *Request) begin(c actor.Context, stop func()) bool {
	var err error
	if r.owner, err = Of(c); err == nil {
		return r.owner.adopt(r, stop)
	}
	if err = errs.ForLock(r.name, err); r.call != nil {
		r.call.fail(err)
	} else if c != nil {
		c.Send(c.Self(), r.word(Notice{Kind: Failed, Request: r, Name: r.name, Err: err}))
	}
	return false
}

// inActor runs f in the actor, unless the incarnation that made the request has ended by then.
func (r *Request) inActor(f func()) {
	r.owner.actor.Soon(func() {
		if r.owner.current(r) {
			f()
		}
	})
}

func (r *Request) tell(n Notice) {
	n.Request, n.Name = r, r.name
	r.owner.actor.Handle(r.word(n))
}

// tellUnlessCancelled is for news that may follow a request's outcome.
func (r *Request) tellUnlessCancelled(n Notice) {
	r.inActor(func() {
		if !r.cancelled.Load() {
			r.tell(n)
		}
	})
}

func (r *Request) fail(err error) {
	if r.call != nil {
		r.resume(func() { r.call.fail(err) })
		return
	}
	r.owner.forget(r)
	r.inActor(func() { r.tell(Notice{Kind: Failed, Err: err}) })
}

func (r *Request) errCancelled() error { return errs.ForLock(r.name, context.Canceled) }

// Claim asks for locks, on checked terms.
func (r *Request) Claim(c actor.Context, book *claim.Book, terms claim.Terms) {
	r.claim(c, book, terms, nil)
}

func (r *Request) claim(c actor.Context, book *claim.Book, terms claim.Terms, work func(*claim.Claim)) {
	o, err := Of(c)
	terms.Tended, terms.Nested = true, err == nil && o.Working.Load() > 0
	h := &holder{request: r, work: work}
	h.claim = book.New(context.Background(), terms, h)
	if r.begin(c, h.claim.Cancel) {
		h.claim.Start()
	}
}

// A holder is a request's end of a claim.
type holder struct {
	request *Request
	claim   *claim.Claim
	work    func(*claim.Claim) // nil if the answers are messages
}

func (h *holder) Granted(*claim.Claim) {
	r := h.request
	if h.work != nil {
		r.resume(h.runWork)
		return
	}
	r.inActor(func() {
		if r.cancelled.Load() {
			r.tell(Notice{Kind: Failed, Err: r.errCancelled()})
		} else {
			r.tell(Notice{Kind: Granted, Claim: h.claim})
		}
	})
}

func (h *holder) Failed(err error) { h.request.fail(err) }

func (h *holder) Wanted() {
	if r := h.request; h.work == nil {
		r.inActor(func() {
			if h.claim.Err() == nil {
				r.tell(Notice{Kind: Wanted, Claim: h.claim})
			}
		})
	}
}

func (h *holder) Ended(cause error) {
	r := h.request
	if h.work == nil {
		r.owner.forget(r)
	}
	if errors.Is(cause, claim.ErrReleased) {
		return
	}
	// The running message may have found the lease valid. Any later one will not.
	r.owner.actor.WhenIdle(h.claim.Release)
	if h.work == nil {
		r.tellUnlessCancelled(Notice{Kind: Lost, Err: cause})
	}
}

// runWork gives the function its lease only if that has survived the wait for the actor.
func (h *holder) runWork() {
	r, book, err := h.request, h.claim.Book(), h.claim.Err()
	switch {
	case r.cancelled.Load():
		err = r.errCancelled()
	case err == nil && !book.Enter():
		err = errs.ForLock(r.name, errs.ErrClosed)
	}
	if err != nil {
		h.claim.Release()
		r.call.fail(err)
		return
	}
	defer book.Leave()
	defer h.claim.Release()
	r.owner.Working.Add(1)
	defer r.owner.Working.Add(-1)
	book.Run(func() { h.work(h.claim) })
}

// Follow reports the leader of the election that the request names.
func (r *Request) Follow(c actor.Context, observer *observe.Observer) {
	var over atomic.Bool
	end := func(err error) {
		if !over.Swap(true) {
			r.fail(err)
		}
	}
	follow := sync.OnceValue(func() (unfollow func()) {
		return observer.Follow(r.name, func(leader *observe.Ticket, err error) {
			if err != nil {
				end(err)
			} else {
				r.tellUnlessCancelled(Notice{Kind: LeaderChanged, Leader: leader})
			}
		})
	})
	stop := func() {
		unfollow := follow()
		unfollow()
		end(r.errCancelled())
	}
	if r.begin(c, stop) {
		follow()
	}
}
