// Package pgbackend keeps locks in PostgreSQL 15 or later. A ticket is a row, a sequence gives both the order of a
// queue and the position behind a token, and sessions time each other's heartbeats.
//
// [Guard] and [GuardSQL] make a transaction in the same database commit only while a lease holds its locks.
package pgbackend

import (
	"cmp"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/backend"
	"github.com/actorlock/actorlock/backend/backendkit"
)

const (
	defaultSchema = "actorlock"
	maxTimeout    = 24 * time.Hour
)

var (
	schemaName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,63}$`)
	ourScheme  = regexp.MustCompile(`^(?i)postgres(ql)?://`)
	// keywordFirst starts the other form that pgx reads, as in "host=db1 dbname=shop".
	keywordFirst = regexp.MustCompile(`^[\w.]+\s*=`)
)

// Config says where locks are kept. Only URL is required.
type Config struct {
	// URL names the database, in any form that pgx reads: postgres://user:password@host1,host2/database?sslmode=require.
	// It may set the other fields, with the parameters schema, session_timeout and token_offset.
	URL string

	// Schema holds the tables. Processes share locks only if they use the same one. It is made on first use.
	// The default is "actorlock".
	Schema string

	// SessionTimeout is how long a dead process keeps its locks. The default is 10 s.
	SessionTimeout time.Duration

	// TokenOffset is added to every token, rounded down to a multiple of [backend.TokensPerPosition]. It keeps
	// tokens rising after a move from another store. Every process must use the same one.
	TokenOffset int64
}

// store is a checked Config, with the defaults filled in.
type store struct {
	backendkit.Settings
	url, schema string
	hosts       int

	mu sync.Mutex
	// abandoned are closed sessions whose tickets may be left. The next heartbeat of any other removes them.
	abandoned []int64
}

func init() {
	driver := backend.Driver{FromURL: func(url string) (backend.Backend, error) { return New(Config{URL: url}) }}
	backend.Register("postgres", driver)
	backend.Register("postgresql", driver)
}

// New checks a configuration and returns its backend. It does not connect.
func New(config Config) (backend.Backend, error) {
	s, err := newStore(config)
	if err != nil {
		return nil, errors.WithMessage(err, "postgres")
	}
	return s, nil
}

func newStore(config Config) (*store, error) {
	if config.URL = strings.TrimSpace(config.URL); config.URL == "" {
		return nil, errors.New("URL is empty")
	}
	parsed, err := parseURL(config.URL)
	if err != nil {
		return nil, err
	}
	params := parsed.RuntimeParams
	if err := cmp.Or(
		take(params, "schema", &config.Schema, "a name", func(text string) (string, error) { return text, nil }),
		take(params, "session_timeout", &config.SessionTimeout, "a duration with a unit, such as 10s", time.ParseDuration),
		take(params, "token_offset", &config.TokenOffset, "a whole number", func(text string) (int64, error) { return strconv.ParseInt(text, 10, 64) }),
	); err != nil {
		return nil, err
	}
	s := &store{url: config.URL, schema: cmp.Or(config.Schema, defaultSchema), hosts: len(byHost(parsed))}
	if !schemaName.MatchString(s.schema) {
		return nil, errors.Errorf("Schema is %q, and must be 1 to 63 letters, digits, hyphens and underscores", s.schema)
	}
	s.Settings, err = backendkit.Settings{SessionTimeout: config.SessionTimeout, TokenOffset: config.TokenOffset}.Check(maxTimeout)
	return s, err
}

// take sets a field from a parameter of the URL, if that is there.
func take[T comparable](params map[string]string, name string, field *T, form string, parse func(string) (T, error)) error {
	text, given := params[name]
	if !given {
		return nil
	}
	var unset T
	value, err := parse(strings.TrimSpace(text))
	switch {
	case err != nil:
		return errors.Errorf("parameter %s must be %s", name, form)
	case *field != unset && *field != value:
		return errors.Errorf("parameter %s is %v, but the Config says %v", name, value, *field)
	}
	*field = value
	return nil
}

// parseURL refuses the slips that pgx would let through with the password in a setting's name or a host's, which errors show.
func parseURL(url string) (*pgconn.Config, error) {
	if !ourScheme.MatchString(url) && !keywordFirst.MatchString(url) {
		return nil, errors.New("URL must start with postgres:// or postgresql://, or be like host=db1 dbname=shop")
	}
	parsed, err := pgx.ParseConfig(ourScheme.ReplaceAllStringFunc(url, strings.ToLower))
	if bad := (*pgconn.ParseConfigError)(nil); errors.As(err, &bad) {
		bad.ConnString = "URL" // in a malformed one, any part might be the password
	}
	if err != nil {
		return nil, errors.WithStack(err)
	}
	for _, host := range byHost(&parsed.Config) {
		if network, _ := pgconn.NetworkAddress(host.Host, host.Port); network == "tcp" && strings.Contains(host.Host, "@") {
			return nil, errors.New("URL has an @ in a host: in a user's name or a password, write it as %40")
		}
	}
	return &parsed.Config, nil
}

// hostConfig reads the URL afresh, and so the certificates and passwords in the files that it names.
func (s *store) hostConfig(host int) (*pgconn.Config, error) {
	parsed, err := parseURL(s.url)
	if err != nil {
		return nil, err
	}
	// Whatever is left goes to the server as a setting. Those of pgxpool let a program use one URL for both.
	maps.DeleteFunc(parsed.RuntimeParams, func(name, _ string) bool {
		return name == "schema" || name == "session_timeout" || name == "token_offset" || strings.HasPrefix(name, "pool_")
	})
	parsed.RuntimeParams["application_name"] = cmp.Or(parsed.RuntimeParams["application_name"], "actorlock")
	hosts := byHost(parsed)
	return hosts[host%len(hosts)], nil
}

// byHost returns a configuration for each host. One may still have several ways in, such as with and without TLS.
func byHost(all *pgconn.Config) (hosts []*pgconn.Config) {
	first := &pgconn.FallbackConfig{Host: all.Host, Port: all.Port, TLSConfig: all.TLSConfig}
	for _, way := range append([]*pgconn.FallbackConfig{first}, all.Fallbacks...) {
		if n := len(hosts) - 1; n >= 0 && hosts[n].Host == way.Host && hosts[n].Port == way.Port {
			hosts[n].Fallbacks = append(hosts[n].Fallbacks, way)
			continue
		}
		host := all.Copy()
		host.Host, host.Port, host.TLSConfig, host.Fallbacks = way.Host, way.Port, way.TLSConfig, nil
		hosts = append(hosts, host)
	}
	return hosts
}
