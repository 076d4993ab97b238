package memfake

import (
	"slices"
	"sort"
	"time"
)

// An alarm is something that happens to a session at a set time.
type alarm struct {
	at      time.Time
	session *session
	// ring runs inside update, and reports whether the session expires.
	ring func() (expires bool)
}

// setAlarm keeps one timer for the whole store, so that alarms for the same instant ring in a fixed order.
func (s *session) setAlarm(at time.Time, ring func() (expires bool)) {
	f := s.fake
	place := sort.Search(len(f.alarms), func(i int) bool { return f.alarms[i].at.After(at) })
	if f.alarms = slices.Insert(f.alarms, place, alarm{at, s, ring}); place == 0 {
		f.setTimer()
	}
}

func (f *Fake) setTimer() {
	if f.timer != nil {
		f.timer.Stop()
		f.timer = nil
	}
	if len(f.alarms) > 0 {
		f.timer = time.AfterFunc(time.Until(f.alarms[0].at), f.ringAlarms)
	}
}

func (f *Fake) ringAlarms() {
	f.expire(func() (expired []*session) {
		for now := time.Now(); len(f.alarms) > 0 && !f.alarms[0].at.After(now); {
			due := f.alarms[0]
			f.alarms[0], f.alarms = alarm{}, f.alarms[1:]
			if due.ring() {
				expired = append(expired, due.session)
			}
		}
		f.setTimer()
		return expired
	})
}

// expire ends the sessions that choose returns, which runs inside update.
func (f *Fake) expire(choose func() []*session) {
	var sessions []*session
	defer f.update(func() {
		for _, s := range sessions {
			s.purge()
			s.settle()
		}
	})
	f.update(func() {
		sessions = choose()
		for _, s := range sessions {
			s.record(Event{Op: OpExpire})
			if !s.expiredUnawares {
				s.end(errExpired)
			}
			s.callbacks++ // an owner that answers with Close waits, so the tickets go on this goroutine
		}
	})
}
