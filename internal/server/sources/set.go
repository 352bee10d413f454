package sources

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state/credentials"
)

// gatewayBasis and a gateway's name are what a token exchanged on its word rests on.
const gatewayBasis = "gateway:"

// Set is the sources of one configuration. It never changes.
type Set struct {
	manager *Manager
	spec    config.GatewaySpec
	sources []*source // in the configuration's order
	byName  map[string]*source
	oidc    *authn.OIDC
	// chain holds every source, and gateways only those.
	chain, gateways authn.Chain
	former          formerFiles
}

// Authenticate implements authn.Authenticator.
func (s *Set) Authenticate(r *http.Request) (*authn.Identity, error) {
	if !s.manager.Ready() {
		return nil, notReady()
	}
	id, err := s.chain.Authenticate(r)
	if err == nil {
		s.manager.sightings.Note(id)
	}
	return id, err
}

func notReady() error {
	return &authn.Error{Reason: authn.ReasonUnavailable, Message: "Gatehouse has not read its revocations yet; try again shortly"}
}

// Files returns the files that the sources name.
func Files(spec config.GatewaySpec) []string {
	var files []string
	for _, s := range spec.Sources {
		if path, _ := fileOf(s); path != "" {
			files = append(files, path)
		}
	}
	return files
}

// fileOf returns the one file that a source may name, and where it does.
func fileOf(s config.Source) (string, document.Position) {
	switch {
	case s.OIDC != nil:
		return s.OIDC.CAFile, s.OIDC.Position.At("caFile")
	case s.TokenFile != nil:
		return s.TokenFile.Path, s.TokenFile.Position.At("path")
	case s.ClientCert != nil:
		return s.ClientCert.CAFile, s.ClientCert.Position.At("caFile")
	case s.Htpasswd != nil:
		return s.Htpasswd.Path, s.Htpasswd.Position.At("path")
	case s.Gateway != nil:
		return s.Gateway.CAFile, s.Gateway.Position.At("caFile")
	}
	return "", s.Position
}

// Check reads and validates the files that the sources name, offline.
func Check(spec config.GatewaySpec) error {
	_, err := New(Options{}).Prepare(spec)
	return err
}

// Prepare reads and validates the files that the sources name. It uses neither
// the network nor the store, and changes nothing until Activate. Its error is
// a document.Problems.
func (m *Manager) Prepare(spec config.GatewaySpec) (*Set, error) {
	active := cmp.Or(m.active.Load(), &Set{})
	set := &Set{manager: m, spec: spec, byName: map[string]*source{}}
	var (
		problems document.Problems
		issuers  []*authn.Issuer
	)
	for _, settings := range spec.Sources {
		s, err := m.prepareSource(settings, active.byName[settings.Name])
		if lines, ok := errors.AsType[document.Problems](err); ok {
			problems = append(problems, lines...)
		} else if err != nil {
			_, at := fileOf(settings)
			problems.Addf(at, "source %s: %v", settings.Name, err)
		} else {
			set.sources, set.byName[s.Name] = append(set.sources, s), s
			if s.issuer != nil {
				issuers = append(issuers, s.issuer.Issuer)
			}
		}
	}
	var err error
	if active.oidc != nil {
		set.oidc, err = active.oidc.WithIssuers(issuers...)
	} else {
		set.oidc, err = authn.NewOIDC(issuers...)
	}
	if err != nil {
		problems.Addf(spec.Position.At("sources"), "%v", err)
	}
	if len(problems) > 0 {
		return nil, problems
	}
	set.former = active.former.after(active, set)
	set.order()
	return set, nil
}

// order arranges the sources so that none sees what is another's: a gateway's
// certificate reaches no clientCert source, and TokenReview gets only the
// tokens that nobody else knows.
func (s *Set) order() {
	var files, certificates, reviews authn.Chain
	var reserved []string
	for _, source := range s.sources {
		switch {
		case source.Gateway != nil:
			s.gateways = append(s.gateways, source.authenticator)
			reserved = append(reserved, source.Gateway.AllowedNames...)
		case source.TokenFile != nil:
			files = append(files, source.authenticator)
		case source.ClientCert != nil:
			certificates = append(certificates, source.authenticator)
		case source.ServiceAccounts != nil:
			reviews = append(reviews, byClientAddress{source.authenticator})
		}
	}
	for i, certificate := range certificates {
		certificates[i] = unlessGateway{certificate, reserved}
	}
	own := unlessGateway{credentials.Verifier{Authority: s.manager.authority, Standing: s.standing}, reserved}
	if len(reviews) > 0 {
		files = append(files, s.former)
	}
	s.chain = slices.Concat(s.gateways, authn.Chain{own, s.oidc}, files, certificates, reviews)
}

// unlessGateway covers the gateway whose certificate fails under its own source
// and passes under another: it is an enrolled one, or omits an intermediate that
// a clientCert source trusts. Everybody behind it would be served as that user.
type unlessGateway struct {
	certificates authn.Authenticator
	reserved     []string
}

func (u unlessGateway) Authenticate(r *http.Request) (*authn.Identity, error) {
	id, err := u.certificates.Authenticate(r)
	if err == nil && slices.Contains(u.reserved, id.User) && authn.BearerToken(r) == "" {
		return nil, &authn.Error{Reason: authn.ReasonIdentity, Message: fmt.Sprintf(
			"the certificate's name %s is a gateway's, but it has no valid chain to that source's CA; send the whole chain, or use another name", id.User)}
	}
	return id, err
}

// byClientAddress shows a source the caller's address in place of a trusted proxy's.
type byClientAddress struct{ source authn.Authenticator }

func (b byClientAddress) Authenticate(r *http.Request) (*authn.Identity, error) {
	record := audit.FromContext(r.Context())
	if record == nil || !record.ClientAddr().IsValid() {
		return b.source.Authenticate(r)
	}
	direct := *r
	direct.RemoteAddr = netip.AddrPortFrom(record.ClientAddr(), 0).String()
	return b.source.Authenticate(&direct)
}

// standing is a credentials.Standing.
func (s *Set) standing(id *authn.Identity, basis string) (time.Time, bool) {
	switch source := s.byName[id.Source]; {
	case source == nil:
		return time.Time{}, false
	case source.passwords != nil:
		entry := source.passwords.entries[id.User]
		return source.Htpasswd.Until, entry != nil && entry.basis == basis
	default:
		name, vouched := strings.CutPrefix(basis, gatewayBasis)
		return time.Time{}, vouched && source.Gateway != nil && slices.Contains(source.Gateway.AllowedNames, name)
	}
}

func (s *Set) wellKnown(now time.Time) protocol.WellKnown {
	known := protocol.WellKnown{Logins: []protocol.Login{}, Password: len(s.passwordSources(now)) > 0}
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

// passwordSources returns the htpasswd sources that have not ended.
func (s *Set) passwordSources(now time.Time) []*source {
	return slices.DeleteFunc(slices.Clone(s.sources), func(source *source) bool {
		return source.passwords == nil || !now.Before(source.Htpasswd.Until)
	})
}
