// Package backendtest checks that a backend keeps the contract in the doc comments of package backend.
//
// A networked backend runs it against a real server, with a session timeout of a few seconds and a TCP proxy for
// each [Link]. It takes three or four session timeouts.
//
//	backendtest.Run(t, backendtest.Config{
//		SessionTimeout: 3 * time.Second,
//		NewStore: func(t *testing.T) backendtest.Store {
//			root := "/" + rand.Text()
//			return func() (backend.Backend, backendtest.Link) {
//				proxy := startProxy(t, server)
//				return newBackend(t, proxy.Addr(), root), proxy
//			}
//		},
//	})
//
// Some of the contract cannot be seen through the interface, and is left to the backend's own tests: the traffic and
// goroutines that a watch costs, the order of calls on a slow link, stray entries, full sessions, refused credentials,
// token offsets, and faults between servers.
package backendtest

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/actorlock/actorlock/backend"
)

// Config describes the backend to check.
type Config struct {
	// SessionTimeout is the timeout that the store grants the backend's sessions.
	SessionTimeout time.Duration
	// NewStore makes an empty store for one check. Checks run at the same time, so their stores must share no
	// locks: a root of its own for each is enough.
	NewStore func(t *testing.T) Store
	// Synctest runs each check in a testing/synctest bubble, where it takes no real time and holds the backend to
	// tighter bounds. It suits a backend that does no I/O.
	Synctest bool
}

// A Store returns a new backend on one store, and the link through which that backend alone reaches it.
type Store func() (backend.Backend, Link)

// A Link is the network between a backend and its store.
type Link interface {
	// Silence passes nothing in either direction until Heal.
	Silence()
	// SilenceReplies lets calls reach the store, and passes nothing back until Heal.
	SilenceReplies()
	// Drop closes the open connections, and discards what a silence has held back.
	Drop()
	// Heal ends a silence.
	Heal()
}

type check struct {
	name string
	body func(*world)
}

// quickChecks keep a server busy, so they take turns. Each of timedChecks spends most of its time waiting.
var (
	quickChecks = []check{
		{"Connect", checkConnect},
		{"Order", checkOrder},
		{"Payloads", checkPayloads},
		{"Names", checkNames},
		{"Locks", checkLocks},
		{"Delete", checkDelete},
		{"Position", checkPosition},
		{"PositionAcrossLocks", checkPositionAcrossLocks},
		{"Verify", checkVerify},
		{"Mark", checkMark},
		{"MarkLifetime", checkMarkLifetime},
		{"CancelUnsent", checkCancelUnsent},
		{"CancelBacklog", checkCancelBacklog},
		{"CancelSent", checkCancelSent},
		{"ManyLocks", checkManyLocks},
		{"Contention", checkContention},
		{"Watch", checkWatch},
		{"Cancel", checkCancel},
		{"WatchQueue", checkWatchQueue},
		{"Witness", checkWitness},
		{"Reentry", checkReentry},
		{"Close", checkClose},
	}
	timedChecks = []check{
		{"Hold", checkHold},
		{"ShortOutage", checkShortOutage},
		{"MarkInOutage", checkMarkInOutage},
		{"Expiry", checkExpiry},
		{"LostCreateReply", checkLostCreateReply},
		{"DelayedCreate", checkDelayedCreate},
		{"LostDeleteReply", checkLostDeleteReply},
		{"OpenInOutage", checkOpenInOutage},
		{"CloseInOutage", checkCloseInOutage},
	}
)

// Run checks a backend, with a subtest for each part of the contract. It returns when they have all finished.
func Run(t *testing.T, config Config) {
	t.Helper()
	if config.SessionTimeout <= 0 || config.NewStore == nil {
		t.Fatal("backendtest: Config needs a SessionTimeout and a NewStore")
	}
	subtest := func(c check) {
		t.Run(c.name, func(t *testing.T) {
			if err := c.run(t, config); err != nil {
				t.Error(err)
			}
		})
	}
	for _, c := range quickChecks {
		subtest(c)
	}
	// t.Parallel would run only as many at once as there are cores.
	var timed sync.WaitGroup
	for _, c := range timedChecks {
		timed.Go(func() { subtest(c) })
	}
	timed.Wait()
}

// run returns the first breach of the contract that the check finds.
func (c check) run(t *testing.T, config Config) (breach error) {
	run := func(t *testing.T) { breach = newWorld(config, config.NewStore(t)).run(c.body) }
	if config.Synctest {
		synctest.Test(t, run)
	} else {
		run(t)
	}
	return breach
}
