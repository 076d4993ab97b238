package etcdbackend

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pkg/errors"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/actorlock/actorlock/backend"
)

// Create implements [backend.Session]. The listing comes in the same transaction.
func (s *session) Create(ticket backend.NewTicket, done func(backend.Queue, error)) func() {
	prefix := s.layout.queuePrefix(ticket.Lock)
	key, ok := s.slots.take(prefix, namePrefix(ticket.Mode, s.lease))
	if !ok {
		s.createAtLimit(ticket, done)
		return func() {}
	}
	value, inline := ticketValue(ticket)
	puts := []*pb.RequestOp{putOp(key, value, s.lease)}
	if !inline {
		s.longPayloads.Store(true)
		puts = append(puts, putOp(payloadKey(key), ticket.Payload, s.lease))
	}
	s.submit(&call{
		verb: "create", key: key, payloadSize: len(ticket.Payload), write: ifCreated(key, 0, puts...), read: listOp(prefix),
		done: func(r result, err error) {
			switch {
			case r.applied:
				s.slots.filled(key, r.revision)
				done(s.listed(prefix, r), nil)
			case err == nil: // the slot was in use after all
				s.slots.filled(key, slotInDoubt)
				s.Create(ticket, done)
			case errors.Is(err, backend.ErrUnknown):
				s.slots.filled(key, slotInDoubt)
				done(backend.Queue{}, err)
			case errors.Is(err, errFull):
				s.slots.filled(key, slotInDoubt)
				s.undo(ticket, err, done)
			default:
				s.slots.free(key, slotCreating)
				done(backend.Queue{}, err)
			}
		},
	})
	return func() {}
}

// undo removes a ticket whose create failed with cause, and may have been applied all the same.
func (s *session) undo(ticket backend.NewTicket, cause error, done func(backend.Queue, error)) {
	finish := func(err error) {
		if err != nil && !is(err, backend.ErrGone) {
			cause = cmp.Or(s.overErr(), because(backend.ErrUnknown, cause))
		}
		done(backend.Queue{}, cause)
	}
	s.List(ticket.Lock, backend.Inspection, func(queue backend.Queue, err error) {
		if i := slices.IndexFunc(queue.Tickets, func(t backend.Ticket) bool { return t.ID == ticket.ID }); i >= 0 {
			s.Delete(queue.Tickets[i].Key, finish)
		} else {
			finish(err)
		}
	})
}

// List implements [backend.Session]. Every listing is linearizable and verified.
func (s *session) List(lock string, _ backend.Rigor, done func(backend.Queue, error)) func() {
	prefix := s.layout.queuePrefix(lock)
	s.submit(&call{verb: "list", key: prefix, read: listOp(prefix), done: func(r result, err error) {
		if err != nil {
			done(backend.Queue{}, err)
			return
		}
		done(s.listed(prefix, r), nil)
	}})
	return func() {}
}

// listed brings the slots in line with a listing, and returns its queue.
func (s *session) listed(prefix string, r result) backend.Queue {
	s.slots.keepOnly(prefix, r)
	return backend.Queue{Tickets: s.layout.tickets(r.found), Position: r.revision + s.positionOffset(), Verified: true}
}

func (s *session) positionOffset() int64 { return s.TokenOffset / backend.TokensPerPosition }

// Delete implements [backend.Session]. However late it arrives, it cannot remove the next ticket with the same key.
func (s *session) Delete(ticket string, done func(error)) {
	key, created := splitTicket(ticket)
	deletes := []*pb.RequestOp{deleteOp(key)}
	if s.longPayloads.Load() || !s.slots.has(key, created) {
		deletes = append(deletes, deleteOp(payloadKey(key)))
	}
	s.submit(&call{verb: "delete", key: ticket, write: ifCreated(key, created, deletes...), done: func(r result, err error) {
		if err == nil {
			s.slots.free(key, created)
			if !r.applied && !r.repeated {
				err = backend.ErrGone
			}
		}
		done(err)
	}})
}

// Verify implements [backend.Session].
func (s *session) Verify(ticket string, done func(error)) {
	s.find(ticket, func(_ storedTicket, err error) { done(err) })
}

// Mark implements [backend.Session]. It writes the key again as it is, which raises its version.
func (s *session) Mark(ticket string, done func(error)) {
	key, created := splitTicket(ticket)
	put := &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), IgnoreValue: true, IgnoreLease: true}}}
	s.submit(&call{verb: "mark", key: ticket, write: ifCreated(key, created, put), done: func(r result, err error) {
		if err == nil && !r.applied {
			err = backend.ErrGone
		}
		done(err)
	}})
}

// Read implements [backend.Session]. etcd does not record when a key was made.
func (s *session) Read(ticket string, done func(backend.Contents, error)) func() {
	s.find(ticket, func(t storedTicket, err error) {
		if err != nil || t.inline {
			done(backend.Contents{Payload: t.payload}, err)
			return
		}
		key, created := splitTicket(ticket)
		s.submit(&call{verb: "read", key: ticket, read: getOp(payloadKey(key)), done: func(r result, err error) {
			if err == nil && len(r.found) > 0 && r.found[0].ModRevision == created {
				done(backend.Contents{Payload: r.found[0].Value}, nil)
			} else {
				done(backend.Contents{}, cmp.Or(err, backend.ErrGone))
			}
		}})
	})
	return func() {}
}

// find reports a ticket as it is stored, or ErrGone.
func (s *session) find(ticket string, done func(storedTicket, error)) {
	key, _ := splitTicket(ticket)
	s.submit(&call{verb: "read", key: ticket, read: getOp(key), done: func(r result, err error) {
		for _, kv := range r.found {
			if t, ok := s.layout.ticket(kv); ok && t.Key == ticket {
				done(t, nil)
				return
			}
		}
		done(storedTicket{}, cmp.Or(err, backend.ErrGone))
	}})
}

// Locks implements [backend.Session].
func (s *session) Locks(prefix string, done func([]string, error)) func() {
	prefix = s.layout.namesPrefix(prefix)
	// Since 3.7 a read of only keys leaves out their leases, which tell tickets from strays, unless it sorts by value.
	read := rangeOp(&pb.RangeRequest{
		Key: []byte(prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(prefix)), KeysOnly: true, SortTarget: pb.RangeRequest_VALUE,
	})
	s.submit(&call{verb: "list", key: prefix, read: read, done: func(r result, err error) {
		names := map[string]bool{}
		for _, kv := range r.found {
			if t, ok := s.layout.ticket(kv); ok {
				names[t.lock] = true
			}
		}
		done(slices.Collect(maps.Keys(names)), err)
	}})
	return func() {}
}
