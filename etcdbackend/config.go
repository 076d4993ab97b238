// Package etcdbackend keeps locks in etcd. A session is an etcd lease, a ticket is a key on that lease,
// and revisions give both the order of a queue and the position behind a token.
package etcdbackend

import (
	"cmp"
	"crypto/tls"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/pkg/errors"
	"golang.org/x/sync/semaphore"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/internal/hostlist"
)

const (
	defaultPort = 2379
	defaultRoot = "/locks"
	maxTimeout  = 24 * time.Hour

	ignoreMutexesParam = "ignore_mutexes"
)

// Config says where locks are kept. Only Endpoints is required.
type Config struct {
	// Endpoints lists the cluster's members as host, host:port, http://host:port or https://host:port.
	// An entry may hold several, parted by commas. The default port is 2379.
	Endpoints []string

	// Root is the prefix of every key, used as it is written except for trailing slashes. The default is "/locks".
	Root string

	// SessionTimeout is how long a dead process keeps its locks. It is rounded up to whole seconds,
	// and the server raises it to its own minimum. The default is 10 s.
	SessionTimeout time.Duration

	// TLS secures the connections. With https:// endpoints, nil means the system's authorities.
	TLS *tls.Config

	// Username and Password are for a cluster that has authentication enabled.
	Username, Password string

	// TokenOffset is added to every token, rounded down to a multiple of [backend.TokensPerPosition]. It keeps
	// tokens rising after a move from another store. Every process must use the same one.
	TokenOffset int64

	// IgnoreMutexes lets a lock be granted while a concurrency.Mutex of the same name, which cannot see its tickets, has
	// a key. That is otherwise an error. Set it only for a program that takes both, on its way from one to the other.
	IgnoreMutexes bool
}

// store is a checked Config, with the defaults filled in, and what its sessions have learnt of the cluster.
type store struct {
	Config
	layout         layout
	positionOffset int64

	login          login
	quota          atomic.Int64 // of tickets in a session; 0 until one needs to know
	restrictedPuts *semaphore.Weighted
	callsPerTxn    atomic.Int64 // falls when the server finds a transaction too long
}

// New checks a configuration and returns its backend. It does no I/O.
func New(config Config) (backend.Backend, error) {
	if config.SessionTimeout > 0 && config.SessionTimeout < maxTimeout {
		config.SessionTimeout = (config.SessionTimeout + time.Second - 1).Truncate(time.Second)
	}
	settings, err := backendkit.Settings{SessionTimeout: config.SessionTimeout, TokenOffset: config.TokenOffset}.Check(maxTimeout)
	if err != nil {
		return nil, errors.WithMessage(err, "etcd")
	}
	if (config.Username == "") != (config.Password == "") {
		return nil, errors.New("etcd: Username and Password must be set together")
	}
	config.SessionTimeout, config.Root, config.TLS = settings.SessionTimeout, cmp.Or(config.Root, defaultRoot), config.TLS.Clone()
	if err := config.parseEndpoints(); err != nil {
		return nil, errors.Wrap(err, "etcd: Endpoints")
	}
	st := &store{Config: config, layout: layout{root: strings.TrimRight(config.Root, "/") + "/"}, positionOffset: settings.PositionOffset()}
	st.restrictedPuts = semaphore.NewWeighted(restrictedInFlight)
	st.callsPerTxn.Store(int64(readLimits.BatchCalls))
	if config.Username == "" {
		st.login.headers.Store(newHeaders())
	}
	return st, nil
}

// parseEndpoints turns Endpoints into a list of host:port, and their schemes into TLS.
func (c *Config) parseEndpoints() (err error) {
	hosts, plain := hostlist.Split(c.Endpoints), false
	for i, endpoint := range hosts {
		if scheme, host, found := strings.Cut(endpoint, "://"); found {
			switch strings.ToLower(scheme) {
			case "http":
				plain = true
			case "https":
				c.TLS = cmp.Or(c.TLS, &tls.Config{MinVersion: tls.VersionTLS12})
			default:
				return errors.Errorf("host %d: the only schemes are http:// and https://", i+1)
			}
			endpoint = host
		}
		hosts[i] = strings.TrimRight(endpoint, "/")
	}
	if plain && c.TLS != nil {
		return errors.New("http:// cannot be used together with TLS or https://")
	}
	c.Endpoints, err = hostlist.Parse(hosts, defaultPort)
	return err
}

func fromURL(c backend.Config) (backend.Backend, error) {
	ignoreMutexes, err := strconv.ParseBool(strings.ToLower(cmp.Or(c.Params[ignoreMutexesParam], "false")))
	if err != nil {
		return nil, errors.Errorf("parameter %s must be true or false", ignoreMutexesParam)
	}
	return New(Config{
		Endpoints: c.Hosts, Root: c.Root, SessionTimeout: c.SessionTimeout, TLS: c.TLS,
		Username: c.User, Password: c.Password, TokenOffset: c.TokenOffset, IgnoreMutexes: ignoreMutexes,
	})
}

func init() {
	driver := backend.Driver{DefaultPort: defaultPort, Params: []string{ignoreMutexesParam}, New: fromURL}
	backend.Register("etcd", driver)
	backend.Register("etcd3", driver)
}
