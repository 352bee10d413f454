package credentials

import (
	"bytes"
	"context"
	"crypto/x509"
	"net/http"
	"slices"
	"strings"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state/keyring"
)

// maxEnded bounds the signatures that are tried for a forged credential.
const maxEnded = 4

// versions are what is in force of one key, and what this process has seen end.
type versions struct {
	*keyring.Ring
	// ended admit nobody. A credential from one of them is refused as revoked,
	// which also ends a stream that has outlived its credential's expiry.
	ended []*keyring.Version
}

func (v versions) then(ring *keyring.Ring) versions {
	if v.Ring == nil {
		return versions{Ring: ring}
	}
	ended := slices.Concat(v.Accepted(), v.ended)
	ended = slices.DeleteFunc(ended, func(version *keyring.Version) bool { return ring.Accepts(version.ID) })
	return versions{Ring: ring, ended: ended[:min(len(ended), maxEnded)]}
}

// signingKeys and clientCAs have their caches with them, so that no verdict
// outlives the key that it rests on.
type signingKeys struct {
	versions
	verified *digest.Cache[*signedToken]
}

type clientCAs struct {
	versions
	enrolled *authn.ClientCert
}

// Keys returns what follows the rotations of this server's keys.
func (a *Authority) Keys() *keyring.Holder { return a.keys }

func (a *Authority) openKeys(ctx context.Context) error {
	if err := a.keys.Hold(ctx, keyring.SigningKey, a.installSigningKeys); err != nil {
		return err
	}
	return a.keys.Hold(ctx, keyring.ClientCA, a.installClientCAs)
}

func (a *Authority) installSigningKeys(ring *keyring.Ring) error {
	var before versions
	if current := a.signing.Load(); current != nil {
		before = current.versions
		defer a.changed()
	}
	a.signing.Store(&signingKeys{versions: before.then(ring), verified: digest.NewCache[*signedToken](signedCacheSize)})
	return nil
}

func (a *Authority) installClientCAs(ring *keyring.Ring) error {
	var before versions
	if current := a.clientCAs.Load(); current != nil {
		before = current.versions
		defer a.changed()
	}
	roots := x509.NewCertPool()
	for _, version := range ring.Accepted() {
		roots.AddCert(version.Certificate)
	}
	a.clientCAs.Store(&clientCAs{versions: before.then(ring), enrolled: authn.NewClientCert(config.BuiltinSource, roots)})
	return nil
}

// namedIssuer returns the version that a certificate names as its issuer, or nil.
func namedIssuer(certificate *x509.Certificate, candidates []*keyring.Version) *keyring.Version {
	for _, version := range candidates {
		if bytes.Equal(certificate.RawIssuer, version.Certificate.RawSubject) {
			return version
		}
	}
	return nil
}

// UserOfKey names a caller in keyring.Uses. Each token and enrollment counts by
// itself, since one name can have several machines.
func UserOfKey(id *authn.Identity) string {
	if id.Source == config.BuiltinSource {
		return id.CredentialID
	}
	return id.String()
}

// noteUse leaves out Gatehouse's own routes. The process that renews a
// credential calls those, and may be ahead of the program that uses it.
func (a *Authority) noteUse(r *http.Request, key keyring.Key, id *authn.Identity, versionID string) {
	if !strings.HasPrefix(r.URL.Path, protocol.Prefix) {
		a.keys.NoteUse(key, UserOfKey(id), versionID)
	}
}

// ShouldRenew reports whether a request that has been authenticated has a
// credential from a key that is on its way out.
func (a *Authority) ShouldRenew(r *http.Request) bool {
	token := authn.BearerToken(r)
	if strings.HasPrefix(token, signedPrefix) {
		keys := a.signing.Load()
		signed, err := keys.verify(token)
		return err == nil && signed.keyID != keys.New.ID && !keys.Staged
	}
	cas := a.clientCAs.Load()
	if token != "" || cas.Old == nil || cas.Staged || r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return false
	}
	return namedIssuer(r.TLS.PeerCertificates[0], cas.Accepted()) == cas.Old
}
