// Package zkbackend keeps locks in ZooKeeper, where they can be shared with Curator, kazoo and go-zookeeper.
//
// A lock is a directory under the root, and a ticket is an ephemeral sequential node in it.
// Importing the package registers the scheme zk:// with [backend.Open].
package zkbackend

import (
	"cmp"
	"crypto/tls"
	"net"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
	"github.com/actorlock/actorlock/internal/hostlist"
	"github.com/actorlock/actorlock/zkbackend/internal/zkconn"
)

const (
	defaultRoot       = "/locks"
	maxSessionTimeout = 24 * time.Hour
	// The end of a session is one transaction that names all its tickets. A server that has logged one
	// of more than jute.maxbuffer, 1 MiB by default, cannot start again.
	defaultMaxTicketBytes = 960 << 10
	// An entry of an ACL has its permissions and two lengths.
	aclOverhead = 12
)

// Config describes an ensemble and how to use it. Only Servers is required.
type Config struct {
	// Servers are hosts, with ports unless those are 2181. An entry may be a list with commas, or a whole
	// connect string such as "h1:2181,h2:2181/app".
	Servers []string
	// Root is the directory of all locks: "/locks" by default, and it may be "/". As with every ZooKeeper
	// client, it lies under the connect string's chroot if there is one.
	Root string
	// SessionTimeout is how long a silent client keeps its locks: 10 s by default. The servers may clamp it.
	SessionTimeout time.Duration
	// Dialect says which other clients can share a lock with this one.
	Dialect Dialect

	// TLS turns TLS on. Unless it has a ServerName, each server's certificate must match its name in Servers.
	TLS *tls.Config
	// Username and Password turn digest authentication on.
	Username, Password string
	// ACL is given to each node that the backend creates. By default a node is open to all, or with a
	// Username only to those who authenticate in the same way.
	ACL []zk.ACL

	// TokenOffset is a number that every token will exceed. It carries a store over a change of ensemble.
	TokenOffset int64
	// MaxTicketBytes limits one session's tickets, each counted as the length of its path plus 4. The default,
	// 960 KiB, fits about 10,000, and a manager opens more sessions for more. Lower it for servers that have
	// a smaller jute.maxbuffer. Raise it only for those that have a larger one, or
	// closeSessionTxn.enabled=false: a session that passes their limit can leave them unable to restart.
	MaxTicketBytes int
}

// store is the backend: a checked Config, and what its sessions have learnt of the servers.
type store struct {
	connection     zkconn.Options
	root           root
	dialect        Dialect
	acl            []zk.ACL
	positionOffset int64
	aclSize        int
	quota          backendkit.Quota

	positionsChecked atomic.Bool
}

// New checks the configuration and returns a backend. It does no I/O.
func New(config Config) (backend.Backend, error) {
	s, err := newStore(config)
	if err != nil {
		return nil, errors.WithMessage(err, "zkbackend")
	}
	return s, nil
}

func newStore(config Config) (*store, error) {
	build, _ := debug.ReadBuildInfo()
	settings, err := backendkit.Settings{SessionTimeout: config.SessionTimeout, TokenOffset: config.TokenOffset}.Check(maxSessionTimeout)
	if err := cmp.Or(zkconn.CheckClient(build), err, config.check()); err != nil {
		return nil, err
	}
	servers, chroot, err := parseServers(config.Servers)
	if err != nil {
		return nil, errors.WithMessage(err, "Servers")
	}
	under, err := parseRoot(chroot, cmp.Or(config.Root, defaultRoot))
	if err != nil {
		return nil, err
	}
	s := &store{
		connection: zkconn.Options{
			Servers: servers,
			Timeout: settings.SessionTimeout,
			Root:    absolute(string(under)),
			TLS:     config.TLS.Clone(),
			Lookup:  net.DefaultResolver.LookupHost,
		},
		root:           under,
		dialect:        config.Dialect,
		acl:            zk.WorldACL(zk.PermAll),
		positionOffset: settings.PositionOffset(),
		quota:          backendkit.Quota(cmp.Or(config.MaxTicketBytes, defaultMaxTicketBytes)),
	}
	if config.Username != "" {
		s.connection.Digest = config.Username + ":" + config.Password
		s.acl = zk.AuthACL(zk.PermAll)
	}
	if len(config.ACL) > 0 {
		s.acl = slices.Clone(config.ACL)
	}
	for _, entry := range s.acl {
		s.aclSize += aclOverhead + len(entry.Scheme) + len(entry.ID)
	}
	return s, nil
}

func (c Config) check() error {
	switch {
	case c.Dialect < 0 || int(c.Dialect) >= len(dialects):
		return errors.Errorf("Dialect %d is unknown", c.Dialect)
	case c.Username == "" && c.Password != "":
		return errors.New("there is a Password but no Username")
	case c.Username != "" && c.Password == "":
		return errors.New("there is a Username but no Password")
	case strings.Contains(c.Username, ":"):
		return errors.New("a Username cannot contain a colon")
	case c.MaxTicketBytes < 0:
		return errors.New("MaxTicketBytes is negative")
	case slices.ContainsFunc(c.ACL, func(entry zk.ACL) bool { return entry.Scheme == "" }):
		return errors.New("an entry of ACL has no Scheme")
	}
	return nil
}

// parseServers quotes nothing in its errors, since a misplaced URL may hold a password.
func parseServers(entries []string) (servers []string, chroot string, err error) {
	items := hostlist.Split(entries)
	for i, item := range items {
		if strings.Contains(item, "://") {
			return nil, "", errors.New("an entry is a URL: give hosts here, or the URL to backend.Open")
		}
		host, path, _ := strings.Cut(item, "/")
		if path = strings.TrimRight(path, "/"); path != "" {
			if chroot != "" && chroot != path {
				return nil, "", errors.New("two entries have different chroots")
			}
			chroot = path
		}
		items[i] = host
	}
	servers, err = hostlist.Parse(items, zk.DefaultPort)
	return servers, chroot, err
}

func init() {
	driver := backend.Driver{DefaultPort: zk.DefaultPort, Params: []string{"dialect"}, New: fromURL}
	backend.Register("zk", driver)
	backend.Register("zookeeper", driver)
}

func fromURL(url backend.Config) (backend.Backend, error) {
	dialect, err := parseDialect(url.Params["dialect"])
	if err != nil {
		return nil, err
	}
	return New(Config{
		Servers: url.Hosts, Root: url.Root, SessionTimeout: url.SessionTimeout, Dialect: dialect,
		TLS: url.TLS, Username: url.User, Password: url.Password, TokenOffset: url.TokenOffset,
	})
}
