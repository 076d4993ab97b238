// Package owner lets an actor make requests. It answers them in the actor, and ends them when the actor ends.
package owner

import (
	"container/list"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/hook"
)

var errNoOwner = errors.New("the actor's Props lack Manager.Owner(), so nothing would release its locks")

// An Owner has the requests of one actor.
type Owner struct {
	actor *hook.Actor
	// Working counts the reasons why Drain waits for the actor. While there is one, it serves its requests.
	Working atomic.Int32

	mu          sync.Mutex
	requests    list.List // of *Request, oldest first
	incarnation int
	stopped     bool
}

// Install gives an Owner to every actor of props.
func Install(props *actor.Props) {
	props.Configure(hook.Install, actor.WithOnInit(func(c actor.Context) {
		if a := hook.Of(c); a.Tenant == nil {
			a.Tenant = &Owner{actor: a}
		}
	}))
}

// Of returns the Owner of an actor, or why it has none that works.
func Of(c actor.Context) (*Owner, error) {
	a := hook.Of(c)
	if a == nil || a.Tenant == nil {
		return nil, errNoOwner
	}
	if err := a.Err(); err != nil {
		return nil, err
	}
	return a.Tenant.(*Owner), nil
}

// End implements hook.Tenant. The message of a function that has yet to run becomes a dead letter.
func (o *Owner) End(final bool) {
	o.mu.Lock()
	o.incarnation++
	o.stopped = final
	var requests []*Request
	for o.requests.Len() > 0 {
		requests = append(requests, o.requests.Remove(o.requests.Front()).(*Request))
	}
	o.mu.Unlock()
	// Newest first, so that no release is handed to a request that is about to be cancelled.
	for _, r := range slices.Backward(requests) {
		r.Cancel()
	}
	for _, r := range requests {
		if r.call != nil {
			o.actor.DeadLetter(&r.call.about)
		}
	}
}

// adopt reports false if the actor has stopped.
func (o *Owner) adopt(r *Request, stop func()) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.stopped {
		r.stop, r.incarnation, r.entry = stop, o.incarnation, o.requests.PushBack(r)
	}
	return !o.stopped
}

func (o *Owner) forget(r *Request) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.requests.Remove(r.entry)
}

// current reports whether the incarnation that made a request still lives.
func (o *Owner) current(r *Request) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return r.incarnation == o.incarnation
}
