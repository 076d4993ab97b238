package machine_test

import (
	"testing"

	"github.com/actorlock/actorlock/backend"
)

func TestACreateThatNobodyWantsIsCancelled(t *testing.T) {
	cancel := func(t *testing.T) *story {
		s := begin(t)
		s.acquire(1).then("create a1")
		s.acquire(2, try).nothing()
		s.withdraw(1).then("finish 1 unavailable")
		s.interrupted().then("finish 2 unavailable", "cancel create a1")
		s.idle(false)
		return s
	}
	t.Run("in time", func(t *testing.T) {
		s := cancel(t)
		s.fails("create a1", backend.ErrUnavailable).nothing()
		s.idle(true)
	})
	t.Run("which is no outage to a later try", func(t *testing.T) {
		s := cancel(t)
		s.acquire(3, try).nothing()
		s.fails("create a1", backend.ErrUnavailable).then("create a2")
		s.created("a2", "@1 a2").then("grant 3 token 1.0 on a2", "watch own a2")
	})
	t.Run("once", func(t *testing.T) {
		s := cancel(t)
		s.acquire(3).nothing()
		s.withdraw(3).then("finish 3 unavailable")
	})
	t.Run("too late, and then wanted again", func(t *testing.T) {
		s := cancel(t)
		s.acquire(3).nothing()
		s.created("a1", "@1 a1").then("grant 3 token 1.0 on a1", "watch own a1")
	})
}

func TestAListThatNobodyWantsIsCancelled(t *testing.T) {
	s := beginWaiting(t)
	s.woken("x").then("list")
	s.withdraw(1).then("finish 1 busy", "delete a1", "cancel list")
	s.acquire(2, try).then("create a2")
	s.fails("list", backend.ErrUnavailable).nothing()
}

func TestAFreeLockIsNeverCalledBusy(t *testing.T) {
	t.Run("while its own create is on its way", func(t *testing.T) {
		s := begin(t)
		s.acquire(1, shared).then("create a1 shared")
		s.acquire(2, shared, data("2")).nothing()
		s.created("a1", "@1 a1").then("grant 1 token 1.0 on a1", "watch own a1", "create a2 shared 2")
		s.withdraw(2).then("finish 2 unavailable", "cancel create a2")
	})
	t.Run("behind a ticket that was given up", func(t *testing.T) {
		s := beginHolding(t)
		s.releaseSealed(1).then("unwatch a1", "delete a1")
		s.acquire(2).then("create a2")
		s.created("a2", "@2 a1 a2").nothing()
		s.withdraw(2).then("finish 2 unavailable", "delete a2")
	})
}

func TestBusySaysWhoIsInTheWay(t *testing.T) {
	t.Run("another process", func(t *testing.T) {
		s := beginVerifying(t)
		s.verified("x")
		s.deleted("a1")
		s.said("held by another: another process is in the way, with 3 tickets ahead")
	})
	t.Run("another process, and a local waiter", func(t *testing.T) {
		s := beginWaiting(t)
		s.acquire(2, shared)
		s.created("a2", "@4 x a1 y a2")
		s.withdraw(2)
		s.said("held by another: another process is in the way, with 3 tickets ahead")
		s.withdraw(1)
		s.said("held by another: another process is in the way, with 1 ticket ahead")
	})
	t.Run("this process", func(t *testing.T) {
		s := beginHolding(t)
		s.acquire(2, try)
		s.said("held by another: this process is in the way, with 1 ticket ahead")
		s.acquire(3, shared)
		s.created("a2", "@3 a1 x a2")
		s.acquire(4, try)
		s.said("held by another: this process is in the way, with 3 tickets ahead")
	})
	t.Run("this process's permits", func(t *testing.T) {
		s := beginHoldingBothPermits(t)
		s.acquire(3, permits(2))
		s.created("a3", "@3 a1 a2 a3")
		s.withdraw(3)
		s.said("held by another: this process is in the way, with 2 tickets ahead")
	})
	t.Run("a local holder that has only just left", func(t *testing.T) {
		s := beginHolding(t)
		s.acquire(2)
		s.acquire(3)
		s.releaseSealed(1)
		s.created("a2", "@3 a2")
		s.releaseSealed(2)
		s.withdraw(3).then("finish 3 busy", "cancel create a3")
	})
}

func beginHoldingBothPermits(t *testing.T) *story {
	s := beginHolding(t, permits(2))
	s.acquire(2, permits(2)).then("create a2 permits=2")
	s.created("a2", "@2 a1 a2").then("grant 2 token 2.1 on a2", "watch own a2")
	return s
}

func TestAFullSession(t *testing.T) {
	t.Run("is left if the lock has no ticket there", func(t *testing.T) {
		s := begin(t)
		s.acquire(1, try).then("create a1")
		s.fails("create a1", backend.ErrSessionFull).then("change session", "create a2")
		s.created("a2", "@1 a2").then("grant 1 token 1.0 on a2", "watch own a2")
	})
	t.Run("is not left for a request that has gone", func(t *testing.T) {
		s := begin(t)
		s.acquire(1).then("create a1")
		s.withdraw(1).then("finish 1 unavailable", "cancel create a1")
		s.fails("create a1", backend.ErrSessionFull).nothing()
		s.idle(true)
	})
	t.Run("is left once the lock's last ticket is gone", func(t *testing.T) {
		s := beginHolding(t)
		s.acquire(2, shared).then("create a2 shared")
		s.fails("create a2", backend.ErrSessionFull).nothing()
		s.release(1).then("unwatch a1", "delete a1", "create a3 shared")
		s.fails("create a3", backend.ErrSessionFull).nothing()
		s.deleted("a1").then("finish 1", "create a4 shared")
		s.fails("create a4", backend.ErrSessionFull).then("change session", "create a5 shared")
	})
	t.Run("fails a request that need not have waited", func(t *testing.T) {
		s := beginHolding(t, shared)
		s.acquire(2, shared, data("2")).then("create a2 shared 2")
		s.fails("create a2", backend.ErrSessionFull).then("finish 2 limit")
	})
	t.Run("keeps no try waiting", func(t *testing.T) {
		s := beginHoldingBothPermits(t)
		s.acquire(3, permits(2)).then("create a3 permits=2")
		s.fails("create a3", backend.ErrSessionFull).nothing()
		s.acquire(4, permits(2), try).then("create a4 permits=2")
		s.fails("create a4", backend.ErrSessionFull).then("finish 4 busy", "create a5 permits=2")
	})
}
