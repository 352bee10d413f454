package certs

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"time"

	"gatehouse.dev/gatehouse/internal/files/pemfile"
)

const (
	// caLifetime is long because replacing a CA means reaching every client.
	caLifetime = 20 * 365 * 24 * time.Hour
	// backdate lets a verifier whose clock is behind accept a new certificate.
	backdate = 5 * time.Minute
)

// CA is a certificate authority whose key is in a Storage.
type CA struct {
	certificate *x509.Certificate
	key         crypto.PrivateKey
}

// OpenCA returns the CA of that name, and creates it if storage has none.
// Replicas that race all get the same one.
func OpenCA(ctx context.Context, storage Storage, name string) (*CA, error) {
	key := "ca/" + name
	stored, err := storage.Get(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		stored, err = newCA(name)
		if err == nil {
			err = storage.Create(ctx, key, stored)
		}
		if errors.Is(err, fs.ErrExist) {
			stored, err = storage.Get(ctx, key)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("open the %s CA: %w", name, err)
	}
	pair, err := pemfile.KeyPair(stored, stored)
	if err != nil {
		return nil, fmt.Errorf("the stored %s CA is damaged; restore %s from a backup: %w", name, key, err)
	}
	return &CA{certificate: pair.Leaf, key: pair.PrivateKey}, nil
}

// newCA returns a new CA's certificate and key.
func newCA(name string) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		// The suffix tells installations apart in a client that trusts several.
		Subject:               pkix.Name{CommonName: fmt.Sprintf("Gatehouse %s CA %s", name, rand.Text()[:8])},
		NotBefore:             time.Now().Add(-backdate),
		NotAfter:              time.Now().Add(caLifetime),
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		// In a rotation it certifies the CA that it replaces.
		MaxPathLen: 1,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	return withKey(certificatePEM(certificate), key)
}

// withKey joins a PEM chain and its key into one value, so that they are stored
// together or not at all.
func withKey(chain []byte, key crypto.PrivateKey) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return slices.Concat(chain, []byte("\n"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})), nil
}

// PEM returns the CA's certificate.
func (c *CA) PEM() []byte { return certificatePEM(c.certificate.Raw) }

// Pool returns a new pool that trusts this CA alone.
func (c *CA) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(c.certificate)
	return pool
}

// Pin returns the Pin of the CA's certificate.
func (c *CA) Pin() string { return Pin(c.certificate) }

// IssueClient returns, as PEM, a certificate for client authentication only.
// The caller must have verified the subject and the possession of the key.
func (c *CA) IssueClient(public crypto.PublicKey, subject pkix.Name, uris []*url.URL, lifetime time.Duration) ([]byte, error) {
	if !strong(public) {
		return nil, errors.New("the key is too weak or of an unknown kind; use ECDSA P-256 or larger, Ed25519, or RSA of 2048 to 8192 bits")
	}
	template := &x509.Certificate{Subject: subject, URIs: uris, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	der, err := c.sign(template, public, lifetime)
	if err != nil {
		return nil, err
	}
	return certificatePEM(der), nil
}

func (c *CA) sign(template *x509.Certificate, public crypto.PublicKey, lifetime time.Duration) ([]byte, error) {
	now := time.Now()
	if lifetime <= 0 {
		return nil, fmt.Errorf("a certificate's lifetime of %s is not positive", lifetime)
	}
	if now.After(c.certificate.NotAfter) {
		return nil, fmt.Errorf("%s expired on %s; correct the clock, or replace the CA", c.certificate.Subject.CommonName, c.certificate.NotAfter.Format(time.DateOnly))
	}
	// Holders renew at a fraction of the validity, so the backdating of a
	// short-lived certificate must stay a small part of it.
	template.NotBefore = now.Add(-min(backdate, lifetime/10))
	template.NotAfter = now.Add(min(lifetime, c.certificate.NotAfter.Sub(now)))
	template.KeyUsage = x509.KeyUsageDigitalSignature
	template.BasicConstraintsValid = true
	der, err := x509.CreateCertificate(rand.Reader, template, c.certificate, public, c.key)
	if err != nil {
		return nil, fmt.Errorf("issue a certificate: %w", err)
	}
	return der, nil
}

func strong(public crypto.PublicKey) bool {
	switch key := public.(type) {
	case *ecdsa.PublicKey:
		return key.Params().BitSize >= 256
	case *rsa.PublicKey:
		return key.N.BitLen() >= 2048 && key.N.BitLen() <= 8192
	case ed25519.PublicKey:
		return true
	}
	return false
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
