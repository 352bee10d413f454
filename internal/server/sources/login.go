package sources

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/server/sources/htpasswd"
)

// gatewayPrefix and a gateway's name are what a token issued through it was exchanged for.
const gatewayPrefix = "gateway:"

// PasswordSource is an htpasswd source.
type PasswordSource struct {
	Name  string
	Until time.Time
	*htpasswd.File
}

// Ended reports whether the source has stopped accepting passwords.
func (p PasswordSource) Ended() bool { return !time.Now().Before(p.Until) }

// PasswordSources returns the htpasswd sources, those that have ended included.
func (s *Set) PasswordSources() []PasswordSource {
	var found []PasswordSource
	for _, source := range s.sources {
		if source.passwords != nil {
			found = append(found, PasswordSource{source.Name, source.Htpasswd.Until, source.passwords})
		}
	}
	return found
}

// Lifetimes returns how long the credentials last that are issued under this Set.
func (s *Set) Lifetimes() config.Credentials { return s.spec.Credentials }

// ClaimsGateway reports whether r has identity headers and a certificate with a
// gateway's name. It verifies nothing. Anybody else's headers are ignored.
func (s *Set) ClaimsGateway(r *http.Request) bool {
	namesUser := len(r.Header["X-Remote-User"]) > 0 || len(r.Header["X-Remote-Group"]) > 0
	if !namesUser || r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return false
	}
	name := r.TLS.PeerCertificates[0].Subject.CommonName
	return slices.ContainsFunc(s.sources, func(source *source) bool { return source.allowsGateway(name) })
}

// AuthenticateGateway returns the user for whom a gateway vouches, and what a
// token for that user is exchanged for.
func (s *Set) AuthenticateGateway(r *http.Request) (id *authn.Identity, exchangedFor string, err error) {
	id, err = s.gateways.Authenticate(r)
	if err != nil {
		return nil, "", err
	}
	return id, gatewayPrefix + r.TLS.PeerCertificates[0].Subject.CommonName, nil
}

func (s *source) allowsGateway(name string) bool {
	return s.Gateway != nil && slices.Contains(s.Gateway.AllowedNames, name)
}

// stillAccepts is a credentials.StillAccepts.
func (s *Set) stillAccepts(id *authn.Identity, exchangedFor string) (time.Time, bool) {
	source := s.byName[id.Source]
	switch {
	case source == nil:
		return time.Time{}, false
	case source.passwords != nil:
		entry := source.passwords.Entry(id.User)
		return source.Htpasswd.Until, entry != nil && entry.Fingerprint == exchangedFor
	default:
		name, throughGateway := strings.CutPrefix(exchangedFor, gatewayPrefix)
		return time.Time{}, throughGateway && source.allowsGateway(name)
	}
}

// WellKnown tells a client in which ways it can log in.
func (s *Set) WellKnown() protocol.WellKnown {
	known := protocol.WellKnown{Logins: []protocol.Login{}}
	known.Password = slices.ContainsFunc(s.PasswordSources(), func(p PasswordSource) bool { return !p.Ended() })
	for _, source := range s.sources {
		known.Gateway = known.Gateway || source.Gateway != nil
		if o := source.OIDC; o != nil && o.Login != nil {
			known.Logins = append(known.Logins, protocol.Login{
				Source: source.Name, Issuer: o.Issuer, IssuerCA: source.issuer.ca, DiscoveryURL: o.DiscoveryURL,
				ClientID: o.Login.ClientID, ClientSecret: o.Login.ClientSecret, Scopes: o.Login.Scopes,
				Parameters: o.Login.Parameters, RedirectURL: o.Login.RedirectURL,
			})
		}
	}
	return known
}
