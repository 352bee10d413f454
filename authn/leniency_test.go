package authn_test

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/cryptosigner"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

// These tests hold what kube-apiserver accepts and Gatehouse can judge safely.

func TestUnneededClaimsRefuseNoToken(t *testing.T) {
	server := authtest.NewIssuer(t)
	chain := accepting(newIssuer(server, authn.IssuerOptions{}))
	for name, odd := range map[string]claims{
		"a number for jti":            {"jti": 7},
		"text for iat":                {"iat": "yesterday"},
		"a number for nonce":          {"nonce": 7},
		"exp in quotes":               {"exp": fmt.Sprint(time.Now().Add(time.Hour).Unix())},
		"exp with a fraction":         {"exp": float64(time.Now().Add(time.Hour).Unix()) + 0.5},
		"a clock that is 4 min ahead": {"nbf": time.Now().Add(4 * time.Minute).Unix()},
		"claim names without sources": {"_claim_names": claims{"groups": "src1"}},
	} {
		t.Run(name, func(t *testing.T) { authtest.Accepts(t, chain, authtest.Request(server.Token(odd)), "corp:alice") })
	}
}

// signText signs a header and a payload exactly as they are written.
func signText(key authtest.Key, header, payload string) string {
	encode := base64.RawURLEncoding.EncodeToString
	text := encode([]byte(header)) + "." + encode([]byte(payload))
	return text + "." + encode(authtest.Must(cryptosigner.Opaque(key.Signer()).SignPayload([]byte(text), jose.ES256)))
}

func TestTokensMayBeSpeltAsTheApiserverAllows(t *testing.T) {
	server := authtest.NewIssuer(t)
	chain := accepting(newIssuer(server, authn.IssuerOptions{}))
	payload := func(rest string) string {
		return fmt.Sprintf(`{"iss": %q, "sub": "alice", "exp": %d, %s}`, server.URL, time.Now().Add(time.Hour).Unix(), rest)
	}
	const header = `{"alg":"ES256"}`
	for name, token := range map[string]string{
		"an indented header": signText(server.Key, "{\n  \"alg\": \"ES256\"\n}", payload(`"aud": "gatehouse"`)),
		"a repeated claim":   signText(server.Key, header, payload(`"aud": "gatehouse", "name": "a", "name": "b"`)),
		"a namesake of aud":  signText(server.Key, header, payload(`"aud": "gatehouse", "AUD": "another"`)),
	} {
		t.Run(name, func(t *testing.T) { authtest.Accepts(t, chain, authtest.Request(token), "corp:alice") })
	}
	// A user may be able to name a claim, and encoding/json ignores case.
	posing := signText(server.Key, header, payload(`"aud": "another", "AUD": "gatehouse"`))
	authtest.Refuses(t, chain, authtest.Request(posing), authn.ReasonAudience)
}

func TestUnusableGroupsAreDropped(t *testing.T) {
	server, ca := authtest.NewIssuer(t), authtest.NewCA("root")
	chain := slices.Concat(
		authn.Chain{authn.NewGateway("edge", authtest.Pool(ca.Certificate), []string{"proxy"})},
		accepting(newIssuer(server, authn.IssuerOptions{})),
		trusting(ca))
	sent := []string{"team-a", "system:authenticated", "system:masters", "", " padded", "a\nb"}
	vouched := authtest.Request("", ca.Client("proxy"))
	vouched.Header["X-Remote-User"], vouched.Header["X-Remote-Group"] = []string{"alice"}, sent
	leaf := ca.Client("alice", func(c *x509.Certificate) { c.Subject.Organization = []string{"team-a", "padded "} })

	for _, id := range []*authn.Identity{
		authtest.Accepts(t, chain, authtest.Request(server.Token(claims{"groups": sent})), "corp:alice"),
		authtest.Accepts(t, chain, vouched, "edge:alice"),
		authtest.Accepts(t, chain, authtest.Request("", leaf), "machines:alice"),
	} {
		if !slices.Equal(id.Groups, []string{"team-a"}) {
			t.Errorf("%s has the groups %q", id, id.Groups)
		}
		authtest.Contains(t, id.Note, "left out")
	}
}

func TestAnotherClustersServiceAccountIsAUser(t *testing.T) {
	const name = "system:serviceaccount:ci:builder"
	server, ca := authtest.NewIssuer(t), authtest.NewCA("root")
	authtest.Accepts(t, accepting(newIssuer(server, authn.IssuerOptions{})), authtest.Request(server.Token(claims{"sub": name})), "corp:"+name)

	vouched := authtest.Request("", ca.Client("proxy"))
	vouched.Header.Set("X-Remote-User", name)
	authtest.Accepts(t, authn.NewGateway("edge", authtest.Pool(ca.Certificate), []string{"proxy"}), vouched, "edge:"+name)
}

func TestUnneededMembersSpoilNoKey(t *testing.T) {
	certificate := base64.StdEncoding.EncodeToString(authtest.NegativeSerial())
	for name, c := range map[string]struct{ old, new string }{
		"a certificate with a negative serial": {`"kty"`, `"x5c":["` + certificate + `"],"kty"`},
		"a thumbprint that is none":            {`"kty"`, `"x5t":"abcd","kty"`},
		"another algorithm":                    {`"ES256"`, `"EC"`},
		"another word for signing":             {`"sig"`, `"signature"`},
		"padding":                              {`","y"`, `=","y"`},
	} {
		t.Run(name, func(t *testing.T) {
			server := authtest.NewIssuer(t)
			keySet := authtest.KeySet(server.Key)
			authtest.Contains(t, string(keySet), c.old)
			server.Publish(bytes.Replace(keySet, []byte(c.old), []byte(c.new), 1))
			authtest.Accepts(t, accepting(newIssuer(server, authn.IssuerOptions{})), authtest.Request(server.Token(nil)), "corp:alice")
		})
	}
}

func TestTokenOfAnUnusableKeyIsToldWhy(t *testing.T) {
	server, encrypting, wrapping := authtest.NewIssuer(t), authtest.NewSigningKey(), authtest.NewSigningKey()
	encrypting.Use = "enc"
	published := wrapping
	published.Use, published.Algorithm = "", "ECDH-ES"
	weak := authtest.Key{JSONWebKey: jose.JSONWebKey{Key: authtest.Must(rsa.GenerateKey(rand.Reader, 1024)), KeyID: "weak", Algorithm: "RS256"}}
	leaked := fmt.Appendf(nil, "[%s,", authtest.Must(server.Key.MarshalJSON()))
	server.Publish(bytes.Replace(authtest.KeySet(weak, encrypting, published), []byte("["), leaked, 1))
	chain := accepting(newIssuer(server, authn.IssuerOptions{}))
	for _, c := range []struct {
		key authtest.Key
		why string
	}{{weak, "2048 bits"}, {encrypting, "encryption"}, {wrapping, "encryption"}, {server.Key, "private"}} {
		authtest.Refuses(t, chain, authtest.Request(c.key.Token(server.URL, nil)), authn.ReasonSignature, c.why, "at the issuer")
	}
}

func TestChainMayHoldAnyNumberOfCertificates(t *testing.T) {
	root := authtest.NewCA("root")
	ca := root
	var sent []*x509.Certificate
	for i := range 10 {
		ca = ca.Intermediate(fmt.Sprint("level ", i), time.Hour)
		sent = append(sent, ca.Certificate, authtest.NewCA(fmt.Sprint("unrelated ", i)).Certificate)
	}
	sent = slices.Insert(sent, 0, ca.Client("builder"))
	authtest.Accepts(t, trusting(root), authtest.Request("", sent...), "machines:builder")
}
