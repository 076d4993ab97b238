// Package graintest tests locks across Proto.Actor nodes. It stands apart because a node leaves
// goroutines behind, which the tests of package lock forbid.
package graintest

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/cluster"
	"github.com/asynkron/protoactor-go/cluster/identitylookup/disthash"
	"github.com/asynkron/protoactor-go/remote"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/grain"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/internal/rig/teststore"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

// sessionTimeout is waited out when a node is killed.
const sessionTimeout = 6 * time.Second

func TestMain(m *testing.M) {
	defer teststore.StopServers()
	m.Run()
}

// A scenario starts its nodes, and returns what it does with them.
type scenario func(t *testing.T, store teststore.Store) (play func())

// Starting a node sets gRPC's logger, which races with all other use of gRPC. So all nodes start before any talks.
func TestOnNodes(t *testing.T) {
	var all sync.WaitGroup
	begin := make(chan struct{})
	defer all.Wait()
	defer close(begin)
	run := func(name string, s scenario, newStore func(testing.TB) teststore.Store) {
		ready := make(chan struct{}, 2)
		// They mostly wait, so they run all at once, and not as few at a time as t.Parallel allows.
		all.Go(func() {
			t.Run(name, func(t *testing.T) {
				play := s(t, newStore(t))
				ready <- struct{}{}
				<-begin
				play()
			})
			ready <- struct{}{} // it may have been skipped
		})
		<-ready
	}
	for name, s := range map[string]scenario{
		"accounts":                   guardedAccounts,
		"accounts without the guard": unguardedAccounts,
		"generated grain":            generatedGrain,
		"passivation plugin":         passivationPlugin,
		"holder out of view":         holderOutOfView,
		"calls to an active grain":   callsToAnActiveGrain,
		"lock for each call":         lockForEachCall,
		"singleton":                  singletonAcrossNodes,
		"the manual":                 manual,
	} {
		run(name, s, onFake)
	}
	for _, server := range teststore.Servers {
		run("accounts on "+server.Name, guardedAccounts, server.NewStore)
		run("singleton on "+server.Name, singletonAcrossNodes, server.NewStore)
	}
}

type fakeLink struct{ *memfake.Client }

func (l fakeLink) Silence() { l.Partition() }

func onFake(testing.TB) teststore.Store {
	fake, clients := memfake.New(memfake.WithSessionTimeout(sessionTimeout)), 0
	return func(time.Duration) (backend.Backend, teststore.Link) {
		clients++
		client := fake.Client(fmt.Sprint("node", clients))
		return client, fakeLink{client}
	}
}

// A node is a cluster member whose view of the others the test decides.
type node struct {
	*cluster.Cluster
	manager *lock.Manager
	link    teststore.Link
	placing sync.RWMutex // disthash changes its view with no lock
	placer  cluster.IdentityLookup
	view    []*node
	up      chan struct{}
	hangUp  func() // stops its server
}

func startNodes(t testing.TB, store teststore.Store, count int, kinds func(*lock.Manager) []*cluster.Kind) (nodes []*node) {
	for range count {
		n := &node{up: make(chan struct{})}
		b, link := store(sessionTimeout)
		var err error
		n.manager, err = lock.New(b)
		must(t, err)
		n.link = link

		system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
		network := remote.Configure("127.0.0.1", 0)
		network.EndpointWriterQueueSize = 1024
		n.placer = placement{disthash.New(), n}
		config := cluster.Configure("test", n, grain.Lookup(n.manager, n.placer), network,
			cluster.WithRequestTimeout(testenv.Patience), cluster.WithKinds(kinds(n.manager)...))
		config.GossipInterval = time.Hour
		n.Cluster = cluster.New(system, config)
		go n.Cluster.StartMember() // which sleeps for a second at its end
		<-n.up
		greeted := awaitServer(t, system.Address())
		n.hangUp = sync.OnceFunc(func() {
			greeted.Close()
			n.Remote.Shutdown(false)
		})
		t.Cleanup(func() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			_ = n.manager.Close(ctx)
			n.hangUp()
		})
		nodes = append(nodes, n)
	}
	return nodes
}

// awaitServer returns once a gRPC server has logged its start.
func awaitServer(t testing.TB, address string) net.Conn {
	conn, err := net.Dial("tcp", address)
	must(t, err)
	_, err = conn.Read(make([]byte, 1))
	must(t, err)
	return conn
}

// These make a node its own cluster.ClusterProvider.
func (n *node) StartMember(*cluster.Cluster) error { close(n.up); return nil }
func (n *node) StartClient(*cluster.Cluster) error { return nil }
func (n *node) Shutdown(bool) error                { return nil }

type placement struct {
	cluster.IdentityLookup
	node *node
}

func (p placement) Get(id *cluster.ClusterIdentity) *actor.PID {
	p.node.placing.RLock()
	defer p.node.placing.RUnlock()
	return p.IdentityLookup.Get(id)
}

// placedBy returns the activation that a node's own view gives, whether it holds its lock or not.
func placedBy(n *node, identity, kind string) *actor.PID {
	return n.placer.Get(cluster.NewClusterIdentity(identity, kind))
}

func (n *node) member() *cluster.Member {
	host, port, _ := n.ActorSystem.GetHostPort()
	return &cluster.Member{Id: n.ActorSystem.ID, Host: host, Port: int32(port), Kinds: n.GetClusterKinds()}
}

// sees gives the node a view. It goes round the member list, which would never let a member that has left come back.
func (n *node) sees(view ...*node) {
	topology := &cluster.ClusterTopology{}
	for _, other := range view {
		topology.Members = append(topology.Members, other.member())
	}
	for _, other := range n.view {
		if !slices.Contains(view, other) {
			topology.Left = append(topology.Left, other.member())
		}
	}
	n.view = view
	n.placing.Lock()
	defer n.placing.Unlock()
	n.ActorSystem.EventStream.Publish(topology)
}

func together(nodes ...*node) {
	for _, n := range nodes {
		n.sees(nodes...)
	}
}

// kill cuts the node off from its backend, and from the calls of other nodes.
func (n *node) kill() {
	n.link.Silence()
	n.hangUp()
}

func awaitTickets(t testing.TB, n *node, name string, count int) {
	t.Helper()
	testenv.Until(t, fmt.Sprint(name, " has ", count, " tickets"), func() bool {
		tickets, _ := n.manager.Inspect(patient(t), name)
		return len(tickets) == count
	})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	t.Cleanup(cancel)
	return ctx
}
