package ensemble

import (
	"fmt"
	"net"
	"runtime"
	"strings"
	"testing"

	"github.com/actorlock/actorlock/etcdbackend/etcdtest"
	"github.com/actorlock/actorlock/internal/rig/testserver"
)

// Etcd starts a cluster with an election timeout of 500 ms. flags is more flags for every server.
// It skips the test on systems other than Linux.
func Etcd(t testing.TB, flags ...string) *Ensemble {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("needs Linux's /proc to tell which etcd server opened a connection")
	}
	e := &Ensemble{role: etcdRole}
	peerAddrs := reserveAddrs(t)
	var servers [Size]*etcdtest.Server
	// The doors open before the servers and links are all made, and no child process orders our memory.
	made := make(chan struct{})

	// A member has one address for all its peers, so a door in front of it sorts their connections.
	var doors, members [Size]string
	for to := range Size {
		for from := range Size {
			e.link(t, from, to, peerAddrs[to])
		}
		doors[to] = "http://" + testserver.Listen(t, func(conn *net.TCPConn) {
			select {
			case <-made:
			case <-t.Context().Done():
				_ = conn.Close()
				return
			}
			socket := farSocket(conn)
			for from, server := range servers {
				if hasOpen(server.PID(), socket) {
					e.links[from][to][0].Adopt(conn)
					return
				}
			}
			_ = conn.Close() // The caller has gone already.
		})
		members[to] = fmt.Sprintf("s%d=%s", to, doors[to])
	}
	for i := range Size {
		servers[i] = etcdtest.New(t, etcdtest.Options{Stopped: true, Flags: append([]string{
			fmt.Sprintf("--name=s%d", i),
			"--listen-peer-urls=http://" + peerAddrs[i],
			"--initial-advertise-peer-urls=" + doors[i],
			"--initial-cluster=" + strings.Join(members[:], ","),
			"--heartbeat-interval=50",
			"--election-timeout=500",
		}, flags...)})
		e.Servers[i] = servers[i]
	}
	close(made)
	e.start(t)
	return e
}

func etcdRole(stats map[string]string) role {
	switch {
	case stats["etcd_server_is_leader"] == "1":
		return leader
	case stats["etcd_server_has_leader"] == "1":
		return follower
	}
	return adrift
}
