package config

import (
	"cmp"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"gatehouse.dev/gatehouse/internal/config/defaults"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/protocol"
)

func (c *checker) sources(sources []Source) {
	seen := map[string]document.Position{}
	for i := range sources {
		s := &sources[i]
		at := s.Position.At("name")
		first, repeated := seen[s.Name]
		switch {
		case s.Name == "":
			c.Addf(at, "name is missing; set it to what members will call this source")
		case s.Name == BuiltinSource:
			c.Addf(at, "the source name %q is reserved for the tokens that Gatehouse issues; choose another", s.Name)
		case len(validation.IsDNS1123Subdomain(s.Name)) > 0:
			c.Addf(at, "source name %q is not valid; use lower-case letters, digits, dots and dashes", s.Name)
		case repeated:
			c.Addf(at, "there is already a source named %q, at %s; rename one of them", s.Name, first)
		default:
			seen[s.Name] = at
		}
		kinds := c.source(s)
		if len(kinds) == 0 {
			c.Addf(s.Position, "source %q has no kind; add one of oidc, tokenFile, clientCert, htpasswd, gateway and serviceAccounts", s.Name)
		} else if len(kinds) > 1 {
			c.Addf(s.Position, "source %q has %s; make each a source of its own", s.Name, strings.Join(kinds, " and "))
		}
	}
}

// source checks each kind that s has, and returns their keys.
func (c *checker) source(s *Source) (kinds []string) {
	if s.OIDC != nil {
		kinds = append(kinds, "oidc")
		c.oidc(s.OIDC)
	}
	if k := s.TokenFile; k != nil {
		kinds = append(kinds, "tokenFile")
		c.file(k.Position, "path", &k.Path, "the CSV file of tokens")
	}
	if k := s.ClientCert; k != nil {
		kinds = append(kinds, "clientCert")
		c.file(k.Position, "caFile", &k.CAFile, "the file of the CA that signs the clients' certificates")
	}
	if k := s.Htpasswd; k != nil {
		kinds = append(kinds, "htpasswd")
		c.file(k.Position, "path", &k.Path, "the password file")
		c.required(k.Position, "until", !k.Until.IsZero(), "the day on which passwords stop working, as YYYY-MM-DD")
	}
	if k := s.Gateway; k != nil {
		kinds = append(kinds, "gateway")
		c.file(k.Position, "caFile", &k.CAFile, "the file of the CA that signs the gateway's client certificate")
		c.required(k.Position, "allowedNames", len(k.AllowedNames) > 0, "the common name of the gateway's client certificate")
	}
	if k := s.ServiceAccounts; k != nil {
		kinds = append(kinds, "serviceAccounts")
		c.required(k.Position, "audiences", len(k.Audiences) > 0, "the audience of the projected tokens, such as [gatehouse]")
	}
	return kinds
}

func (c *checker) oidc(o *OIDC) {
	c.required(o.Position, "issuer", o.Issuer != "", "the https:// URL in the tokens' iss claim")
	if o.Issuer != "" {
		c.httpsURL(o.Position.At("issuer"), "issuer", o.Issuer)
	}
	if strings.HasSuffix(o.Issuer, "/.well-known/openid-configuration") {
		c.Addf(o.Position.At("issuer"), "issuer is the address of the discovery document; remove /.well-known/openid-configuration")
	}
	if o.DiscoveryURL != "" {
		// Entra ID and others choose an application's keys by a query.
		address, _, _ := strings.Cut(o.DiscoveryURL, "?")
		c.httpsURL(o.Position.At("discoveryURL"), "discoveryURL", address)
	}
	c.required(o.Position, "audiences", len(o.Audiences) > 0, "the tokens' aud claim, which is usually the client ID")
	c.path(o.Position, &o.CAFile)
	o.UsernameClaim = cmp.Or(o.UsernameClaim, defaults.UsernameClaim)
	o.GroupsClaim = cmp.Or(o.GroupsClaim, defaults.GroupsClaim)
	positive(c, o.Position, "keyRefresh", &o.KeyRefresh, defaults.KeyRefresh)
	if o.Login != nil {
		c.login(o.Login)
	}
}

func (c *checker) login(login *Login) {
	c.required(login.Position, "clientID", login.ClientID != "", "the ID of a public client at the issuer")
	if len(login.Scopes) == 0 {
		login.Scopes = []string{"openid", "offline_access"}
	}
	if err := protocol.CheckParameters(login.Parameters); err != nil {
		c.Addf(login.Position.At("parameters"), "%v", err)
	}
	if login.RedirectURL != "" {
		if _, err := protocol.ParseRedirectURL(login.RedirectURL); err != nil {
			c.Addf(login.Position.At("redirectURL"), "redirectURL %v", err)
		}
	}
}
