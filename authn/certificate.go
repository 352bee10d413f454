package authn

import (
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"time"

	"gatehouse.dev/gatehouse/internal/digest"
)

const (
	certificateCacheSize = 16384
	// reverifyAfter is how long a refused chain stays refused unexamined.
	reverifyAfter = 10 * time.Second
)

// ClientCert accepts the client certificates of one CA. The common name is the
// user, and each organization a group.
type ClientCert struct {
	source   string
	roots    *x509.CertPool
	verdicts *digest.Cache[verdict]
}

// verdict is the outcome of verifying a chain, which holds from one time to another.
type verdict struct {
	id          *Identity
	err         error
	from, until time.Time
}

// NewClientCert returns a source that trusts roots, and never the system's.
func NewClientCert(source string, roots *x509.CertPool) *ClientCert {
	if roots == nil {
		roots = x509.NewCertPool()
	}
	return &ClientCert{source: source, roots: roots, verdicts: digest.NewCache[verdict](certificateCacheSize)}
}

// Authenticate implements Authenticator. It leaves a request that has an
// Authorization header to other sources: a caller who names a credential must
// not be served as whoever holds the connection.
func (c *ClientCert) Authenticate(r *http.Request) (*Identity, error) {
	chain := peerChain(r)
	if len(chain) == 0 || hasAuthorization(r) {
		return nil, ErrNoCredential
	}
	return c.identify(chain)
}

func peerChain(r *http.Request) []*x509.Certificate {
	if r.TLS == nil {
		return nil
	}
	return r.TLS.PeerCertificates
}

// identify takes a chain of any length: crypto/x509 bounds the signatures that it tries.
func (c *ClientCert) identify(chain []*x509.Certificate) (*Identity, error) {
	var key digest.Sum
	hash := sha256.New()
	for _, certificate := range chain {
		hash.Write(certificate.Raw) // DER delimits itself
	}
	hash.Sum(key[:0])

	now := time.Now()
	v, ok := c.verdicts.Get(key)
	if !ok || now.Before(v.from) || now.After(v.until) {
		v = c.verify(chain, now)
		c.verdicts.Add(key, v)
	}
	return v.id, v.err
}

func (c *ClientCert) verify(chain []*x509.Certificate, now time.Time) verdict {
	leaf := chain[0]
	refused := verdict{from: now, until: now.Add(reverifyAfter)}
	options := x509.VerifyOptions{
		Roots:         c.roots,
		Intermediates: x509.NewCertPool(),
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		// Within the leaf's life, so that "expired" is said only of this CA's own.
		CurrentTime: earliest(latest(now, leaf.NotBefore), leaf.NotAfter),
	}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	paths, err := leaf.Verify(options)
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	switch {
	case isInvalid && invalid.Reason == x509.IncompatibleUsage:
		refused.err = refuse(ReasonSignature, "the certificate is not for client authentication; get one with that extended key usage")
	case err != nil:
		// Only the text is cached: the error points to a stranger's whole chain.
		cause := fmt.Errorf("%.400s", err.Error())
		refused.err = declined{refuse(ReasonSignature, "the client certificate, issued by %.100q, has no valid chain to a source's CA; "+
			"send its intermediates too, or get a new one", leaf.Issuer.CommonName).because(cause)}
	case now.Before(leaf.NotBefore):
		refused.until = earliest(refused.until, leaf.NotBefore)
		refused.err = refuse(ReasonExpired, "the client certificate is not valid until %s; check the clocks", timestamp(leaf.NotBefore))
	case now.After(leaf.NotAfter):
		refused.err = refuse(ReasonExpired, "the client certificate expired at %s; get a new one", timestamp(leaf.NotAfter))
	default:
		id := &Identity{
			Source:  c.source,
			User:    leaf.Subject.CommonName,
			Groups:  leaf.Subject.Organization,
			Expires: lastValid(paths),
			// Without the signature, which its holder could encode another way.
			CredentialID: "cert:" + digest.Of(string(leaf.RawTBSCertificate)).Short(),
		}
		dropGroups(id, CheckName)
		refused.err = checkIdentity(id)
		if refused.err == nil {
			return verdict{id: id, from: now, until: id.Expires}
		}
	}
	return refused
}

// lastValid returns when the longest-lived of the paths ends.
func lastValid(paths [][]*x509.Certificate) time.Time {
	var last time.Time
	for _, path := range paths {
		end := path[0].NotAfter
		for _, certificate := range path {
			end = earliest(end, certificate.NotAfter)
		}
		last = latest(last, end)
	}
	return last
}

func earliest(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
