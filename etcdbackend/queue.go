package etcdbackend

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/pkg/errors"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/internal/errs"
)

// freeRun is how many locks in a row must have been free before we bet that the next ones are too. That saves the
// server their listings. A lost bet costs its whole batch a round trip.
const freeRun = 128

// Create implements [backend.Session]. The listing comes in the same transaction.
func (s *session) Create(ticket backend.NewTicket, done func(backend.Queue, error)) (cancel func()) {
	c := s.listCall(ticket.Lock, backendkit.Creation)
	c.verb, c.extraBytes = "create", len(ticket.Payload)
	s.create(c, c.key, ticket, done)
	return c.steps.Cancel
}

// create finds a slot for a ticket, and submits its call.
func (s *session) create(c *call, prefix string, ticket backend.NewTicket, done func(backend.Queue, error)) {
	known := s.quota.Load()
	quota := cmp.Or(known, maxRestricted)
	slot, only, err := s.slots.take(prefix, backendkit.Quota(quota))
	if err != nil {
		c.done = func(_ result, err error) {
			if err != nil {
				done(backend.Queue{}, err)
			} else {
				s.create(c, prefix, ticket, done)
			}
		}
		if known == 0 {
			c.submitTo(s.atLimit)
		} else {
			c.fail(cmp.Or(s.life.Err(), errors.WithMessagef(err, "one etcd lease of this user holds at most %d tickets", quota)))
		}
		return
	}
	key := prefix + namePrefix(ticket.Mode, s.lease) + strconv.Itoa(slot)
	value, inline := ticketValue(ticket)
	puts := []*pb.RequestOp{putOp(key, value, s.lease)}
	if !inline {
		s.longPayloads.Store(true)
		puts = append(puts, putOp(payloadKey(key), ticket.Payload, s.lease))
	}
	c.key, c.write, c.bet = key, ifCreated(key, 0, puts...), nil
	if only && s.foundFree.Load() >= freeRun {
		c.bet = findNothing(c.reads)
	}
	c.done = func(r result, err error) {
		switch {
		case r.wonBet:
			s.slots.filled(key, r.revision)
			alone := []backend.Ticket{{Key: ticketKey(key, r.revision), ID: ticket.ID, Mode: ticket.Mode}}
			done(backend.Queue{Tickets: alone, Position: r.revision + s.positionOffset, Verified: true}, nil)
		case r.applied:
			s.slots.filled(key, r.revision)
			if s.foundFree.Add(1); len(r.found(0))+len(r.found(1)) > 1 {
				s.foundFree.Store(0)
			}
			if queue, conflict := s.listed(ticket.Lock, prefix, r); conflict != nil {
				s.withdraw(ticketKey(key, r.revision), conflict, done)
			} else {
				done(queue, nil)
			}
		case err == nil: // the slot was in use after all
			if i := slices.IndexFunc(r.found(0), func(kv *mvccpb.KeyValue) bool { return string(kv.Key) == key }); i >= 0 {
				s.slots.filled(key, r.found(0)[i].CreateRevision)
			} else {
				s.slots.free(key, slotCreating)
			}
			s.create(c, prefix, ticket, done)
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
	}
	if known == maxRestricted {
		c.submitTo(s.restricted)
	} else {
		c.submitTo(s.writes)
	}
}

// undo removes a ticket whose create met a full database, and may have been applied all the same.
func (s *session) undo(ticket backend.NewTicket, cause error, done func(backend.Queue, error)) {
	s.List(ticket.Lock, backend.Inspection, func(queue backend.Queue, err error) {
		switch i := slices.IndexFunc(queue.Tickets, func(t backend.Ticket) bool { return t.ID == ticket.ID }); {
		case i >= 0:
			s.withdraw(queue.Tickets[i].Key, cause, done)
		case err != nil:
			done(backend.Queue{}, cmp.Or(s.life.Err(), errs.Both(backend.ErrUnknown, rpctypes.ErrGRPCNoSpace)))
		default:
			done(backend.Queue{}, cause)
		}
	})
}

// withdraw deletes a ticket that its caller has not heard of, and reports cause.
func (s *session) withdraw(ticket string, cause error, done func(backend.Queue, error)) {
	key, created := splitTicket(ticket)
	s.slots.filled(key, -created)
	s.Delete(ticket, func(err error) {
		if err != nil && !errors.Is(err, backend.ErrGone) {
			cause = cmp.Or(s.life.Err(), errors.Wrapf(backend.ErrUnknown, "withdraw %q", ticket))
		}
		done(backend.Queue{}, cause)
	})
}

// List implements [backend.Session]. Every listing is linearizable and verified.
func (s *session) List(lock string, rigor backend.Rigor, done func(backend.Queue, error)) (cancel func()) {
	c := s.listCall(lock, backendkit.ListClass(rigor))
	c.done = func(r result, err error) {
		if err != nil {
			done(backend.Queue{}, err)
			return
		}
		queue, conflict := s.listed(lock, c.key, r)
		if rigor == backend.Inspection {
			done(queue, nil)
			return
		}
		for _, t := range queue.Tickets {
			switch key, created := splitTicket(t.Key); s.slots.get(key) {
			case slotInDoubt:
				if conflict == nil {
					s.slots.filled(key, created)
					continue
				}
				// The caller cannot settle its create without a listing. It will create again, and then be told the cause.
				fallthrough
			case -created: // a delete may yet land, so this ticket must never be granted
				s.withdraw(t.Key, nil, func(backend.Queue, error) { done(backend.Queue{}, errWithdrawn) })
				return
			}
		}
		done(queue, conflict)
	}
	return s.submit(c)
}

func (s *session) listCall(lock string, class backendkit.Class) *call {
	prefix := s.layout.queuePrefix(lock)
	c := &call{verb: "list", key: prefix, class: class, reads: []*pb.RequestOp{rangeOp(queueRange(prefix))}}
	if mutex := s.layout.mutexPrefix(lock); mutex != prefix && !s.IgnoreMutexes && class != backendkit.Inspection {
		c.reads = append(c.reads, keysOp(mutex+"/", mutex+"g")) // a slash sorts just before the hexadecimal digits
	}
	return c
}

// listed brings the slots in line with a listing, and returns its queue. conflict says that the session
// has a ticket there, and a Mutex of the same name cannot see it.
func (s *session) listed(lock, prefix string, r result) (queue backend.Queue, conflict error) {
	if s.slots.keepOnly(prefix, r.found(0), r.revision) && !s.IgnoreMutexes {
		conflict = s.layout.blindMutex(lock, r.found(len(r.reads)-1))
	}
	return backend.Queue{Tickets: s.layout.tickets(r.found(0)), Position: r.revision + s.positionOffset, Verified: true}, conflict
}
