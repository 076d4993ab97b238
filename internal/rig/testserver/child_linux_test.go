package testserver

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/rig/testenv"
)

func TestChildDiesWithAKilledParent(t *testing.T) {
	const role = "TESTSERVER_PARENT"
	if os.Getenv(role) != "" {
		sleep := exec.Command("sleep", "120")
		sleep.Stdout = os.Stdout
		if child, err := StartChild(sleep); err == nil {
			fmt.Println("started")
			<-child.Exited()
		}
		return
	}

	output, parentsEnd, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	cmd := exec.Command(os.Args[0], "-test.run="+t.Name())
	cmd.Env, cmd.Stdout = append(os.Environ(), role+"=1"), parentsEnd
	parent, err := StartChild(cmd)
	_ = parentsEnd.Close()
	if err != nil {
		t.Fatal(err)
	}
	_ = output.SetReadDeadline(time.Now().Add(testenv.Patience))
	line, err := bufio.NewReader(output).ReadString('\n')
	parent.Kill()
	if line != "started\n" {
		t.Fatalf("the parent said %q, %v", line, err)
	}
	if _, err := io.ReadAll(output); err != nil {
		t.Fatalf("the child still has the pipe open: %v", err)
	}
}
