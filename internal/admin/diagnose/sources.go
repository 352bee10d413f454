package diagnose

import (
	"context"
	"fmt"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/server/sources"
)

func (d doctor) source(ctx context.Context, source config.Source) {
	if h := source.Htpasswd; h != nil {
		d.expiry("the source "+source.Name, time.Time{}, h.Until, "move its users to another source and remove it, or set a later until")
	}
	if source.OIDC == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch err := sources.Probe(ctx, source); {
	case err == nil:
		d.okf("issuer", "%s publishes keys for the source %s", source.OIDC.Issuer, source.Name)
	case unknownAuthority(err):
		d.failf("issuer", "set oidc.caFile to the CA of the issuer's certificate", "source %s: %v", source.Name, err)
	case untrusted(err):
		d.failf("issuer", "give the issuer a valid certificate for the host of oidc.issuer, and check this machine's clock", "source %s: %v", source.Name, err)
	default:
		d.failf("issuer", "check that this machine reaches the issuer, and that oidc.issuer is exactly its tokens' iss claim", "source %s: %v", source.Name, err)
	}
	d.scopes(ctx, source)
}

// scopes only warns, since an issuer need not list every scope that it takes.
func (d doctor) scopes(ctx context.Context, source config.Source) {
	if source.OIDC.Login == nil {
		return
	}
	metadata, err := sources.Discover(ctx, source.OIDC)
	if err != nil {
		return
	}
	if unlisted := metadata.UnlistedScopes(source.OIDC.Login.Scopes); len(unlisted) > 0 {
		text := fmt.Sprintf("source %s: the issuer does not list the scopes %s, and may refuse a login that asks for them", source.Name, strings.Join(unlisted, ", "))
		d.report(Finding{Warning, "issuer", text, "try `gatehouse login`, and if it is refused, remove them from login.scopes"})
	}
}
