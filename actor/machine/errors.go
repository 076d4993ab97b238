package machine

import (
	"errors"
	"fmt"

	"github.com/actorlock/actorlock/backend"
)

var (
	// ErrBusy ends a request that would have had to wait for another.
	ErrBusy = errors.New("held by another")
	// ErrPermits ends a request whose number of permits is not that of the lock's holders.
	ErrPermits = errors.New("callers disagree about the number of permits")
	// ErrNoAnswer ends a wait that was for the backend, and not for another request.
	ErrNoAnswer = fmt.Errorf("%w: no answer", backend.ErrUnavailable)

	errBroken = errors.New("its ticket was deleted, from outside or by the server")
)
