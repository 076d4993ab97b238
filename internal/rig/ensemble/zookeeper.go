package ensemble

import (
	"encoding/binary"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/rig/testserver"
	"github.com/actorlock/actorlock/zkbackend/zktest"
)

// ZooKeeper starts an ensemble with a tick of 100 ms, whose servers give a silent peer up after 4 s.
// config is more lines for every zoo.cfg.
func ZooKeeper(t testing.TB, config ...string) *Ensemble {
	t.Helper()
	e := &Ensemble{role: zooKeeperRole}
	quorum, election := reserveAddrs(t), reserveAddrs(t)
	for from := range Size {
		lines := []string{"initLimit=50", "syncLimit=40", "fastleader.maxNotificationInterval=400"}
		// Each server has its own view of its peers' addresses, so each pair gets its own proxies.
		for to := range Size {
			quorumAddr, electionAddr := quorum[to], election[to]
			if from < to {
				electionAddr = knocker(t, from+1, electionAddr)
			}
			if from != to {
				// A new leader opens its quorum port at about the time that its followers call.
				quorumLink := e.link(t, from, to, quorumAddr)
				quorumLink.AwaitTarget(2 * time.Second)
				quorumAddr, electionAddr = quorumLink.Addr(), e.link(t, from, to, electionAddr).Addr()
			}
			_, electionPort, _ := net.SplitHostPort(electionAddr)
			lines = append(lines, fmt.Sprintf("server.%d=%s:%s", to+1, quorumAddr, electionPort))
		}
		e.Servers[from] = zktest.New(t, zktest.Options{ID: from + 1, Config: append(lines, config...), Stopped: true})
	}
	e.start(t)
	return e
}

// knocker stands before the election port of a server whose id is greater than the caller's. Such a
// server hangs up and calls back, at the address in the caller's greeting, which would pass our proxies
// by. The old form of the greeting is only an id, and makes it use the address in its configuration.
func knocker(t testing.TB, callerID int, target string) string {
	return testserver.Listen(t, func(caller *net.TCPConn) {
		defer caller.Close()
		if callee, err := net.Dial("tcp", target); err == nil {
			defer callee.Close()
			_ = binary.Write(callee, binary.BigEndian, int64(callerID))
		}
	})
}

func zooKeeperRole(stats map[string]string) role {
	return map[string]role{"leader": leader, "follower": follower}[stats["zk_server_state"]]
}
