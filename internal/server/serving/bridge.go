package serving

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"sync"
	"time"

	"gatehouse.dev/gatehouse/internal/state/keyring"
)

const (
	// bridgeLifetime is short, because whoever has the old key and a copy of the
	// bridge can pose as Gatehouse to a client of the new CA.
	bridgeLifetime = 10 * time.Minute
	bridgeRenewal  = 2 * time.Minute
	bridgeBackdate = 5 * time.Minute
)

// bridge is the old CA, certified by the new one. With it a client that has
// only the new CA accepts the certificate that is served during the overlap.
type bridge struct {
	ring *keyring.Ring

	mu     sync.Mutex
	der    []byte
	signed time.Time
}

// extend returns the certificate with a chain to either CA. Both are in it, for
// clients that know only a pin. The bridge comes first, since OpenSSL follows
// the first issuer that fits.
func (b *bridge) extend(certificate *tls.Certificate) (*tls.Certificate, error) {
	der, err := b.current()
	if err != nil {
		return nil, fmt.Errorf("certify the old CA with the new one: %w", err)
	}
	extended := *certificate
	extended.Certificate = [][]byte{certificate.Certificate[0], der, b.ring.New.Certificate.Raw, b.ring.Old.Certificate.Raw}
	return &extended, nil
}

func (b *bridge) current() ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now().Round(0) // the wall clock, which is what clients go by
	if now.Sub(b.signed).Abs() < bridgeRenewal {
		return b.der, nil
	}
	old := b.ring.Old.Certificate
	template := &x509.Certificate{
		RawSubject: old.RawSubject, SubjectKeyId: old.SubjectKeyId,
		NotBefore: now.Add(-bridgeBackdate), NotAfter: now.Add(bridgeLifetime),
		KeyUsage: x509.KeyUsageCertSign, BasicConstraintsValid: true, IsCA: true, MaxPathLenZero: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, b.ring.New.Certificate, old.PublicKey, b.ring.New.Signer)
	if err != nil {
		return nil, err
	}
	b.der, b.signed = der, now
	return der, nil
}
