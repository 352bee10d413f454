package credentials

import (
	"crypto/x509"
	"net/http"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/state/keyring"
)

// StillAccepts reports whether id's source still accepts what a token was
// exchanged for, and until when. The zero time means that no end is set.
type StillAccepts func(id *authn.Identity, exchangedFor string) (until time.Time, ok bool)

// Verifier is the Authenticator for all that an Authority issues. It claims
// every token with Gatehouse's prefix, and leaves revocations to Revoked. The
// Authority must be ready.
type Verifier struct {
	Authority    *Authority
	StillAccepts StillAccepts
}

// Authenticate implements authn.Authenticator.
func (v Verifier) Authenticate(r *http.Request) (*authn.Identity, error) {
	switch token := authn.BearerToken(r); {
	case token == "":
		return v.certificate(r)
	case strings.HasPrefix(token, signedPrefix):
		return v.signed(r, token)
	case strings.HasPrefix(token, Prefix):
		stored, err := v.Authority.stored(r.Context(), token, Bearer)
		if err != nil {
			return nil, err
		}
		return stored.id, nil
	}
	return nil, authn.ErrNoCredential
}

func (v Verifier) signed(r *http.Request, token string) (*authn.Identity, error) {
	keys := v.Authority.signing.Load()
	signed, err := keys.verify(token)
	if err != nil {
		return nil, err
	}
	id, now := signed.id, time.Now()
	if signed.exchangedFor != "" {
		until, ok := v.StillAccepts(id, signed.exchangedFor)
		shortened := !until.IsZero() && until.Before(id.Expires)
		ended := shortened && !now.Before(until)
		if !ok || ended {
			return nil, refuse(authn.ReasonRevoked, "source %s has been removed, has ended, or no longer accepts what this token was exchanged for; "+
				"run `gatehouse login`", id.Source)
		}
		if shortened {
			id = new(*id)
			id.Expires = until
		}
	}
	if !now.Before(id.Expires) {
		return nil, refuse(authn.ReasonExpired, "the token expired at %s; get a new one", timestamp(id.Expires))
	}
	if keys.Old != nil {
		v.Authority.noteUse(r, keyring.SigningKey, id, signed.keyID)
	}
	return id, nil
}

func (v Verifier) certificate(r *http.Request) (*authn.Identity, error) {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return nil, authn.ErrNoCredential
	}
	leaf, cas := r.TLS.PeerCertificates[0], v.Authority.clientCAs.Load()
	enrollment := enrollmentOf(leaf)
	if enrollment == "" {
		return nil, authn.ErrNoCredential
	}
	isTheCredential := len(r.Header["Authorization"]) == 0
	if isTheCredential && namedIssuer(leaf, cas.ended) != nil {
		return nil, refuse(authn.ReasonRevoked, "the CA that issued the certificate has been replaced; enroll with a new join token")
	}
	id, err := cas.enrolled.Authenticate(r)
	if err != nil {
		return nil, err
	}
	id = new(*id)
	id.CredentialID = enrollment
	if cas.Old == nil {
		return id, nil
	}
	if issuer := namedIssuer(leaf, cas.Accepted()); issuer != nil {
		v.Authority.noteUse(r, keyring.ClientCA, id, issuer.ID)
	}
	return id, nil
}

// An enrolled certificate names its enrollment as gatehouse://enrollment/ID.
const enrollmentScheme, enrollmentHost = "gatehouse", "enrollment"

func enrollmentOf(certificate *x509.Certificate) string {
	for _, uri := range certificate.URIs {
		if uri.Scheme == enrollmentScheme && uri.Host == enrollmentHost {
			return strings.TrimPrefix(uri.Path, "/")
		}
	}
	return ""
}
