package testserver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/pkg/errors"
)

// Certs is a throwaway authority with a server's and a client's certificate, both good for localhost and 127.0.0.1.
type Certs struct {
	// CAFile holds the authority's certificate as PEM.
	CAFile string
	// ServerFile and ClientFile each hold a certificate and its key as PEM.
	ServerFile, ClientFile string

	client *tls.Config
}

// NewCerts makes certificates and writes them to dir.
func NewCerts(dir string) (*Certs, error) {
	ca, caPEM, _, err := issue("authority", nil)
	if err != nil {
		return nil, err
	}
	_, serverPEM, serverKey, err := issue("server", &ca)
	if err != nil {
		return nil, err
	}
	client, clientPEM, clientKey, err := issue("client", &ca)
	if err != nil {
		return nil, err
	}
	certs := &Certs{
		CAFile:     filepath.Join(dir, "ca.pem"),
		ServerFile: filepath.Join(dir, "server.pem"),
		ClientFile: filepath.Join(dir, "client.pem"),
		client:     &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{client}},
	}
	certs.client.RootCAs.AddCert(ca.Leaf)
	files := map[string]string{certs.CAFile: caPEM, certs.ServerFile: serverKey + serverPEM, certs.ClientFile: clientKey + clientPEM}
	for path, text := range files {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			return nil, errors.Wrap(err, "write a certificate")
		}
	}
	return certs, nil
}

// ClientTLS returns a new configuration that trusts the authority and presents the client's certificate.
// For nil Certs it returns nil.
func (c *Certs) ClientTLS() *tls.Config {
	if c == nil {
		return nil
	}
	return c.client.Clone()
}

// ClientFiles returns CAFile and ClientFile, or empty strings for nil Certs.
func (c *Certs) ClientFiles() (ca, certAndKey string) {
	if c == nil {
		return "", ""
	}
	return c.CAFile, c.ClientFile
}

// issue makes a certificate signed by ca, or an authority if ca is nil.
func issue(name string, ca *tls.Certificate) (cert tls.Certificate, certPEM, keyPEM string, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return cert, "", "", errors.Wrap(err, "make a key")
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(7 * 24 * time.Hour),
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:              []string{"localhost"},
		IPAddresses:           []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	if ca == nil {
		template.IsCA, template.KeyUsage = true, x509.KeyUsageCertSign
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return cert, "", "", errors.Wrap(err, "sign a certificate")
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return cert, "", "", errors.Wrap(err, "encode a key")
	}
	certText := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyText := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	cert, err = tls.X509KeyPair(certText, keyText)
	return cert, string(certText), string(keyText), errors.Wrap(err, "load a certificate")
}
