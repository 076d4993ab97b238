package memfake

import "time"

// A callback is a report to a session's owner that is due to run.
type callback struct {
	session *session
	run     func()
}

// update changes the store, and then runs the callbacks that the change made due. There is no shared queue of
// callbacks, so no caller can be kept running those of other goroutines.
func (f *Fake) update(change func()) {
	f.mu.Lock()
	change()
	due := f.due
	f.due = nil
	f.mu.Unlock()

	// If a callback panics or fails its test, a deferred Close must not wait for the rest.
	defer func() {
		for _, skipped := range due {
			skipped.session.returned()
		}
	}()
	for len(due) > 0 {
		due[0].run()
		due[0].session.returned()
		due = due[1:]
	}
}

// report makes a callback due. The caller is inside update.
func (s *session) report(run func()) {
	s.callbacks++
	s.fake.due = append(s.fake.due, callback{s, run})
}

// A letter is a reply or a notification on its way to a slow or paused client.
type letter struct {
	arrives time.Time
	run     func()
}

// send is report for news from the store, which takes the client's latency to arrive and keeps its order.
func (s *session) send(run func()) {
	if s.status.State.Over() || s.client.latency <= 0 && len(s.inbox) == 0 {
		s.report(run)
		return
	}
	arrives := time.Now().Add(s.client.latency)
	s.inbox = append(s.inbox, letter{arrives, run})
	s.setAlarm(arrives, func() bool {
		s.receive()
		return false
	})
}

// receive reports the letters that have arrived, or all of them if the session is over.
func (s *session) receive() {
	now, over := time.Now(), s.status.State.Over()
	for len(s.inbox) > 0 && (over || !s.client.paused && !s.inbox[0].arrives.After(now)) {
		s.report(s.inbox[0].run)
		s.inbox[0], s.inbox = letter{}, s.inbox[1:]
	}
}

func (s *session) returned() {
	s.fake.mu.Lock()
	defer s.fake.mu.Unlock()
	s.settle()
}

// settle marks the end of one thing that Close waits for.
func (s *session) settle() {
	if s.callbacks--; s.callbacks == 0 && s.status.State.Over() {
		s.fake.settled.Broadcast()
	}
}
