package zkbackend

import (
	"context"
	"slices"
	"strings"
	"time"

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
	fatal := func(r *request) bool {
		return r.err != nil && !errors.Is(r.err, zk.ErrNoNode) && (r.path == top || !errors.Is(r.err, zk.ErrNoAuth))
	}
	seen, began := map[string]*zk.Stat{}, time.Now()
	for level := []branch{{path: top}}; len(level) > 0; {
		var stats, lists []*request
		var next []branch
		for _, b := range level {
			stats = append(stats, newStat(b.path))
		}
		s.awaitAll(ctx, backendkit.Inspection, stats...)
		for i, r := range stats {
			if r.err == nil {
				seen[r.path] = r.stat
			}
			switch err := r.err; {
			case fatal(r):
				return nil, describe(err, "list", r.path)
			case errors.Is(err, zk.ErrNoAuth) || err == nil && ephemeral(r.stat):
				dir, _ := splitPath(r.path)
				if lock, ok := s.root.lock(dir); ok && s.root.hasTicket(r.path) && strings.HasPrefix(lock, prefix) {
					locks = append(locks, lock)
				}
				continue
			case err == nil && (r.stat.NumChildren > 0 || r.path == top):
				list := newListing(r.path)
				list.reply, lists = listingSize(r.stat), append(lists, &list.request)
			}
			next = append(next, level[i].fallbacks...)
		}
		s.awaitAll(ctx, backendkit.Inspection, lists...)
		for _, list := range lists {
			if fatal(list) {
				return nil, describe(list.err, "list", list.path)
			}
			next = append(next, s.branches(list, prefix)...)
		}
		level = next
	}
	s.survey.replace(seen, began)
	slices.Sort(locks)
	return slices.Compact(locks), nil
}

// branches returns those of a directory's children that may be tickets, or lead to locks with the prefix.
func (s *session) branches(list *request, prefix string) (branches []branch) {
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
