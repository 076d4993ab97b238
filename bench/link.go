package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/rig/faultproxy"
)

const (
	loopback  = "loopback"
	delayed   = "2ms"
	roundTrip = 2 * time.Millisecond

	// proxyVariable makes this program the delaying proxy for the address in it. In the benchmark's own
	// process the proxy would share a scheduler and a heap with the Go contenders, and not with Curator.
	proxyVariable = "ACTORLOCK_BENCH_PROXY"
)

// A link is a way to reach a server.
type link struct {
	name, addr string
	read       time.Duration // the median time of the cheapest request
	close      func()
}

func openLink(name string, s server) (l link, err error) {
	l = link{name: name, addr: s.addr(), close: func() {}}
	if name == delayed {
		self, err := os.Executable()
		if err != nil {
			return l, errors.WithStack(err)
		}
		cmd := exec.Command(self)
		cmd.Env = append(os.Environ(), proxyVariable+"="+s.addr())
		proxy, err := startChild(cmd)
		if err != nil {
			return l, err
		}
		l.close = proxy.Kill
		if l.addr, err = proxy.ask("address\n"); err != nil {
			return l, err
		}
	}
	l.read, err = timeRead(s, l.addr)
	return l, err
}

func timeRead(s server, addr string) (time.Duration, error) {
	read, hangUp, err := s.reader(addr)
	if err != nil {
		return 0, err
	}
	defer hangUp()
	return medianTime(101, read)
}

// serveAsProxy does not return if this process was started to be the proxy.
func serveAsProxy() {
	target := os.Getenv(proxyVariable)
	if target == "" {
		return
	}
	proxy, err := faultproxy.Start(target)
	if err != nil {
		exit(err)
	}
	proxy.Delay(roundTrip)
	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		fmt.Println(proxy.Addr())
	}
	os.Exit(0)
}
