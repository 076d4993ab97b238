package history

import (
	"cmp"
	"fmt"
	"slices"
)

// Rule is something that must hold of a history.
type Rule string

// The rules that Check applies.
const (
	Exclusion  Rule = "conflicting leases never overlap"
	Work       Rule = "work that keeps its lock runs alone"
	Notice     Rule = "an evicted holder hears in time"
	TokenOrder Rule = "tokens rise"
	Fencing    Rule = "the store never refuses a valid lease"
	Updates    Rule = "no acknowledged update is lost"
	NoOrphans  Rule = "no ticket is left"
	Progress   Rule = "work goes on after a fault"
)

// Violation is one place where a history breaks a rule.
type Violation struct {
	Rule   Rule
	Detail string
}

// String returns the rule and the evidence.
func (v Violation) String() string { return fmt.Sprintf("broken: %s: %s", v.Rule, v.Detail) }

// Check returns every violation in a history.
func Check(h History) []Violation {
	var c checker
	byLock := map[string][]Lease{}
	for _, lease := range slices.SortedFunc(slices.Values(h.Leases), func(a, b Lease) int { return cmp.Compare(a.Granted, b.Granted) }) {
		byLock[lease.Lock] = append(byLock[lease.Lock], lease)
	}
	h.Leases = nil
	for _, leases := range byLock {
		for _, eviction := range h.Evictions {
			c.evict(leases, eviction)
		}
		h.Leases = append(h.Leases, leases...)
		c.exclusion(leases)
		c.tokens(leases)
	}
	c.refusals(h)
	c.updates(h)
	for _, calm := range h.Calms {
		c.progress(h, calm)
	}
	for _, ticket := range h.TicketsLeft {
		c.report(NoOrphans, "%s", ticket)
	}
	return c.violations
}

type checker struct{ violations []Violation }

func (c *checker) report(rule Rule, format string, args ...any) {
	c.violations = append(c.violations, Violation{rule, fmt.Sprintf(format, args...)})
}

func conflict(a, b Lease) bool { return !a.Shared || !b.Shared }

// evict takes one lock's leases in the order of their grants. It cuts each short at the first grant, within the
// eviction, of a conflicting lease with a greater token. One with a smaller token excuses nothing.
func (c *checker) evict(leases []Lease, eviction Eviction) {
	var successors []Lease
	for _, lease := range leases {
		if eviction.From <= lease.Granted && lease.Granted <= eviction.To && cmp.Or(eviction.Lock, lease.Lock) == lease.Lock {
			successors = append(successors, lease)
		}
	}
	for i, lease := range leases {
		if !lease.WasValid() || lease.End() < eviction.From {
			continue
		}
		first := slices.IndexFunc(successors, func(s Lease) bool { return conflict(lease, s) && s.Token > lease.Token })
		if first < 0 || successors[first].Granted > lease.End() {
			continue
		}
		successor, unaware, notice := successors[first], lease.Seen, eviction.Notice
		if lease.Kept {
			unaware = lease.Released
		}
		if successor.Client == lease.Client {
			notice = 0
		}
		if late := unaware - successor.Granted; late >= notice {
			c.report(Notice, "%+v looked valid %s into %+v", lease, late, successor)
		}
		leases[i].Certain, leases[i].Kept = successor.Granted-1, false
	}
}

// exclusion takes one lock's leases in the order of their grants.
func (c *checker) exclusion(leases []Lease) {
	var valid []Lease
	for _, lease := range leases {
		if !lease.WasValid() {
			continue
		}
		valid = slices.DeleteFunc(valid, func(earlier Lease) bool { return earlier.End() < lease.Granted })
		for _, earlier := range valid {
			rule := Exclusion
			if earlier.Kept && earlier.Certain < lease.Granted {
				rule = Work
			}
			if conflict(earlier, lease) {
				c.report(rule, "%+v lasted %s into %+v", earlier, earlier.End()-lease.Granted, lease)
			}
		}
		valid = append(valid, lease)
	}
}

// tokens takes one lock's leases in the order of their grants.
func (c *checker) tokens(leases []Lease) {
	var highest, highestExclusive Lease
	byToken := map[int64]Lease{}
	for _, lease := range leases {
		floor := highest
		if lease.Shared {
			floor = highestExclusive
		}
		// A client that was paused sees its grant late, so a lease that was never valid has no place in the order.
		if lease.WasValid() && lease.Token <= floor.Token {
			c.report(TokenOrder, "%+v came after %+v", lease, floor)
		} else if twin, ok := byToken[lease.Token]; ok && conflict(twin, lease) {
			c.report(TokenOrder, "%+v has the token of %+v", lease, twin)
		}
		byToken[lease.Token] = lease
		if lease.Token > highest.Token {
			highest = lease
		}
		if !lease.Shared && lease.Token > highestExclusive.Token {
			highestExclusive = lease
		}
	}
}

func (c *checker) refusals(h History) {
	for _, access := range h.Accesses {
		if !access.Refused {
			continue
		}
		for _, lease := range h.Leases {
			if lease.Token == access.Token && lease.Lock == access.Lock && access.At < lease.End() {
				c.report(Fencing, "%+v was refused at %s", lease, access.At)
			}
		}
	}
}

func (c *checker) updates(h History) {
	acknowledged := map[string]int64{}
	for _, access := range h.Accesses {
		if access.Wrote == 0 {
			continue
		}
		acknowledged[access.Lock]++
	}
	for lock, counter := range h.Counters {
		if counter != acknowledged[lock] {
			c.report(Updates, "%s counts %d after %d updates", lock, counter, acknowledged[lock])
		}
	}
}

func (c *checker) progress(h History, calm Calm) {
	clients, locks := map[int]bool{}, map[string]bool{}
	for _, lease := range h.Leases {
		if calm.From <= lease.Granted && lease.Granted <= calm.To && lease.WasValid() {
			clients[lease.Client], locks[lease.Lock] = true, true
		}
	}
	for _, client := range calm.Clients {
		if !clients[client] {
			c.report(Progress, "client %d got no lease in the %s after %s", client, calm.To-calm.From, calm.After)
		}
	}
	for lock := range h.Counters {
		if !locks[lock] {
			c.report(Progress, "nobody got %s in the %s after %s", lock, calm.To-calm.From, calm.After)
		}
	}
}
