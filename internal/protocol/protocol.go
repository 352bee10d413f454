// Package protocol holds the routes and messages that Gatehouse's own commands
// exchange with a running Gatehouse. It trusts nothing and does no I/O. Routes
// are relative to the public URL, and they and the field names are stable.
package protocol

import "time"

// Gatehouse's own routes.
const (
	// Prefix starts every route but WellKnownPath.
	Prefix = "/gatehouse/v1/"
	// ClustersPrefix, followed by a name, starts the paths of a workload cluster.
	ClustersPrefix = "/clusters/"
	// WellKnownPath answers GET, without a credential, with a WellKnown.
	WellKnownPath = "/.well-known/gatehouse"
	// TokenPath is an OAuth 2.0 token endpoint for grant_type=client_credentials.
	// A password, as Basic auth or client_id and client_secret, or a corporate
	// gateway's word goes in, and a TokenResponse or an Error comes out.
	TokenPath = Prefix + "token"
	// EnrollPath takes an EnrollRequest by POST, with a join token as the
	// bearer token, and answers with an EnrollResponse or an Error.
	EnrollPath = Prefix + "enroll"
	// RenewPath is EnrollPath for a caller that presents an enrolled
	// certificate or token that is still valid.
	RenewPath = Prefix + "renew"
	// WhoAmIPath answers GET with the WhoAmI of any verified caller.
	WhoAmIPath = Prefix + "whoami"
)

// WellKnown tells a client how to sign in.
type WellKnown struct {
	// Logins are the issuers that people can sign in with.
	Logins []Login `json:"logins"`
	// Password and Gateway say what the token endpoint accepts.
	Password bool `json:"password,omitempty"`
	Gateway  bool `json:"gateway,omitempty"`
	// Cluster is the name after ClustersPrefix in the request's path, if it had one.
	// It does not say that there is such a cluster.
	Cluster string `json:"cluster,omitempty"`
}

// Login is an issuer and the public client to use there.
type Login struct {
	Source       string   `json:"source"`
	Issuer       string   `json:"issuer"`
	ClientID     string   `json:"clientID"`
	ClientSecret string   `json:"clientSecret,omitempty"`
	Scopes       []string `json:"scopes"`
	// IssuerCA holds the PEM roots of an issuer with a private CA.
	IssuerCA string `json:"issuerCA,omitempty"`
	// DiscoveryURL is where Gatehouse finds the issuer's discovery document, if not below Issuer.
	DiscoveryURL string `json:"discoveryURL,omitempty"`
	// Parameters are added to the sign-in request.
	Parameters map[string]string `json:"parameters,omitempty"`
	// RedirectURL is the loopback address that the issuer wants, if it wants an exact one.
	RedirectURL string `json:"redirectURL,omitempty"`
}

// TokenResponse is a successful answer of the token endpoint (RFC 6749, 5.1).
type TokenResponse struct {
	AccessToken string `json:"access_token"`
	TokenType   string `json:"token_type"`
	ExpiresIn   int64  `json:"expires_in"`
}

// Error is a refusal by the token, enroll and renew routes (RFC 6749, 5.2).
type Error struct {
	Code        string `json:"error"`
	Description string `json:"error_description,omitempty"`
}

// EnrollRequest asks for a machine's credential.
type EnrollRequest struct {
	// CSR is a PEM certificate request, of which only the key is used. Without
	// one the answer is a bearer token.
	CSR string `json:"csr,omitempty"`
}

// EnrollResponse is a machine's credential: a certificate or a token.
type EnrollResponse struct {
	User        string    `json:"user"`
	Certificate string    `json:"certificate,omitempty"`
	Token       string    `json:"token,omitempty"`
	Expires     time.Time `json:"expires"`
	// Rotates says that the server has KeysPath.
	Rotates bool `json:"rotates,omitempty"`
}

// WhoAmI describes a verified caller and its grants.
type WhoAmI struct {
	Source  string    `json:"source"`
	User    string    `json:"user"`
	Groups  []string  `json:"groups,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
	Grants  []Grant   `json:"grants"`
	// OnRequest is what the caller can ask for.
	OnRequest []Offer `json:"onRequest,omitempty"`
	// Recorded says that the caller's execs and attaches are.
	Recorded bool `json:"recorded,omitempty"`
	// HelpURL is where to ask for access.
	HelpURL string `json:"helpURL,omitempty"`
}

// Grant is a caller's membership of one tenant.
type Grant struct {
	// Cluster is empty for the management cluster.
	Cluster    string    `json:"cluster,omitempty"`
	Tenant     string    `json:"tenant"`
	Profile    string    `json:"profile,omitempty"`
	Namespaces []string  `json:"namespaces"`
	Expires    time.Time `json:"expires,omitzero"`
	// Approval is the ID of the request that it rests on, if any.
	Approval string `json:"approval,omitempty"`
}
