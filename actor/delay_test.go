package actor

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestDelayLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		line, start := new(delayLine), time.Now()
		ran := make(chan string, 10)
		add := func(name string) func() {
			return line.add(time.Minute, func() { ran <- fmt.Sprint(name, " at ", time.Since(start)) })
		}
		cancel := add("cancelled")
		time.Sleep(time.Second)
		add("a")
		add("b")
		cancel()
		time.Sleep(time.Hour)
		add("c")
		time.Sleep(time.Hour)

		var got []string
		for len(ran) > 0 {
			got = append(got, <-ran)
		}
		if want := []string{"a at 1m1s", "b at 1m1s", "c at 1h1m1s"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
