package machine_test

import (
	"testing"

	"github.com/actorlock/actorlock/backend"
)

// beginCurious starts where request 1 holds on a1, and watches a queue in which it is alone.
func beginCurious(t *testing.T, options ...option) *story {
	s := beginHolding(t, options...)
	s.askWanted(1).then("list") // the reply to a create may leave out what is behind
	s.listed("@1 a1").then("watch queue @1")
	return s
}

func TestAHolderHearsOnceOfAWaiter(t *testing.T) {
	t.Run("in another process", func(t *testing.T) {
		s := beginCurious(t)
		s.woken("queue").then("list")
		s.listed("@2 a1 x").then("wanted 1")
		s.askWanted(1).nothing()
	})
	t.Run("on its ticket", func(t *testing.T) {
		s := beginCurious(t)
		s.acquire(2).then("watch a1 now", "wanted 1", "unwatch queue")
		s.acquire(3).nothing()
		s.release(1).then("finish 1", "grant 2 token 1.1 on a1")
		s.askWanted(2).then("wanted 2")
	})
	t.Run("whose ticket is yet to be made", func(t *testing.T) {
		beginCurious(t).acquire(2, shared).then("wanted 1", "unwatch queue", "create a2 shared")
	})
}

func TestATryWantsNothing(t *testing.T) {
	beginCurious(t).acquire(2, try).then("finish 2 busy")
}

func TestAReaderIsWantedOnlyByAWriter(t *testing.T) {
	s := beginCurious(t, shared)
	s.acquire(2, shared).then("watch a1 now", "grant 2 token 1.1 on a1")
	s.askWanted(2).nothing()
	s.woken("queue").then("list")
	s.listed("@2 a1 r:x").then("watch queue @2")
	s.woken("queue").then("list")
	s.listed("@3 a1 r:x y").then("wanted 1", "wanted 2")
}

func TestAPermitIsWantedOnlyWhenNoneIsFree(t *testing.T) {
	s := beginCurious(t, permits(2))
	s.woken("queue").then("list")
	s.listed("@2 a1 2:x").then("watch queue @2")
	s.woken("queue").then("list")
	s.listed("@3 a1 2:x 2:y unverified").then("verify y", "verify x")
	s.verified("y").nothing()
	s.verified("x").then("wanted 1")
}

func TestAStrayWantsNothing(t *testing.T) {
	s := beginHolding(t)
	s.askWanted(1).then("list")
	s.listed("@2 a1 stray unverified").then("verify stray")
	s.fails("verify stray", backend.ErrGone).then("list")
	s.listed("@2 a1 stray unverified").then("watch queue @2")
	s.woken("queue").then("list")
	s.listed("@3 a1 stray x unverified").then("verify x")
	s.verified("x").then("wanted 1")
}

func TestTheQueueIsWatchedOnlyWhileAHolderAsks(t *testing.T) {
	beginCurious(t).release(1).then("unwatch a1", "delete a1", "unwatch queue")
	beginWaiting(t).askWanted(1).nothing()
}

func TestAHolderThatCannotFindOutIsWanted(t *testing.T) {
	s := beginCurious(t)
	s.fails("watch queue", backend.ErrUnavailable).then("list")
	s.fails("list", errDenied).then("wanted 1")

	beginCurious(t).fails("watch queue", errDenied).then("wanted 1")
}
