package fleet

import (
	"context"
	"flag"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	_ "github.com/actorlock/actorlock/etcdbackend" // each backend registers its URLs
	"github.com/actorlock/actorlock/examples/internal/shutdown"
	"github.com/actorlock/actorlock/lock"
	_ "github.com/actorlock/actorlock/pgbackend"
	_ "github.com/actorlock/actorlock/zkbackend"
)

// Run is the main function of an example whose copies share the backend that the flag -url names. A copy runs member,
// and then drains its manager. The original runs conduct, once the backend answers. Their contexts end on SIGTERM.
func Run(member func(ctx context.Context, m *lock.Manager, role string) error, conduct func(context.Context) error) error {
	url := flag.String("url", "zk://127.0.0.1:2181/locks", "the backend")
	flag.Parse()
	ctx, stop := shutdown.Signalled()
	defer stop()
	b, err := backend.Open(*url)
	if err != nil {
		return err
	}
	m, err := lock.New(b)
	if err != nil {
		return err
	}

	if role := Role(); role != "" {
		err = member(ctx, m, role)
	} else if err = ready(ctx, m); err == nil {
		err = conduct(ctx)
	}
	if closing := shutdown.Gracefully(m, 20*time.Second); err == nil || errors.Is(err, context.Canceled) {
		return closing
	}
	return err
}

func ready(ctx context.Context, m *lock.Manager) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	return m.Ready(ctx)
}
