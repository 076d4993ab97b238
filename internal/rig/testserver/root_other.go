//go:build !unix

package testserver

import "os/exec"

// ShedRoot sets a Prepare that does nothing, as there is no root here.
func (s *Server) ShedRoot() error {
	s.Prepare = func(*exec.Cmd) {}
	return nil
}
