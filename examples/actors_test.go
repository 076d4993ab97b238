package examples

import (
	"slices"
	"testing"

	"github.com/actorlock/actorlock/internal/rig/testprogram"
)

func TestJobs(t *testing.T) {
	t.Parallel()
	rising(t, tells(t, start(t, "jobs").Exits(0),
		"keeps invoice", "keeps label", "releases", "prints invoice", `prints label with token (\d+)`,
		"expires", "keeps receipt", "heals", `prints receipt with token (\d+)`, "freed the lock")...)
}

func TestSingleton(t *testing.T) {
	t.Parallel()
	url, _ := testprogram.NewStore(t, "zk").URL(sessionTimeout)
	const runs = `runs in (\w+) with token (\d+)`
	got := tells(t, start(t, "singleton", "-url", url).Exits(0), runs+", and 3 of 3", "killing", runs+", and 2 of 2", "killing", runs, "saves its state")
	rising(t, got[1], got[3], got[5])
	if names := slices.Sorted(slices.Values([]string{got[0], got[2], got[4]})); !slices.Equal(names, []string{"blue", "green", "red"}) {
		t.Errorf("the scheduler ran in %v, want each process once", names)
	}
}

func TestSingletonStopsSafely(t *testing.T) {
	t.Parallel()
	url, _ := testprogram.NewStore(t, "etcd").URL(sessionTimeout)
	p := start(t, "singleton", "-url", url)
	p.Await("killing")
	terminate(t, p)
}

func TestShards(t *testing.T) {
	t.Parallel()
	got := tells(t, start(t, "shards").Exits(0),
		`red joins\s+0 saved, 64 started: map\[red:64\]`,
		`green joins\s+(\d+) saved, (\d+) started: map\[green:(\d\d) red:\d\d\]`,
		`blue joins\s+(\d+) saved, (\d+) started: map\[blue:(\d\d) green:\d\d red:(\d\d)\]`,
		`red leaves\s+(\d+) saved, (\d+) started: map\[blue:\d\d green:\d\d\]`,
		`green crashes\s+0 saved, \d\d started: map\[blue:64\]`, "drained")
	for share := range slices.Chunk(got, 3) {
		if len(slices.Compact(slices.Clone(share))) != 1 {
			t.Errorf("the shards saved, those started and the worker's share differ: %v", share)
		}
	}
}

func TestShardsStopSafely(t *testing.T) {
	t.Parallel()
	p := start(t, "shards")
	p.Await("green joins")
	tells(t, terminate(t, p), "drained")
}

func TestBank(t *testing.T) {
	t.Parallel()
	url, _ := testprogram.NewStore(t, "etcd").URL(sessionTimeout)
	tells(t, start(t, "bank", "-url", url).Exits(0), "3 processes reach all 12", "killing", "2 processes reach all 12", `has all \d{3,} confirmed`)
}

func TestBankStopsSafely(t *testing.T) {
	t.Parallel()
	url, _ := testprogram.NewStore(t, "zk").URL(sessionTimeout)
	p := start(t, "bank", "-url", url)
	p.Await("killing")
	tells(t, terminate(t, p), `has all \d{3,} confirmed`)
}
