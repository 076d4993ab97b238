package guard

import (
	"time"

	"github.com/actorlock/actorlock/internal/hook"
)

// An alarm runs a function in an actor after a delay. Only that actor uses it, so one that is stopped never rings.
type alarm struct {
	timer *time.Timer
	round int
}

func (al *alarm) set(a *hook.Actor, delay time.Duration, f func()) {
	al.stop()
	round := al.round
	al.timer = time.AfterFunc(delay, func() {
		a.Soon(func() {
			if al.round == round {
				f()
			}
		})
	})
}

func (al *alarm) stop() {
	if al.round++; al.timer != nil {
		al.timer.Stop()
	}
}
