package machine_test

import (
	"testing"

	"github.com/actorlock/actorlock/actor/machine"
	"github.com/actorlock/actorlock/backend"
)

func TestARequestReportsOnceThatItMustWait(t *testing.T) {
	ask := func(t *testing.T) *story {
		s := begin(t)
		s.acquire(1, report).then("create a1")
		return s
	}
	t.Run("not if it is granted", func(t *testing.T) {
		ask(t).created("a1", "@1 a1").then("grant 1 token 1.0 on a1", "watch own a1")
	})
	t.Run("behind another process", func(t *testing.T) {
		s := ask(t)
		s.created("a1", "@2 x a1").then("watch x", "blocked 1")
		s.interrupted().nothing()
		s.woken("x").then("list")
		s.listed("@3 a1").then("grant 1 token 3.0 on a1", "watch own a1")
	})
	t.Run("behind a local request", func(t *testing.T) {
		ask(t).acquire(2, report).then("blocked 2")
	})
	t.Run("not if it joins local readers", func(t *testing.T) {
		beginHolding(t, shared).acquire(2, shared, report).then("watch a1 now", "grant 2 token 1.1 on a1")
	})
	t.Run("in an outage", func(t *testing.T) {
		ask(t).interrupted().then("blocked 1")
		ask(t).fails("create a1", backend.ErrUnknown).then("blocked 1", "list")
		ask(t).sessionEnds().then("blocked 1", "create a2")
	})
}

func TestARaiseToNoLaterPositionNeedsNoCall(t *testing.T) {
	s := begin(t)
	s.acquire(1).then("create a1")
	s.created("a1", "@5 a1")
	s.acquire(2)
	s.acquire(3)
	s.raise(1, 4, 900).then("raised 1")
	s.release(1).then("finish 1", "grant 2 token 5.1 on a1")
	s.raise(2, 5, 40).then("raised 2")
	s.release(2).then("finish 2", "grant 3 token 5.41 on a1")
}

func TestARaiseToALaterPositionNeedsAListingBegunAfterIt(t *testing.T) {
	s := beginHolding(t)
	s.acquire(2)
	s.acquire(3, shared).then("create a2 shared")
	s.raise(1, 9, 3).then("list current")
	s.created("a2", "@2 a1 a2").nothing()
	s.fails("list", backend.ErrUnavailable).then("list current")
	s.listed("@2 a1 a2").then("raised 1")
	s.release(1).then("finish 1", "grant 2 token 9.4 on a1")

	// To overtake at position 2 would give a token below those.
	s.release(2).then("unwatch a1", "delete a1", "list current")
	s.listed("@2 a1 a2").nothing()
	s.deleted("a1").then("finish 2", "list")
	s.listed("@10 a2").then("grant 3 token 10.0 on a2", "watch own a2")
}

func TestARaiseThatTheTicketOutlivedNeedsNoCall(t *testing.T) {
	s := beginHolding(t)
	s.acquire(2)
	s.step(machine.Raise{Request: 1, Token: 9*turns + 3, Outlived: true}).then("raised 1")
	s.release(1).then("finish 1", "grant 2 token 9.4 on a1")
}

func TestARaiseEndsWithItsLease(t *testing.T) {
	raise := func(t *testing.T) *story {
		s := beginHolding(t)
		s.raise(1, 9, 0).then("list current")
		return s
	}
	raise(t).listed("@8").then("unwatch a1", "finish 1 lost")
	raise(t).fails("list", errDenied).then("finish 1 lost denied", "unwatch a1", "delete a1")
	s := raise(t)
	s.release(1).then("unwatch a1", "delete a1", "cancel list")
	s.raise(1, 9, 0).nothing()
}

func TestARaisedTicketStaysWithinItsPosition(t *testing.T) {
	s := beginHolding(t)
	s.acquire(2)
	s.acquire(3)
	s.raise(1, 1, turns-2).then("raised 1", "create a2")
	s.release(1).then("finish 1", "grant 2 token 1.1023 on a1")
	s.release(2).then("unwatch a1", "delete a1")
	s.created("a2", "@3 a2").then("grant 3 token 3.0 on a2", "watch own a2")
}
