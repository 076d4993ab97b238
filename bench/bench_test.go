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
	"github.com/actorlock/actorlock/internal/rig/testprogram"
)

func TestMain(m *testing.M) {
	serveAsProxy()
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0")
	_ = os.Setenv("GOFLAGS", strings.TrimPrefix(testprogram.GoFlags(), "GOFLAGS=")) // for building the command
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
			o, _ := parseOptions([]string{"-contender", "all"}, io.Discard)
			contenders := slices.Concat(ours(svc.scheme), s.peers())
			p := panel{service: svc, link: l, rows: rowsFor(contenders, o)}
			for _, w := range workloads {
				ran := slices.ContainsFunc(p.rows, func(r row) bool { return r.workload.name == w.name })
				if !ran && (!w.recipe || svc.scheme == "zk") {
					t.Errorf("%s has no row", w.name)
				}
			}
			for _, r := range p.rows {
				everyContenderRuns(t, s, l, r)
			}
			const lingerRows = 2
			var report strings.Builder
			p.write(&report)
			if got := strings.Count(report.String(), "with Linger"); got != lingerRows {
				t.Errorf("%d of %d rows are marked:\n%s", got, lingerRows, &report)
			}
			if got := strings.Count(chart(barsOf([]panel{p})), "<circle"); got != len(p.rows)+lingerRows {
				t.Errorf("%d of %d rows are in the chart", got, len(p.rows)+lingerRows)
			}
			for _, c := range contenders {
				if c.recipes && c.runs(overlapping) {
					overlapIsCaught(t, s, l, c)
				}
			}
			if err := timeCalls(io.Discard, svc, s, 10); err != nil {
				t.Error(err)
			}
		})
	}
}

func everyContenderRuns(t *testing.T, s server, l link, r row) {
	small := r.workload
	small.sessions, small.workers = min(small.sessions, 2), min(small.workers, 2)
	for i, c := range r.cells {
		turn := turn{contender: c.contender, workload: small, link: l, work: workUnderLock, window: 20 * time.Millisecond}
		measured, err := turn.take(s)
		for errors.Is(err, errEmptyWindow) && turn.window < patience { // the machine is busy
			turn.window *= 4
			measured, err = turn.take(s)
		}
		if err != nil {
			t.Fatalf("%s on %s: %v", c.label, small.name, err)
		}
		if measured.requests <= 0 && c.name != lingering {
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
	for _, part := range []string{"hold", "waiters", "loss"} {
		parts.Go(func() {
			if err := run([]string{"-scale", "-backend", "mem", "-size", "1000", "-part", part}, io.Discard, io.Discard); err != nil {
				t.Errorf("%s: %v", part, err)
			}
		})
	}
	parts.Wait()
}

func TestAffineWorkload(t *testing.T) {
	w := workloads[slices.IndexFunc(workloads, func(w workload) bool { return w.name == "affine" })]
	requests := make([][4]int, w.locks)
	for worker, script := range w.scripts(0) {
		for _, s := range script {
			requests[s.locks[0]][worker/w.workers]++
		}
	}
	fromHome := 0
	for name, bySession := range requests {
		most := slices.Max(bySession[:])
		if fromHome += most; most == 0 {
			t.Fatalf("nobody asks for name %d", name)
		}
	}
	if got := percent(float64(fromHome) / float64(w.sessions*w.workers*scriptLength)); got != "95%" {
		t.Errorf("%s of requests come from their name's own session, want 95%%", got)
	}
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
