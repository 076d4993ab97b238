package ensemble

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
)

// farSocket returns Linux's name for the other end of a loopback connection, or "" if that is closed.
func farSocket(conn net.Conn) string {
	const localField, remoteField, inodeField = 1, 2, 9
	near := fmt.Sprintf(":%04X", conn.LocalAddr().(*net.TCPAddr).Port)
	far := fmt.Sprintf(":%04X", conn.RemoteAddr().(*net.TCPAddr).Port)
	table, _ := os.ReadFile("/proc/net/tcp")
	for line := range strings.Lines(string(table)) {
		if !strings.Contains(line, far) {
			continue
		}
		fields := strings.Fields(line)
		if strings.HasSuffix(fields[localField], far) && strings.HasSuffix(fields[remoteField], near) {
			return "socket:[" + fields[inodeField] + "]"
		}
	}
	return ""
}

// hasOpen reports whether a process holds the socket that farSocket named.
func hasOpen(pid int, socket string) bool {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, descriptor := range descriptors {
		if name, err := os.Readlink(descriptor); err == nil && name == socket {
			return true
		}
	}
	return false
}
