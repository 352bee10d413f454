package sources

import (
	"context"

	"gatehouse.dev/gatehouse/certs"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/openid"
)

// Check reads and validates the files that the sources name, offline.
func Check(spec config.GatewaySpec) error {
	_, err := New(Options{}).Prepare(spec)
	return err
}

// Warnings returns the entries of the sources' files that are left out.
func Warnings(spec config.GatewaySpec) document.Problems {
	var warnings document.Problems
	manager := New(Options{})
	for _, settings := range spec.Sources {
		if s, err := manager.prepareSource(settings, nil); err == nil {
			warnings = append(warnings, s.skipped...)
		}
	}
	return warnings
}

// Probe fetches the keys of an oidc source. Other kinds have nothing to reach.
func Probe(ctx context.Context, settings config.Source) error {
	if settings.OIDC == nil {
		return nil
	}
	s, err := New(Options{}).prepareSource(settings, nil)
	if err != nil {
		return err
	}
	return s.issuer.Probe(ctx)
}

// Discover fetches an issuer's discovery document.
func Discover(ctx context.Context, settings *config.OIDC) (openid.Metadata, error) {
	issuer := openid.Issuer{URL: settings.Issuer, DiscoveryURL: settings.DiscoveryURL}
	if settings.CAFile != "" {
		var err error
		issuer.Roots, err = certs.ReadPool(settings.CAFile)
		if err != nil {
			return openid.Metadata{}, err
		}
	}
	return issuer.Discover(ctx)
}
