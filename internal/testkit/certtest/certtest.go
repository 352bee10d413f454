// Package certtest makes certificates for the tests of the packages that load
// them, with any validity and independently of the code under test.
package certtest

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
	"testing"
	"time"
)

// Pair is a certificate and its key.
type Pair struct {
	Cert, Key []byte // PEM
	TLS       tls.Certificate
}

// NewCA returns a self-signed authority.
func NewCA(t testing.TB) *Pair {
	t.Helper()
	return sign(t, nil, &x509.Certificate{
		Subject:   pkix.Name{CommonName: rand.Text()},
		NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		KeyUsage: x509.KeyUsageCertSign, BasicConstraintsValid: true, IsCA: true,
	})
}

// Issue returns a certificate for a client or a loopback server, valid now.
func (p *Pair) Issue(t testing.TB, name string) *Pair {
	t.Helper()
	return p.IssueBetween(t, name, -time.Hour, time.Hour)
}

// IssueBetween is Issue with a validity given relative to now.
func (p *Pair) IssueBetween(t testing.TB, name string, from, until time.Duration) *Pair {
	t.Helper()
	return sign(t, p, &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: time.Now().Add(from), NotAfter: time.Now().Add(until),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	})
}

// Pool returns a pool that trusts this certificate alone.
func (p *Pair) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(p.TLS.Leaf)
	return pool
}

// Write saves a private file, in place.
func Write(t testing.TB, path string, data []byte) {
	t.Helper()
	check(t, os.WriteFile(path, data, 0o600))
}

func sign(t testing.TB, parent *Pair, template *x509.Certificate) *Pair {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	signer := tls.Certificate{Leaf: template, PrivateKey: key}
	if parent != nil {
		signer = parent.TLS
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	check(t, err)
	keyDER, err := x509.MarshalECPrivateKey(key)
	check(t, err)
	pair := &Pair{
		Cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		Key:  pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}),
	}
	pair.TLS, err = tls.X509KeyPair(pair.Cert, pair.Key)
	check(t, err)
	return pair
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
