// Bank runs a cluster of three processes whose accounts are grains, kills one of them, and then checks that the store
// has every deposit that was confirmed. It needs a server:
//
//	go run ./examples/bank -url 'zk://127.0.0.1:2181/locks?session_timeout=4s'
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/cluster"
	"github.com/asynkron/protoactor-go/cluster/identitylookup/disthash"
	"github.com/asynkron/protoactor-go/remote"
	"github.com/pkg/errors"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/actorlock/actorlock/examples/internal/fleet"
	"github.com/actorlock/actorlock/examples/internal/quiet"
	"github.com/actorlock/actorlock/grain"
	"github.com/actorlock/actorlock/lock"
)

var (
	dir      = flag.String("dir", "", "the directory for the accounts' files; by default a temporary one")
	accounts = []string{"ada", "bruno", "chen", "dana", "emil", "farah", "gus", "hana", "ivo", "june", "kofi", "lena"}
)

func main() { check(fleet.Run(member, conduct)) }

// member is what every process runs: it hosts accounts, and pays into all of them.
func member(ctx context.Context, m *lock.Manager, name string) error {
	provider, network := &members{ctx: ctx, locks: m}, remote.Configure("127.0.0.1", 0)
	newAccount := func() actor.Actor { return &account{} }

	kind := cluster.NewKind("account", actor.PropsFromProducer(newAccount, grain.Guard(m)))
	config := cluster.Configure("bank", provider, grain.Lookup(m, disthash.New()), network, cluster.WithKinds(kind))

	node := cluster.New(quiet.System(), config)
	node.StartMember()
	for _, account := range accounts {
		go pay(ctx, node, name, account)
	}
	<-ctx.Done()
	return provider.Shutdown(true)
}

func pay(ctx context.Context, node *cluster.Cluster, payer, account string) {
	for number := 0; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		id := fmt.Sprint(payer, "-", node.ActorSystem.ID, "-", number)
		if _, err := node.Request(account, "account", wrapperspb.String(id)); err == nil {
			fmt.Println(payer, account, id)
			number++
		}
	}
}

func conduct(ctx context.Context) (err error) {
	if *dir == "" {
		if *dir, err = os.MkdirTemp("", "bank"); err != nil {
			return errors.WithStack(err)
		}
		defer os.RemoveAll(*dir)
	}
	group, err := fleet.StartGroup("red", "green", "blue")
	if err != nil {
		return err
	}
	confirmed, err := watch(ctx, group)
	if err == nil {
		fmt.Println("killing green")
		group.Kill("green")
		var later [][]string
		later, err = watch(ctx, group)
		confirmed = append(confirmed, later...)
	}
	if failure := audit(append(confirmed, group.Stop()...)); failure != nil {
		return failure
	}
	return err
}

// watch returns the confirmed deposits, once every living process has paid into every account several times.
func watch(ctx context.Context, group *fleet.Group) (confirmed [][]string, err error) {
	const several = 5
	counts, served := map[[2]string]int{}, 0
	for served < group.Size()*len(accounts) {
		deposit, err := group.Next(ctx)
		if err != nil {
			return confirmed, err
		}
		confirmed = append(confirmed, deposit)
		pair := [2]string(deposit)
		if counts[pair]++; counts[pair] == several && group.Has(deposit[0]) {
			served++
		}
	}
	fmt.Printf("%d processes reach all %d accounts\n", group.Size(), len(accounts))
	return confirmed, nil
}

func audit(confirmed [][]string) error {
	for _, deposit := range confirmed {
		if account, id := deposit[1], deposit[2]; !slices.Contains(load(account), id) {
			return errors.Errorf("%s has lost the deposit %s", account, id)
		}
	}
	fmt.Printf("the store has all %d confirmed deposits\n", len(confirmed))
	return nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
