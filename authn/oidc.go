package authn

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/openid"
)

const (
	foreignCacheSize = 8192
	maxIssuerBytes   = 512
)

// OIDC accepts the tokens of any number of OpenID Connect issuers. A token
// that it has verified costs one hash and no parsing until it expires, or its
// key is withdrawn.
type OIDC struct {
	issuers  map[string]*Issuer
	verified *verifiedTokens
	// foreign holds the iss claim of tokens that are other sources' to judge.
	// Anybody can fill it, so it is apart from the verified ones.
	foreign *digest.Cache[string]
	known   string // the issuers' URLs, for the log
}

// NewOIDC returns an Authenticator for issuers, whose URLs must differ.
func NewOIDC(issuers ...*Issuer) (*OIDC, error) {
	empty := &OIDC{
		verified: newVerifiedTokens(),
		foreign:  digest.NewCache[string](foreignCacheSize),
	}
	return empty.WithIssuers(issuers...)
}

// WithIssuers returns an Authenticator for another set of issuers. It does not
// verify again the tokens of those that o has too.
func (o *OIDC) WithIssuers(issuers ...*Issuer) (*OIDC, error) {
	next := &OIDC{issuers: make(map[string]*Issuer, len(issuers)), verified: o.verified, foreign: o.foreign}
	for _, issuer := range issuers {
		if other := next.issuers[issuer.options.URL]; other != nil {
			return nil, fmt.Errorf("sources %s and %s have the same issuer; make them one source that lists both audiences",
				other.options.Source, issuer.options.Source)
		}
		next.issuers[issuer.options.URL] = issuer
	}
	next.known = fmt.Sprintf("%q", slices.Sorted(maps.Keys(next.issuers)))
	return next, nil
}

// Authenticate implements Authenticator. It claims every token that names one
// of its issuers, valid or not.
func (o *OIDC) Authenticate(r *http.Request) (*Identity, error) {
	token := BearerToken(r)
	if len(o.issuers) == 0 || !openid.LooksLikeJWT(token) {
		return nil, ErrNoCredential
	}
	sum := digest.Of(token)
	if v, ok := o.verified.cache.Get(sum); ok && o.issuers[v.issuer.options.URL] == v.issuer && !v.key.Withdrawn() {
		return unexpired(v.id)
	}
	if iss, ok := o.foreign.Get(sum); ok && o.issuerOf(iss) == nil {
		return nil, o.wrongIssuer(iss)
	}

	parsed, ok := openid.Parse(token)
	if !ok {
		return nil, declined{refuse(ReasonMalformed, "the bearer token is not a well-formed JWT; check that it was copied whole")}
	}
	iss := parsed.Text("iss")
	issuer := o.issuerOf(iss)
	if issuer == nil {
		if len(iss) <= maxIssuerBytes {
			o.foreign.Add(sum, iss)
		}
		return nil, o.wrongIssuer(iss)
	}
	id, key, err := issuer.verify(r.Context(), parsed)
	if err != nil {
		return nil, err
	}
	o.verified.add(sum, verifiedToken{id: id, issuer: issuer, key: key, size: len(token)})
	return unexpired(id)
}

func (o *OIDC) issuerOf(iss string) *Issuer {
	if iss == "accounts.google.com" { // Google documents both spellings
		iss = "https://" + iss
	}
	return o.issuers[iss]
}

func (o *OIDC) wrongIssuer(iss string) error {
	remedy := "run `gatehouse login`, or have the issuer added exactly as it is written there"
	if strings.HasPrefix(iss, "https://sts.windows.net/") {
		remedy = "this is an Entra ID v1 token: set requestedAccessTokenVersion to 2 in the application's manifest, or send the ID token"
	}
	return declined{refuse(ReasonIssuer, "no source has the token's issuer %.200q; %s", iss, remedy).
		because(fmt.Errorf("expected an issuer in %s, got %.200q", o.known, iss))}
}

func unexpired(id *Identity) (*Identity, error) {
	if !id.Expires.IsZero() && !time.Now().Before(id.Expires) {
		return nil, expiredToken(id.Expires)
	}
	return id, nil
}

func expiredToken(at time.Time) *Error {
	return refuse(ReasonExpired, "the token expired at %s; get a new one", timestamp(at))
}
