package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/rig/testenv"
)

func TestMain(m *testing.M) {
	serveAsProxy()
	os.Exit(m.Run())
}

func TestSideBySide(t *testing.T) {
	testenv.Servers(t)
	t.Parallel()
	for _, svc := range services {
		t.Run(svc.scheme, func(t *testing.T) {
			t.Parallel()
			s, err := svc.start()
			if err != nil {
				t.Fatal(err)
			}
			defer s.close()
			l, err := openLink(delayed, s)
			defer l.close()
			if err != nil {
				t.Fatal(err)
			}
			o, _ := parseOptions(nil, io.Discard)
			contenders := slices.Concat(ours(svc.scheme), s.peers())
			p := panel{service: svc, link: l, rows: rowsFor(contenders, o)}
			if len(p.rows) != len(svc.targets) {
				t.Errorf("%d workloads for %d targets", len(p.rows), len(svc.targets))
			}
			for _, r := range p.rows {
				everyContenderRuns(t, s, l, r)
			}
			var report strings.Builder
			p.write(&report)
			if got := strings.Count(report.String(), "x, target "); got != len(p.rows) {
				t.Errorf("%d of %d workloads are judged:\n%s", got, len(p.rows), &report)
			}
			if got := strings.Count(chart(barsOf([]panel{p})), "<circle"); got != len(p.rows) {
				t.Errorf("%d of %d workloads are in the chart", got, len(p.rows))
			}
			for _, c := range contenders {
				if c.recipes && c.runs(overlapping) {
					overlapIsCaught(t, s, l, c)
				}
			}
		})
	}
}

func everyContenderRuns(t *testing.T, s server, l link, r row) {
	small := r.workload
	small.sessions, small.workers = min(small.sessions, 2), min(small.workers, 2)
	for i, c := range r.cells {
		turn := turn{contender: c.contender, workload: small, link: l, timing: timing{work: workUnderLock, window: 20 * time.Millisecond}}
		measured, err := turn.take(s)
		for errors.Is(err, errEmptyWindow) && turn.window < patience { // the machine is busy
			turn.window *= 4
			measured, err = turn.take(s)
		}
		if err != nil {
			t.Fatalf("%s on %s: %v", c.label, small.name, err)
		}
		if measured.requests <= 0 {
			t.Errorf("%s on %s: the server counted no request: %+v", c.label, small.name, measured)
		}
		r.cells[i].results = []result{measured}
	}
}

// overlapping takes read locks, and checks them as if they were exclusive.
var overlapping = workload{sessions: 2, workers: 1, locks: 1, readWrite: true, recipe: true,
	script: func(int, *rand.Rand) []step { return []step{{locks: []int{0}, shared: true, weight: capacity}} }}

func overlapIsCaught(t *testing.T, s server, l link, c contender) {
	root := "/overlap-" + c.name
	if err := s.prepare(root, nil); err != nil {
		t.Fatal(err)
	}
	workers, err := c.start(plan{workload: overlapping, scripts: overlapping.scripts(0), work: 50 * time.Millisecond, addr: l.addr, root: root})
	if err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(func() bool { return workers.lap() != nil })
	if _, err := workers.stop(); !errors.Is(err, errExclusion) {
		t.Errorf("%s with two holders: got %v, want %v", c.label, err, errExclusion)
	}
}

func TestScaleRuns(t *testing.T) {
	testenv.Servers(t) // for its time alone: it waits on the real clock
	t.Parallel()
	var parts sync.WaitGroup
	for _, part := range []string{"hold", "waiters", "loss", "inspect"} {
		parts.Go(func() {
			if err := run([]string{"-scale", "-backend", "mem", "-size", "100", "-part", part}, io.Discard, io.Discard); err != nil {
				t.Errorf("%s: %v", part, err)
			}
		})
	}
	parts.Wait()
}

func TestSummaryCountsOnlyTheWindowAndDropsNoWait(t *testing.T) {
	const s = time.Second
	workers := [][]cycle{
		{{0, 9 * s, 10 * s}, {10 * s, 11 * s, 15 * s}, {15 * s, 17 * s, 20 * s}, {20 * s, 90 * s, 91 * s}},
		{{0, s, 10 * s}, {10 * s, 49 * s, 50 * s}},
	}
	got, err := summarize(workers, reading{counters{100, 5}, 10 * s, 10 * s}, reading{counters{112, 8}, 20 * s, 20 * s})
	want := result{rate: 0.3, p50: 2000, p99: 38260, share: 0.25 / 1.125, requests: 4, left: 1}
	if err != nil || fmt.Sprintf("%.4f", got) != fmt.Sprintf("%.4f", want) {
		t.Errorf("got %+v, %v, want %+v", got, err, want)
	}
}
