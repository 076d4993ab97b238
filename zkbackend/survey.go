package zkbackend

import (
	"sync"
	"time"

	"github.com/go-zookeeper/zk"
)

// surveyLife is how long a survey's sizes are trusted.
const surveyLife = 3 * time.Second

// A survey is what Locks last saw of each node. Callers go on to inspect those locks, and need not measure them again.
type survey struct {
	mu    sync.Mutex
	stats map[string]*zk.Stat
	began time.Time
}

func (s *survey) replace(stats map[string]*zk.Stat, began time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stats, s.began = stats, began
}

// take returns a node's Stat, or nil. It does so only once, so a queue that has grown since can surprise only one listing.
func (s *survey) take(path string) *zk.Stat {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stale() {
		return nil
	}
	stat := s.stats[path]
	delete(s.stats, path)
	return stat
}

func (s *survey) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stale() {
		s.stats = nil
	}
}

// stale needs s.mu.
func (s *survey) stale() bool { return time.Since(s.began) > surveyLife }
