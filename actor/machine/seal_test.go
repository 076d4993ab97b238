package machine_test

import (
	"testing"

	"github.com/actorlock/actorlock/backend"
)

// beginWithSuccessor starts where request 1 holds on a1, and request 2 waits right behind it on a2.
func beginWithSuccessor(t *testing.T) *story {
	s := beginHolding(t)
	s.wait(window)
	s.acquire(2).then("create a2")
	s.created("a2", "@2 a1 a2").nothing()
	return s
}

func TestATicketIsWatchedAsSoonAsItIsShared(t *testing.T) {
	s := beginHolding(t)
	s.acquire(2).then("watch a1 now")
	s.acquire(3).nothing()
	s.fails("watch a1", backend.ErrUnavailable).then("watch own a1", "watch a1 now")
	s.woken("a1").then("finish 1 lost", "create a2")
	s.created("a2", "@3 a2").then("grant 2 token 3.0 on a2", "watch own a2", "watch a2 now")
}

func TestASealedTicketGivesNoMoreTurns(t *testing.T) {
	t.Run("to a writer", func(t *testing.T) {
		s := beginHolding(t)
		s.acquire(2).then("watch a1 now")
		s.releaseSealed(1).then("unwatch a1", "delete a1", "create a2")
		s.created("a2", "@2 a1 a2").nothing()
		s.deleted("a1").then("finish 1", "list")
		s.listed("@3 a2").then("grant 2 token 3.0 on a2", "watch own a2")
	})
	t.Run("to a reader", func(t *testing.T) {
		s := beginHolding(t, shared)
		s.acquire(2, shared).then("watch a1 now", "grant 2 token 1.1 on a1")
		s.releaseSealed(1).then("finish 1")
		s.acquire(3, shared).then("create a2 shared")
	})
}

func TestASealedTicketIsNotOvertaken(t *testing.T) {
	t.Run("after its release", func(t *testing.T) {
		s := beginWithSuccessor(t)
		s.releaseSealed(1).then("unwatch a1", "delete a1")
		s.fails("delete a1", backend.ErrUnknown).then("delete a1")
		s.acquire(3, shared).then("create a3 shared")
		s.created("a3", "@3 a1 a2 a3").nothing()
		s.deleted("a1").then("finish 1", "list")
		s.listed("@4 a2 a3").then("grant 2 token 4.0 on a2", "watch own a2")
	})
	t.Run("after its lease was lost", func(t *testing.T) {
		beginWithSuccessor(t).fails("watch a1", errDenied).then("finish 1 lost denied", "delete a1")
	})
	t.Run("after a mark", func(t *testing.T) {
		s := beginWithSuccessor(t)
		s.marked("a1").then("revoke 1")
		s.release(1).then("delete a1")
	})
}

func TestAMarkRevokesLeasesAndKeepsTheTicketUntilTheyAreReleased(t *testing.T) {
	t.Run("a writer", func(t *testing.T) {
		s := beginHolding(t)
		s.acquire(2).then("watch a1 now")
		s.marked("a1").then("revoke 1", "create a2")
		s.created("a2", "@2 a1 a2").nothing()
		s.release(1).then("delete a1")
		s.deleted("a1").then("finish 1", "list")
		s.listed("@3 a2").then("grant 2 token 3.0 on a2", "watch own a2")
	})
	t.Run("readers", func(t *testing.T) {
		s := beginHolding(t, shared)
		s.acquire(2, shared).then("watch a1 now", "grant 2 token 1.1 on a1")
		s.marked("a1").then("revoke 1", "revoke 2")
		s.acquire(3, shared).then("create a2 shared")
		s.release(1).then("finish 1")
		s.release(2).then("delete a1")
	})
}
