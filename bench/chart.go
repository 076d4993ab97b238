package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// The chart's measures, in pixels.
const (
	chartWidth, plotLeft, plotRight = 760, 110, 690
	rowPadding, barPitch            = 8, 15
)

var linkColors = map[string]string{loopback: "#2563a8", delayed: "#e08a1e"}

// A bar is our rate over the faster peer's, for one workload on one link.
type bar struct {
	service, workload, link string
	ratio                   spread
}

func barsOf(panels []panel) []bar {
	var bars []bar
	for _, svc := range services {
		for _, w := range workloads {
			bars = slices.Concat(bars, barsFor(panels, svc, w, blocking, w.name), barsFor(panels, svc, w, lingering, w.name+", Linger"))
		}
	}
	return bars
}

// barsFor returns one contender's bar for each link.
func barsFor(panels []panel, svc service, w workload, contender, label string) (bars []bar) {
	for _, p := range panels {
		for _, r := range p.rows {
			for _, c := range r.cells {
				if ratio, ok := r.overPeer(c); ok && p.service.scheme == svc.scheme && r.workload.name == w.name && c.name == contender {
					bars = append(bars, bar{svc.title, label, p.link.name, ratio})
				}
			}
		}
	}
	return bars
}

// chart draws bars from 1x on a log axis, so that half as fast is as long as twice as fast. Every bar
// has a dot and a label, so that a tie, which has no length, is as easy to see as a win.
func chart(bars []bar) string {
	low, high := 0.5, 2.0
	for _, b := range bars {
		low, high = min(low, b.ratio.low), max(high, b.ratio.high)
	}
	x := func(ratio float64) float64 {
		return plotLeft + (plotRight-plotLeft)*math.Log(ratio/low)/math.Log(high/low)
	}
	var body, grid drawing
	const top = 70.0
	y := top
	for i, b := range bars {
		newService := i == 0 || b.service != bars[i-1].service
		if newService {
			body.text(12, y+20, `font-weight="bold" font-size="14"`, b.service)
			y += 24
		}
		if newService || b.workload != bars[i-1].workload {
			y += rowPadding
			body.text(plotLeft-10, y+11, `text-anchor="end"`, b.workload)
		}
		middle, end := y+barPitch/2.0, x(b.ratio.median)
		body.line(x(1), middle, end, middle, linkColors[b.link], barPitch-4)
		body.line(x(b.ratio.low), middle, x(b.ratio.high), middle, "#222", 1)
		fmt.Fprintf(&body, `<circle cx="%.1f" cy="%.1f" r="4.5" fill="%s" stroke="#222"/>`+"\n", end, middle, linkColors[b.link])
		body.text(max(x(b.ratio.high), x(1))+9, middle+4, `font-size="11"`, b.label())
		y += barPitch
	}
	y += rowPadding
	for _, tick := range []float64{0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500} {
		if low <= tick && tick <= high {
			grid.line(x(tick), top, x(tick), y, "#ddd", 1)
			grid.text(x(tick), y+16, `text-anchor="middle"`, fmt.Sprint(tick, "x"))
		}
	}
	grid.line(x(1), top, x(1), y, "#222", 1)
	grid.text(x(1), top-4, `text-anchor="middle" font-size="11"`, "as fast as the peer")
	grid.text(12, 22, `font-weight="bold" font-size="15"`, "actorlock's throughput, as a multiple of the faster peer's (log scale)")
	for i, key := range []struct {
		color, label string
		width        float64
	}{{linkColors[loopback], "loopback", 11}, {linkColors[delayed], "2 ms round trip", 11}, {"#222", "range of the rounds; a tie if it spans 1x", 1}} {
		left := 12 + 135*float64(i)
		grid.line(left, 40, left+18, 40, key.color, key.width)
		grid.text(left+24, 44, "", key.label)
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%.0[2]f" viewBox="0 0 %[1]d %.0[2]f" font-family="sans-serif" font-size="12" fill="#222">
<rect width="%[1]d" height="%.0[2]f" fill="#fff"/>
%[3]s%[4]s</svg>
`, chartWidth, y+28, grid.String(), body.String())
}

func (b bar) label() string {
	switch {
	case b.ratio.high < 1:
		return times(b.ratio.median) + ", slower"
	case b.ratio.low <= 1:
		return times(b.ratio.median) + ", a tie"
	}
	return times(b.ratio.median)
}

type drawing struct{ strings.Builder }

func (d *drawing) line(x1, y1, x2, y2 float64, color string, width float64) {
	fmt.Fprintf(d, `<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f" stroke="%s" stroke-width="%g"/>`+"\n", x1, y1, x2, y2, color, width)
}

func (d *drawing) text(x, y float64, attributes, text string) {
	fmt.Fprintf(d, `<text x="%.1f" y="%.1f" %s>%s</text>`+"\n", x, y, attributes, text)
}
