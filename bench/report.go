package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
)

// A table writes Markdown as its rows come.
type table struct{ out io.Writer }

func newTable(out io.Writer, headings ...string) table {
	t := table{out}
	fmt.Fprintln(out)
	t.row(headings...)
	fmt.Fprintln(out, "|"+strings.Repeat("---|", len(headings)))
	return t
}

func (t table) row(cells ...string) { fmt.Fprintln(t.out, "|", strings.Join(cells, " | "), "|") }

func (p panel) title() string {
	if p.link.name == delayed {
		return p.service.title + ", 2 ms round trip"
	}
	return p.service.title + ", loopback"
}

func (p panel) write(out io.Writer) {
	fmt.Fprintf(out, "\n## %s\n\n%s %s with fsync on. The cheapest read takes %s ms on this link.\n",
		p.title(), p.service.title, p.version, number(milliseconds(p.link.read)))
	t := newTable(out, "Workload", "Contender", "Cycles/s", "Multiple of the faster peer", "p50 wait, ms", "p99 wait, ms",
		"Least share", "Requests a cycle", "Nodes left a cycle")
	for _, r := range p.rows {
		name := "**" + r.workload.name + "**: " + r.workload.about
		for _, c := range r.cells {
			if c.err != nil {
				t.row(name, c.label, "**failed**: "+strings.Join(strings.Fields(c.err.Error()), " "))
			} else {
				t.row(append([]string{name, c.label}, r.figures(c)...)...)
			}
			name = ""
		}
	}
}

func (c cell) rate() spread { return spreadOf(c.results, func(r result) float64 { return r.rate }) }

func (c cell) p99() spread { return spreadOf(c.results, func(r result) float64 { return r.p99 }) }

// overPeer is a cell's rate as a multiple of the faster peer's, if both have results.
func (r row) overPeer(c cell) (spread, bool) {
	peers := slices.DeleteFunc(slices.Clone(r.cells), func(other cell) bool { return !other.peer || other.results == nil })
	if len(peers) == 0 || c.results == nil {
		return spread{}, false
	}
	faster := slices.MaxFunc(peers, func(a, b cell) int { return cmp.Compare(a.rate().median, b.rate().median) })
	return c.rate().over(faster.rate()), true
}

func (r row) figures(c cell) []string {
	median := func(figure func(result) float64) float64 { return spreadOf(c.results, figure).median }
	ratio := ""
	if over, ok := r.overPeer(c); ok {
		ratio = times(over.median)
	}
	return []string{
		c.rate().String(), ratio,
		number(median(func(r result) float64 { return r.p50 })), c.p99().String(),
		percent(median(func(r result) float64 { return r.share })),
		number(median(func(r result) float64 { return r.requests })),
		fmt.Sprintf("%.2f", max(0, median(func(r result) float64 { return r.left }))),
	}
}

func times(ratio float64) string { return number(ratio) + "x" }

func percent(ratio float64) string { return fmt.Sprintf("%.0f%%", 100*ratio) }
