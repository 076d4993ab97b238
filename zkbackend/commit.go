package zkbackend

import (
	"slices"

	"github.com/go-zookeeper/zk"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/zkbackend/internal/zkconn"
)

// A failed transaction names only its first culprit. So a write that was rolled back this often goes alone.
const maxRollbacks = 2

// A write is a job of one operation, which shares a transaction with others.
type write struct {
	job
	op        any // as zk.Conn.Multi takes it
	opSize    int
	creation  *creation // for a new ticket
	rollbacks int
}

func (w *write) bytes() int { return w.opSize }

func deletion(path string, version int32) *write {
	return &write{op: &zk.DeleteRequest{Path: path, Version: version}, opSize: callOverhead + len(path)}
}

// A transaction is writes that succeed or fail together.
type transaction struct {
	zkconn.Call
	writes  []*write
	results []zk.MultiResponse
}

func newTransaction(writes []*write) *transaction {
	t := &transaction{writes: writes}
	t.Kind, t.Send = zkconn.Transaction, t.send
	for _, w := range writes {
		t.Size += w.opSize
	}
	return t
}

func (t *transaction) send(client *zk.Conn) (err error) {
	switch op := t.writes[0].op.(type) { // both sides handle the plain call faster
	case *zk.CreateRequest:
		if len(t.writes) == 1 && op.Flags != zk.FlagContainer { // which Create would ignore
			key, err := client.Create(op.Path, op.Data, op.Flags, op.Acl)
			t.results = []zk.MultiResponse{{String: key, Error: err}}
			return err
		}
	case *zk.DeleteRequest:
		if len(t.writes) == 1 {
			return client.Delete(op.Path, op.Version)
		}
	}
	ops := make([]any, len(t.writes))
	for i, w := range t.writes {
		ops[i] = w.op
	}
	t.results, err = client.Multi(ops...)
	return err
}

func (s *session) Delete(key string, done func(error)) {
	if err := s.checkKey(key, "delete"); err != nil {
		done(err)
		return
	}
	w := deletion(key, -1)
	w.class, w.size, w.write = backendkit.HandOff, w.opSize, w
	w.done = func(err error) {
		if err == nil {
			s.ledger.gone(key)
		}
		done(s.ticketError(err, "delete", key))
	}
	s.queue(&w.job)
}

// planWrites puts the transactions between the calls that their creates need before and after them.
// It returns the last transaction, or nil.
func (s *session) planWrites(p *pipeline, writes []*write) (last *zkconn.Call) {
	writes, listings := s.planCreations(p, writes)
	var shared []*write
	var groups [][]*write
	for _, w := range writes {
		if w.rollbacks < maxRollbacks {
			shared = append(shared, w)
		} else {
			groups = append(groups, []*write{w})
		}
	}
	for _, group := range append(groups, s.conn.Split(shared, (*write).bytes)...) {
		t := newTransaction(group)
		last = &t.Call
		p.add(last)
		p.then(func() { s.finishTransaction(t) })
	}
	p.add(listings...)
	return last
}

// finishTransaction gives each write an outcome of its own, or sends it again.
func (s *session) finishTransaction(t *transaction) {
	// Operations before the culprit show no error. Without a verdict, all share the call's error.
	culprit := slices.IndexFunc(t.results, func(r zk.MultiResponse) bool { return r.Error != nil })
	for i, w := range t.writes {
		switch {
		case t.Err == nil && w.creation != nil:
			s.created(w.creation, t.results[i].String, &t.Call)
		case t.Err != nil && i != culprit && len(t.writes) > 1 && !backend.Transient(t.Err):
			w.rollbacks++
			s.queue(&w.job)
		case w.creation != nil:
			s.notCreated(w.creation, t.Err, t.Connection() != 0)
		default:
			w.done(t.Err)
		}
	}
}
