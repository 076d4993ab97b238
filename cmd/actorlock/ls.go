package main

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/pkg/errors"
	"golang.org/x/sync/errgroup"

	"github.com/actorlock/actorlock/lock"
)

// inspectionsAtOnce bounds memory only. The backend decides how many calls it sends together.
const inspectionsAtOnce = 4096

func list(line *commandLine) error {
	return withStore(line.url, func(s store) error {
		tickets, err := inspectAll(s, line.name, line.waitOr(answerTimeout))
		switch {
		case err != nil:
			return err
		case line.json:
			return printJSON(os.Stdout, tickets)
		case len(tickets) == 0 && line.name != "":
			say("no lock that starts with %q is in use at %v", line.name, s)
		case len(tickets) == 0:
			say("no lock is in use at %v", s)
		}
		return printTable(os.Stdout, tickets)
	})
}

func inspectAll(s store, prefix string, timeout time.Duration) ([]lock.Ticket, error) {
	names, err := within(context.Background(), timeout, s.Locks, prefix)
	if err != nil {
		return nil, err
	}
	// The calls queue behind each other, so the timeout runs from the latest answer to any of them.
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	silence := time.AfterFunc(timeout, func() { cancel(errors.WithMessagef(lock.ErrUnavailable, "no answer for %v", timeout)) })
	defer silence.Stop()

	var group errgroup.Group
	group.SetLimit(inspectionsAtOnce)
	queues := make([][]lock.Ticket, len(names))
	for i, name := range names {
		group.Go(func() (err error) {
			if queues[i], err = s.Inspect(ctx, name); err != nil {
				cancel(err)
				return context.Cause(ctx)
			}
			silence.Reset(timeout)
			return nil
		})
	}
	err = group.Wait()
	return slices.Concat(queues...), err
}
