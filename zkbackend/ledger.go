package zkbackend

import (
	"math"
	"slices"
	"sync"

	"github.com/go-zookeeper/zk"
	"github.com/google/uuid"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/internal/table"
)

// ledger is a session's record of the tickets that it may own, and of the directories that it has used lately.
type ledger struct {
	mu          sync.Mutex // also guards every directory, ownTicket and streak
	root        string
	directories table.Map[string, *directory]
	idle        []*directory // candidates for the sweep
	ticketBytes int
	crowded     bool // the last lock's directory that we tried to make was there already
	newInARow   int  // locks' directories made since then, up to freshRun
	rootThere   bool // as far as we know, while it has no entry
}

// directory is a lock's node, or an ancestor of one.
type directory struct {
	path      string
	parent    *directory // nil at the top
	tickets   []*ownTicket
	streak    *streak
	makeErr   error // from our last try at making it
	madeAt    int64 // the zxid, if we made it and not to last, so that it is ours to delete
	children  int32 // directories in the ledger
	maybeMade bool  // the reply to a try at making it was lost
	exists    bool  // as far as we know; a wrong guess costs a retry
	quiet     bool  // our last ticket here had nobody ahead
	used      bool  // since the last sweep
	inIdle    bool
}

// ownTicket is in the ledger from before its create is sent until it is known not to exist.
type ownTicket struct {
	id     uuid.UUID
	dir    *directory
	madeAt int64 // the zxid, unless the reply was lost
	bytes  int32
	suffix int32 // once reported
	state  ticketState
}

type ticketState uint8

const (
	creating  ticketState = iota // Create has not reported
	unsettled                    // the caller does not know whether it exists
	reported
)

func (l *ledger) holding() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ticketBytes > 0
}

// reserve enters a ticket, whose path will have the given length, if the limit allows.
func (l *ledger) reserve(dirPath string, id uuid.UUID, pathLength int, quota backendkit.Quota) (*ownTicket, error) {
	const lengthPrefix = 4
	bytes := lengthPrefix + pathLength
	l.mu.Lock()
	defer l.mu.Unlock()
	dir := l.directories.Get(dirPath)
	if err := quota.Admit(l.ticketBytes, bytes, dir != nil && len(dir.tickets) > 0); err != nil {
		return nil, errors.WithMessagef(err, "the paths of one session's tickets may take %d bytes (zkbackend.Config.MaxTicketBytes)", quota)
	}
	ticket := &ownTicket{id: id, dir: l.directory(dirPath), bytes: int32(bytes)}
	ticket.dir.tickets = append(ticket.dir.tickets, ticket)
	l.ticketBytes += bytes
	return ticket, nil
}

// directory finds or adds an entry. It needs l.mu.
func (l *ledger) directory(path string) *directory {
	dir := l.directories.Get(path)
	if dir != nil {
		return dir
	}
	dir = &directory{path: path, exists: len(path) <= len(l.root) && l.rootThere}
	if parent, _ := splitPath(path); parent != "" {
		dir.parent = l.directory(parent)
		dir.parent.children++
	}
	l.directories.Put(path, dir)
	return dir
}

// foundRoot saves the first ticket a request.
func (l *ledger) foundRoot() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rootThere = true
	if dir := l.directories.Get(l.root); dir != nil {
		dir.exists = true
	}
}

// ticketsIn returns those of a directory's tickets for which Create has reported.
func (l *ledger) ticketsIn(dirPath string) []*ownTicket {
	l.mu.Lock()
	defer l.mu.Unlock()
	if dir := l.directories.Get(dirPath); dir != nil {
		return dir.ticketsFrom(unsettled)
	}
	return nil
}

// ticketsFrom returns the tickets that have reached a state. It needs ledger.mu.
func (d *directory) ticketsFrom(state ticketState) (tickets []*ownTicket) {
	for _, ticket := range d.tickets {
		if ticket.state >= state {
			tickets = append(tickets, ticket)
		}
	}
	return tickets
}

// owns reports whether a node is one of our tickets.
func (l *ledger) owns(dirPath string, name ticketName) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.find(dirPath, name) != nil
}

// find needs l.mu.
func (l *ledger) find(dirPath string, name ticketName) *ownTicket {
	if dir := l.directories.Get(dirPath); dir != nil {
		for _, ticket := range dir.tickets {
			if ticket.id == name.id && (ticket.state != reported || ticket.suffix == name.suffix) {
				return ticket
			}
		}
	}
	return nil
}

// byKey returns one of our tickets and its zxid, or nil and 0. It passes over one for which Create has not reported.
func (l *ledger) byKey(key string) (_ *ownTicket, madeAt int64) {
	dirPath, node := splitPath(key)
	name, ok := parseTicket(node)
	l.mu.Lock()
	defer l.mu.Unlock()
	if ticket := l.find(dirPath, name); ok && ticket != nil && ticket.state != creating {
		return ticket, ticket.madeAt
	}
	return nil, 0
}

func (l *ledger) setState(ticket *ownTicket, state ticketState, suffix int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ticket.state, ticket.suffix = state, suffix
}

// gone records that a node does not exist, whether or not it was a ticket of ours.
func (l *ledger) gone(key string) {
	if ticket, _ := l.byKey(key); ticket != nil {
		l.release(ticket)
	}
}

func (l *ledger) state(ticket *ownTicket) ticketState {
	l.mu.Lock()
	defer l.mu.Unlock()
	return ticket.state
}

// release strikes a ticket out. It may be called again.
func (l *ledger) release(ticket *ownTicket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	dir := ticket.dir
	i := slices.Index(dir.tickets, ticket)
	if i < 0 {
		return
	}
	dir.tickets = slices.Delete(dir.tickets, i, i+1)
	l.ticketBytes -= int(ticket.bytes)
	dir.used = true
	l.markIdle(dir)
}

// releaseMissing strikes out those of the tickets that a later queue does not show.
func (l *ledger) releaseMissing(tickets []*ownTicket, queue backend.Queue) {
	rest := queue.Tickets
	for _, ticket := range tickets {
		is := func(listed backend.Ticket) bool { return listed.ID == ticket.id }
		// Both are nearly always in the order of creation, which makes this one pass over the queue.
		if i := slices.IndexFunc(rest, is); i >= 0 {
			rest = rest[i+1:]
		} else if !slices.ContainsFunc(queue.Tickets, is) {
			l.release(ticket)
		}
	}
}

// sweepLater takes a node and its parent, which we may have made, for idle directories.
func (l *ledger) sweepLater(path string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	dir := l.directory(path)
	dir.madeAt, dir.parent.madeAt = math.MaxInt64, math.MaxInt64
	l.markIdle(dir)
}

// markIdle needs l.mu.
func (l *ledger) markIdle(dir *directory) {
	if !dir.inIdle {
		dir.inIdle = true
		l.idle = append(l.idle, dir)
	}
}

func (l *ledger) notified(event zk.Event) {
	if event.Type == zk.EventNodeChildrenChanged {
		return
	}
	if event.Type == zk.EventNodeDeleted {
		l.gone(event.Path)
	}
	l.mu.Lock()
	if dir := l.directories.Get(event.Path); dir != nil {
		dir.streak = nil // its watch is spent
		if event.Type == zk.EventNodeDeleted {
			dir.exists, dir.madeAt = false, 0
		}
	}
	l.mu.Unlock()
}

// retire drops the directories that have been idle since the last call, or with all every idle one.
// It returns those that we made, or may have.
func (l *ledger) retire(all bool) (made []leftover) {
	l.mu.Lock()
	defer l.mu.Unlock()
	candidates := l.idle
	l.idle = nil
	for _, dir := range candidates {
		if dir.used && !all {
			dir.used = false
			l.idle = append(l.idle, dir)
			continue
		}
		dir.inIdle = false
		for dir != nil && !dir.inIdle && len(dir.tickets) == 0 && dir.children == 0 {
			l.directories.Delete(dir.path)
			if dir.madeAt != 0 || dir.maybeMade {
				made = append(made, leftover{path: dir.path, madeAt: dir.madeAt})
			}
			if dir.path == l.root {
				l.rootThere = dir.exists && dir.madeAt == 0
			}
			if dir = dir.parent; dir != nil {
				dir.children--
			}
		}
	}
	return made
}
