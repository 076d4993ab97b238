package zkbackend

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend/backendkit"
)

func (s *session) Locks(prefix string, done func([]string, error)) (cancel func()) {
	ctx, cancel := context.WithCancel(context.Background())
	s.aside(func() { done(s.findLocks(ctx, prefix)) })
	return cancel
}

// A branch is a node that may be a ticket, or lead to locks.
type branch struct {
	path string
	// Siblings that can be nothing but tickets. They matter only if this one turns out not to be one.
	fallbacks []branch
}

// findLocks walks the tree, a level at a time, from the deepest directory that the prefix spells out. It passes over
// the parts below that which it may not read.
func (s *session) findLocks(ctx context.Context, prefix string) (locks []string, _ error) {
	top := string(s.root)
	if slash := strings.LastIndexByte(prefix, '/'); slash >= 0 {
		top = s.root.directory(prefix[:slash])
	}
	fatal := func(err error, path string) bool {
		return err != nil && !errors.Is(err, zk.ErrNoNode) && (path == top || !errors.Is(err, zk.ErrNoAuth))
	}
	for level := []branch{{path: top}}; len(level) > 0; {
		var stats []*statRequest
		var lists []*listing
		var next []branch
		for _, b := range level {
			stats = append(stats, newStat(b.path))
		}
		for i, err := range awaitAll(ctx, s, stats) {
			switch r := stats[i]; {
			case fatal(err, r.path):
				return nil, describe(err, "list", r.path)
			case errors.Is(err, zk.ErrNoAuth) || err == nil && ephemeral(r.stat):
				dir, _ := splitPath(r.path)
				if lock, ok := s.root.lock(dir); ok && s.root.hasTicket(r.path) && strings.HasPrefix(lock, prefix) {
					locks = append(locks, lock)
				}
				continue
			case err == nil && (r.stat.NumChildren > 0 || r.path == top):
				list := newListing(r.path)
				list.reply, lists = listingSize(r.stat), append(lists, list)
			}
			next = append(next, level[i].fallbacks...)
		}
		for i, err := range awaitAll(ctx, s, lists) {
			if fatal(err, lists[i].path) {
				return nil, describe(err, "list", lists[i].path)
			}
			next = append(next, s.branches(lists[i], prefix)...)
		}
		level = next
	}
	slices.Sort(locks)
	return slices.Compact(locks), nil
}

// branches returns those of a directory's children that may be tickets, or lead to locks with the prefix.
func (s *session) branches(list *listing, prefix string) (branches []branch) {
	var tickets []branch
	for _, name := range list.names {
		path := list.path + "/" + name
		if lock, ok := s.root.lock(path); ok && strings.HasPrefix(lock, prefix) {
			branches = append(branches, branch{path: path})
		} else if s.root.hasTicket(path) {
			tickets = append(tickets, branch{path: path})
		}
	}
	if len(tickets) > 0 {
		branches = append(branches, branch{tickets[0].path, tickets[1:]})
	}
	return branches
}

func (r *request) plain() *request { return r }

// awaitAll returns the outcomes of requests that only look. Those that are not sent when ctx ends are dropped.
func awaitAll[R interface{ plain() *request }](ctx context.Context, s *session, requests []R) []error {
	outcomes := make([]error, len(requests))
	var pending sync.WaitGroup
	pending.Add(len(requests))
	for i, r := range requests {
		r.plain().cancelled.Store(ctx.Err() != nil)
		s.start(r.plain(), backendkit.Inspection, func(err error) {
			outcomes[i] = err
			pending.Done()
		})
	}
	defer context.AfterFunc(ctx, func() {
		for _, r := range requests {
			r.plain().cancel()
		}
	})()
	pending.Wait()
	return outcomes
}
