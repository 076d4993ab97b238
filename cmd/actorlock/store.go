package main

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/actorlock/actorlock/backend"
	_ "github.com/actorlock/actorlock/etcdbackend"
	"github.com/actorlock/actorlock/lock"
	_ "github.com/actorlock/actorlock/pgbackend"
	_ "github.com/actorlock/actorlock/zkbackend"
)

const (
	// answerTimeout bounds a call that waits for the backend alone, and not for a lock.
	answerTimeout = 10 * time.Second
	// briefTimeout bounds a call that the outcome does not depend on. The session's timeout frees a lock in any case.
	briefTimeout = 2 * time.Second
)

// A store is a manager on the backend that a URL names.
type store struct {
	*lock.Manager
	url     string
	backend *notingBackend
}

// withStore runs use with the store at url.
func withStore(url string, use func(store) error) error {
	scheme, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(url)), ":")
	switch {
	case scheme == "":
		return usageError("no backend: give --url or set ACTORLOCK_URL, as in zk://host:2181/locks")
	case scheme == "mem":
		return usageError("mem:// lives in one process, so it would exclude nobody: use zk://, etcd:// or postgres://")
	case !backendURL.MatchString(url):
		return usageError("the backend's URL must start with zk://, etcd:// or postgres://, as in etcd://host:2379/locks")
	}
	b, err := backend.Open(url)
	if err != nil {
		return exitError{exitUsage, err}
	}
	s := store{url: url, backend: &notingBackend{Backend: b}}
	if s.Manager, err = lock.New(s.backend); err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), briefTimeout)
		defer cancel()
		_ = s.Close(ctx) // Only run can leave a ticket behind, and it says so itself.
	}()
	return use(s)
}

// String names the servers and the root. It leaves out the URL's user and parameters, which may hold a password.
func (s store) String() string {
	location, _, _ := strings.Cut(strings.TrimSpace(s.url), "?")
	scheme, rest, _ := strings.Cut(location, "://")
	return scheme + "://" + rest[strings.LastIndex(rest, "@")+1:] + " under the root " + cell(s.status().Root)
}

// connect waits for the backend's first answer.
func (s store) connect(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	return s.Ready(ctx)
}

func (s store) status() backend.Status {
	if session := s.backend.latest.Load(); session != nil {
		return (*session).Status()
	}
	return backend.Status{}
}

// A notingBackend remembers its latest session, which alone knows the root and the timeout that are in force.
type notingBackend struct {
	backend.Backend
	latest atomic.Pointer[backend.Session]
}

func (b *notingBackend) Open(changed func()) backend.Session {
	session := b.Backend.Open(changed)
	b.latest.Store(&session)
	return session
}

// within makes a call that gives up after timeout.
func within[T any](ctx context.Context, timeout time.Duration, call func(context.Context, string) (T, error), name string) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return call(ctx, name)
}
