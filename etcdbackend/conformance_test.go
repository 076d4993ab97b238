package etcdbackend

import (
	"testing"
	"time"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendtest"
	"github.com/actorlock/actorlock/internal/rig/faultproxy"
)

func TestConformance(t *testing.T) {
	parallel(t)
	const timeout = 4 * time.Second
	backendtest.Run(t, backendtest.Config{SessionTimeout: timeout, NewStore: func(t *testing.T) backendtest.Store {
		root := at().Root
		return func() (backend.Backend, backendtest.Link) {
			proxy := faultproxy.New(t, shared.Addr())
			b, err := New(Config{Endpoints: []string{proxy.Addr()}, Root: root, SessionTimeout: timeout})
			check(t, err)
			return b, proxy
		}
	}})
}
