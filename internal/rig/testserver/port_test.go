package testserver

import (
	"net"
	"testing"
)

func TestReservedPortIsFreeOnlyForItsServer(t *testing.T) {
	port, err := ReservePort()
	if err != nil {
		t.Fatal(err)
	}
	defer port.Release()
	if _, err := reserve(port.Addr()); err == nil {
		t.Fatal("reserved twice while its server was down")
	}

	server, err := net.Listen("tcp", port.Addr())
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	port.Release()
	if _, err := reserve(port.Addr()); err == nil {
		t.Fatal("reserved a port that is in use")
	}
}
