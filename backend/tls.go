package backend

import (
	"crypto/tls"
	"crypto/x509"
	"net/netip"
	"os"
	"strconv"
	"sync"

	"github.com/pkg/errors"
)

// loadTLS returns what a URL's tls parameters ask for, or nil. Each handshake reads the files again.
func loadTLS(params map[string]string, hosts []string) (*tls.Config, error) {
	caFile, certFile, keyFile := params["tls_ca"], params["tls_cert"], params["tls_key"]
	hasFiles := caFile+certFile+keyFile != ""
	enabled, err := hasFiles, error(nil)
	if setting := params["tls"]; setting != "" {
		enabled, err = strconv.ParseBool(setting)
	}
	switch {
	case err != nil:
		return nil, errors.New("parameter tls must be true or false")
	case hasFiles && !enabled:
		return nil, errors.New("parameter tls is false, but tls_ca, tls_cert or tls_key is given")
	case (certFile == "") != (keyFile == ""):
		return nil, errors.New("parameters tls_cert and tls_key must be given together")
	case !enabled:
		return nil, nil
	}

	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile != "" {
		roots, err := reloading(func() (*x509.CertPool, error) { return readRoots(caFile) })
		if err != nil {
			return nil, errors.Wrap(err, "parameter tls_ca")
		}
		// RootCAs cannot change, so verifyServer takes the place of the built-in check.
		config.InsecureSkipVerify = true
		config.VerifyConnection = func(state tls.ConnectionState) error { return verifyServer(state, roots(), hosts) }
	}
	if certFile != "" {
		current, err := reloading(func() (tls.Certificate, error) { return tls.LoadX509KeyPair(certFile, keyFile) })
		if err != nil {
			return nil, errors.Wrap(err, "parameters tls_cert and tls_key")
		}
		config.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			if certificate := current(); request.SupportsCertificate(&certificate) == nil {
				return &certificate, nil
			}
			return &tls.Certificate{}, nil // the server may not insist on one
		}
	}
	return config, nil
}

// reloading calls load now, and again for each use. Files are renewed one at a time, so a later failure gives the
// last result that was good.
func reloading[T any](load func() (T, error)) (current func() T, err error) {
	var mu sync.Mutex
	last, err := load()
	return func() T {
		mu.Lock()
		defer mu.Unlock()
		if fresh, err := load(); err == nil {
			last = fresh
		}
		return last
	}, err
}

func readRoots(file string) (*x509.CertPool, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, errors.WithStack(err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(text) {
		return nil, errors.Errorf("%q holds no PEM certificate", file)
	}
	return roots, nil
}

// verifyServer checks a server's certificate. The state does not say which IP address was dialled, so a server
// without a name must match one of the addresses among hosts.
func verifyServer(state tls.ConnectionState, roots *x509.CertPool, hosts []string) error {
	names := []string{state.ServerName}
	if state.ServerName == "" {
		names = nil
		for _, host := range hosts {
			if address, err := netip.ParseAddrPort(host); err == nil {
				names = append(names, address.Addr().WithZone("").String())
			}
		}
	}
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, certificate := range state.PeerCertificates[1:] { // crypto/tls has refused an empty list
		options.Intermediates.AddCert(certificate)
	}
	err := errors.New("there is no name to check it against")
	for _, options.DNSName = range names {
		if _, err = state.PeerCertificates[0].Verify(options); err == nil {
			return nil
		}
	}
	return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
}
