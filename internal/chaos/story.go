package chaos

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// A Story is what happened in a run, a line for each step and for each of its effects. It is safe for concurrent use.
type Story struct {
	began time.Time

	mu      sync.Mutex
	steps   int
	lines   []string
	effects []string // of the step under way
}

// NewStory returns a Story that counts time from now.
func NewStory() *Story { return &Story{began: time.Now()} }

// Tell begins a step.
func (s *Story) Tell(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flush()
	s.steps++
	s.lines = append(s.lines, s.line(format, args))
}

// Note adds an effect of the step under way.
func (s *Story) Note(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.effects = append(s.effects, s.line(format, args))
}

func (s *Story) line(format string, args []any) string {
	return fmt.Sprintf("%8.3fs  ", time.Since(s.began).Seconds()) + fmt.Sprintf(format, args...)
}

// flush sorts a step's effects, because goroutines that one step wakes run in no fixed order.
func (s *Story) flush() {
	slices.Sort(s.effects)
	s.lines, s.effects = append(s.lines, s.effects...), nil
}

// Steps counts the calls of Tell.
func (s *Story) Steps() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.steps
}

func (s *Story) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flush()
	return strings.Join(s.lines, "\n")
}
