package main

import (
	"strconv"
	"strings"
	"time"

	"github.com/pkg/errors"
)

// A service is a kind of server.
type service struct {
	scheme, title string
	start         func() (server, error)
	jit           bool // the server needs warming up
	// sweepInterval is how often our backend deletes the directories that have been idle for as long, if it has any.
	sweepInterval time.Duration
	// mostSessions is how many managers the server can take at once, if that is under a thousand.
	mostSessions int
}

var services = []service{
	{scheme: "zk", title: "ZooKeeper", start: startZooKeeper, jit: true, sweepInterval: 500 * time.Millisecond},
	{scheme: "etcd", title: "etcd", start: startEtcd},
	{scheme: "postgres", title: "PostgreSQL", start: startPostgres, mostSessions: 100},
}

// A server is a running service with fsync on.
type server interface {
	addr() string
	version() (string, error)
	// peers returns the other clients of this service, and the bare floor.
	peers() []contender
	// reader returns a function that makes the cheapest request there is, through addr.
	reader(addr string) (read func() error, hangUp func(), err error)
	// prepare makes a turn's root, and these directories in it.
	prepare(root string, dirs []string) error
	// sweep removes all that a turn left, so that the next does not pay for it.
	sweep(root string) error
	counters() (counters, error)
	close()
}

type counters struct {
	requests float64 // a transaction is one
	nodes    float64 // in ZooKeeper's tree, or etcd's index
}

// readCounters sums the statistics with these names, over all their labels.
func readCounters(stats map[string]string, requests, nodes string) (counters, error) {
	sums := map[string]float64{}
	for key, text := range stats {
		name, _, _ := strings.Cut(key, "{")
		if value, err := strconv.ParseFloat(text, 64); err == nil {
			sums[name] += value
		}
	}
	for _, name := range []string{requests, nodes} {
		if _, ok := sums[name]; !ok {
			return counters{}, errors.Errorf("the server does not report %s", name)
		}
	}
	return counters{requests: sums[requests], nodes: sums[nodes]}, nil
}
