package credentials

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/keyring"
)

// ErrBadRequest means that an EnrollRequest cannot be met as it is. It costs
// no join token.
var ErrBadRequest = errors.New("the certificate request is refused")

// Enrollee is a machine that may get one credential: by a join token, which
// Issue uses up, or by an enrollment that is being renewed.
type Enrollee struct {
	authority *Authority
	token     Token
}

// Identity returns who the machine is.
func (e Enrollee) Identity() *authn.Identity { return e.token.Identity() }

// Join admits the holder of a join token.
func (a *Authority) Join(ctx context.Context, secret string) (Enrollee, error) {
	token, err := a.stored(ctx, secret, Join)
	if err != nil {
		return Enrollee{}, err
	}
	return Enrollee{a, token.Token}, nil
}

// Renew admits a verified caller if its credential comes from an enrollment.
func (a *Authority) Renew(ctx context.Context, id *authn.Identity) (Enrollee, error) {
	notEnrolled := refuse(authn.ReasonUnknown, "only a credential from `gatehouse enroll` can be renewed; enroll with a join token")
	if id.Source != config.BuiltinSource || !isStoredID(id.CredentialID) {
		return Enrollee{}, notEnrolled
	}
	enrollment, err := get[tokenRecord](ctx, a.store, enrollmentsPrefix+id.CredentialID)
	if errors.Is(err, state.ErrNotFound) {
		return Enrollee{}, notEnrolled
	} else if err != nil {
		return Enrollee{}, storeUnavailable(err)
	}
	return Enrollee{a, enrollment.Token}, nil
}

// Issue returns a certificate for the key in request or, without one, a token.
// It calls commit once nothing but the store can fail, before anything is
// recorded or used up.
func (e Enrollee) Issue(ctx context.Context, request protocol.EnrollRequest, lifetime time.Duration, commit func() error) (*protocol.EnrollResponse, error) {
	store := e.authority.store
	if revocation, err := storedRevocation(ctx, store, e.token); err != nil {
		return nil, storeUnavailable(err)
	} else if revocation != nil {
		return nil, refuse(authn.ReasonRevoked, "%s has been revoked; ask an administrator", revocation)
	}
	ring := e.authority.clientCAs.Load().Ring
	if request.CSR == "" {
		ring = e.authority.signing.Load().Ring
	}
	key := ring.Target()
	response, err := e.credential(key, request, lifetime)
	if err != nil {
		return nil, err
	}
	if err := commit(); err != nil {
		return nil, err
	}

	enrollment, write := tokenRecord{Token: e.token, Issued: Issued{ring.Key, key.ID}}, store.Put
	if e.token.Kind == Join {
		// Of several who race with one join token, the store lets one create this.
		enrollment.Kind, enrollment.Expires, write = Enrollment, response.Expires, store.Create
	} else if response.Expires.After(enrollment.Expires) {
		enrollment.Expires = response.Expires
	}
	if err := save(ctx, write, enrollment); errors.Is(err, state.ErrExists) {
		return nil, refuse(authn.ReasonUnknown, "the join token has already been used; ask for a new one and, "+
			"if that was not this machine, for `gatehouse revoke --token %s`", e.token.ID)
	} else if err != nil {
		return nil, storeUnavailable(err)
	}
	e.authority.keys.NoteUse(ring.Key, UserOfKey(e.Identity()), key.ID)
	return response, nil
}

func (e Enrollee) credential(key *keyring.Version, request protocol.EnrollRequest, lifetime time.Duration) (*protocol.EnrollResponse, error) {
	id := e.Identity()
	id.Expires = time.Now().Add(lifetime).UTC().Truncate(time.Second)
	response := &protocol.EnrollResponse{User: id.User, Expires: id.Expires, Rotates: true}
	if request.CSR == "" {
		var err error
		response.Token, err = sign(key, id, "")
		return response, err
	}

	block, _ := pem.Decode([]byte(request.CSR))
	if block == nil {
		return nil, fmt.Errorf("%w: it is not PEM; send a CERTIFICATE REQUEST block", ErrBadRequest)
	}
	csr, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadRequest, err)
	}
	// The names are the token's, whatever the request asks for.
	certificate, err := key.CA.IssueClient(csr.PublicKey,
		pkix.Name{CommonName: id.User, Organization: id.Groups},
		[]*url.URL{{Scheme: enrollmentScheme, Host: enrollmentHost, Path: "/" + id.CredentialID}}, lifetime)
	if err == nil {
		// Only now, when the key is known not to be absurdly large.
		err = csr.CheckSignature()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadRequest, err)
	}
	block, _ = pem.Decode(certificate)
	issued, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("read the certificate just issued: %w", err)
	}
	response.Certificate, response.Expires = string(certificate), issued.NotAfter
	return response, nil
}
