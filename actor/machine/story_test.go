package machine_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/actor/machine"
	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
)

const window = 10 * time.Millisecond

var errDenied = errors.New("permission denied")

// A story plays the driver and the backend for one machine. Each line gives it an event and states all
// of the effects. Its tickets are a1, a2 and so on, and token 7.2 is turn 2 at position 7.
type story struct {
	t       *testing.T
	machine *machine.Machine
	clock   machine.Clock
	tickets map[string]backend.Ticket
	// calls has the latest call of each kind, such as "list" or "delete a1".
	calls   map[string]machine.Call
	lastErr error // of a Finish
}

func begin(t *testing.T) *story {
	start := time.Unix(0, 0)
	return &story{
		t:       t,
		machine: machine.New(7, window),
		clock:   machine.Clock{Now: start, Deadline: start.Add(time.Hour)},
		tickets: map[string]backend.Ticket{},
		calls:   map[string]machine.Call{},
	}
}

// beginHolding starts where request 1 holds the lock on a1.
func beginHolding(t *testing.T, options ...option) *story {
	s := begin(t)
	s.acquire(1, options...).starts("create a1")
	s.created("a1", "@1 a1").then("grant 1 token 1.0 on a1", "watch own a1")
	return s
}

// beginWaiting starts where request 1 waits on a1, behind another process's x.
func beginWaiting(t *testing.T) *story {
	s := begin(t)
	s.acquire(1).then("create a1")
	s.created("a1", "@2 x a1").then("watch x")
	return s
}

type option func(*machine.Acquire)

func try(e *machine.Acquire)    { e.Try = true }
func report(e *machine.Acquire) { e.Report = true }
func linger(e *machine.Acquire) { e.Linger = time.Second }
func shared(e *machine.Acquire) { e.Mode.Shared = true }
func permits(n int) option      { return func(e *machine.Acquire) { e.Mode.Permits = n } }
func data(text string) option   { return func(e *machine.Acquire) { e.Data = text } }

func (s *story) wait(d time.Duration) { s.clock.Now = s.clock.Now.Add(d) }

func (s *story) acquire(id int, options ...option) outcome {
	e := machine.Acquire{Request: machine.RequestID(id)}
	for _, apply := range options {
		apply(&e)
	}
	return s.step(e)
}

func (s *story) release(id int) outcome {
	return s.step(machine.Release{Request: machine.RequestID(id)})
}

func (s *story) releaseSealed(id int) outcome {
	return s.step(machine.Release{Request: machine.RequestID(id), Sealed: true})
}

func (s *story) raise(id int, position, turn int64) outcome {
	return s.step(machine.Raise{Request: machine.RequestID(id), Token: position*backend.TokensPerPosition + turn})
}

func (s *story) askWanted(id int) outcome {
	return s.step(machine.AskWanted{Request: machine.RequestID(id)})
}

func (s *story) withdraw(id int) outcome {
	return s.step(machine.Withdraw{Request: machine.RequestID(id)})
}

func (s *story) created(key, queue string) outcome {
	return s.step(machine.Listed{Call: s.call("create " + key), Queue: s.queue(queue)})
}

func (s *story) listed(queue string) outcome {
	return s.step(machine.Listed{Call: s.call("list"), Queue: s.queue(queue)})
}

func (s *story) deleted(key string) outcome  { return s.fails("delete "+key, nil) }
func (s *story) woken(key string) outcome    { return s.fails("watch "+key, nil) }
func (s *story) marked(key string) outcome   { return s.fails("watch "+key, backend.ErrMarked) }
func (s *story) verified(key string) outcome { return s.fails("verify "+key, nil) }

func (s *story) fails(call string, err error) outcome {
	switch verb, _, _ := strings.Cut(call, " "); verb {
	case "delete":
		return s.step(machine.Deleted{Call: s.call(call), Err: err})
	case "verify":
		return s.step(machine.Verified{Call: s.call(call), Err: err})
	case "watch":
		return s.step(machine.Woken{Call: s.call(call), Err: err})
	}
	return s.step(machine.Listed{Call: s.call(call), Err: err})
}

func (s *story) interrupted() outcome {
	return s.step(machine.Interrupted{Err: errors.New("connection reset")})
}

func (s *story) sessionEnds() outcome {
	return s.step(machine.SessionEnded{Err: backend.ErrSessionEnded})
}

func (s *story) call(name string) machine.Call {
	if s.calls[name] == 0 {
		s.t.Fatalf("the machine has not asked to %s", name)
	}
	return s.calls[name]
}

// queue reads a listing such as "@7 x r:y 3:z a1 unverified": at position 7, three tickets of other
// processes (a writer, a reader and one of 3 permits) and one of the machine's own.
func (s *story) queue(text string) backend.Queue {
	q := backend.Queue{Verified: true}
	for word := range strings.FieldsSeq(text) {
		mode, key, hasMode := strings.Cut(word, ":")
		own, isOwn := s.tickets[word]
		switch {
		case word[0] == '@':
			q.Position, _ = strconv.ParseInt(word[1:], 10, 64)
		case word == "unverified":
			q.Verified = false
		case isOwn:
			q.Tickets = append(q.Tickets, own)
		case hasMode:
			n, _ := strconv.Atoi(mode)
			q.Tickets = append(q.Tickets, backend.Ticket{Key: key, Mode: backend.Mode{Shared: mode == "r", Permits: n}})
		default:
			q.Tickets = append(q.Tickets, backend.Ticket{Key: word})
		}
	}
	return q
}

func (s *story) step(event machine.Event) outcome {
	o := outcome{t: s.t}
	for _, effect := range s.machine.Step(s.clock, event) {
		o.effects = append(o.effects, s.describe(effect))
	}
	return o
}

func (s *story) describe(effect machine.Effect) string {
	switch e := effect.(type) {
	case machine.Create:
		key := fmt.Sprint("a", len(s.tickets)+1)
		for _, earlier := range s.tickets {
			if earlier.ID == e.ID {
				s.t.Fatalf("%s has the ID of %s", key, earlier.Key)
			}
		}
		s.tickets[key], s.calls["create "+key] = backend.Ticket{Key: key, ID: e.ID, Mode: e.Mode}, e.Call
		return strings.TrimSpace(fmt.Sprint("create ", key, when(e.Mode != backend.Mode{}, " "+e.Mode.String()), " ", e.Data))
	case machine.List:
		s.calls["list"] = e.Call
		return "list" + when(e.Rigor > backend.Plain, " "+e.Rigor.String())
	case machine.Delete:
		s.calls["delete "+e.Key] = e.Call
		return "delete " + e.Key
	case machine.Watch:
		s.calls["watch "+e.Key] = e.Call
		return "watch " + when(e.Own, "own ") + e.Key
	case machine.WatchNow:
		return s.name(e.Call) + " now"
	case machine.WatchQueue:
		s.calls["watch queue"] = e.Call
		return fmt.Sprint("watch queue @", e.Position)
	case machine.Verify:
		s.calls["verify "+e.Key] = e.Call
		return "verify " + e.Key
	case machine.Cancel:
		name := s.name(e.Call)
		if strings.HasPrefix(name, "watch") {
			return "un" + name
		}
		return "cancel " + name
	case machine.Blocked:
		return fmt.Sprint("blocked ", e.Request)
	case machine.Raised:
		return fmt.Sprint("raised ", e.Request)
	case machine.Wanted:
		return fmt.Sprint("wanted ", e.Request)
	case machine.Revoke:
		return fmt.Sprint("revoke ", e.Request)
	case machine.ChangeSession:
		return "change session"
	case machine.Grant:
		return fmt.Sprintf("grant %d token %d.%d on %s", e.Request, e.Token/backend.TokensPerPosition, e.Token%backend.TokensPerPosition, e.Key)
	case machine.Finish:
		s.lastErr = e.Err
		return fmt.Sprint("finish ", e.Request, causes(e.Err))
	case machine.EndSession:
		return "end session" + causes(e.Err)
	}
	return fmt.Sprintf("%#v", effect)
}

func (s *story) name(call machine.Call) string {
	for name, latest := range s.calls {
		if latest == call {
			return name
		}
	}
	return "an old call"
}

// causes names all that an error matches.
func causes(err error) string {
	is := func(target error, name string) string { return when(errors.Is(err, target), " "+name) }
	return is(errs.ErrLost, "lost") + is(machine.ErrBusy, "busy") + is(backend.ErrUnavailable, "unavailable") +
		is(backend.ErrUnknown, "unknown") + is(backend.ErrSessionEnded, "ended") + is(errs.ErrDeadline, "deadline") +
		is(machine.ErrPermits, "permits") + is(backend.ErrLimit, "limit") + is(errDenied, "denied")
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func (s *story) idle(want bool) {
	s.t.Helper()
	if got := s.machine.Idle(); got != want {
		s.t.Fatalf("Idle() = %v", got)
	}
}

func (s *story) reminder(want time.Duration) {
	s.t.Helper()
	if got := s.machine.Reminder(); got != want {
		s.t.Fatalf("Reminder() = %v", got)
	}
}

// said checks the text of the last Finish's error.
func (s *story) said(want string) {
	s.t.Helper()
	if got := fmt.Sprint(s.lastErr); got != want {
		s.t.Fatalf("\n got %q\nwant %q", got, want)
	}
}

type outcome struct {
	t       *testing.T
	effects []string
}

func (o outcome) then(want ...string) {
	o.t.Helper()
	if !slices.Equal(o.effects, want) {
		o.t.Fatalf("\n got %q\nwant %q", o.effects, want)
	}
}

func (o outcome) nothing() {
	o.t.Helper()
	o.then()
}

// starts is for a line that has one effect, of which only the beginning matters.
func (o outcome) starts(prefix string) {
	o.t.Helper()
	if len(o.effects) != 1 || !strings.HasPrefix(o.effects[0], prefix) {
		o.then(prefix + "...")
	}
}
