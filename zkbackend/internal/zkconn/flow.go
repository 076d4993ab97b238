package zkconn

import (
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
)

const (
	// maxRequest is the size of the client's buffer. It fits the largest payload, with a path and an ACL.
	maxRequest = 96 << 10
	// maxShared bounds a request that serves several locks.
	maxShared = 64 << 10

	firstWindow window = 128 << 10
	leastWindow window = 16 << 10
	// A call should wait behind others for no more than this fraction of the session timeout.
	delayDivisor = 16

	// Every server takes a request of this size.
	harmlessSize = 2 << 10
	// This many hang-ups in a row are no accident.
	maxHangUps = 3
)

// A window is how many bytes may await their replies. A heartbeat goes ahead of every call that has not been sent,
// but not of those, so the window follows the speed of the link.
type window int

// adjust takes the reply to a call, and how much longer it took than the fastest.
func (w *window) adjust(call *Call, delay, timeout time.Duration) {
	switch inFlight := window(call.inFlight); {
	case delay > timeout/delayDivisor && inFlight > leastWindow:
		*w = min(*w, max(leastWindow, inFlight/2))
	case delay <= timeout/delayDivisor/2 && inFlight > *w/2:
		*w += window(call.weight())
	}
}

// sizeLimit guesses the servers' jute.maxbuffer. A server hangs up on a larger request, and does not say why.
type sizeLimit struct {
	answered int // the largest request that was
	suspect  int // the smallest that may have caused a hang-up
	hangUps  int
	until    time.Time // when they are forgotten
}

func (l *sizeLimit) noteReply(call *Call) {
	if l.answered = max(l.answered, call.Size); call.Size >= l.suspect {
		l.hangUps = 0
	}
}

func (l *sizeLimit) noteHangUp(unanswered []*Call, remember time.Duration) {
	largest := 0
	for _, call := range unanswered {
		largest = max(largest, call.Size)
	}
	if largest <= max(l.answered, harmlessSize) {
		return
	}
	if !l.suspected() {
		l.suspect, l.hangUps = largest, 0
	}
	l.suspect, l.hangUps, l.until = min(l.suspect, largest), l.hangUps+1, time.Now().Add(remember)
}

func (l *sizeLimit) suspected() bool { return l.hangUps > 0 && time.Now().Before(l.until) }

func (l *sizeLimit) check(call *Call) error {
	switch {
	case call.Size > maxRequest:
		return errors.Wrapf(backend.ErrLimit, "a request to zookeeper may have %d bytes, its ACL included", maxRequest)
	case l.hangUps >= maxHangUps && call.Size >= l.suspect && l.suspected():
		return errors.Wrapf(backend.ErrLimit, "zookeeper hangs up on requests of about %d bytes: raise its jute.maxbuffer", l.suspect)
	}
	return nil
}

// Split divides items into groups that each fit one request. An item that is too large by itself goes alone.
func (c *Conn) Split[T any](items []T, size func(T) int) (groups [][]T) {
	c.mu.Lock()
	room := min(maxShared, int(c.window))
	if c.sizeLimit.suspected() {
		room = min(room, max(c.sizeLimit.answered, harmlessSize))
	}
	c.mu.Unlock()
	for len(items) > 0 {
		n, bytes := 1, size(items[0])
		for ; n < len(items) && bytes+size(items[n]) <= room; n++ {
			bytes += size(items[n])
		}
		groups, items = append(groups, items[:n:n]), items[n:]
	}
	return groups
}
