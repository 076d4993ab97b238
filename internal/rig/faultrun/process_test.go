//go:build linux

package faultrun

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/testserver"
)

// clientVariable holds a clientSpec, and turns the test binary into that client.
const clientVariable = "ACTORLOCK_FAULTRUN_CLIENT"

type clientSpec struct {
	Role    string
	Service string
	Servers []string
	// Recorder and ID are for workers.
	Recorder string
	ID       int
}

func runClient(encoded string) error {
	var spec clientSpec
	if err := json.Unmarshal([]byte(encoded), &spec); err != nil {
		return errors.Wrap(err, clientVariable)
	}
	return map[string]func(clientSpec) error{"worker": runWorker, "sleeper": runSleeper}[spec.Role](spec)
}

// awaitCue blocks a client until the test calls cue.
func awaitCue() { _, _ = os.Stdin.Read(make([]byte, 1)) }

// say sends a value from a client to the test's hear.
func say[T any](value T) error { return errors.WithStack(json.NewEncoder(os.Stdout).Encode(value)) }

// A process is the test's handle on a client.
type process struct {
	*testserver.Child
	cmd     *exec.Cmd
	stdin   io.Writer
	stdout  *os.File
	decoder *json.Decoder
}

func startProcess(t *testing.T, spec clientSpec) *process {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	encoded, err := json.Marshal(spec)
	must(t, err)
	stdout, childsEnd, err := os.Pipe()
	must(t, err)
	defer childsEnd.Close()

	p := &process{cmd: exec.Command(self), stdout: stdout, decoder: json.NewDecoder(stdout)}
	p.cmd.Env = append(os.Environ(), clientVariable+"="+string(encoded), "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	p.cmd.Stdout, p.cmd.Stderr = childsEnd, t.Output()
	p.stdin, err = p.cmd.StdinPipe()
	must(t, err)
	p.Child, err = testserver.StartChild(p.cmd)
	must(t, err)
	t.Cleanup(func() {
		p.Kill()
		_ = stdout.Close()
	})
	return p
}

func (p *process) signal(t *testing.T, signal syscall.Signal) {
	t.Helper()
	must(t, p.cmd.Process.Signal(signal))
}

func (p *process) cue(t *testing.T) {
	t.Helper()
	_, err := p.stdin.Write([]byte{'\n'})
	must(t, err)
}

func hear[T any](t *testing.T, p *process) (value T) {
	t.Helper()
	must(t, p.stdout.SetReadDeadline(time.Now().Add(testenv.Patience)))
	must(t, errors.Wrap(p.decoder.Decode(&value), "hear from a client"))
	return value
}

func (p *process) hasExited() bool {
	select {
	case <-p.Exited():
		return true
	default:
		return false
	}
}

// finish gives the client its last cue, and expects it to close its manager and end well.
func (p *process) finish(t *testing.T) {
	t.Helper()
	p.cue(t)
	p.awaitSuccess(t)
}

func (p *process) awaitSuccess(t *testing.T) {
	t.Helper()
	await(t, "a client to exit", p.hasExited)
	if !p.cmd.ProcessState.Success() {
		t.Fatalf("a client ended with %s", p.cmd.ProcessState)
	}
}
