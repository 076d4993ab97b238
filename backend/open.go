package backend

import (
	"crypto/tls"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pkg/errors"
)

// A Driver makes backends for the URLs of one scheme.
type Driver struct {
	// DefaultPort completes a host that has no port. If it is 0 there are no servers, and a URL may give no hosts,
	// credentials or TLS parameters.
	DefaultPort int
	// Params names the scheme's own parameters, in lower case, beyond those that every scheme has.
	Params []string
	// New makes a backend, and does no I/O. Its errors must not hold the password.
	New func(Config) (Backend, error)
	// FromURL takes the place of all the above, for a store whose URLs have a syntax of their own. It is given the
	// whole URL, with the scheme in lower case and no space around it. It follows the rules for New.
	FromURL func(url string) (Backend, error)
}

// Config is what a URL says. Whatever the URL leaves out is zero, and stands for the backend's default.
type Config struct {
	// Hosts are in the form host:port.
	Hosts []string
	// Root starts with a slash, and does not end with one unless it is "/".
	Root           string
	User, Password string
	SessionTimeout time.Duration
	TokenOffset    int64
	// TLS has the client's certificate in GetClientCertificate, not in Certificates.
	TLS *tls.Config
	// Params holds those of [Driver.Params] that the URL sets.
	Params map[string]string
}

var registry = struct {
	sync.Mutex
	drivers map[string][]Driver
}{drivers: map[string][]Driver{}}

// Register makes a scheme known to [Open]. A backend's package calls it from init. If a scheme is registered twice,
// Open refuses it: processes that picked different drivers might not exclude each other.
func Register(scheme string, driver Driver) {
	registry.Lock()
	defer registry.Unlock()
	scheme = strings.ToLower(scheme)
	registry.drivers[scheme] = append(registry.drivers[scheme], driver)
}

// Open returns the backend that a URL describes, and does not connect it. The program must import the backend's package.
//
//	zk://user:password@h1:2181,h2:2181/locks?session_timeout=10s
//	etcd://h1,h2,[::1]:2379/locks?tls_ca=ca.pem
//	mem://
//
// The path is the root. With none, or only a trailing slash, the backend's default applies; /%2F is the root "/".
// Write / ? and % in a password, and @ and # after the hosts, as %2F %3F %25 %40 and %23. No error repeats a password.
//
// A backend may add parameters to these, or have a syntax of its own:
//
//	session_timeout    a duration, such as 10s
//	token_offset       a number that every token will exceed
//	tls                true for TLS with the system's roots; the three below imply it
//	tls_ca             a PEM file of the roots to trust
//	tls_cert, tls_key  PEM files of the client's certificate and its key
//
// The certificate and key are read for each connection, so they can be renewed while the program runs. The roots are read once.
func Open(url string) (Backend, error) {
	scheme, rest, err := cutScheme(url)
	if err != nil {
		return nil, err
	}
	driver, err := driverFor(scheme)
	if err != nil {
		return nil, err
	}
	b, err := driver.open(scheme, rest)
	if err != nil {
		return nil, errors.WithMessagef(err, "%s:// URL", scheme)
	}
	return b, nil
}

func (d Driver) open(scheme, rest string) (Backend, error) {
	if d.FromURL != nil {
		return d.FromURL(scheme + "://" + rest)
	}
	config, err := d.parse(rest)
	if err != nil {
		return nil, err
	}
	return d.New(config)
}

func driverFor(scheme string) (Driver, error) {
	registry.Lock()
	defer registry.Unlock()
	switch drivers := registry.drivers[scheme]; {
	case len(drivers) > 1:
		return Driver{}, errors.Errorf("backend scheme %q is registered more than once", scheme)
	case len(drivers) == 1 && drivers[0].New == nil && drivers[0].FromURL == nil:
		return Driver{}, errors.Errorf("backend scheme %q is registered with no New function", scheme)
	case len(drivers) == 1:
		return drivers[0], nil
	}
	imported := "none"
	if len(registry.drivers) > 0 {
		imported = strings.Join(slices.Sorted(maps.Keys(registry.drivers)), ", ")
	}
	return Driver{}, errors.Errorf("unknown backend scheme %q (imported: %s): check its spelling, or import its backend's package, "+
		`as in import _ "github.com/actorlock/actorlock/zkbackend"`, scheme, imported)
}
