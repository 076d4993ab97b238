package guard

import (
	"context"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/internal/claim"
	"github.com/actorlock/actorlock/internal/hook"
)

// A contender hears of its claim in its actor. It may hear wanted more than once, or unasked.
type contender interface {
	granted()
	failed(error)
	wanted()
}

// contend starts a claim that keeps its lock, even after the lease has ended, until the contender releases it.
func contend(a *hook.Actor, config *Config, to contender) *claim.Claim {
	terms := config.Terms
	terms.Tended = true
	h := &holder{actor: a, to: to}
	h.claim = config.Book.New(context.Background(), terms, h)
	h.claim.Start()
	return h.claim
}

// poisonOnDrain says wanted too. The claim does as well, but would race the pill.
func poisonOnDrain(a *hook.Actor, book *claim.Book, to contender) (cancel func() bool) {
	return context.AfterFunc(book.Draining(), func() {
		a.Soon(to.wanted)
		a.Post(&actor.PoisonPill{})
	})
}

type holder struct {
	actor *hook.Actor
	to    contender
	claim *claim.Claim
}

func (h *holder) Granted(*claim.Claim) { h.actor.Soon(h.to.granted) }

func (h *holder) Failed(err error) { h.actor.Soon(func() { h.to.failed(err) }) }

func (h *holder) Wanted() {
	h.actor.Soon(func() {
		if h.claim.Err() == nil { // otherwise the contender may have another claim by now
			h.to.wanted()
		}
	})
}

// Ended leaves it to the lease's context to stop the actor, which needs no turn in the mailbox.
func (h *holder) Ended(error) {}
