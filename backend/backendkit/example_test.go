package backendkit_test

import (
	"context"
	"fmt"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
)

// Calls wait while the session connects. Those that are still wanted then go together, most urgent first.
func Example() {
	life, sent := backendkit.NewLife(func() {}), make(chan struct{})
	calls := backendkit.NewScheduler(life, backendkit.Limits{BatchCalls: 64, Batches: 2}, backendkit.Sender[string]{
		Send: func(batch []string) {
			fmt.Printf("sent %q\n", batch)
			close(sent)
		},
		Fail: func(call string, err error) { fmt.Printf("%s: %v\n", call, err) },
	})

	calls.Add(backendkit.Creation, "create a")
	cancel := calls.Add(backendkit.Creation, "create b").Cancel
	calls.Add(backendkit.HandOff, "delete c")
	cancel()

	life.Update(func(status *backend.Status) { status.State = backend.Live })
	<-sent
	fmt.Println(life.Close(context.Background(), func(context.Context) error { return nil }))
	calls.Add(backendkit.Inspection, "read d")
	// Output:
	// create b: cancelled before it was sent: backend unavailable
	// sent ["delete c" "create a"]
	// <nil>
	// read d: closed: session ended
}
