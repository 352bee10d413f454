package authn

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// Chain is an Authenticator that asks each of its members in turn. The first
// to claim the credential decides. When none does, the Chain says what was
// wrong with the request, so it never returns ErrNoCredential.
//
// Put gateways first, so that their certificates reach no ClientCert, and
// ServiceAccounts last, so that no other source's token is sent for review.
type Chain []Authenticator

// Authenticate implements Authenticator.
func (c Chain) Authenticate(r *http.Request) (*Identity, error) {
	if len(r.Header["Authorization"]) > 1 {
		return nil, refuse(ReasonMalformed, "the request has more than one Authorization header; send one")
	}
	var diagnosis *Error
	for _, member := range c {
		id, err := member.Authenticate(r)
		switch {
		case err == nil:
			return checked(id, member)
		case !errors.Is(err, ErrNoCredential):
			return nil, err
		}
		if d, ok := errors.AsType[declined](err); ok {
			diagnosis = d.why
		}
	}
	if diagnosis != nil {
		return nil, diagnosis
	}
	return nil, unclaimed(r)
}

func checked(id *Identity, from Authenticator) (*Identity, error) {
	if id == nil || CheckName(id.Source) != nil {
		return nil, fmt.Errorf("%T returned no identity, or one without a valid source", from)
	}
	if err := checkIdentity(id); err != nil {
		return nil, err
	}
	return id, nil
}

// unclaimed explains a request in which no source found a credential.
func unclaimed(r *http.Request) *Error {
	scheme, credential := authorization(r)
	switch {
	case strings.EqualFold(scheme, "Basic"):
		return refuse(ReasonBasic, "Basic auth is not accepted on the API; run `gatehouse login`, "+
			"or exchange the password for a bearer token with POST /gatehouse/v1/token")
	case strings.EqualFold(scheme, "Bearer") && credential == "":
		return refuse(ReasonMalformed, "the bearer token is empty; check the variable or file that it comes from")
	case strings.EqualFold(scheme, "Bearer"):
		return refuse(ReasonUnknown, "no source knows this bearer token; run `gatehouse login`, or ask for a new token")
	case scheme != "":
		// The scheme is not quoted: it may be a token that lacks one.
		return refuse(ReasonMalformed, "the Authorization header is not understood; send `Bearer TOKEN`")
	case len(r.Header[userHeader]) > 0:
		return refuse(ReasonMissing, "%s is believed only over mutual TLS from a gateway source's allowedNames; "+
			"send that certificate, or a bearer token", userHeader)
	case len(peerChain(r)) > 0:
		return refuse(ReasonUnknown, "no source accepts client certificates; run `gatehouse login`, or send a bearer token")
	}
	return refuse(ReasonMissing, "the request has no credential; run `gatehouse login`, or send a bearer token or a client certificate")
}

// BearerToken returns the token in r's one Authorization header, or "".
func BearerToken(r *http.Request) string {
	if scheme, credential := authorization(r); strings.EqualFold(scheme, "Bearer") && len(r.Header["Authorization"]) == 1 {
		return credential
	}
	return ""
}

func authorization(r *http.Request) (scheme, credential string) {
	values := r.Header["Authorization"]
	if len(values) == 0 {
		return "", ""
	}
	scheme, credential, _ = strings.Cut(strings.TrimSpace(values[0]), " ")
	return scheme, strings.TrimSpace(credential)
}

func hasAuthorization(r *http.Request) bool {
	scheme, _ := authorization(r)
	return scheme != ""
}

// declined is ErrNoCredential with the reason to give if no later source
// claims the credential either.
type declined struct{ why *Error }

func (d declined) Error() string        { return d.why.Error() }
func (d declined) Is(target error) bool { return target == ErrNoCredential }
func (d declined) Unwrap() error        { return d.why }

func refuse(reason Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) because(cause error) *Error {
	e.Cause = cause
	return e
}
