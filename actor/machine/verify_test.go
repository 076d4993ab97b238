package machine_test

import (
	"testing"

	"github.com/actorlock/actorlock/backend"
)

// beginVerifying starts where request 1, a try, has asked whether x is a ticket.
func beginVerifying(t *testing.T) *story {
	s := begin(t)
	s.acquire(1, try).then("create a1")
	s.created("a1", "@9 v w x a1 unverified").then("verify x")
	return s
}

func TestAFailedTryVerifiesOnlyItsBlocker(t *testing.T) {
	s := beginVerifying(t)
	s.verified("x").then("delete a1")
	s.deleted("a1").then("finish 1 busy")
	s.idle(true)
}

func TestAStrayRefusesNobody(t *testing.T) {
	t.Run("a waiter", func(t *testing.T) {
		s := begin(t)
		s.acquire(1).then("create a1")
		s.created("a1", "@2 stray other a1 unverified").then("watch other")
		s.woken("other").then("list")
		s.listed("@2 stray other a1 unverified").then("watch stray")
		s.woken("stray").then("list")
		s.listed("@2 stray other a1 unverified").then("grant 1 token 2.0 on a1", "watch own a1")
	})
	t.Run("a try", func(t *testing.T) {
		s := begin(t)
		s.acquire(1, try).then("create a1")
		s.created("a1", "@2 stray a1 unverified").then("verify stray")
		s.fails("verify stray", backend.ErrGone).then("list current")
		s.listed("@2 stray a1 unverified").then("grant 1 token 2.0 on a1", "watch own a1")
	})
	t.Run("at the head of a semaphore", func(t *testing.T) {
		s := begin(t)
		s.acquire(1, permits(2)).then("create a1 permits=2")
		s.created("a1", "@2 stray a1 unverified").then("verify stray", "watch stray")
		s.fails("verify stray", backend.ErrGone).then("list")
		s.listed("@2 stray a1 unverified").then("unwatch stray", "grant 1 token 2.0 on a1", "watch own a1")
	})
	t.Run("among a semaphore's holders", func(t *testing.T) {
		s := begin(t)
		s.acquire(1, permits(2), try).then("create a1 permits=2")
		s.created("a1", "@3 2:x 2:stray a1 unverified").then("verify x", "verify stray")
		s.verified("x").nothing()
		s.fails("verify stray", backend.ErrGone).then("list current")
		s.listed("@3 2:x 2:stray a1 unverified").then("grant 1 token 3.1 on a1", "watch own a1")
	})
}

// The older listing's position is one at which x may have been granted.
func TestAnEntryIsPassedOverOnlyInAListingBegunAfterItWent(t *testing.T) {
	s := beginWaiting(t)
	s.acquire(2, shared).then("create a2 shared")
	s.woken("x").then("list")
	s.created("a2", "@3 x a1 a2 unverified").then("watch x")
	s.listed("@4 a1 a2 unverified").then("grant 1 token 4.0 on a1", "watch own a1", "list")
}

func TestWhatWasGoneIsForgottenWithTheLastTicket(t *testing.T) {
	s := beginWaiting(t)
	s.woken("x").then("list")
	s.withdraw(1).then("finish 1 busy", "delete a1", "cancel list")
	s.acquire(2).then("create a2")
	s.created("a2", "@9 x a2 unverified").then("watch x")
}

func TestAVerifiedListingHasNoStrays(t *testing.T) {
	s := beginWaiting(t)
	s.woken("x").then("list")
	s.listed("@4 x a1").then("watch x")
}

func TestATryThatCameAfterTheListingGetsItsOwn(t *testing.T) {
	s := beginVerifying(t)
	s.acquire(2, try).nothing()
	s.verified("x").then("finish 1 busy", "list current")
	s.listed("@12 a1").then("grant 2 token 12.0 on a1", "watch own a1")
}

func TestAWaiterThatSharesWithATryStillWatches(t *testing.T) {
	s := beginVerifying(t)
	s.acquire(2).nothing()
	s.verified("x").then("finish 1 busy", "list")
	s.listed("@9 v w x a1 unverified").then("watch x")
}

func TestAnotherListingDoesNotRepeatAVerify(t *testing.T) {
	s := beginVerifying(t)
	s.acquire(2, try, shared).then("create a2 shared")
	s.created("a2", "@10 v w x a1 a2 unverified").nothing()
	s.verified("x").then("delete a1", "list current")
}

func TestAGrantEndsTheDoubt(t *testing.T) {
	s := beginVerifying(t)
	s.acquire(2, shared).then("create a2 shared")
	s.created("a2", "@13 a1 a2 unverified").then("grant 1 token 13.0 on a1", "watch own a1")
	s.verified("x").nothing()
}

func TestATryThatCannotVerifySaysWhy(t *testing.T) {
	beginVerifying(t).fails("verify x", backend.ErrUnavailable).then("finish 1 unavailable", "delete a1")

	s := beginVerifying(t)
	s.fails("verify x", errDenied).then("delete a1")
	s.deleted("a1").then("finish 1 denied")
}
