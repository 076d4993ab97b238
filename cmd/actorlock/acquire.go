//go:build unix

package main

import (
	"context"
	"fmt"
	"math"
	"net/url"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/lock"
)

const (
	// quietWait is how long a wait goes unremarked.
	quietWait = 500 * time.Millisecond
	// ticketsVariable tells a command which locks it runs under: names and tickets, encoded as a URL's query.
	ticketsVariable = "ACTORLOCK_TICKETS"
)

// acquire takes the lock that run was asked for.
func acquire(ctx context.Context, s store, line *commandLine) (*lock.Lease, error) {
	m, began := s.Manager, time.Now()
	options := []lock.RequestOption{lock.WithData([]byte(line.data)), lock.Permits(line.permits)}
	if line.shared {
		options[1] = lock.Shared()
	}
	timeout := line.waitOr(math.MaxInt64)
	if timeout == 0 {
		if err := s.connect(ctx); err != nil {
			return nil, err
		}
		// A backend may need a whole session timeout to be sure that a holder is dead.
		options, timeout = append(options, lock.Wait(0)), answerTimeout+s.status().Timeout
	}
	waiting, cancel := context.WithTimeout(ctx, timeout)
	var explaining sync.WaitGroup
	if line.wait != 0 && !line.quiet {
		explaining.Go(func() { explainWait(waiting, m, line) })
	}

	var lease *lock.Lease
	err := refuseNesting(waiting, m, line.name)
	if err == nil {
		lease, err = m.Acquire(waiting, line.name, options...)
	}
	cancel()
	explaining.Wait()
	switch busy := errors.Is(err, lock.ErrBusy); {
	case busy && line.quiet:
		err = exitError{status: line.busyStatus}
	case busy:
		err = exitError{line.busyStatus, errors.Errorf("lock %q is busy%s", line.name, heldBy(ctx, m, line.name))}
	case err == nil && line.verbose:
		say("got lock %q in %v", line.name, time.Since(began).Round(time.Millisecond))
	}
	return lease, err
}

// refuseNesting fails if this process runs under the lock, and so would wait for itself. It goes by the ticket: two
// URLs may name one store, two stores may have one name, and a variable can outlive its lock, as at(1) keeps them.
func refuseNesting(ctx context.Context, m *lock.Manager, name string) error {
	enclosing := enclosingTickets()[name]
	if len(enclosing) == 0 {
		return nil
	}
	tickets, err := m.Inspect(ctx, name)
	if i := slices.IndexFunc(tickets, func(t lock.Ticket) bool { return slices.Contains(enclosing, t.Key) }); i >= 0 {
		return usageError("this command already runs under lock %q, held by %s, and would wait for itself", name, owner(tickets[i]))
	}
	return err
}

func enclosingTickets() url.Values {
	tickets, _ := url.ParseQuery(os.Getenv(ticketsVariable)) // It returns all that it can read.
	return tickets
}

// environment is what a command is told of its lease.
func environment(name string, lease *lock.Lease) []string {
	tickets := enclosingTickets()
	tickets.Add(name, lease.Ticket())
	return []string{fmt.Sprint("ACTORLOCK_TOKEN=", lease.Token()), ticketsVariable + "=" + tickets.Encode()}
}

// explainWait says whom a wait is for, on a terminal. A backend that does not answer is worth a line in a log too.
func explainWait(ctx context.Context, m *lock.Manager, line *commandLine) {
	select {
	case <-ctx.Done():
		return
	case <-time.After(quietWait):
	}
	soon, cancel := context.WithTimeout(ctx, briefTimeout)
	defer cancel()
	if err := m.Ready(soon); err != nil && ctx.Err() == nil {
		say("waiting for the backend: %v", err)
	}
	if !line.verbose && !isTerminal(os.Stderr) || m.Ready(ctx) != nil {
		return
	}
	if holder := heldBy(ctx, m, line.name); holder != "" && ctx.Err() == nil {
		say("waiting for lock %q%s", line.name, holder)
	}
}

// heldBy describes a lock's first holder as the end of a sentence, or is empty if that cannot be found out.
// It reads no other ticket, since a whole fleet may be asking at once.
func heldBy(ctx context.Context, m *lock.Manager, name string) string {
	holder, _ := within(ctx, briefTimeout, m.Leader, name)
	if holder == nil {
		return ""
	}
	text := fmt.Sprintf(", held by %s, %v, age %s", owner(*holder), holder.Mode, age(*holder))
	if len(holder.Data) > 0 {
		text += ": " + shortCell(string(holder.Data))
	}
	return text
}
