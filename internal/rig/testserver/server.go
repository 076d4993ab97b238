// Package testserver is what zktest, etcdtest and pgtest share: a server's process, directory, ports and certificates.
package testserver

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/pkg/errors"
)

// startTimeout is generous because a JVM starts slowly on a saturated machine.
const startTimeout = 90 * time.Second

// A Server is a program that can be killed and started again on the same ports and files.
type Server struct {
	// Dir is a temporary directory, which Close removes.
	Dir string
	// Addrs are the loopback addresses reserved for the server.
	Addrs []string
	// Command is the program and its arguments. It must be set before Restart, as must Ready.
	Command []string
	// Ready returns nil once the server serves clients.
	Ready func() error
	// Prepare, if it is set, adjusts the command before each start.
	Prepare func(*exec.Cmd)

	name  string
	ports []Port

	mu    sync.Mutex
	child *Child
}

// New makes a server's directory and reserves its ports. It starts nothing.
func New(name string, ports int) (*Server, error) {
	dir, err := os.MkdirTemp("", name+"-")
	if err != nil {
		return nil, errors.Wrapf(err, "make a directory for %s", name)
	}
	s := &Server{Dir: dir, name: name}
	for range ports {
		port, err := ReservePort()
		if err != nil {
			s.Close()
			return nil, err
		}
		s.ports = append(s.ports, port)
		s.Addrs = append(s.Addrs, port.Addr())
	}
	return s, nil
}

// Restart kills the server if it runs, starts it, and waits until it is ready.
func (s *Server) Restart() error {
	child, err := s.launch()
	if err != nil {
		return err
	}
	timeout := time.After(startTimeout)
	for {
		if err = s.Ready(); err == nil {
			return nil
		}
		select {
		case <-child.Exited():
			return errors.Errorf("%s ended while starting (%s); its log ends:\n%s", s.name, child.cmd.ProcessState, s.logTail())
		case <-timeout:
			child.Kill()
			return errors.Wrapf(err, "%s is not ready after %s; its log ends:\n%s\nlast probe", s.name, startTimeout, s.logTail())
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (s *Server) launch() (*Child, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.child != nil {
		s.child.Kill()
	}
	log, err := os.OpenFile(s.logPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, errors.Wrapf(err, "open the log of %s", s.name)
	}
	defer log.Close()
	cmd := exec.Command(s.Command[0], s.Command[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	if s.Prepare != nil {
		s.Prepare(cmd)
	}
	s.child, err = StartChild(cmd)
	return s.child, err
}

// Kill ends the server without warning, and waits until it is gone.
func (s *Server) Kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.child != nil {
		s.child.Kill()
	}
}

// Stop sends the server a signal that ends it, and waits until it is gone.
func (s *Server) Stop(signal os.Signal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.child != nil && s.child.cmd.Process.Signal(signal) == nil {
		<-s.child.Exited()
	}
}

// PID returns the id of the server's latest process, or 0 if it has had none.
func (s *Server) PID() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.child == nil {
		return 0
	}
	return s.child.cmd.Process.Pid
}

// Wipe kills the server and removes a directory of its data.
func (s *Server) Wipe(dir string) error {
	s.Kill()
	return errors.Wrapf(os.RemoveAll(dir), "wipe %s", s.name)
}

// Close kills the server, and gives up its directory and ports. It may be called again.
func (s *Server) Close() {
	_ = s.Wipe(s.Dir)
	for _, port := range s.ports {
		port.Release()
	}
}

// Log returns all that the server has printed.
func (s *Server) Log() string {
	log, err := os.ReadFile(s.logPath())
	if err != nil {
		return err.Error()
	}
	return string(log)
}

func (s *Server) logPath() string { return filepath.Join(s.Dir, "server.log") }

func (s *Server) logTail() string {
	log := s.Log()
	return log[max(0, len(log)-4000):]
}
