package zkbackend

import (
	"cmp"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/zkbackend/internal/zkconn"
)

// checkKey keeps every call away from nodes that cannot be tickets.
func (s *session) checkKey(key, action string) error {
	if err := s.life.Err(); err != nil || s.root.hasTicket(key) {
		return err
	}
	return describe(backend.ErrGone, action, key)
}

// ticketError turns the outcome of a call on a ticket into the caller's.
func (s *session) ticketError(err error, action, key string) error {
	if errors.Is(err, zk.ErrNoNode) {
		s.ledger.gone(key)
		err = backend.ErrGone
	}
	return describe(err, action, key)
}

func (s *session) Verify(key string, done func(error)) {
	s.verify(key, backendkit.HandOff, func(_ *zk.Stat, err error) { done(err) })
}

func (s *session) verify(key string, class backendkit.Class, done func(*zk.Stat, error)) {
	if err := s.checkKey(key, "read"); err != nil {
		done(nil, err)
		return
	}
	r := newStat(key)
	s.start(r, class, func(err error) {
		if err == nil && !ephemeral(r.stat) {
			err = backend.ErrGone
		}
		done(r.stat, s.ticketError(err, "read", key))
	})
}

func (s *session) Read(key string, done func(backend.Contents, error)) (cancel func()) {
	return s.read(&request{path: key, measure: func(stat *zk.Stat) int { return int(stat.DataLength) }}, backendkit.Inspection, done)
}

func (s *session) read(r *request, class backendkit.Class, done func(backend.Contents, error)) (cancel func()) {
	key := r.path
	if err := s.checkKey(key, "read"); err != nil {
		done(backend.Contents{}, err)
		return func() {}
	}
	var data []byte
	r.send = func(client *zk.Conn) (err error) {
		data, r.stat, err = client.Get(key)
		return err
	}
	return s.start(r, class, func(err error) {
		switch {
		case errors.Is(err, zk.ErrNoAuth): // servers before 3.8.4 still tell whether it is only a stray
			s.verify(key, class, func(_ *zk.Stat, verdict error) { done(backend.Contents{}, cmp.Or(verdict, describe(err, "read", key))) })
		case err != nil:
			done(backend.Contents{}, s.ticketError(err, "read", key))
		case !ephemeral(r.stat):
			done(backend.Contents{}, describe(backend.ErrGone, "read", key))
		default:
			done(backend.Contents{Payload: data, Created: time.UnixMilli(r.stat.Ctime)}, nil)
		}
	})
}

// Mark writes the ticket's data again, which raises its version from 0.
func (s *session) Mark(key string, done func(error)) {
	s.read(&request{path: key, reply: backend.MaxPayload}, backendkit.HandOff, func(contents backend.Contents, err error) {
		if err != nil {
			done(err)
			return
		}
		set := &request{kind: zkconn.Write, path: key, data: len(contents.Payload), send: func(client *zk.Conn) error {
			_, err := client.Set(key, contents.Payload, 0)
			return err
		}}
		s.start(set, backendkit.HandOff, func(err error) {
			if errors.Is(err, zk.ErrBadVersion) {
				err = nil
			}
			done(s.ticketError(err, "mark", key))
		})
	})
}
