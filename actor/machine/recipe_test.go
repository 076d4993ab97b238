package machine_test

import (
	"testing"

	"github.com/actorlock/actorlock/actor/machine"
	"github.com/actorlock/actorlock/backend"
)

func TestAFreeLockCostsOneCreateAndOneDelete(t *testing.T) {
	s := begin(t)
	s.idle(true)
	s.acquire(1, data("job 9")).then("create a1 job 9")
	s.created("a1", "@7 a1 unverified").then("grant 1 token 7.0 on a1", "watch own a1")
	s.release(1).then("unwatch a1", "delete a1")
	s.idle(false)
	s.deleted("a1").then("finish 1")
	s.idle(true)
}

func TestAWakeUpIsNotAGrant(t *testing.T) {
	s := begin(t)
	s.acquire(1).then("create a1")
	s.created("a1", "@3 holder quitter a1").then("watch quitter")
	s.woken("quitter").then("list")
	s.listed("@5 holder a1 later").then("watch holder")
	s.woken("holder").then("list")
	s.listed("@6 a1 later").then("grant 1 token 6.0 on a1", "watch own a1")
}

func TestRequestsWithinTheWindowShareATicket(t *testing.T) {
	s := beginHolding(t)
	s.wait(window - 1)
	s.acquire(2).then("watch a1 now", "list current")
	s.wait(1)
	s.acquire(3).nothing()
	s.listed("@2 a1 x").then("create a2")
	s.created("a2", "@3 a1 x a2").then("watch x")
	s.release(1).then("finish 1", "grant 2 token 1.1 on a1")
	s.release(2).then("unwatch a1", "delete a1")
}

func TestAListingThatShowsNoWaiterOpensANewWindow(t *testing.T) {
	halfway := func(t *testing.T) *story {
		s := beginHolding(t)
		s.wait(window/2 - 1)
		s.acquire(2).then("watch a1 now")
		s.wait(1)
		s.acquire(3).then("list current")
		s.acquire(4).nothing()
		s.wait(window / 4)
		return s
	}
	t.Run("from when it began", func(t *testing.T) {
		s := halfway(t)
		s.listed("@1 a1").nothing()
		s.wait(window*3/4 - 1)
		s.acquire(5).then("list current")
		s.wait(1)
		s.acquire(6).nothing()
		s.listed("@2 a1 x").then("create a2")
	})
	t.Run("but not if it shows one", func(t *testing.T) {
		s := halfway(t)
		s.listed("@2 a1 x").nothing()
		s.acquire(5).nothing()
		s.wait(window / 4)
		s.acquire(6).then("create a2")
	})
	t.Run("or another process's reader, whom later ones must not pass", func(t *testing.T) {
		s := beginHolding(t, shared)
		s.wait(window / 2)
		s.acquire(2, shared).then("watch a1 now", "list current", "grant 2 token 1.1 on a1")
		s.listed("@2 a1 r:x").nothing()
		s.acquire(3, shared).then("create a2 shared")
	})
	t.Run("or may be stale", func(t *testing.T) {
		s := beginHolding(t)
		s.wait(window)
		s.askWanted(1).then("list")
		s.listed("@1 a1").then("watch queue @1")
		s.acquire(2).then("wanted 1", "unwatch queue", "create a2")
	})
}

func TestARequestThatMissesTheWindowWaitsForTheListing(t *testing.T) {
	missed := func(t *testing.T) *story {
		s := beginHolding(t)
		s.wait(window / 2)
		s.acquire(2).then("watch a1 now", "list current")
		s.wait(window / 2)
		s.acquire(3).nothing()
		return s
	}
	t.Run("and shares the ticket if nobody waits", func(t *testing.T) {
		s := missed(t)
		s.listed("@1 a1").nothing()
		s.release(1).then("finish 1", "grant 2 token 1.1 on a1")
		s.release(2).then("finish 2", "grant 3 token 1.2 on a1")
		s.release(3).then("unwatch a1", "delete a1")
	})
	t.Run("and has the tokens", func(t *testing.T) {
		s := missed(t)
		for id := 4; id <= backend.TokensPerPosition; id++ {
			s.acquire(id).nothing()
		}
		s.acquire(backend.TokensPerPosition + 1).then("create a2")
	})
	t.Run("but not after an outage", func(t *testing.T) {
		missed(t).interrupted().then("create a2")
	})
	t.Run("or for a later listing", func(t *testing.T) {
		s := missed(t)
		s.raise(1, 5, 0).nothing()
		s.wait(window / 2)
		s.listed("@1 a1").then("list current", "create a2")
	})
	t.Run("or for one that was cancelled", func(t *testing.T) {
		s := beginHolding(t)
		s.wait(window)
		s.acquire(2).then("create a2")
		s.acquire(3).nothing()
		s.wait(window - 1)
		s.raise(1, 5, 0).then("list current")
		s.release(1)
		s.created("a2", "@7 a2")
		s.wait(1)
		s.acquire(4).then("create a3")
	})
	t.Run("or for longer than a window", func(t *testing.T) {
		s := missed(t)
		s.reminder(window / 2)
		s.wait(window / 2)
		s.step(machine.Elapsed{}).then("create a2")
	})
	t.Run("and a listing that is a window old lets nobody share", func(t *testing.T) {
		s := missed(t)
		s.wait(window / 2)
		s.listed("@1 a1").then("create a2")
	})
	t.Run("or once the lock would idle", func(t *testing.T) {
		missed(t).release(1).then("finish 1", "grant 2 token 1.1 on a1", "create a2")
	})
	t.Run("or if it could not share", func(t *testing.T) {
		missed(t).acquire(4, shared).then("create a2")
	})
}

func TestOnlyTheNewestTicketIsSharedAndOnlyByItsLike(t *testing.T) {
	s := begin(t)
	s.acquire(1).then("create a1")
	s.acquire(2, data("other")).nothing()
	s.acquire(3, shared, data("other")).nothing()
	s.acquire(4).nothing()
	s.wait(window)
	s.acquire(5).nothing() // an unsent ticket has no window
	s.created("a1", "@2 x a1").then("watch x", "create a2 other")
	s.created("a2", "@3 x a1 a2").then("create a3 shared other")
	s.created("a3", "@4 x a1 a2 a3").then("create a4")
	s.created("a4", "@5 x a1 a2 a3 a4").nothing()
	s.withdraw(4).then("finish 4 busy")
	s.withdraw(5).then("finish 5 busy", "delete a4")
}

func TestALocalSuccessorDoesNotWaitForTheDeletion(t *testing.T) {
	s := beginHolding(t)
	s.wait(window)
	s.acquire(2).then("create a2")
	s.created("a2", "@2 a1 a2").nothing()
	s.release(1).then("unwatch a1", "delete a1", "list current")
	s.listed("@2 a1 a2").then("grant 2 token 2.0 on a2", "watch own a2")
}

func TestALocalSuccessorNeedsAListingNewerThanTheRelease(t *testing.T) {
	s := beginHolding(t)
	s.wait(window)
	s.acquire(2).then("create a2")
	s.release(1).then("unwatch a1", "delete a1")
	s.created("a2", "@2 a1 a2").nothing()
	s.deleted("a1").then("finish 1", "list")
	s.listed("@3 a2").then("grant 2 token 3.0 on a2", "watch own a2")
}

func TestALocalSuccessorDoesNotTrustAServerThatMayLag(t *testing.T) {
	s := beginHolding(t)
	s.wait(window)
	s.acquire(2).then("create a2")
	s.created("a2", "@3 a1 x a2").then("watch x")
	s.release(1).then("unwatch a1", "delete a1")
	s.woken("x").then("list")
	s.listed("@4 a1 a2").nothing()
	s.deleted("a1").then("finish 1", "list")
	s.listed("@5 a2").then("grant 2 token 5.0 on a2", "watch own a2")
}

func TestALocalSuccessorNeedsANewPosition(t *testing.T) {
	s := beginWaiting(t)
	s.wait(window)
	s.acquire(2).then("create a2")
	s.created("a2", "@3 x a1 a2").nothing()
	s.woken("x").then("list")
	s.listed("@4 a1 a2").then("grant 1 token 4.0 on a1", "watch own a1")
	s.release(1).then("unwatch a1", "delete a1", "list current")
	s.listed("@4 a1 a2").nothing()
	s.deleted("a1").then("finish 1", "list")
	s.listed("@5 a2").then("grant 2 token 5.0 on a2", "watch own a2")
}

func TestAListingThatShowsADeletedTicketIsTakenAgain(t *testing.T) {
	s := beginHolding(t)
	s.wait(window)
	s.acquire(2).then("create a2")
	s.release(1).then("unwatch a1", "delete a1")
	s.deleted("a1").then("finish 1")
	s.created("a2", "@2 a1 a2").then("list")
}

func TestAReaderGoesBetweenTwoWriters(t *testing.T) {
	s := begin(t)
	s.acquire(1, shared).then("create a1 shared")
	s.acquire(2).nothing()
	s.acquire(3, shared).nothing() // it may not join the first reader, or readers could starve a writer
	s.created("a1", "@3 writer r:y a1").then("watch writer", "create a2")
	s.created("a2", "@4 writer r:y a1 a2").then("create a3 shared")
	s.created("a3", "@5 writer r:y a1 a2 a3").nothing()
	s.woken("writer").then("list")
	s.listed("@6 r:y a1 a2 a3").then("grant 1 token 6.0 on a1", "watch own a1")
	s.release(1).then("unwatch a1", "delete a1", "list current")
	s.listed("@7 r:y a2 a3").then("watch y")
	s.woken("y").then("list")
	s.listed("@8 a2 a3").then("grant 2 token 8.0 on a2", "watch own a2")
}

func TestReadersOnOneTicketHoldTogether(t *testing.T) {
	s := beginHolding(t, shared)
	s.acquire(2, shared, try).then("watch a1 now", "grant 2 token 1.1 on a1")
	s.release(1).then("finish 1")
	s.release(2).then("unwatch a1", "delete a1")
}

func TestAPermitIsTakenWhicheverHolderReleases(t *testing.T) {
	s := begin(t)
	s.acquire(1, permits(2)).then("create a1 permits=2")
	s.created("a1", "@4 2:x 2:y 2:z a1").then("watch y", "watch z")
	s.woken("y").then("list")
	s.listed("@5 2:x 2:z a1").then("watch x")
	s.woken("z").then("list")
	s.listed("@6 2:x a1").then("unwatch x", "grant 1 token 6.1 on a1", "watch own a1")
}

func TestTriesOnASemaphoreHaveNoMoreWinnersThanPermits(t *testing.T) {
	s := begin(t)
	s.acquire(1, permits(2), try).then("create a1 permits=2")
	s.acquire(2, permits(2), try).nothing()
	s.acquire(3, permits(2), try).nothing()
	s.created("a1", "@2 2:x a1").then("grant 1 token 2.1 on a1", "watch own a1", "create a2 permits=2")
	s.created("a2", "@3 2:x a1 a2").then("delete a2", "finish 3 busy")
	s.deleted("a2").then("finish 2 busy")
}

func TestARequestThatDisagreesWithTheHolderAboutPermitsFails(t *testing.T) {
	s := begin(t)
	s.acquire(1, permits(2)).then("create a1 permits=2")
	s.created("a1", "@2 3:x a1 unverified").then("verify x", "watch x")
	s.verified("x").then("unwatch x", "delete a1")
	s.deleted("a1").then("finish 1 permits")
}

func TestARequestThatDisagreesOnlyWithAWaiterWaitsForItToFail(t *testing.T) {
	s := begin(t)
	s.acquire(1, permits(2)).then("create a1 permits=2")
	s.created("a1", "@3 2:x 3:y a1").then("watch y")
	s.woken("y").then("list")
	s.listed("@4 2:x a1").then("grant 1 token 4.1 on a1", "watch own a1")
}

func TestATryIsRefusedOnceItsTicketIsOutOfTheWay(t *testing.T) {
	s := begin(t)
	s.acquire(1, try).then("create a1")
	s.created("a1", "@2 x a1").then("delete a1")
	s.deleted("a1").then("finish 1 busy")
	s.idle(true)
}

func TestATryAgainstALocalHolderNeedsNoCall(t *testing.T) {
	s := begin(t)
	s.acquire(1).then("create a1")
	s.acquire(2, try).nothing()
	s.created("a1", "@1 a1").then("grant 1 token 1.0 on a1", "watch own a1", "watch a1 now", "finish 2 busy")
	s.acquire(3, try, shared).then("finish 3 busy")
}

func TestATryIsNotRefusedOnOldNews(t *testing.T) {
	s := beginWaiting(t)
	s.woken("x").then("list")
	s.acquire(2, try).nothing()
	s.listed("@3 y a1").then("watch y", "list current")
	s.listed("@3 y a1").then("finish 2 busy")
}

func TestAWithdrawalDuringTheCreateLeavesNoOrphan(t *testing.T) {
	s := begin(t)
	s.acquire(1).then("create a1")
	s.withdraw(1).then("finish 1 unavailable", "cancel create a1")
	s.idle(false)
	s.created("a1", "@1 a1").then("delete a1")
	s.fails("delete a1", backend.ErrGone).nothing()
	s.idle(true)
}

func TestOnlyAWaiterIsWithdrawnAndOnlyAHolderReleased(t *testing.T) {
	s := beginHolding(t)
	s.acquire(2).then("watch a1 now")
	s.withdraw(1).nothing()
	s.release(2).nothing()
	s.release(1).then("finish 1", "grant 2 token 1.1 on a1")
	s.release(1).nothing()
	s.withdraw(1).nothing()
}
