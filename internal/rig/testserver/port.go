package testserver

import (
	"math/rand/v2"
	"net"
	"strconv"

	"github.com/pkg/errors"
)

// Systems pick the ports of outgoing connections from 32768 up, so none of them can take one of ours
// while its server is down.
const firstPort, portCount = 12000, 20000

// A Port is a loopback TCP port that no other user of this package, in any process, will be given.
// The claim is a UDP socket with the same number, so it outlasts a server's restart and dies with us.
type Port struct{ claim net.PacketConn }

// ReservePort finds a free port. The caller must release it.
func ReservePort() (Port, error) {
	var err error
	for range 200 {
		var port Port
		if port, err = reserve("127.0.0.1:" + strconv.Itoa(firstPort+rand.IntN(portCount))); err == nil {
			return port, nil
		}
	}
	return Port{}, errors.Wrap(err, "find a free loopback port")
}

func reserve(addr string) (Port, error) {
	claim, err := net.ListenPacket("udp", addr)
	if err != nil {
		return Port{}, err
	}
	probe, err := net.Listen("tcp", addr)
	if err != nil {
		_ = claim.Close()
		return Port{}, err
	}
	_ = probe.Close()
	return Port{claim}, nil
}

// Addr returns the port as host:port.
func (p Port) Addr() string { return p.claim.LocalAddr().String() }

// Release gives the port up.
func (p Port) Release() { _ = p.claim.Close() }
