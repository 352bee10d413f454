package config

import (
	"time"

	"gatehouse.dev/gatehouse/internal/document"
)

// Source is one way in which callers prove who they are. It has a name and
// exactly one of the other keys.
type Source struct {
	Position document.Position `yaml:"-"`
	// Name is what members and audit records call the source.
	Name string `yaml:"name"`
	// OIDC accepts tokens from an OpenID Connect issuer.
	OIDC *OIDC `yaml:"oidc"`
	// TokenFile accepts the tokens of a kube-apiserver --token-auth-file.
	TokenFile *TokenFile `yaml:"tokenFile"`
	// ClientCert accepts client certificates: CN is the user, each O a group.
	ClientCert *ClientCert `yaml:"clientCert"`
	// Htpasswd exchanges passwords for tokens, at the token endpoint only.
	Htpasswd *Htpasswd `yaml:"htpasswd"`
	// Gateway believes a corporate gateway's identity headers, over mutual TLS.
	Gateway *GatewaySource `yaml:"gateway"`
	// ServiceAccounts accepts the upstream cluster's ServiceAccount tokens.
	ServiceAccounts *ServiceAccounts `yaml:"serviceAccounts"`
}

// OIDC is an OpenID Connect issuer.
type OIDC struct {
	Position document.Position `yaml:"-"`
	// Issuer is the https:// URL in the tokens' iss claim, exactly.
	Issuer string `yaml:"issuer"`
	// DiscoveryURL is the whole address of the discovery document, if it is not the standard one below the issuer.
	DiscoveryURL string `yaml:"discoveryURL"`
	// Audiences are the accepted aud values.
	Audiences []string `yaml:"audiences"`
	// CAFile holds the roots that the issuer is served under. The default is the system's.
	CAFile string `yaml:"caFile"`
	// UsernameClaim names the user. The default is sub.
	UsernameClaim string `yaml:"usernameClaim"`
	// GroupsClaim lists the groups; a leading / makes it a JSON pointer. The default is groups.
	GroupsClaim string `yaml:"groupsClaim"`
	// RequiredClaims must each have, or contain, the given value.
	RequiredClaims map[string]string `yaml:"requiredClaims"`
	// KeyRefresh is how often the issuer's keys are fetched. The default is 5m.
	KeyRefresh time.Duration `yaml:"keyRefresh"`
	// Login offers this issuer to `gatehouse login`.
	Login *Login `yaml:"login"`
}

// Login is the public OAuth client that `gatehouse login` uses.
type Login struct {
	Position document.Position `yaml:"-"`
	// ClientID is the client's identifier at the issuer.
	ClientID string `yaml:"clientID"`
	// ClientSecret is for issuers, such as Google, that give one to installed
	// applications. It is published to anyone who asks.
	ClientSecret string `yaml:"clientSecret"`
	// Scopes are requested at login. The default is openid and offline_access.
	Scopes []string `yaml:"scopes"`
	// Parameters are added to the sign-in request, such as prompt or resource. They are published too.
	Parameters map[string]string `yaml:"parameters"`
	// RedirectURL is the http:// loopback address that the browser returns to, for
	// an issuer that wants an exact one. The default takes a free port.
	RedirectURL string `yaml:"redirectURL"`
}

// TokenFile is a CSV file of token, user, uid and groups.
type TokenFile struct {
	Position document.Position `yaml:"-"`
	// Path is the file.
	Path string `yaml:"path"`
}

// ClientCert is a CA for client certificates.
type ClientCert struct {
	Position document.Position `yaml:"-"`
	// CAFile holds the CA's certificates.
	CAFile string `yaml:"caFile"`
}

// Htpasswd is an nginx or Apache password file on its way out.
type Htpasswd struct {
	Position document.Position `yaml:"-"`
	// Path is the file, with bcrypt, $apr1$, $1$, $5$ or $6$ hashes.
	Path string `yaml:"path"`
	// Until ends the source. A date alone means the start of that day, UTC.
	Until time.Time `yaml:"until"`
}

// GatewaySource is a corporate gateway that has already authenticated the caller.
type GatewaySource struct {
	Position document.Position `yaml:"-"`
	// CAFile holds the CA of the gateway's client certificate.
	CAFile string `yaml:"caFile"`
	// AllowedNames are the common names that may send X-Remote-User and X-Remote-Group.
	AllowedNames []string `yaml:"allowedNames"`
}

// ServiceAccounts accepts projected ServiceAccount tokens, by TokenReview.
type ServiceAccounts struct {
	Position document.Position `yaml:"-"`
	// Audiences are those that a token must have been issued for.
	Audiences []string `yaml:"audiences"`
}
