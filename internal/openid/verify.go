package openid

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
)

// clockSkew is how far ahead an issuer's clock may run, as kube-apiserver has it.
const clockSkew = 5 * time.Minute

// Fault is what is wrong with a token.
type Fault int

// The faults.
const (
	Unavailable Fault = iota // the keys cannot be fetched, so the token was not judged
	BadSignature
	BadAudience
	BadClaims
	NotYetValid
)

// Refusal says why a token was not accepted.
type Refusal struct {
	Fault Fault
	// Message is for the token's holder, and Cause, which may be nil, for a log.
	Message string
	Cause   error
}

func refuse(fault Fault, format string, args ...any) *Refusal {
	return &Refusal{Fault: fault, Message: fmt.Sprintf(format, args...)}
}

// Verified describes a token that passed.
type Verified struct {
	Expires time.Time
	// Key signed it.
	Key *Key
}

// Verify checks a token's signature, issuer, audience and start. It leaves the
// expiry to the caller, who must compare it again at every use.
func (k *KeyRing) Verify(ctx context.Context, token *Token, audiences []string) (Verified, *Refusal) {
	header := token.header()
	if !slices.Contains(publicKeyAlgorithms(), jose.SignatureAlgorithm(header.Algorithm)) {
		return Verified{}, refuse(BadSignature, "the token is signed with %s, which no public key verifies; "+
			"send the ID token, signed with RS256 or the like", header.Algorithm)
	}
	keys := &keysFor{ring: k, token: token}
	verifier := oidc.NewVerifier(k.options.Issuer.URL, keys, &oidc.Config{
		SupportedSigningAlgs: []string{header.Algorithm},
		SkipClientIDCheck:    true, // it takes only one audience
		SkipExpiryCheck:      true,
	})
	verified, err := verifier.Verify(ctx, token.text)
	if keys.refusal != nil {
		return Verified{}, keys.refusal
	}
	if err != nil {
		return Verified{}, refuse(BadClaims, "the token's iss, aud, exp or nbf claim is not valid (%.300q); have it corrected at the issuer", err.Error())
	}

	accepted := func(audience string) bool { return slices.Contains(audiences, audience) }
	start := token.Time("nbf")
	switch {
	case header.ExtraHeaders[jose.HeaderType] == "logout+jwt":
		return Verified{}, refuse(BadClaims, "this is a logout token; send an ID token")
	case !slices.ContainsFunc(verified.Audience, accepted):
		return Verified{}, refuse(BadAudience, "the token's audience is %.100q, and source %s accepts %q (azp does not count); "+
			"send the ID token, or have the issuer add the audience", verified.Audience, k.options.Source, audiences)
	case verified.Expiry.IsZero():
		return Verified{}, refuse(BadClaims, "the token has no exp claim; have the issuer limit its life")
	case time.Until(start) > clockSkew:
		return Verified{}, refuse(NotYetValid, "the token is not valid until %s; check the clocks", start.UTC().Format(time.RFC3339))
	}
	return Verified{Expires: verified.Expiry, Key: keys.signer}, nil
}

// keysFor is the oidc.KeySet for one token. It keeps what the verifier does not
// pass on: which key signed, or why none did.
type keysFor struct {
	ring    *KeyRing
	token   *Token
	signer  *Key
	refusal *Refusal
}

// VerifySignature returns only the claims that the verifier is to judge. It
// would refuse a token for an odd claim that nobody needs, and take AUD for aud.
func (k *keysFor) VerifySignature(ctx context.Context, _ string) ([]byte, error) {
	k.signer, k.refusal = k.ring.signerOf(ctx, k.token)
	if k.refusal != nil {
		return nil, errors.New(k.refusal.Message)
	}
	judged := map[string]json.RawMessage{}
	for _, name := range []string{"iss", "aud", "exp", "nbf"} {
		if value, ok := k.token.claims[name]; ok && string(value) != "null" {
			judged[name] = value
		}
	}
	return json.Marshal(judged)
}
