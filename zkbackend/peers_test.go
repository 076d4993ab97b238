package zkbackend

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/actorlock/actorlock/internal/rig/testserver"
)

// A peer is another library's client. It obeys "acquire", "try" or "release" on a "mutex", "read" or "write"
// lock at a path, and answers "done" or "busy". A child process has all that as lines of text.
type peer func(verb, kind, path string) string

func startPeer(t *testing.T, command ...string) peer {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	child, err := testserver.StartChild(cmd)
	must(t, err)
	t.Cleanup(child.Kill)
	answers := bufio.NewScanner(out)
	return func(verb, kind, path string) string {
		_, _ = fmt.Fprintln(in, verb, kind, path) // a dead peer shows as an empty answer
		answers.Scan()
		return answers.Text()
	}
}

func goPeer(client *zk.Conn) peer {
	held := map[string]*zk.Lock{}
	return func(verb, _, path string) string {
		act := held[path].Unlock
		if verb != "release" {
			held[path] = zk.NewLock(client, path, openACL)
			act = held[path].Lock
		}
		return answerTo(act())
	}
}

// textbookPeer follows the recipe in ZooKeeper's manual, and orders all children by their suffixes.
func textbookPeer(client *zk.Conn) peer {
	held := map[string]string{}
	acquire := func(dir string) (err error) {
		for err = zk.ErrNoNode; errors.Is(err, zk.ErrNoNode); {
			root, _ := splitPath(dir)
			for _, path := range []string{root, dir} {
				_, _ = client.Create(path, nil, 0, openACL) // it may exist
			}
			held[dir], err = client.Create(dir+"/lockid", nil, zk.FlagEphemeralSequential, openACL)
		}
		for err == nil {
			var names []string
			if names, _, err = client.Children(dir); err != nil {
				break
			}
			slices.SortFunc(names, func(a, b string) int { return strings.Compare(a[len(a)-suffixDigits:], b[len(b)-suffixDigits:]) })
			place := slices.Index(names, strings.TrimPrefix(held[dir], dir+"/"))
			if place == 0 {
				break
			}
			var there bool
			var changed <-chan zk.Event
			if there, _, changed, err = client.ExistsW(dir + "/" + names[place-1]); there && err == nil {
				<-changed
			}
		}
		return err
	}
	return func(verb, _, path string) string {
		if verb == "release" {
			return answerTo(client.Delete(held[path], -1))
		}
		return answerTo(acquire(path))
	}
}

func answerTo(err error) string {
	if err != nil {
		return err.Error()
	}
	return "done"
}
