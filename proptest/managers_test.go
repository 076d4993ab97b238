package proptest

import (
	"context"
	"fmt"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

// newManagers returns n managers that each stand for a process. Their clients are named "0", "1" and so on.
func newManagers(t *rapid.T, fake *memfake.Fake, n int) (managers []*lock.Manager) {
	for i := range n {
		m, err := lock.New(fake.Client(fmt.Sprint(i)))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = m.Close(context.Background()) })
		managers = append(managers, m)
	}
	return managers
}

// settle lets every goroutine run until it is blocked, and moves on to a new instant.
func settle() {
	synctest.Sleep(time.Microsecond)
}
