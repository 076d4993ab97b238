package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/lock"
)

const (
	// exitNotEvicted says that break evicted nobody, or that a holder stays.
	exitNotEvicted = 1
	// evictionTimeout outlasts any usual session, since a holder that has crashed goes only with its session.
	evictionTimeout = time.Minute
)

func breakLock(line *commandLine) error {
	if !line.yes && (!isTerminal(os.Stdin) || !isTerminal(os.Stderr)) {
		return usageError("break asks before it evicts, and there is no terminal to ask on: give --yes")
	}
	return withStore(line.url, func(s store) error {
		holders, err := chosenHolders(s, line)
		if err != nil {
			return err
		}
		if err := printTable(os.Stderr, holders); err != nil {
			return err
		}
		question := "Evict? A holder has a second to stop its work, and then the lock passes on."
		if line.force {
			question = "Evict? The lock passes on at once, and a holder may work for another second."
		}
		if !line.yes && !confirm(question) {
			return exitError{exitNotEvicted, errors.New("nobody was evicted")}
		}
		return evict(s, holders, line)
	})
}

// chosenHolders fails if there are none.
func chosenHolders(s store, line *commandLine) ([]lock.Ticket, error) {
	tickets, err := within(context.Background(), line.waitOr(answerTimeout), s.Inspect, line.name)
	if err != nil {
		return nil, err
	}
	if len(tickets) == 0 {
		return nil, exitError{exitNotEvicted, errors.Errorf("nobody holds lock %q at %v", line.name, s)}
	}
	want := line.chosen
	tickets = slices.DeleteFunc(tickets, func(t lock.Ticket) bool {
		return !t.Holding || want.Host != "" && !strings.EqualFold(want.Host, t.Host) ||
			want.PID != 0 && want.PID != t.PID || want.Key != "" && want.Key != t.Key
	})
	if len(tickets) == 0 {
		return nil, exitError{exitNotEvicted, errors.Errorf("no holder of lock %q matches: actorlock ls shows them", line.name)}
	}
	return tickets, nil
}

// evict breaks the tickets that were shown, and so spares whoever has taken the lock since.
func evict(s store, holders []lock.Ticket, line *commandLine) error {
	var options []lock.BreakOption
	timeout := line.waitOr(evictionTimeout)
	if line.force {
		options, timeout = append(options, lock.Force()), line.waitOr(answerTimeout)
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	slow := time.AfterFunc(briefTimeout, func() { say("still waiting: a holder that has crashed goes when its session times out") })
	results := make([]error, len(holders))
	var breaking sync.WaitGroup
	for i, holder := range holders {
		breaking.Go(func() { results[i] = s.Break(ctx, holder, options...) })
	}
	breaking.Wait()
	slow.Stop()
	return reportEvictions(holders, results)
}

func reportEvictions(holders []lock.Ticket, results []error) error {
	const useForce = "--force deletes its ticket at once, while it may still be working"
	status, evicted := 0, false
	for i, err := range results {
		switch who := owner(holders[i]); {
		case err == nil:
			fmt.Println("evicted", who)
			evicted = true
		case errors.Is(err, lock.ErrGone):
			say("%s had already let go", who)
		case errors.Is(err, lock.ErrNeedsForce):
			say("%s cannot be asked to let go, as it is from an older version or another library; %s", who, useForce)
			status = max(status, exitNotEvicted)
		case errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, lock.ErrUnavailable):
			say("%s has been asked to let go, and has not yet; %s", who, useForce)
			status = max(status, exitNotEvicted)
		default:
			say("%s: %v", who, err)
			status = max(status, statusOf(err))
		}
	}
	if !evicted {
		status = max(status, exitNotEvicted)
	}
	return exitError{status: status}
}

func confirm(question string) bool {
	fmt.Fprint(os.Stderr, question, " [y/N] ")
	answer, err := bufio.NewReader(os.Stdin).ReadString('\n')
	answer = strings.ToLower(strings.TrimSpace(answer))
	return err == nil && (answer == "y" || answer == "yes")
}
