package machine_test

import (
	"testing"
	"time"

	"github.com/actorlock/actorlock/actor/machine"
	"github.com/actorlock/actorlock/backend"
)

func TestAWaiterWhoseTicketIsDeletedQueuesAgain(t *testing.T) {
	s := beginWaiting(t)
	s.woken("x").then("list")
	s.listed("@4").then("create a2")
	s.created("a2", "@5 a2").then("grant 1 token 5.0 on a2", "watch own a2")
}

func TestALostLeaseIsNotOvertakenOnAnOlderListing(t *testing.T) {
	s := beginHolding(t)
	s.wait(window)
	s.acquire(2).then("create a2")
	s.woken("a1").then("finish 1 lost")
	s.created("a2", "@2 a1 a2").then("list") // whoever deleted a1 may have deleted a2 first
	s.listed("@4").then("create a3")
}

func TestAHolderWhoseTicketIsDeletedIsTold(t *testing.T) {
	t.Run("by its watch", func(t *testing.T) {
		s := beginHolding(t)
		s.acquire(2).then("watch a1 now")
		s.woken("a1").then("finish 1 lost", "create a2")
	})
	t.Run("by a listing, before its successor is granted", func(t *testing.T) {
		s := beginHolding(t)
		s.wait(window)
		s.acquire(2).then("create a2")
		s.created("a2", "@3 a2").then("unwatch a1", "finish 1 lost", "grant 2 token 3.0 on a2", "watch own a2")
	})
	t.Run("by its release", func(t *testing.T) {
		s := beginHolding(t)
		s.release(1).then("unwatch a1", "delete a1")
		s.fails("delete a1", backend.ErrGone).then("finish 1 lost")
	})
}

func TestASessionsEndLosesLeasesAndKeepsWaitersInOrder(t *testing.T) {
	s := beginHolding(t)
	s.acquire(2).then("watch a1 now")
	s.acquire(3, data("3")).then("create a2 3")
	s.created("a2", "@3 a1 x a2").then("watch x")
	s.acquire(4, data("4")).then("create a3 4")
	s.acquire(5, data("5")).nothing()
	s.sessionEnds().then("unwatch x", "unwatch a1", "finish 1 lost ended", "create a4")
	s.created("a4", "@9 y a4").then("watch y", "create a5 3")
	s.created("a5", "@10 y a4 a5").then("create a6 4")
	s.created("a6", "@11 y a4 a5 a6").then("create a7 5")
}

func TestASessionsEndConfirmsARelease(t *testing.T) {
	s := beginHolding(t)
	s.release(1).then("unwatch a1", "delete a1")
	s.sessionEnds().then("finish 1")
	s.idle(true)
}

func TestAnOldSessionsTicketIsAnothers(t *testing.T) {
	s := beginHolding(t)
	s.acquire(2).then("watch a1 now")
	s.sessionEnds().then("unwatch a1", "finish 1 lost ended", "create a2")
	s.created("a2", "@2 a1 a2").then("watch a1")
}

func TestLateRepliesAreDropped(t *testing.T) {
	s := beginWaiting(t)
	s.woken("x").then("list")
	s.acquire(2, shared).then("create a2 shared")
	s.sessionEnds().then("create a3")
	s.listed("@3 a1").nothing()
	s.created("a2", "@4 a1 a2").nothing()
	s.woken("x").nothing()
	s.step(machine.Deleted{Call: s.call("list")}).nothing()
	s.created("a3", "@7 a3").then("grant 1 token 7.0 on a3", "watch own a3", "create a4 shared")
}

func TestAListThatBeganBeforeACreateReportedSaysNothingOfIt(t *testing.T) {
	s := beginWaiting(t)
	s.acquire(2, shared).then("create a2 shared")
	s.woken("x").then("list")
	s.created("a2", "@4 a1 a2").then("grant 1 token 4.0 on a1", "watch own a1")
	s.listed("@3 a1").nothing()
}

func TestACreateWhoseReplyIsLostIsSettled(t *testing.T) {
	lose := func(t *testing.T) *story {
		s := begin(t)
		s.acquire(1).then("create a1")
		s.fails("create a1", backend.ErrUnknown).then("list")
		s.fails("list", backend.ErrUnavailable).then("list")
		return s
	}
	t.Run("adopted", func(t *testing.T) {
		lose(t).listed("@1 a1").then("grant 1 token 1.0 on a1", "watch own a1")
	})
	t.Run("made again", func(t *testing.T) {
		lose(t).listed("@0").then("create a2")
	})
	t.Run("removed", func(t *testing.T) {
		s := lose(t)
		s.withdraw(1).then("finish 1 unavailable")
		s.listed("@1 a1").then("delete a1")
	})
	t.Run("left to the session's end", func(t *testing.T) {
		s := lose(t)
		s.fails("list", errDenied).then("finish 1 denied", "end session denied", "list")
		s.sessionEnds().nothing()
		s.idle(true)
	})
	t.Run("but not by an earlier list", func(t *testing.T) {
		s := beginWaiting(t)
		s.acquire(2, shared).then("create a2 shared")
		s.woken("x").then("list")
		s.fails("create a2", backend.ErrUnknown).nothing()
		s.listed("@3 a1").then("grant 1 token 3.0 on a1", "watch own a1", "list")
	})
}

func TestACallThatWasNotDoneIsMadeAgain(t *testing.T) {
	s := begin(t)
	s.acquire(1).then("create a1")
	s.fails("create a1", backend.ErrUnavailable).then("create a2")
	s.created("a2", "@2 x a2").then("watch x")
	s.fails("watch x", backend.ErrUnavailable).then("list")
	s.fails("list", backend.ErrUnavailable).then("list")
	s.listed("@3 a2").then("grant 1 token 3.0 on a2", "watch own a2")
	s.fails("watch a2", backend.ErrUnavailable).then("watch own a2")
	s.release(1).then("unwatch a2", "delete a2")
	s.fails("delete a2", backend.ErrUnavailable).then("delete a2")
	s.fails("delete a2", backend.ErrGone).then("finish 1 lost")
}

func TestADeleteWhoseReplyIsLostIsNoLoss(t *testing.T) {
	s := beginHolding(t)
	s.release(1).then("unwatch a1", "delete a1")
	s.fails("delete a1", backend.ErrUnknown).then("delete a1")
	s.fails("delete a1", backend.ErrUnavailable).then("delete a1")
	s.fails("delete a1", backend.ErrGone).then("finish 1")
}

func TestAPermanentErrorIsNotRetried(t *testing.T) {
	t.Run("create", func(t *testing.T) {
		s := begin(t)
		s.acquire(1).then("create a1")
		s.acquire(2).nothing()
		s.acquire(3, shared).nothing()
		s.fails("create a1", errDenied).then("finish 1 denied", "finish 2 denied", "create a2 shared")
		s.fails("create a2", errDenied).then("finish 3 denied")
		s.idle(true)
	})
	t.Run("list", func(t *testing.T) {
		s := beginWaiting(t)
		s.woken("x").then("list")
		s.fails("list", errDenied).then("finish 1 denied", "delete a1")
	})
	t.Run("watch", func(t *testing.T) {
		beginWaiting(t).fails("watch x", errDenied).then("finish 1 denied", "delete a1")
	})
	t.Run("a holder's watch", func(t *testing.T) {
		s := beginHolding(t)
		s.acquire(2).then("watch a1 now")
		s.fails("watch a1", errDenied).then("finish 1 lost denied", "finish 2 denied", "delete a1")
	})
	t.Run("delete", func(t *testing.T) {
		s := beginHolding(t)
		s.release(1).then("unwatch a1", "delete a1")
		s.fails("delete a1", errDenied).then("finish 1 denied", "end session denied")
		s.sessionEnds().nothing()
		s.idle(true)
	})
}

func TestARefusedSessionFailsEveryRequest(t *testing.T) {
	s := beginHolding(t)
	s.acquire(2, shared).then("create a2 shared")
	s.acquire(3).nothing()
	s.step(machine.SessionEnded{Err: errDenied, Refused: true}).
		then("unwatch a1", "finish 1 lost denied", "finish 2 denied", "finish 3 denied")
	s.idle(true)
}

func TestNothingIsGrantedAtTheDeadline(t *testing.T) {
	t.Run("on a listing", func(t *testing.T) {
		s := begin(t)
		s.acquire(1).then("create a1")
		s.wait(time.Hour)
		s.created("a1", "@1 a1").then("end session deadline", "watch own a1", "watch a1 now")
		s.sessionEnds().then("unwatch a1", "create a2")
	})
	t.Run("on a hand-off", func(t *testing.T) {
		s := beginHolding(t)
		s.acquire(2).then("watch a1 now")
		s.wait(time.Hour)
		s.release(1).then("finish 1", "end session deadline")
		s.sessionEnds().then("unwatch a1", "create a2")
	})
}

func TestATimeoutTellsAnOutageFromContention(t *testing.T) {
	t.Run("behind another process", func(t *testing.T) {
		beginWaiting(t).withdraw(1).then("finish 1 busy", "unwatch x", "delete a1")
	})
	t.Run("during a listing", func(t *testing.T) {
		s := beginWaiting(t)
		s.woken("x").then("list")
		s.withdraw(1).then("finish 1 busy", "delete a1", "cancel list")
	})
	t.Run("behind a local holder", func(t *testing.T) {
		s := beginHolding(t)
		s.acquire(2, shared).then("create a2 shared")
		s.withdraw(2).then("finish 2 busy", "cancel create a2")
	})
	t.Run("with no answer", func(t *testing.T) {
		s := beginWaiting(t)
		s.acquire(2, shared).then("create a2 shared")
		s.withdraw(2).then("finish 2 unavailable", "cancel create a2")
	})
	t.Run("after a failed call", func(t *testing.T) {
		s := beginWaiting(t)
		s.woken("x").then("list")
		s.fails("list", backend.ErrUnavailable).then("list")
		s.withdraw(1).then("finish 1 unavailable", "delete a1", "cancel list")
	})
	t.Run("after the session's end", func(t *testing.T) {
		s := beginWaiting(t)
		s.sessionEnds().then("unwatch x", "create a2")
		s.withdraw(1).then("finish 1 unavailable", "cancel create a2")
	})
}

func TestAnInterruptionFailsOnlyTries(t *testing.T) {
	s := beginWaiting(t)
	s.acquire(3, try).then("list current")
	s.acquire(2, try, shared).then("create a2 shared")
	s.interrupted().then("finish 2 unavailable", "cancel create a2", "finish 3 unavailable")
	s.acquire(4, try, shared).nothing()
	s.fails("create a2", backend.ErrUnknown).then("finish 4 unavailable unknown")
	s.acquire(5, try).nothing()
	s.fails("list", backend.ErrUnavailable).then("finish 5 unavailable", "list")
}

func TestARefusedTryDoesNotWaitOutAnOutage(t *testing.T) {
	for name, event := range map[string]machine.Event{
		"interrupted": machine.Interrupted{Err: backend.ErrUnavailable},
		"withdrawn":   machine.Withdraw{Request: 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := begin(t)
			s.acquire(1, try).then("create a1")
			s.created("a1", "@2 x a1").then("delete a1")
			s.step(event).then("finish 1 busy")
			s.deleted("a1").nothing()
			s.idle(true)
		})
	}
}

func TestASuccessorOwnsNothingOfItsPredecessor(t *testing.T) {
	s := beginHolding(t)
	s.acquire(2, shared).then("create a2 shared")
	s.machine = s.machine.Successor()
	s.idle(true)
	s.acquire(3).then("create a3")
	s.created("a1", "@1 a1").nothing()
	s.created("a2", "@2 a1 a2").nothing()
	s.woken("a1").nothing()
	s.created("a3", "@3 a1 a2 a3").then("watch a2")
}
