// Command bench measures actorlock beside other lock clients, on real servers that it starts itself.
// It prints Markdown tables, and its progress on standard error.
//
//	make bench                              beside the peers, and the cost of single calls
//	make bench ARGS='-chart chart.svg'      the same, with a chart
//	make bench ARGS='-contender all'        also actors, window 0, metrics and the bare floor
//	make bench ARGS=-scale                  many locks and waiters
//	make bench ARGS='-backend zk -part peers -link loopback -workload hot -contender blocking -jit 3s -cpuprofile cpu.out'
//
// It fails if a contender or a call does.
package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/pprof"
	"sync"

	"github.com/pkg/errors"
)

func main() {
	serveAsProxy()
	if err := run(os.Args[1:], os.Stdout, os.Stderr); err != nil {
		exit(err)
	}
}

func exit(err error) {
	fmt.Fprintln(os.Stderr, "bench:", err)
	os.Exit(1)
}

func run(args []string, out, log io.Writer) error {
	o, err := parseOptions(args, log)
	if err != nil {
		return err
	}
	if o.profile != "" {
		file, err := os.Create(o.profile)
		if err != nil {
			return errors.WithStack(err)
		}
		defer file.Close()
		defer pprof.StopCPUProfile()
		o.measuring = sync.OnceValue(func() error { return errors.WithStack(pprof.StartCPUProfile(file)) })
	}
	fmt.Fprintf(out, "%s on %s/%s with %d cores, which clients and servers share.\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	if o.scale {
		return runScale(out, o)
	}
	return runSideBySide(out, o)
}

func runSideBySide(out io.Writer, o options) error {
	fmt.Fprintf(out, "Each figure is the median of %d rounds of at least %v, with the lowest and highest in brackets.\n"+
		"Least share is the least-served goroutine's cycles over the mean. A transaction counts as one request.\n", o.rounds, o.window)
	var all []panel
	var failure error
	for _, svc := range services {
		if o.backends.has(svc.scheme) {
			panels, err := runService(out, svc, o)
			all, failure = append(all, panels...), cmp.Or(failure, err)
		}
	}
	if len(all) == 0 && !o.parts.has("calls") {
		return cmp.Or(failure, errors.New("none of these contenders runs these workloads on these backends"))
	}
	if o.chart != "" {
		failure = cmp.Or(failure, errors.WithStack(os.WriteFile(o.chart, []byte(chart(barsOf(all))), 0o644)))
	}
	return failure
}

// runService starts a server, and prints all that is measured on it.
func runService(out io.Writer, svc service, o options) (panels []panel, failure error) {
	s, err := svc.start()
	if err != nil {
		return nil, err
	}
	defer s.close()
	if o.parts.has("peers") {
		panels, failure = compare(svc, s, o)
	}
	for _, p := range panels {
		p.write(out)
		failure = cmp.Or(failure, p.failure())
	}
	if o.parts.has("calls") {
		o.progress("%s: single calls", svc.scheme)
		failure = cmp.Or(failure, o.measuring(), timeCalls(out, svc, s, o.size/100))
	}
	return panels, failure
}
