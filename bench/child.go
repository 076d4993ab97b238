package main

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/rig/testserver"
)

// A child is a process that answers each command on its standard input with one line.
type child struct {
	*testserver.Child
	commands io.Writer
	answers  *bufio.Reader
}

func startChild(cmd *exec.Cmd) (*child, error) {
	cmd.Stderr = os.Stderr
	commands, err := cmd.StdinPipe()
	if err != nil {
		return nil, errors.WithStack(err)
	}
	answers, err := cmd.StdoutPipe()
	if err != nil {
		return nil, errors.WithStack(err)
	}
	process, err := testserver.StartChild(cmd)
	if err != nil {
		return nil, err
	}
	return &child{Child: process, commands: commands, answers: bufio.NewReader(answers)}, nil
}

func (c *child) ask(command string) (string, error) {
	if _, err := io.WriteString(c.commands, command); err != nil {
		return "", errors.Wrap(err, "write to a child process")
	}
	answer, err := c.answers.ReadString('\n')
	return strings.TrimSpace(answer), errors.Wrap(err, "read from a child process")
}
