package machine

import (
	"errors"
	"slices"

	"github.com/actorlock/actorlock/backend"
)

// A probe is a call about one entry of a listing.
type probe struct {
	call Call
	key  string
}

// takeProbe removes the probe that a reply answers, if there is one.
func takeProbe(probes *[]probe, call Call) (key string, ok bool) {
	i := slices.IndexFunc(*probes, func(p probe) bool { return p.call == call })
	if i < 0 {
		return "", false
	}
	key = (*probes)[i].key
	*probes = slices.Delete(*probes, i, i+1)
	return key, true
}

// watchBlockers is step 4 of the recipe. A blocker of our own needs no watch: we see its release.
func (m *Machine) watchBlockers(inTheWay []backend.Ticket) {
	m.front = behindOthers
	var keys []string
	for _, entry := range inTheWay {
		if m.ids.ours(entry.ID) {
			m.front = behindOwn
		} else {
			keys = append(keys, entry.Key)
		}
	}
	m.watchOnly(keys)
}

// watchOnly keeps the watches on these keys, sets those that are missing, and cancels the rest.
func (m *Machine) watchOnly(keys []string) {
	missing := map[string]bool{}
	for _, key := range keys {
		missing[key] = true
	}
	m.watches = slices.DeleteFunc(m.watches, func(w probe) bool {
		wanted := missing[w.key]
		if !wanted {
			m.emit(Cancel{w.call})
		}
		delete(missing, w.key)
		return !wanted
	})
	for _, key := range keys {
		if missing[key] {
			w := probe{m.tick(), key}
			m.watches = append(m.watches, w)
			m.emit(Watch{Call: w.call, Key: key})
		}
	}
}

// watchOwn lets a holder learn that its ticket was marked, or deleted from outside.
func (m *Machine) watchOwn(t *ticket) {
	t.call, t.watched = m.tick(), false
	m.emit(Watch{Call: t.call, Key: t.key, Own: true})
	if len(t.askers) > 0 || t == m.lingering {
		m.watchNow(t)
	}
}

// watchNow is for a ticket that will serve again. Only its watch can tell that it is still there.
func (m *Machine) watchNow(t *ticket) {
	if !t.watched {
		t.watched = true
		m.emit(WatchNow{t.call})
	}
}

func (e Woken) applyTo(m *Machine) {
	if key, ok := takeProbe(&m.watches, e.Call); ok {
		m.blockerWoke(key, e.Err)
	} else if t := withCall(m.held, e.Call); t != nil {
		m.ownWoke(t, e.Err)
	} else if e.Call == m.queueWatch {
		m.queueWoke(e.Err)
	}
}

// blockerWoke never grants: the predecessor may have been a waiter that gave up.
func (m *Machine) blockerWoke(key string, err error) {
	m.front = unjudged
	if err == nil {
		m.gone = append(m.gone, probe{m.tick(), key})
	} else if !backend.Transient(err) {
		m.failTicket(m.waiting[0], err)
	}
}

func (m *Machine) ownWoke(t *ticket, err error) {
	t.call = 0
	switch {
	case err == nil:
		m.requeue([]*ticket{t}, errBroken)
	case errors.Is(err, backend.ErrMarked):
		m.seal(t)
		for _, r := range t.holders {
			m.emit(Revoke{r.id})
		}
	case backend.Transient(err):
		m.watchOwn(t)
	default:
		m.failTicket(t, err) // a lease whose loss we could not see must not look held
	}
}
