package backend

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"strconv"
	"sync/atomic"

	"github.com/pkg/errors"
)

// loadTLS returns what a URL's tls parameters ask for, or nil.
func loadTLS(params map[string]string) (*tls.Config, error) {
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
		if config.RootCAs, err = readRoots(caFile); err != nil {
			return nil, errors.Wrap(err, "parameter tls_ca")
		}
	}
	if certFile != "" {
		pair := &keyPair{certFile: certFile, keyFile: keyFile}
		if err := pair.reload(); err != nil {
			return nil, errors.Wrap(err, "parameters tls_cert and tls_key")
		}
		config.GetClientCertificate = pair.present
	}
	return config, nil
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

// A keyPair is the client's certificate, in files that may be renewed.
type keyPair struct {
	certFile, keyFile string
	lastGood          atomic.Pointer[tls.Certificate]
}

func (p *keyPair) reload() error {
	certificate, err := tls.LoadX509KeyPair(p.certFile, p.keyFile)
	if err == nil {
		p.lastGood.Store(&certificate)
	}
	return err
}

func (p *keyPair) present(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
	_ = p.reload() // it fails halfway through a renewal, since files are replaced one at a time
	if certificate := p.lastGood.Load(); request.SupportsCertificate(certificate) == nil {
		return certificate, nil
	}
	return &tls.Certificate{}, nil // the server may not insist on one
}
