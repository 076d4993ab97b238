package pgbackend

import (
	"io"
	"sync"
	"sync/atomic"
	"time"
)

// A pulse knows when the server last sent a byte. So a slow link or a long reply is not taken for silence.
type pulse struct{ heard atomic.Pointer[time.Time] }

func (p *pulse) reader(from io.Reader) io.Reader { return pulseReader{p, from} }

type pulseReader struct {
	pulse *pulse
	from  io.Reader
}

func (r pulseReader) Read(buffer []byte) (int, error) {
	n, err := r.from.Read(buffer)
	if n > 0 {
		now := time.Now()
		r.pulse.heard.Store(&now)
	}
	return n, err
}

// onSilence calls act once the server has said nothing for so long, counted from now at the earliest.
// Once stop has returned, act is not running and never will.
func (p *pulse) onSilence(limit time.Duration, act func()) (stop func()) {
	var mu sync.Mutex
	var timer *time.Timer
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(limit, func() {
		mu.Lock()
		defer mu.Unlock()
		switch heard := p.heard.Load(); {
		case timer == nil:
		case heard != nil && time.Since(*heard) < limit:
			timer.Reset(limit - time.Since(*heard))
		default:
			act()
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
	}
}
