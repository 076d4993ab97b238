package history

import (
	"slices"
	"testing"
)

// The leases of sound, by index.
const (
	first = iota
	cutOff
	successor
	reader
	otherReader
	paused
	last
	otherLock
)

// sound has everything that may look like a violation and is none.
func sound() History {
	return History{
		Leases: []Lease{
			first:       {Client: 1, Lock: "a", Token: 10, Granted: 100, Certain: 900, Released: 110},
			cutOff:      {Client: 2, Lock: "a", Token: 20, Granted: 120, Certain: 200, Released: 290},
			successor:   {Client: 1, Lock: "a", Token: 30, Granted: 210, Certain: 900, Released: 300},
			reader:      {Client: 1, Lock: "a", Token: 41, Granted: 310, Certain: 900, Released: 400, Shared: true},
			otherReader: {Client: 2, Lock: "a", Token: 40, Granted: 320, Certain: 900, Released: 330, Shared: true},
			paused:      {Client: 3, Lock: "a", Token: 25, Granted: 350, Released: 360},
			last:        {Client: 2, Lock: "a", Token: 50, Granted: 410, Certain: 900},
			otherLock:   {Client: 1, Lock: "b", Token: 20, Granted: 305, Certain: 900},
		},
		Accesses: []Access{
			{Lock: "a", Token: 10, At: 105, Wrote: 1},
			{Lock: "a", Token: 30, At: 220, Wrote: 2},
			{Lock: "a", Token: 20, At: 280, Refused: true},
		},
		Counters: map[string]int64{"a": 2, "b": 0},
		Calms:    []Calm{{From: 300, To: 400, Clients: []int{1, 2}}},
	}
}

// evicted makes the lease cutOff lose its ticket early, and look valid until seen.
func evicted(seen Time, eviction Eviction) func(*History) {
	return func(h *History) {
		h.Leases[cutOff].Certain, h.Leases[cutOff].Seen, h.Evictions = 900, seen, []Eviction{eviction}
	}
}

func TestCheck(t *testing.T) {
	for name, test := range map[string]struct {
		spoil func(h *History)
		want  []Rule
	}{
		"sound":                         {func(*History) {}, nil},
		"sound, recorded out of order":  {func(h *History) { slices.Reverse(h.Leases) }, nil},
		"grant before the release":      {func(h *History) { h.Leases[first].Released = 121 }, []Rule{Exclusion}},
		"deadline that runs late":       {func(h *History) { h.Leases[cutOff].Certain = 211 }, []Rule{Exclusion}},
		"deadline at the very grant":    {func(h *History) { h.Leases[cutOff].Certain = 210 }, []Rule{Exclusion}},
		"killed holder replaced early":  {func(h *History) { h.Leases[first].Released, h.Leases[first].Certain = 0, 130 }, []Rule{Exclusion}},
		"writer beside an early reader": {func(h *History) { h.Leases[reader].Released = 420 }, []Rule{Exclusion}},
		"reader beside a writer":        {func(h *History) { h.Leases[successor].Released = 315 }, []Rule{Exclusion}},
		"work kept, and over in time":   {func(h *History) { h.Leases[cutOff].Kept, h.Leases[cutOff].Released = true, 205 }, nil},
		"work beside the next holder":   {func(h *History) { h.Leases[cutOff].Kept, h.Leases[cutOff].Released = true, 215 }, []Rule{Work}},
		"evicted, and told first":       {evicted(209, Eviction{Lock: "a", From: 200, To: 250}), nil},
		"evicted, and told after":       {evicted(210, Eviction{Lock: "a", From: 200, To: 250}), []Rule{Notice}},
		"evicted, and told in time":     {evicted(219, Eviction{From: 200, To: 250, Notice: 10}), nil},
		"evicted, and told late":        {evicted(220, Eviction{From: 200, To: 250, Notice: 10}), []Rule{Notice}},
		"eviction on another lock":      {evicted(209, Eviction{Lock: "b", From: 200, To: 250}), []Rule{Exclusion, Fencing}},
		"eviction at another time":      {evicted(209, Eviction{From: 100, To: 209}), []Rule{Exclusion, Fencing}},
		"evicted by its own process": {func(h *History) {
			evicted(211, Eviction{From: 200, To: 250, Notice: 10})(h)
			h.Leases[cutOff].Client = 1
		}, []Rule{Notice}},
		"evicted work told that it kept its lock": {func(h *History) {
			evicted(209, Eviction{From: 200, To: 250, Notice: 10})(h)
			h.Leases[cutOff].Kept = true
		}, []Rule{Notice}},
		"evicted by a smaller token": {func(h *History) {
			evicted(209, Eviction{From: 200, To: 250, Notice: 10})(h)
			h.Leases[successor].Token = 15
		}, []Rule{Exclusion, TokenOrder, Fencing}},
		"token that falls":               {func(h *History) { h.Leases[last].Token = 35 }, []Rule{TokenOrder}},
		"token that repeats":             {func(h *History) { h.Leases[last].Token = 41 }, []Rule{TokenOrder}},
		"reader's token below a writer":  {func(h *History) { h.Leases[otherReader].Token = 29 }, []Rule{TokenOrder}},
		"paused client's token repeated": {func(h *History) { h.Leases[paused].Token = 30 }, []Rule{TokenOrder}},
		"paused client's token too high": {func(h *History) { h.Leases[paused].Token = 60 }, []Rule{TokenOrder}},
		"valid lease refused":            {func(h *History) { h.Accesses[2].At = 199 }, []Rule{Fencing}},
		"update overwritten":             {func(h *History) { h.Accesses[1].Wrote, h.Counters["a"] = 1, 1 }, []Rule{Updates}},
		"ticket left":                    {func(h *History) { h.TicketsLeft = []string{"a/1"} }, []Rule{NoOrphans}},
		"client with only a dead lease":  {func(h *History) { h.Calms[0].Clients = []int{3} }, []Rule{Progress}},
		"client served too late":         {func(h *History) { h.Calms[0].To = 315 }, []Rule{Progress}},
		"lock stuck":                     {func(h *History) { h.Calms[0].From = 306 }, []Rule{Progress}},
	} {
		t.Run(name, func(t *testing.T) {
			h := sound()
			test.spoil(&h)
			var got []Rule
			violations := Check(h)
			for _, violation := range violations {
				got = append(got, violation.Rule)
			}
			if !slices.Equal(got, test.want) {
				t.Errorf("got %v, want %q", violations, test.want)
			}
		})
	}
}
