package serial

import (
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
)

func TestABusyQueueDoesNotKeepItsFirstCaller(t *testing.T) {
	var q Queue[int]
	stop, done := make(chan struct{}), make(chan struct{})
	q.Push(0)
	q.Run(func(int) { // never returns, unless a goroutine takes over
		select {
		case <-stop:
			close(done)
		default:
			q.Push(0)
		}
	})
	close(stop)
	<-done
}

func TestOrderSurvivesAHandlerThatEndsItsGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q Queue[int]
		var want, got []int
		for i := range 3 * budget {
			if q.Push(i) != (i == 0) {
				t.Errorf("push %d was wrong about who runs the queue", i)
			}
			want = append(want, i)
		}
		go q.Run(func(i int) {
			if got = append(got, i); i == 5 {
				runtime.Goexit()
			}
		})
		synctest.Wait()
		if !slices.Equal(got, want) || !q.Push(0) {
			t.Errorf("handled %v, or the queue still counts as running", got)
		}
	})
}
