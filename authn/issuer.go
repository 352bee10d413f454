package authn

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
)

// clockSkew is how far ahead an issuer's clock may run. Expiry has no leeway.
const clockSkew = time.Minute

// IssuerOptions describe an OpenID Connect issuer. A claim is given by its
// name or, with a leading slash, by a JSON pointer.
type IssuerOptions struct {
	// Source is the name that the issuer's identities carry.
	Source string
	// URL is the https:// address in the tokens' iss claim, exactly.
	URL string
	// Audiences are the accepted aud values. There must be at least one.
	Audiences []string
	// Roots are those that the issuer is served under. Nil means the system's.
	Roots *x509.CertPool
	// UsernameClaim defaults to sub, and GroupsClaim to groups.
	UsernameClaim, GroupsClaim string
	// RequiredClaims must each have, or contain, the given value.
	RequiredClaims map[string]string
	// KeyRefresh is how often Run fetches the keys. The default is 5 minutes.
	KeyRefresh time.Duration
	// KeysFetched, if set, is called after each successful fetch with a key set
	// that RestoreKeys takes, and whether a key was withdrawn. It must not block.
	KeysFetched func(keySet []byte, withdrawn bool)
	// Logger is told of failed fetches. It may be nil.
	Logger *slog.Logger
}

// Issuer is an OpenID Connect issuer and its current keys, for NewOIDC. It is
// reached through HTTPS_PROXY, if that is set.
type Issuer struct {
	options IssuerOptions
	keys    *keyRing
}

// NewIssuer returns an Issuer without contacting it.
func NewIssuer(options IssuerOptions) (*Issuer, error) {
	if !isHTTPS(options.URL) {
		return nil, fmt.Errorf("issuer %q is not an https:// address; give the iss claim of its tokens", options.URL)
	}
	if len(options.Audiences) == 0 || slices.Contains(options.Audiences, "") {
		return nil, errors.New("an issuer needs audiences, none of them empty; give the aud claim of the tokens meant for Gatehouse")
	}
	options.Audiences = slices.Clone(options.Audiences)
	options.RequiredClaims = maps.Clone(options.RequiredClaims)
	options.UsernameClaim = claimKey(cmp.Or(options.UsernameClaim, "sub"))
	options.GroupsClaim = claimKey(cmp.Or(options.GroupsClaim, "groups"))
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	if options.KeyRefresh <= 0 {
		options.KeyRefresh = 5 * time.Minute
	}
	return &Issuer{options: options, keys: newKeyRing(options)}, nil
}

// Run keeps the issuer's keys fresh until ctx ends. Without it, keys are
// fetched only for a token that no known key verifies, so a withdrawn key
// could stay in use. While the issuer is unreachable its last keys hold.
func (i *Issuer) Run(ctx context.Context) {
	defer i.keys.client.CloseIdleConnections()
	retry := time.Second
	for {
		wait := i.options.KeyRefresh
		if i.keys.refresh(ctx) == nil {
			retry = time.Second
		} else {
			wait, retry = min(wait, retry), min(2*retry, 30*time.Second)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

// Probe fetches the issuer's keys once, and says what is wrong if it cannot.
func (i *Issuer) Probe(ctx context.Context) error {
	defer i.keys.client.CloseIdleConnections()
	if err := i.keys.refresh(ctx); err != nil {
		return err
	}
	if len(i.keys.current()) == 0 {
		return errors.New("the issuer publishes no usable signing key; give it an EC, Ed25519 or RSA key of at least 2048 bits")
	}
	return nil
}

// RestoreKeys installs a key set from KeysFetched, unless there are newer keys.
func (i *Issuer) RestoreKeys(keySet []byte) error { return i.keys.restore(keySet) }

// verify checks everything about a token but its expiry.
func (i *Issuer) verify(ctx context.Context, token *unverifiedJWT) (*Identity, *signingKey, error) {
	payload, key, err := i.keys.verify(ctx, token)
	if err != nil {
		return nil, nil, err
	}
	standard := token.claims
	switch {
	case token.header().ExtraHeaders[jose.HeaderType] == "logout+jwt":
		return nil, nil, refuse(ReasonClaims, "this is a logout token; send an ID token")
	case !slices.ContainsFunc(i.options.Audiences, standard.Audience.Contains):
		return nil, nil, refuse(ReasonAudience, "the token's audience is %.100q, and source %s accepts %q (azp does not count); "+
			"send the ID token, or have the issuer add the audience", []string(standard.Audience), i.options.Source, i.options.Audiences)
	case standard.Expiry.Time().IsZero():
		return nil, nil, refuse(ReasonClaims, "the token has no exp claim; have the issuer limit its life")
	case time.Until(standard.NotBefore.Time()) > clockSkew:
		return nil, nil, refuse(ReasonExpired, "the token is not valid until %s; check the clocks", timestamp(standard.NotBefore.Time()))
	}
	claims, err := flattenClaims(payload)
	if err != nil {
		return nil, nil, refuse(ReasonMalformed, "the token's claims are not a JSON object; get a new token").because(err)
	}
	id, err := i.identify(claims)
	if err != nil {
		return nil, nil, err
	}
	id.Expires, id.CredentialID = standard.Expiry.Time(), token.credentialID()
	return id, key, nil
}

func (i *Issuer) identify(claims map[string][]string) (*Identity, error) {
	o := &i.options
	for _, name := range slices.Sorted(maps.Keys(o.RequiredClaims)) {
		if !slices.Contains(claims[claimKey(name)], o.RequiredClaims[name]) {
			return nil, refuse(ReasonClaims, "source %s requires the claim %s to be %q, and the token has %.100q; sign in with another account",
				o.Source, name, o.RequiredClaims[name], claims[claimKey(name)])
		}
	}
	if len(claims[o.UsernameClaim]) != 1 {
		return nil, refuse(ReasonClaims, "the token has no single %s claim, which names the user in source %s; "+
			"ask for the scope that carries it", o.UsernameClaim, o.Source)
	}
	if verified, present := claims["email_verified"]; present && o.UsernameClaim == "email" && !slices.Equal(verified, []string{"true"}) {
		return nil, refuse(ReasonClaims, "the token's email_verified claim is not true; verify the address at the issuer")
	}
	id := &Identity{Source: o.Source, User: claims[o.UsernameClaim][0], Groups: claims[o.GroupsClaim], Claims: claims}
	id.Email = verifiedEmail(claims)
	if len(id.Groups) == 0 {
		id.Note = i.whyNoGroups(claims)
	}
	return id, checkIdentity(id, checkForeignName)
}

// verifiedEmail returns the address that the issuer vouches for, or "".
func verifiedEmail(claims map[string][]string) string {
	addresses := claims["email"]
	if len(addresses) != 1 || !slices.Equal(claims["email_verified"], []string{"true"}) {
		return ""
	}
	if !strings.Contains(addresses[0], "@") || CheckName(addresses[0]) != nil {
		return ""
	}
	return addresses[0]
}

func (i *Issuer) whyNoGroups(claims map[string][]string) string {
	name := i.options.GroupsClaim
	if _, present := claims[name]; present {
		return fmt.Sprintf("the token's %s claim lists no groups", name)
	}
	// The address beside _claim_names is the token's say, so it is never fetched.
	if len(claims["/_claim_names/"+name])+len(claims["hasgroups"]) > 0 {
		return fmt.Sprintf("the token has no %s claim because the user has too many groups, and the issuer sent _claim_names or hasgroups "+
			"in its place (Entra ID's group overage); emit only the groups assigned to the application, or use app roles", name)
	}
	return fmt.Sprintf("the token has no %s claim, so the caller is in no group; ask for the scope that carries it, or add it at the issuer", name)
}
