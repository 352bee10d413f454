package credentials

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/state/keyring"
)

const (
	signedCacheSize = 32768
	exchangeKind    = "exchange"
)

// signedClaims make a token self-contained, so that issuing one writes nothing
// and every replica knows it at once.
type signedClaims struct {
	ID      string          `json:"jti"`
	Source  string          `json:"source"`
	User    string          `json:"sub"`
	Groups  []string        `json:"groups,omitempty"`
	Expires jwt.NumericDate `json:"exp"`
	// ExchangedFor names the password or the gateway. Enrolled tokens have none.
	ExchangedFor string `json:"basis,omitempty"`
}

type signedToken struct {
	id           *authn.Identity
	exchangedFor string
	keyID        string
}

// Exchange returns a token for id that lasts until expires at the latest, and
// the identity that it stands for. exchangedFor, which its holder can read, names
// what the source accepted; StillAccepts is asked about it on every use.
func (a *Authority) Exchange(id *authn.Identity, exchangedFor string, expires time.Time) (string, *authn.Identity, error) {
	if exchangedFor == "" {
		return "", nil, errors.New("an exchanged token must name what it was exchanged for")
	}
	issued := &authn.Identity{
		Source: id.Source, User: id.User, Groups: id.Groups,
		Expires: expires.Truncate(time.Second), CredentialID: exchangeKind + ":" + newID(),
	}
	token, err := sign(a.signing.Load().Target(), issued, exchangedFor)
	return token, issued, err
}

func sign(key *keyring.Version, id *authn.Identity, exchangedFor string) (string, error) {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: key.Secret}, nil)
	if err != nil {
		return "", fmt.Errorf("sign a token: %w", err)
	}
	token, err := jwt.Signed(signer).Claims(signedClaims{
		ID: id.CredentialID, Source: id.Source, User: id.User, Groups: id.Groups,
		Expires: jwt.NumericDate(id.Expires.Unix()), ExchangedFor: exchangedFor,
	}).Serialize()
	if err != nil {
		return "", fmt.Errorf("sign a token: %w", err)
	}
	return signedPrefix + token, nil
}

// verify checks a token's signature, and nothing else.
func (k *signingKeys) verify(token string) (*signedToken, error) {
	sum := digest.Of(token)
	if known, ok := k.verified.Get(sum); ok {
		return known, nil
	}
	parsed, err := jwt.ParseSigned(strings.TrimPrefix(token, signedPrefix), []jose.SignatureAlgorithm{jose.HS256})
	if err != nil {
		return nil, errNotSigned()
	}
	for _, key := range slices.Concat(k.Accepted(), k.ended) {
		var claims signedClaims
		if parsed.Claims(key.Secret, &claims) != nil {
			continue
		}
		if !k.Accepts(key.ID) {
			return nil, refuse(authn.ReasonRevoked, "the key that signed the token has been replaced; run `gatehouse login`, or enroll with a new join token")
		}
		verified := &signedToken{exchangedFor: claims.ExchangedFor, keyID: key.ID, id: &authn.Identity{
			Source: claims.Source, User: claims.User, Groups: claims.Groups, Expires: claims.Expires.Time(), CredentialID: claims.ID,
		}}
		k.verified.Add(sum, verified)
		return verified, nil
	}
	return nil, errNotSigned()
}

func errNotSigned() error {
	return refuse(authn.ReasonSignature, "this Gatehouse did not sign the token, or has replaced its key; check that it was copied whole, or get a new one")
}
