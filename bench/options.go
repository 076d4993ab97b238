package main

import (
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/pkg/errors"
)

type options struct {
	backends, links, workloads, contenders, parts choice

	timing
	rounds         int
	jit            time.Duration
	chart, profile string
	scale          bool
	size           int

	progress func(format string, args ...any)
	// measuring is called whenever a warm-up is over.
	measuring func() error
}

// parseOptions reads the command line. Its usage text and the run's progress go to log.
func parseOptions(args []string, log io.Writer) (options, error) {
	began := time.Now()
	o := options{
		measuring: func() error { return nil },
		progress: func(format string, args ...any) {
			fmt.Fprintf(log, "%4.0fs %s\n", time.Since(began).Seconds(), fmt.Sprintf(format, args...))
		},
	}
	var workloadNames []string
	for _, w := range workloads {
		workloadNames = append(workloadNames, w.name)
	}
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.SetOutput(log)
	o.backends.define(flags, "backend", "servers; mem is for -scale only", "mem", "zk", "etcd", "postgres")
	o.links.define(flags, "link", "links to the server", loopback, delayed)
	o.workloads.define(flags, "workload", "workloads", workloadNames...)
	usual := []string{blocking, lingering, "zk.Lock", "curator", "mutex", "advisory", "row"}
	o.contenders.define(flags, "contender", "contenders, or all", append(usual, variants...)...)
	o.contenders.chosen = usual
	flags.IntVar(&o.rounds, "rounds", 3, "turns for each contender")
	flags.DurationVar(&o.window, "duration", 500*time.Millisecond, "the measured window of a turn")
	flags.DurationVar(&o.warmUp, "warmup", 200*time.Millisecond, "the least that a turn runs before its window")
	flags.DurationVar(&o.work, "work", workUnderLock, "how long a cycle spins under its lock")
	flags.DurationVar(&o.jit, "jit", 12*time.Second, "how long each library warms up ZooKeeper's JVM, and Curator its own")
	flags.StringVar(&o.chart, "chart", "", "write an SVG chart to this `file`")
	flags.StringVar(&o.profile, "cpuprofile", "", "write this process's CPU profile, from the end of the warm-up, to this `file`")
	flags.BoolVar(&o.scale, "scale", false, "measure many locks and waiters, and not the peers")
	o.parts.define(flags, "part", "parts; the last three are those of -scale", "peers", "calls", "hold", "waiters", "loss")
	flags.IntVar(&o.size, "size", 100_000, "the most locks or waiters in -scale; single calls get queues of a hundredth")
	_ = flags.Parse(args) // It exits on an error.

	switch {
	case flags.NArg() > 0:
		return o, errors.Errorf("%q is not a flag: part a list with commas, and see -h", flags.Arg(0))
	case o.rounds < 1 || o.window <= 0:
		return o, errors.New("-rounds and -duration must be positive")
	case o.size < 1000:
		return o, errors.New("-size must be at least 1000")
	}
	return o, nil
}

// A choice is a flag that picks some of a list of names, and all of them by default.
type choice struct{ all, chosen []string }

func (c *choice) define(flags *flag.FlagSet, name, usage string, all ...string) {
	c.all, c.chosen = all, all
	flags.Var(c, name, "a `list` of "+usage)
}

func (c *choice) String() string { return strings.Join(c.chosen, ",") }

func (c *choice) Set(list string) error {
	if c.chosen = nil; list == "all" {
		list = strings.Join(c.all, ",")
	}
	for name := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(c.all, func(known string) bool { return strings.EqualFold(known, strings.TrimSpace(name)) })
		if i < 0 {
			return errors.Errorf("%q is not one of %s", name, strings.Join(c.all, ", "))
		}
		if !c.has(c.all[i]) {
			c.chosen = append(c.chosen, c.all[i])
		}
	}
	return nil
}

func (c *choice) has(name string) bool { return slices.Contains(c.chosen, name) }
