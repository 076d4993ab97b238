package testserver

import (
	"os/exec"
	"runtime"

	"github.com/pkg/errors"
)

// A Child is a running command. On Linux it dies with this process, however that ends.
type Child struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// StartChild starts a command, and waits for it in the background.
func StartChild(cmd *exec.Cmd) (*Child, error) {
	dieWithParent(cmd)
	child := &Child{cmd: cmd, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux takes the thread that forked for the parent, so that thread must outlive the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(child.exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // The outcome is in cmd.ProcessState.
		}
	}()
	if err := <-started; err != nil {
		return nil, errors.Wrapf(err, "start %s", cmd.Path)
	}
	return child, nil
}

// Exited is closed once the command has ended and its ProcessState is set.
func (c *Child) Exited() <-chan struct{} { return c.exited }

// Kill ends the command without warning, and waits until it is gone.
func (c *Child) Kill() {
	_ = c.cmd.Process.Kill()
	<-c.exited
}
