package zkbackend

import (
	"testing"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendtest"
	"github.com/actorlock/actorlock/internal/rig/faultproxy"
)

func TestContract(t *testing.T) {
	server := sharedServer(t)
	backendtest.Run(t, backendtest.Config{
		SessionTimeout: shortTimeout,
		NewStore: func(t *testing.T) backendtest.Store {
			config := configFor(server.Addr())
			config.SessionTimeout = shortTimeout
			return func() (backend.Backend, backendtest.Link) {
				proxy := faultproxy.New(t, server.Addr())
				return mustStore(t, via(config, proxy.Addr())), proxy
			}
		},
	})
}
