package credentials

import (
	"crypto/x509"
	"net/http"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/authn"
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
		return v.signed(token)
	case strings.HasPrefix(token, Prefix):
		stored, err := v.Authority.stored(r.Context(), token, Bearer)
		if err != nil {
			return nil, err
		}
		return stored.id, nil
	}
	return nil, authn.ErrNoCredential
}

func (v Verifier) signed(token string) (*authn.Identity, error) {
	signed, err := v.Authority.verifySigned(token)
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
	return id, nil
}

func (v Verifier) certificate(r *http.Request) (*authn.Identity, error) {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return nil, authn.ErrNoCredential
	}
	enrollment := enrollmentOf(r.TLS.PeerCertificates[0])
	if enrollment == "" {
		return nil, authn.ErrNoCredential
	}
	id, err := v.Authority.keys.Load().enrolled.Authenticate(r)
	if err != nil {
		return nil, err
	}
	id = new(*id)
	id.CredentialID = enrollment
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
