// Shards spreads 64 shards over workers that come and go. A worker only ever asks for shards: the one that has a shard
// hears that it is wanted, saves it, and lets go. It needs no server.
package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"maps"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/examples/internal/quiet"
	"github.com/actorlock/actorlock/examples/internal/shutdown"
	"github.com/actorlock/actorlock/lock"
	"github.com/actorlock/actorlock/memfake"
)

const shards = 64

// An event says that a shard has started on a worker, or has been saved.
type event struct {
	shard  int
	worker string
	saved  bool
}

// A worker stands for one process.
type worker struct {
	name    string
	network *memfake.Client
	locks   *lock.Manager
	system  *actor.ActorSystem
	events  chan<- event
}

// takeShare starts an actor for each shard that should be here. Its name keeps one that is here from starting twice.
func (w *worker) takeShare(members []string) {
	for shard := range shards {
		if homeOf(shard, members) == w.name {
			_, _ = w.system.Root.SpawnNamed(w.shardProps(shard), fmt.Sprint("shard-", shard))
		}
	}
}

func (w *worker) shardProps(shard int) *actor.Props {
	return actor.PropsFromFunc(func(c actor.Context) {
		switch c.Message().(type) {
		case *actor.Started:
			w.events <- event{shard: shard, worker: w.name}
		case *lock.Wanted:
			c.Poison(c.Self()) // finish what is in the mailbox, and then let go
		case *actor.Stopping:
			if lock.LeaseOf(c).Err() == nil {
				w.events <- event{shard: shard, worker: w.name, saved: true}
			}
		}
	}, w.locks.Guard(fmt.Sprint("shards/", shard), lock.NotifyWanted()))
}

// homeOf is rendezvous hashing, which moves few shards when the members change.
func homeOf(shard int, members []string) string {
	score := func(member string) []byte {
		sum := sha256.Sum256(fmt.Append(nil, member, shard))
		return sum[:]
	}
	return slices.MaxFunc(members, func(a, b string) int { return bytes.Compare(score(a), score(b)) })
}

// A pool plays the part of a membership service: it tells every worker who the members are.
type pool struct {
	fake    *memfake.Fake
	workers map[string]*worker
	events  chan event
	runsOn  [shards]string
}

func (p *pool) join(name string) {
	network := p.fake.Client(name)
	locks, err := lock.New(network)
	check(err)
	p.workers[name] = &worker{name, network, locks, quiet.System(), p.events}
}

func (p *pool) leave(name string) {
	check(shutdown.Gracefully(p.workers[name].locks, 10*time.Second))
	delete(p.workers, name)
}

func (p *pool) crash(name string) {
	p.workers[name].network.Partition()
	delete(p.workers, name)
}

// settle announces the members, and waits until every shard runs where it should.
func (p *pool) settle(ctx context.Context) (report string) {
	members := slices.Sorted(maps.Keys(p.workers))
	for _, w := range p.workers {
		w.takeShare(members)
	}
	started, saved, counts := 0, 0, map[string]int{}
	for shard := range shards {
		for p.runsOn[shard] != homeOf(shard, members) {
			select {
			case e := <-p.events:
				if e.saved {
					saved++
				} else {
					started++
					p.runsOn[e.shard] = e.worker
				}
			case <-ctx.Done():
				return "interrupted"
			}
		}
		counts[p.runsOn[shard]]++
	}
	return fmt.Sprintf("%d saved, %d started: %v", saved, started, counts)
}

func main() {
	ctx, stop := shutdown.Signalled()
	defer stop()
	p := &pool{fake: memfake.New(memfake.WithSessionTimeout(3 * time.Second)), workers: map[string]*worker{}, events: make(chan event, 4*shards)}
	for _, step := range []struct {
		worker, verb string
		change       func(string)
	}{
		{"red", "joins", p.join}, {"green", "joins", p.join}, {"blue", "joins", p.join},
		{"red", "leaves", p.leave}, {"green", "crashes", p.crash},
	} {
		if ctx.Err() == nil {
			step.change(step.worker)
			fmt.Println(step.worker, step.verb)
			fmt.Println(" ", p.settle(ctx))
		}
	}
	for name := range p.workers {
		p.leave(name)
	}
	fmt.Println("every worker has drained")
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
