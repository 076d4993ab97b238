package etcdbackend

import (
	"slices"
	"strings"

	"github.com/pkg/errors"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/internal/errs"
)

var (
	errLapsed        = errors.WithMessage(backend.ErrSessionEnded, "out of touch with etcd for the session timeout")
	errPaused        = errors.WithMessage(backend.ErrSessionEnded, "this process was paused, or starved of CPU, past the session's deadline")
	errRevoked       = errors.WithMessage(backend.ErrSessionEnded, "etcd no longer has the session's lease")
	errWithdrawn     = errors.WithMessage(backend.ErrUnavailable, "a ticket had to be withdrawn first")
	errFull          = errors.WithMessage(backend.ErrLimit, "etcd's database space is exceeded")
	errSilent        = errors.New("etcd does not answer")
	errLeaderChanged = errors.New("etcd changed its leader")
	errProxy         = errors.New("this is etcd's grpc-proxy, which mixes up watches and answers for leases: list the cluster's members in Endpoints")
)

// is reports whether err is one of these errors of the server.
func is(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// staleTokenErrors are the server's ways to ask for a login.
var staleTokenErrors = []error{rpctypes.ErrGRPCInvalidAuthToken, rpctypes.ErrGRPCAuthOldRevision, rpctypes.ErrGRPCUserEmpty}

func isStaleToken(err error) bool { return is(err, staleTokenErrors...) }

// isRejection reports whether the server turned a request down for a cause that a retry would meet again.
func isRejection(err error) bool {
	switch status.Code(err) {
	case codes.InvalidArgument, codes.PermissionDenied, codes.Unauthenticated, codes.DataLoss, codes.OutOfRange:
		return true
	default:
		return is(err, rpctypes.ErrGRPCNoSpace, errProxy)
	}
}

// isTLSFailure goes by the text, which is all that gRPC keeps of a failed handshake.
func isTLSFailure(err error) bool { return strings.Contains(err.Error(), " tls: ") }

// outcome turns the error of a request into one of those that the backend contract allows.
func outcome(err error, write bool) error {
	switch {
	case errors.Is(err, rpctypes.ErrGRPCNoSpace):
		return errFull
	case is(err, rpctypes.ErrGRPCRequestTooLarge, rpctypes.ErrGRPCTooManyOps):
		return errs.Both(backend.ErrLimit, err)
	case errors.Is(err, rpctypes.ErrGRPCUserEmpty):
		return errors.Wrap(err, "etcd demands a Username and Password")
	case isRejection(err):
		return err
	case !write || errors.Is(err, rpctypes.ErrGRPCNoLeader):
		return errs.Both(backend.ErrUnavailable, err)
	default:
		return errs.Both(backend.ErrUnknown, err)
	}
}
