package backendtest

import (
	"crypto/rand"
	"sync/atomic"
	"testing"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/memfake"
)

const timeout = 3 * time.Second

// A fakeLink is a backend and its Link, both made of one memfake client.
type fakeLink struct {
	*memfake.Client
	lossy atomic.Bool
}

func (l *fakeLink) Silence()        { l.Partition() }
func (l *fakeLink) SilenceReplies() { l.lossy.Store(true) }
func (l *fakeLink) Drop()           {}

func (l *fakeLink) Heal() {
	l.lossy.Store(false)
	l.Client.Heal()
}

func (l *fakeLink) Open(changed func()) backend.Session {
	return lossySession{l.Client.Open(changed), l}
}

func (l *fakeLink) send(op memfake.Op) {
	if l.lossy.Load() {
		l.LoseReply(op)
	}
}

type lossySession struct {
	backend.Session
	link *fakeLink
}

func (s lossySession) Create(ticket backend.NewTicket, done onQueue) func() {
	s.link.send(memfake.OpCreate)
	return s.Session.Create(ticket, done)
}

func (s lossySession) List(lock string, rigor backend.Rigor, done onQueue) func() {
	s.link.send(memfake.OpList)
	return s.Session.List(lock, rigor, done)
}

func (s lossySession) Delete(key string, done onError) {
	s.link.send(memfake.OpDelete)
	s.Session.Delete(key, done)
}

type (
	onQueue = func(backend.Queue, error)
	onError = func(error)
)

// fakeConfig returns a Config for memfake, with each backend passed through wrap.
func fakeConfig(wrap func(*testing.T, *fakeLink) backend.Backend) Config {
	return Config{SessionTimeout: timeout, Synctest: true, NewStore: func(t *testing.T) Store {
		fake := memfake.New(memfake.WithSessionTimeout(timeout))
		return func() (backend.Backend, Link) {
			link := &fakeLink{Client: fake.Client(rand.Text())}
			return wrap(t, link), link
		}
	}}
}

func TestMemfake(t *testing.T) {
	Run(t, fakeConfig(func(_ *testing.T, link *fakeLink) backend.Backend { return link }))
}
