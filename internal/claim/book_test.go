package claim

import (
	"errors"
	"testing"

	engine "github.com/actorlock/actorlock/actor"
	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/session"
	"github.com/actorlock/actorlock/internal/telemetry"
	"github.com/actorlock/actorlock/memfake"
)

// outcome receives nil for a grant, or the error.
type outcome chan error

func (o outcome) Granted(*Claim)   { o <- nil }
func (o outcome) Failed(err error) { o <- err }
func (outcome) Wanted()            {}
func (outcome) Ended(error)        {}

func TestRequestsPastTheLimitAreRefused(t *testing.T) {
	recorder := telemetry.New(nil, nil)
	sessions := session.NewPool(memfake.New(), recorder.SessionChanged)
	b := NewBook(engine.New(engine.Config{Sessions: sessions, Log: recorder.Log}), sessions, recorder)
	b.maxRequests = 1
	defer b.Close(t.Context())
	ask := func(name string) (*Claim, error) {
		heard := make(outcome, 1)
		c := b.New(t.Context(), Terms{Names: []string{name}}, heard)
		c.Start()
		return c, <-heard
	}
	first, err := ask("a")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := ask("b"); !errors.Is(err, backend.ErrLimit) {
		t.Fatalf("got %v, want ErrLimit", err)
	}
	first.Release()
	if _, err := ask("b"); err != nil {
		t.Fatal(err)
	}
}
