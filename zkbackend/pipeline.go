package zkbackend

import (
	"slices"

	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/zkbackend/internal/zkconn"
)

// callOverhead is roughly what a request, a reply or an operation takes besides its path and data.
const callOverhead = 64

// A job waits in the scheduler. It has one of write, request and watch, and may be queued again after its round trip.
type job struct {
	class backendkit.Class
	size  int
	done  func(error) // gets the outcome, except that of a create or a watch that succeeds

	write   *write
	request *request
	watch   *watch

	steps backendkit.Steps[*job]
}

func (s *session) queue(j *job) { j.steps.Add(s.jobs, j.class, j) }

// A pipeline is calls that go out together, and what to do once all have their outcomes.
type pipeline struct {
	calls []*zkconn.Call
	after []func()
}

func (p *pipeline) add(calls ...*zkconn.Call) { p.calls = append(p.calls, calls...) }
func (p *pipeline) then(finish func())        { p.after = append(p.after, finish) }

// send takes one round trip. Watches and reads go first, so that they do not wait for the writes to reach a disk.
// But if a read needs a write ahead of it anyway, as the listing after a release does, the batch's own writes go first.
func (s *session) send(batch []*job) {
	var p pipeline
	var writes []*write
	var requests []*request
	var watches []*watch
	for _, j := range batch {
		switch {
		case j.write != nil:
			writes = append(writes, j.write)
		case j.request != nil:
			requests = append(requests, j.request)
		default:
			watches = append(watches, j.watch)
		}
	}
	s.planWatches(&p, slices.DeleteFunc(watches, func(w *watch) bool { return !w.Waiting() }))
	if mayFollowWrites(requests) {
		s.planRequests(&p, requests, s.planWrites(&p, writes))
	} else {
		s.planRequests(&p, requests, nil)
		s.planWrites(&p, writes)
	}
	s.conn.Do(p.calls...)
	for _, finish := range p.after {
		finish()
	}
}
