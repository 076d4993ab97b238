package etcdbackend

import (
	"cmp"
	"maps"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
)

// Delete implements [backend.Session]. However late it arrives, it cannot remove the next ticket with the same key.
func (s *session) Delete(ticket string, done func(error)) {
	key, created := splitTicket(ticket)
	deletes := []*pb.RequestOp{deleteOp(key)}
	if s.longPayloads.Load() || s.slots.get(key) == slotFree {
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

// Mark implements [backend.Session]. It writes the key again as it is, which raises its version.
func (s *session) Mark(ticket string, done func(error)) {
	key, created := splitTicket(ticket)
	s.submit(&call{verb: "mark", key: ticket, write: ifCreated(key, created, touchOp(key)), done: func(r result, err error) {
		if err == nil && !r.applied {
			err = backend.ErrGone
		}
		done(err)
	}})
}

// Verify implements [backend.Session].
func (s *session) Verify(ticket string, done func(error)) {
	s.submit(s.findCall(ticket, backendkit.HandOff, func(_ storedTicket, _ result, err error) { done(err) }))
}

// Read implements [backend.Session]. etcd does not record when a key was made.
func (s *session) Read(ticket string, done func(backend.Contents, error)) (cancel func()) {
	var c *call
	c = s.findCall(ticket, backendkit.Inspection, func(t storedTicket, r result, err error) {
		key, created := splitTicket(ticket)
		switch {
		case err != nil || t.inline:
			done(backend.Contents{Payload: t.payload}, err)
		case len(r.reads) == 1: // only now is it known how much room the reply needs
			c.reads, c.extraBytes = append(c.reads, getOp(payloadKey(key))), backend.MaxPayload
			s.submit(c)
		case len(r.found(1)) > 0 && r.found(1)[0].ModRevision == created:
			done(backend.Contents{Payload: r.found(1)[0].Value}, nil)
		default: // somebody has removed the payload, but the ticket still has its place
			done(backend.Contents{}, nil)
		}
	})
	return s.submit(c)
}

// findCall reports a ticket as it is stored, or ErrGone. If the call wins a bet, it reports an empty ticket.
func (s *session) findCall(ticket string, class backendkit.Class, done func(storedTicket, result, error)) *call {
	key, _ := splitTicket(ticket)
	return &call{verb: "read", key: ticket, class: class, reads: []*pb.RequestOp{getOp(key)}, done: func(r result, err error) {
		var t storedTicket
		found := r.wonBet
		for _, kv := range r.found(0) {
			t, found = s.layout.ticket(kv)
			found = found && t.Key == ticket
		}
		if !found {
			t, err = storedTicket{}, cmp.Or(err, backend.ErrGone)
		}
		done(t, r, err)
	}}
}

// Locks implements [backend.Session].
func (s *session) Locks(prefix string, done func([]string, error)) (cancel func()) {
	prefix = s.layout.namesPrefix(prefix)
	c := &call{verb: "list", key: prefix, class: backendkit.Inspection, reads: []*pb.RequestOp{keysOp(prefix, clientv3.GetPrefixRangeEnd(prefix))}}
	c.extraBytes = readLimits.Bytes / 2 // it may be any size, so it takes all that inspection may have
	c.done = func(r result, err error) {
		names := map[string]bool{}
		for _, kv := range r.found(0) {
			if t, ok := s.layout.ticket(kv); ok {
				names[t.lock] = true
			}
		}
		done(slices.Collect(maps.Keys(names)), err)
	}
	return s.submit(c)
}
