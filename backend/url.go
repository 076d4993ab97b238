package backend

import (
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pkg/errors"

	"github.com/actorlock/actorlock/internal/hostlist"
)

// net/url cannot read a list of hosts, and its errors quote the whole URL. The errors here quote only a scheme, a
// parameter's name or a file's, since in a malformed URL any other part might be the password.

var (
	schemePrefix = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*)://`)
	hostScheme   = regexp.MustCompile(`(?i)^([^/]*[@,\s])?https?://`)
	paramName    = regexp.MustCompile(`^[a-z0-9_.-]*`)
	commonParams = []string{"session_timeout", "token_offset", "tls", "tls_ca", "tls_cert", "tls_key"}
)

func cutScheme(text string) (scheme, rest string, err error) {
	text = strings.TrimSpace(text)
	match := schemePrefix.FindStringSubmatch(text)
	if match == nil {
		return "", "", errors.New("backend URL does not start with a scheme, as in zk://host:2181/locks")
	}
	return strings.ToLower(match[1]), text[len(match[0]):], nil
}

// parse reads what follows "scheme://".
func (d Driver) parse(text string) (config Config, err error) {
	location, query, _ := strings.Cut(text, "?")
	if hostScheme.MatchString(location) {
		return Config{}, errors.New("a host has http:// or https:// in front of it: leave that out, and add ?tls=true for https")
	}
	authority, path, _ := strings.Cut(location, "/")
	if strings.Contains(path+query, "@") {
		return Config{}, errors.New("an @ follows a / or ?: write those as %2F and %3F in a password, or else the @ as %40")
	}
	if strings.Contains(path+query, "#") {
		return Config{}, errors.New("a # has no meaning here: write it as %23")
	}
	if err := d.parseAuthority(authority, &config); err != nil {
		return Config{}, err
	}
	if config.Root, err = parseRoot(path); err != nil {
		return Config{}, err
	}
	if config.Params, err = parseQuery(query, slices.Concat(commonParams, d.Params)); err != nil {
		return Config{}, err
	}
	if err := config.takeCommonParams(); err != nil {
		return Config{}, err
	}
	if d.DefaultPort == 0 && config.TLS != nil {
		return Config{}, errors.New("this backend has no servers, so it takes no tls parameters")
	}
	return config, nil
}

func (d Driver) parseAuthority(authority string, config *Config) (err error) {
	if d.DefaultPort == 0 {
		if strings.TrimSpace(authority) != "" {
			return errors.New("this backend has no servers, so it takes no host or user")
		}
		return nil
	}
	at := strings.LastIndex(authority, "@")
	user, password, _ := strings.Cut(authority[:max(0, at)], ":")
	if config.User, err = unescape("the user", user); err != nil {
		return err
	}
	if config.Password, err = unescape("the password", password); err != nil {
		return err
	}
	if user == "" && password != "" {
		return errors.New("there is a password but no user")
	}
	// The % before an IPv6 zone may be escaped or not.
	hosts := strings.ReplaceAll(authority[at+1:], "%25", "%")
	config.Hosts, err = hostlist.Parse([]string{hosts}, d.DefaultPort)
	return err
}

func parseRoot(path string) (string, error) {
	path, err := unescape("the path", strings.TrimRight(strings.TrimSpace(path), "/"))
	if path == "" {
		return "", err
	}
	return "/" + strings.Trim(path, "/"), nil
}

func parseQuery(query string, known []string) (map[string]string, error) {
	params := map[string]string{}
	for pair := range strings.SplitSeq(query, "&") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		name, value, _ := strings.Cut(pair, "=")
		name = strings.ToLower(strings.TrimSpace(name))
		value, err := unescape("parameter "+name, strings.TrimSpace(value))
		switch {
		case !slices.Contains(known, name):
			return nil, errors.Errorf("unknown parameter %q (known: %s)", paramName.FindString(name), strings.Join(known, ", "))
		case params[name] != "":
			return nil, errors.Errorf("parameter %s is given twice", name)
		case err != nil:
			return nil, err
		case value == "":
			return nil, errors.Errorf("parameter %s has no value", name)
		}
		params[name] = value
	}
	return params, nil
}

func unescape(what, text string) (string, error) {
	plain, err := url.PathUnescape(text)
	if err != nil {
		return "", errors.Errorf("%s has a %% that starts no escape: write it as %%25", what)
	}
	return plain, nil
}

// takeCommonParams moves the parameters that every scheme has from Params to their own fields.
func (c *Config) takeCommonParams() (err error) {
	if text := c.Params["session_timeout"]; text != "" {
		if c.SessionTimeout, err = time.ParseDuration(text); err != nil || c.SessionTimeout <= 0 {
			return errors.New("parameter session_timeout must be a positive duration with a unit, such as 10s")
		}
	}
	if text := c.Params["token_offset"]; text != "" {
		if c.TokenOffset, err = strconv.ParseInt(text, 10, 64); err != nil || c.TokenOffset < 0 {
			return errors.New("parameter token_offset must be a whole number from 0 to 2^63-1")
		}
	}
	c.TLS, err = loadTLS(c.Params)
	for _, name := range commonParams {
		delete(c.Params, name)
	}
	return err
}
