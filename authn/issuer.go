package authn

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"gatehouse.dev/gatehouse/internal/claimname"
	"gatehouse.dev/gatehouse/internal/config/defaults"
	"gatehouse.dev/gatehouse/internal/httpsurl"
	"gatehouse.dev/gatehouse/internal/openid"
)

// IssuerOptions describe an OpenID Connect issuer. A claim is given by its
// name or, with a leading slash, by a JSON pointer.
type IssuerOptions struct {
	// Source is the name that the issuer's identities carry.
	Source string
	// URL is the https:// address in the tokens' iss claim, exactly.
	URL string
	// DiscoveryURL is the whole https:// address of the discovery document. The
	// default is the standard one below URL.
	DiscoveryURL string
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
	keys    *openid.KeyRing
}

// NewIssuer returns an Issuer without contacting it.
func NewIssuer(options IssuerOptions) (*Issuer, error) {
	if _, err := httpsurl.Parse(options.URL); err != nil {
		return nil, fmt.Errorf("issuer %q is not an https:// address; give the iss claim of its tokens", options.URL)
	}
	if _, err := httpsurl.Parse(options.DiscoveryURL); err != nil && options.DiscoveryURL != "" {
		return nil, errors.New("the discovery document's address is not an https:// URL; correct it, or leave it out")
	}
	if len(options.Audiences) == 0 || slices.Contains(options.Audiences, "") {
		return nil, errors.New("an issuer needs audiences, none of them empty; give the aud claim of the tokens meant for Gatehouse")
	}
	options.Audiences = slices.Clone(options.Audiences)
	options.RequiredClaims = maps.Clone(options.RequiredClaims)
	options.UsernameClaim = claimname.Key(cmp.Or(options.UsernameClaim, defaults.UsernameClaim))
	options.GroupsClaim = claimname.Key(cmp.Or(options.GroupsClaim, defaults.GroupsClaim))
	if options.KeyRefresh <= 0 {
		options.KeyRefresh = defaults.KeyRefresh
	}
	keys := openid.NewKeyRing(openid.KeyRingOptions{
		Source:  options.Source,
		Issuer:  openid.Issuer{URL: options.URL, DiscoveryURL: options.DiscoveryURL, Roots: options.Roots},
		Fetched: options.KeysFetched,
		Logger:  options.Logger,
	})
	return &Issuer{options: options, keys: keys}, nil
}

// Run keeps the issuer's keys fresh until ctx ends. Without it, keys are
// fetched only for a token that no known key verifies, so a withdrawn key
// could stay in use. While the issuer is unreachable its last keys hold.
func (i *Issuer) Run(ctx context.Context) {
	afterFirstFailure := wait.Backoff{Duration: time.Second, Factor: 2, Cap: 30 * time.Second, Steps: math.MaxInt}
	backoff := afterFirstFailure
	for {
		pause := i.options.KeyRefresh
		if err := i.keys.Refresh(ctx); err != nil {
			pause = min(pause, backoff.Step())
		} else {
			backoff = afterFirstFailure
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// Probe fetches the issuer's keys once, and says what is wrong if it cannot.
func (i *Issuer) Probe(ctx context.Context) error { return i.keys.Probe(ctx) }

// RestoreKeys installs a key set from KeysFetched, unless there are newer keys.
func (i *Issuer) RestoreKeys(keySet []byte) error { return i.keys.Restore(keySet) }

// verify checks everything about a token but its expiry.
func (i *Issuer) verify(ctx context.Context, token *openid.Token) (*Identity, *openid.Key, error) {
	verified, refusal := i.keys.Verify(ctx, token, i.options.Audiences)
	if refusal != nil {
		return nil, nil, &Error{Reason: reasonFor(refusal.Fault), Message: refusal.Message, Cause: refusal.Cause}
	}
	claims, err := flattenClaims(token.Payload())
	if err != nil {
		return nil, nil, refuse(ReasonMalformed, "the token's claims are not a JSON object; get a new token").because(err)
	}
	id, err := i.identify(claims)
	if err != nil {
		return nil, nil, err
	}
	id.Expires, id.CredentialID = verified.Expires, credentialID(token)
	return id, verified.Key, nil
}

func reasonFor(fault openid.Fault) Reason {
	switch fault {
	case openid.BadSignature:
		return ReasonSignature
	case openid.BadAudience:
		return ReasonAudience
	case openid.BadClaims:
		return ReasonClaims
	case openid.NotYetValid:
		return ReasonExpired
	default:
		return ReasonUnavailable
	}
}

func (i *Issuer) identify(claims map[string][]string) (*Identity, error) {
	o := &i.options
	for _, name := range slices.Sorted(maps.Keys(o.RequiredClaims)) {
		if !slices.Contains(claims[claimname.Key(name)], o.RequiredClaims[name]) {
			return nil, refuse(ReasonClaims, "source %s requires the claim %s to be %q, and the token has %.100q; sign in with another account",
				o.Source, name, o.RequiredClaims[name], claims[claimname.Key(name)])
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
	dropGroups(id, checkForeignGroup)
	return id, checkIdentity(id)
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
