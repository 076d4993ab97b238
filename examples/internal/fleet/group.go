package fleet

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/pkg/errors"
)

// A Group is several copies of this program, and the lines that they print.
type Group struct {
	members map[string]*exec.Cmd
	lines   chan []string
}

// StartGroup starts a copy for each role.
func StartGroup(roles ...string) (*Group, error) {
	said, says, err := os.Pipe()
	if err != nil {
		return nil, errors.WithStack(err)
	}
	defer says.Close()
	g := &Group{members: map[string]*exec.Cmd{}, lines: make(chan []string)}
	for _, role := range roles {
		if g.members[role], err = Start(role, says); err != nil {
			return nil, err
		}
	}
	go func() {
		defer close(g.lines)
		for lines := bufio.NewScanner(said); lines.Scan(); {
			g.lines <- strings.Fields(lines.Text())
		}
	}()
	return g, nil
}

// Next returns the words of the next line.
func (g *Group) Next(ctx context.Context) ([]string, error) {
	select {
	case words, open := <-g.lines:
		if !open {
			return nil, errors.New("every process has gone")
		}
		return words, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Size counts the copies that have not been killed.
func (g *Group) Size() int { return len(g.members) }

// Has reports whether a copy has not been killed.
func (g *Group) Has(role string) bool { return g.members[role] != nil }

// Kill ends a copy with no warning.
func (g *Group) Kill(role string) {
	_ = g.members[role].Process.Kill()
	_ = g.members[role].Wait()
	delete(g.members, role)
}

// Stop sends SIGTERM to every copy, waits for them, and returns the lines that had not been read.
func (g *Group) Stop() (unread [][]string) {
	for _, member := range g.members {
		defer member.Wait() //nolint:errcheck // one that fails says why itself
		if member.Process.Signal(syscall.SIGTERM) != nil {
			_ = member.Process.Kill() // Windows has no SIGTERM
		}
	}
	for words := range g.lines {
		unread = append(unread, words)
	}
	return unread
}
