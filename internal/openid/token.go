package openid

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
)

// Token is a JWT that has been parsed and nothing more.
type Token struct {
	text   string
	signed *jose.JSONWebSignature
	// claims are keyed by their exact names. Of a repeated one, the last counts.
	claims map[string]json.RawMessage
}

// LooksLikeJWT reports whether text has three parts, of which the first starts a JSON object.
func LooksLikeJWT(text string) bool {
	if strings.Count(text, ".") != 2 {
		return false
	}
	if strings.HasPrefix(text, "ey") {
		return true
	}
	encoded, _, _ := strings.Cut(text, ".")
	header, err := base64.RawURLEncoding.DecodeString(encoded)
	return err == nil && strings.HasPrefix(strings.TrimSpace(string(header)), "{") && json.Valid(header)
}

func publicKeyAlgorithms() []jose.SignatureAlgorithm {
	return []jose.SignatureAlgorithm{
		jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
		jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
	}
}

// Parse also parses the algorithms that no issuer's key can verify, so that
// such a token still reaches the source that it names, and is refused there.
func Parse(text string) (*Token, bool) {
	signed, err := jose.ParseSignedCompact(text, append(publicKeyAlgorithms(), jose.HS256, jose.HS384, jose.HS512, "none"))
	if err != nil {
		return nil, false
	}
	token := &Token{text: text, signed: signed}
	if json.Unmarshal(token.Payload(), &token.claims) != nil {
		return nil, false
	}
	return token, true
}

// Payload returns the claims as they were signed.
func (t *Token) Payload() []byte { return t.signed.UnsafePayloadWithoutVerification() }

// Text returns a claim that is a string, or "".
func (t *Token) Text(claim string) string {
	var text string
	if json.Unmarshal(t.claims[claim], &text) != nil {
		return ""
	}
	return text
}

// Time returns a claim that is a number of seconds, or the zero time.
func (t *Token) Time(claim string) time.Time {
	var number json.Number
	if json.Unmarshal(t.claims[claim], &number) != nil {
		return time.Time{}
	}
	seconds, err := number.Float64()
	if err != nil {
		return time.Time{}
	}
	// The year 9999, so that no conversion overflows.
	const latest = 253402300799
	return time.Unix(int64(min(max(seconds, 0), latest)), 0)
}

func (t *Token) header() jose.Header { return t.signed.Signatures[0].Header }
