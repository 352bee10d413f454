package authn

import (
	"crypto/x509"
	"net/http"
	"slices"
)

const (
	userHeader  = "X-Remote-User"
	groupHeader = "X-Remote-Group"
)

// Gateway believes the X-Remote-User and X-Remote-Group headers of a gateway
// that has authenticated the caller, and proves itself by mutual TLS.
type Gateway struct {
	certificates *ClientCert
	allowedNames []string
}

// NewGateway returns a source for the gateways whose certificates chain to
// roots and have one of the allowed common names. With no name it allows none.
func NewGateway(source string, roots *x509.CertPool, allowedNames []string) *Gateway {
	return &Gateway{certificates: NewClientCert(source, roots), allowedNames: slices.Clone(allowedNames)}
}

// Authenticate implements Authenticator. A gateway's request without identity
// headers is left to other sources if it has an Authorization header, and is
// refused otherwise: the gateway itself is nobody.
func (g *Gateway) Authenticate(r *http.Request) (*Identity, error) {
	chain, users, groups := peerChain(r), r.Header[userHeader], r.Header[groupHeader]
	vouches := len(users)+len(groups) > 0
	ownCredential := !vouches && hasAuthorization(r)
	if len(chain) == 0 || ownCredential || !slices.Contains(g.allowedNames, chain[0].Subject.CommonName) {
		return nil, ErrNoCredential
	}
	gateway, err := g.certificates.identify(chain)
	switch {
	case err != nil:
		return nil, err
	case !vouches:
		return nil, refuse(ReasonMissing, "the request came through gateway %s with no credential; "+
			"run `gatehouse login`, or send a bearer token", gateway.User)
	case len(users) != 1:
		return nil, refuse(ReasonMalformed, "gateway %s sent %d %s headers; have it replace the caller's with exactly one",
			gateway.User, len(users), userHeader)
	case users[0] == "(null)", users[0] == "system:anonymous":
		// Apache writes the first for a variable that is not set, and Kubernetes' proxies the second for nobody.
		return nil, refuse(ReasonIdentity, "gateway %s sent %s: %s; have it set the header only for a caller that it has authenticated",
			gateway.User, userHeader, users[0])
	}
	id := &Identity{Source: gateway.Source, User: users[0], Groups: groups, Expires: gateway.Expires}
	dropGroups(id, checkForeignGroup)
	if err := checkIdentity(id); err != nil {
		return nil, err
	}
	return id, nil
}
