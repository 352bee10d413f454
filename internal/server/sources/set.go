package sources

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/state/credentials"
)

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
		return nil, NotReady()
	}
	id, err := s.chain.Authenticate(r)
	if err == nil {
		s.manager.sightings.Note(id)
	}
	return id, err
}

// NotReady is the error for a caller who comes before the Manager is ready.
func NotReady() error {
	return &authn.Error{Reason: authn.ReasonUnavailable, Message: "Gatehouse has not read its revocations yet; try again shortly"}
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
			continue
		}
		if err != nil {
			_, at := fileOf(settings)
			problems.Addf(at, "source %s: %v", settings.Name, err)
			continue
		}
		set.sources = append(set.sources, s)
		set.byName[s.Name] = s
		if s.issuer != nil {
			issuers = append(issuers, s.issuer.Issuer)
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
	own := unlessGateway{credentials.Verifier{Authority: s.manager.authority, StillAccepts: s.stillAccepts}, reserved}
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
