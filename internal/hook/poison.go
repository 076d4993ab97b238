package hook

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
)

// pillPatience is how long a mailbox may give the actor nothing, before its pill counts as dropped.
const pillPatience = 100 * time.Millisecond

// A pill is a user message that marks the end of the backlog, for Poison.
type pill struct{}

// Poison has the actor handle a PoisonPill after its present backlog, even if its mailbox drops messages. It may be
// called from any goroutine, and does not block.
func (a *Actor) Poison() {
	// One more message may have left the mailbox, and not yet be over.
	if a.beforePill.CompareAndSwap(0, int64(a.mailbox.UserMessageCount())+1) {
		a.postLater(pill{})
	}
}

// pursuePoison follows each user message. A mailbox does not say what it drops, and Proto.Actor's own
// counts it as waiting, so the pill is sent again after a lull. A flood has no lull, so the backlog is counted as well.
func (a *Actor) pursuePoison(message any) {
	switch _, arrived := message.(pill); {
	case a.beforePill.Load() == 0:
	case arrived || a.beforePill.Add(-1) == 0:
		a.beforePill.Store(0)
		a.Soon(func() { a.Handle(&actor.PoisonPill{}) })
	default:
		a.lull = time.AfterFunc(pillPatience, func() { a.postLater(pill{}) })
	}
}
