package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/cluster"
	"github.com/pkg/errors"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// An account is a grain. It reads its deposits once, and writes them all after each new one. The store checks no
// token, so a second activation would write over the first one's deposits.
type account struct {
	name     string
	deposits []string
}

func (a *account) Receive(c actor.Context) {
	switch message := c.Message().(type) {
	case *cluster.ClusterInit:
		a.name = message.Identity.Identity
		a.deposits = load(a.name)
	case *wrapperspb.StringValue:
		// A call that timed out is made again, so each deposit has an id.
		if !slices.Contains(a.deposits, message.Value) {
			a.deposits = append(a.deposits, message.Value)
			save(a.name, a.deposits)
		}
		c.Respond(&emptypb.Empty{})
	}
}

func load(account string) (deposits []string) {
	text, err := os.ReadFile(filepath.Join(*dir, account))
	if !errors.Is(err, os.ErrNotExist) {
		check(err)
	}
	return strings.Fields(string(text))
}

// save goes by way of another file, so that a process that is killed leaves no half of one.
func save(account string, deposits []string) {
	file := filepath.Join(*dir, account)
	check(os.WriteFile(file+".new", []byte(strings.Join(deposits, "\n")), 0o600))
	check(os.Rename(file+".new", file))
}
