package guard

import (
	"context"

	"github.com/actorlock/actorlock/internal/claim"
	"github.com/actorlock/actorlock/internal/hook"
	"github.com/actorlock/actorlock/internal/owner"
)

// A contender hears of its claim in its actor.
type contender interface {
	granted()
	failed(error)
	wanted(message any)
}

// contend starts a claim that keeps its lock, even after the lease has ended, until the contender releases it.
func contend(a *hook.Actor, config *Config, to contender) *claim.Claim {
	terms := config.Terms
	terms.Tended = true
	h := &holder{actor: a, config: config, to: to}
	h.claim = config.Book.New(context.Background(), terms, h)
	h.claim.Start()
	return h.claim
}

type holder struct {
	actor  *hook.Actor
	config *Config
	to     contender
	claim  *claim.Claim
}

func (h *holder) Granted(*claim.Claim) { h.actor.Soon(h.to.granted) }

func (h *holder) Failed(err error) { h.actor.Soon(func() { h.to.failed(err) }) }

func (h *holder) Wanted() {
	h.actor.Soon(func() {
		if h.claim.Err() == nil { // otherwise the contender may have another claim by now
			h.to.wanted(h.config.Word(owner.Notice{Kind: owner.Wanted, Name: h.config.name(), Claim: h.claim}))
		}
	})
}

// Ended leaves it to the lease's context to stop the actor, which needs no turn in the mailbox.
func (h *holder) Ended(error) {}
