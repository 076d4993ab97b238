package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/pkg/errors"
)

// A panel is the figures for one server over one link.
type panel struct {
	service service
	version string
	link    link
	rows    []row
}

// A row is one workload's contenders.
type row struct {
	workload workload
	cells    []cell
}

// A cell is one contender's rounds. One that has an error has no results.
type cell struct {
	contender
	results []result
	err     error
}

// compare runs the chosen workloads side by side on a server.
func compare(svc service, s server, o options) ([]panel, error) {
	version, err := s.version()
	if err != nil {
		return nil, err
	}
	contenders := slices.Concat(ours(svc.scheme), s.peers())
	if len(rowsFor(contenders, o)) == 0 {
		return nil, nil
	}
	if svc.jit && o.jit > 0 {
		if err := warmUp(s, rowsFor(contenders, o), o); err != nil {
			return nil, err
		}
	}

	var panels []panel
	for _, name := range o.links.chosen {
		l, err := openLink(name, s)
		defer l.close()
		if err != nil {
			return nil, err
		}
		panels = append(panels, panel{service: svc, version: version, link: l, rows: rowsFor(contenders, o)})
	}
	if err := o.measuring(); err != nil {
		return nil, err
	}
	// A cell's rounds lie far apart, so that the spread shows any drift of the machine.
	for round := range o.rounds {
		for _, p := range panels {
			for _, r := range p.rows {
				for i := range r.cells {
					c := &r.cells[(i+round)%len(r.cells)]
					outcome := c.add(s, turn{c.contender, r.workload, p.link, round, o.suited(svc, r.workload, c.contender)})
					o.progress("%s %s round %d: %-10s %-8s %s", svc.scheme, p.link.name, round+1, r.workload.name, c.name, outcome)
				}
			}
		}
	}
	return panels, nil
}

// add takes a turn, and says how it went. A failure spoils only its own cell.
func (c *cell) add(s server, t turn) string {
	if c.err == nil {
		var r result
		if r, c.err = t.take(s); c.err == nil {
			c.results = append(c.results, r)
			return fmt.Sprintf("%7s/s, p99 %s ms, %s requests", number(r.rate), number(r.p99), number(r.requests))
		}
	}
	c.results = nil
	return "FAILED: " + c.err.Error()
}

// rowsFor returns the chosen workloads that have a peer on this server, each with its chosen contenders.
func rowsFor(contenders []contender, o options) []row {
	var rows []row
	for _, w := range workloads {
		r := row{workload: w}
		for _, c := range contenders {
			if c.runs(w) && o.contenders.has(c.name) {
				r.cells = append(r.cells, cell{contender: c})
			}
		}
		hasPeer := slices.ContainsFunc(contenders, func(c contender) bool { return c.peer && c.runs(w) })
		if hasPeer && len(r.cells) > 0 && o.workloads.has(w.name) {
			rows = append(rows, r)
		}
	}
	return rows
}

// warmUp has the JVMs of the server and of Curator compile what each library will make them run. A library
// spends half of its time on the workload that makes the most calls, and half on those to be measured.
func warmUp(s server, rows []row, o options) error {
	turns := map[string][]turn{}
	for _, r := range rows {
		for i, c := range r.cells {
			if c.peer || i == 0 { // our other contenders make the same calls as our first
				turns[c.name] = append(turns[c.name], turn{contender: c.contender, workload: r.workload})
			}
		}
	}
	for _, name := range o.contenders.chosen {
		own := turns[name]
		if len(own) == 0 {
			continue
		}
		o.progress("warming up with %s", name)
		for i := range own {
			own[i].window = o.jit / 2 / time.Duration(len(own))
		}
		for _, t := range slices.Insert(own, 0, turn{contender: own[0].contender, workload: wide, window: o.jit / 2}) {
			t.link, t.work = link{addr: s.addr()}, o.work
			if _, err := t.take(s); err != nil && !errors.Is(err, errEmptyWindow) {
				return errors.WithMessagef(err, "warm up with %s on %s", name, t.workload.name)
			}
		}
	}
	return nil
}

// failure returns the first error in the panel's cells.
func (p panel) failure() error {
	for _, r := range p.rows {
		for _, c := range r.cells {
			if c.err != nil {
				return errors.WithMessagef(c.err, "%s: %s on %s", p.title(), c.label, r.workload.name)
			}
		}
	}
	return nil
}
