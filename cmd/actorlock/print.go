package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/lock"
)

func printTable(out io.Writer, tickets []lock.Ticket) error {
	buffer := bufio.NewWriter(out)
	table := tabwriter.NewWriter(buffer, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "LOCK\tSTATE\tMODE\tHOST\tPID\tAGE\tDATA")
	for _, t := range tickets {
		pid := "-"
		if t.PID != 0 {
			pid = strconv.Itoa(t.PID)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", cell(t.Lock), state(t), t.Mode, shortCell(t.Host), pid, age(t), shortCell(string(t.Data)))
	}
	_ = table.Flush() // The buffer keeps the first error.
	return errors.Wrap(buffer.Flush(), "print")
}

func age(t lock.Ticket) string {
	if t.Since.IsZero() {
		return "-"
	}
	return max(0, time.Since(t.Since)).Round(time.Second).String()
}

func state(t lock.Ticket) string {
	if t.Holding {
		return "holding"
	}
	return "waiting"
}

// owner names the process behind a ticket.
func owner(t lock.Ticket) string {
	if t.PID == 0 {
		return "another library's ticket " + cell(t.Key)
	}
	return fmt.Sprintf("pid %d on %s", t.PID, shortCell(t.Host))
}

type jsonTicket struct {
	Lock   string    `json:"lock"`
	State  string    `json:"state"`
	Mode   string    `json:"mode"`
	Host   string    `json:"host,omitempty"`
	PID    int       `json:"pid,omitempty"`
	Since  time.Time `json:"since,omitzero"`
	Data   string    `json:"data,omitempty"`
	Ticket string    `json:"ticket"`
	// A JSON string cannot hold bytes that are not UTF-8.
	RawLock []byte `json:"lock_base64,omitempty"`
	RawData []byte `json:"data_base64,omitempty"`
}

// printJSON prints an array, with a line for each ticket.
func printJSON(out io.Writer, tickets []lock.Ticket) error {
	buffer := bufio.NewWriter(out)
	fmt.Fprint(buffer, "[")
	separator := "\n"
	for _, t := range tickets {
		row := jsonTicket{
			Lock: t.Lock, State: state(t), Mode: t.Mode.String(), Host: t.Host, PID: t.PID, Data: string(t.Data), Ticket: t.Key,
			RawLock: unlessText([]byte(t.Lock)), RawData: unlessText(t.Data),
		}
		// One ticket with an absurd date must not hide all the others.
		if _, err := t.Since.UTC().MarshalJSON(); err == nil {
			row.Since = t.Since.UTC()
		}
		encoded, err := json.Marshal(row)
		if err != nil {
			return errors.Wrap(err, "print")
		}
		fmt.Fprint(buffer, separator, escape(string(encoded)))
		separator = ",\n"
	}
	fmt.Fprint(buffer, "\n]\n")
	return errors.Wrap(buffer.Flush(), "print")
}

func unlessText(raw []byte) []byte {
	if utf8.Valid(raw) {
		return nil
	}
	return raw
}
