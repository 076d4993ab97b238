package machine_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/actorlock/actorlock/actor/machine"
	"github.com/actorlock/actorlock/backend"
)

// beginKeeping starts where request 1 holds on a1, which may linger for a second.
func beginKeeping(t *testing.T, options ...option) *story {
	s := begin(t)
	s.acquire(1, append(options, linger)...).starts("create a1")
	s.created("a1", "@1 a1").then("grant 1 token 1.0 on a1", "watch own a1", "list")
	s.listed("@1 a1").then("watch queue @1")
	s.wait(window)
	return s
}

func beginLingering(t *testing.T, options ...option) *story {
	s := beginKeeping(t, options...)
	s.release(1).then("watch a1 now", "finish 1")
	s.idle(false)
	return s
}

func TestALingeringTicketServesItsTurnsWithNoCall(t *testing.T) {
	s := beginLingering(t)
	for id := 2; id < turns; id++ {
		s.wait(time.Second - 1)
		s.acquire(id, linger).then(fmt.Sprintf("grant %d token 1.%d on a1", id, id-1))
		s.reminder(0)
		s.release(id).then(fmt.Sprint("finish ", id))
	}
	s.acquire(turns, linger, try).then("grant 1024 token 1.1023 on a1", "unwatch queue")
	s.release(turns).then("unwatch a1", "delete a1")
}

func TestALingeringTicketGoes(t *testing.T) {
	goes := []string{"unwatch a1", "delete a1", "unwatch queue"}
	t.Run("after its time", func(t *testing.T) {
		s := beginLingering(t)
		s.reminder(time.Second)
		s.wait(time.Second - 1)
		s.step(machine.Elapsed{}).nothing()
		s.reminder(1)
		s.wait(1)
		s.step(machine.Elapsed{}).then(goes...)
		s.reminder(0)
		s.deleted("a1").nothing()
		s.idle(true)
	})
	t.Run("when anyone queues", func(t *testing.T) {
		beginLingering(t).woken("queue").then("unwatch a1", "delete a1")
	})
	t.Run("when a local request cannot share it", func(t *testing.T) {
		s := beginLingering(t)
		s.acquire(2, try, shared).then(append(goes, "create a2 shared")...)
		s.created("a2", "@2 a1 a2").then("grant 2 token 2.0 on a2", "watch own a2")
	})
	t.Run("with a request that does not linger", func(t *testing.T) {
		s := beginLingering(t)
		s.acquire(2).then("grant 2 token 1.1 on a1", "unwatch queue")
		s.release(2).then("unwatch a1", "delete a1")
	})
	t.Run("in an outage", func(t *testing.T) {
		beginLingering(t).interrupted().then(goes...)
	})
	t.Run("on a mark", func(t *testing.T) {
		beginLingering(t).marked("a1").then("delete a1", "unwatch queue")
	})
	t.Run("when told to, and no other lingers", func(t *testing.T) {
		s := beginLingering(t)
		s.step(machine.StopLingering{}).then(goes...)
		s.acquire(2, linger).then("create a2")
		s.created("a2", "@3 a2").then("grant 2 token 3.0 on a2", "watch own a2")
		s.release(2).then("unwatch a2", "delete a2")
	})
	t.Run("with its session, or deleted from outside", func(t *testing.T) {
		s := beginLingering(t)
		s.sessionEnds().then("unwatch a1", "unwatch queue")
		s.idle(true)
		s = beginLingering(t)
		s.woken("a1").then("unwatch queue")
		s.idle(true)
	})
}

func TestATicketDoesNotLinger(t *testing.T) {
	t.Run("if it is sealed", func(t *testing.T) {
		beginKeeping(t).releaseSealed(1).then("unwatch a1", "delete a1", "unwatch queue")
	})
	t.Run("if somebody waits already", func(t *testing.T) {
		s := begin(t)
		s.acquire(1, linger).then("create a1")
		s.created("a1", "@2 a1 x unverified").then("grant 1 token 2.0 on a1", "watch own a1")
		s.release(1).then("unwatch a1", "delete a1")
	})
	t.Run("if it is a permit", func(t *testing.T) {
		beginHolding(t, permits(2), linger).release(1).then("unwatch a1", "delete a1")
	})
}

func TestAReaderLingersAmongOtherReaders(t *testing.T) {
	s := beginLingering(t, shared)
	s.woken("queue").then("list")
	s.listed("@2 a1 r:x").then("watch queue @2")
	s.woken("queue").then("list")
	s.listed("@3 a1 r:x y unverified").then("unwatch a1", "delete a1")
}

func TestLocalRequestsDoNotStarveAnotherProcess(t *testing.T) {
	s := beginKeeping(t)
	s.acquire(2, linger).then("watch a1 now")
	s.woken("queue").nothing()
	s.acquire(3, linger).then("create a2")
	s.created("a2", "@3 a1 x a2").then("watch x")
	s.release(1).then("finish 1", "grant 2 token 1.1 on a1")
	s.release(2).then("unwatch a1", "delete a1")
}

func TestALingeringTicketIsAlwaysWatched(t *testing.T) {
	beginLingering(t).fails("watch a1", backend.ErrUnavailable).then("watch own a1", "watch a1 now")
}

func TestALingeringTicketGrantsNothingAfterTheDeadline(t *testing.T) {
	s := beginLingering(t)
	s.clock.Deadline = s.clock.Now
	s.acquire(2, linger).then("end session deadline")
	s.sessionEnds().then("unwatch a1", "unwatch queue", "create a2")
}
