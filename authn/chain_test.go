package authn_test

import (
	"net/http"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

// answer is an embedder's Authenticator that always says the same.
type answer struct {
	id  *authn.Identity
	err error
}

func (a answer) Authenticate(*http.Request) (*authn.Identity, error) { return a.id, a.err }

func TestFirstSourceToClaimACredentialDecides(t *testing.T) {
	pass, accept := answer{err: authn.ErrNoCredential}, answer{id: &authn.Identity{Source: "s", User: "alice"}}
	refuse := answer{err: &authn.Error{Reason: authn.ReasonExpired, Message: "too old"}}
	authtest.Accepts(t, authn.Chain{pass, accept, refuse}, authtest.Request("secret"), "s:alice")
	authtest.Refuses(t, authn.Chain{pass, refuse, accept}, authtest.Request("secret"), authn.ReasonExpired)
}

func TestUnclaimedRequestsAreExplained(t *testing.T) {
	for _, c := range []struct {
		header string
		reason authn.Reason
		text   string
	}{
		{"", authn.ReasonMissing, "gatehouse login"},
		{"Basic YWxpY2U6c2VjcmV0", authn.ReasonBasic, "/gatehouse/v1/token"},
		{"basic YWxpY2U6c2VjcmV0", authn.ReasonBasic, "gatehouse login"},
		{"Bearer", authn.ReasonMalformed, "empty"},
		{"Bearer   ", authn.ReasonMalformed, "empty"},
		{"bearer s3cret", authn.ReasonUnknown, "no source knows"},
		{"s3cret", authn.ReasonMalformed, "Bearer TOKEN"},
	} {
		r := authtest.Request("")
		r.Header.Set("Authorization", c.header)
		authtest.Refuses(t, authn.Chain{}, r, c.reason, c.text)
		if _, err := (authn.Chain{}).Authenticate(r); strings.Contains(err.Error(), "s3cret") {
			t.Errorf("the error for %q quotes it: %v", c.header, err)
		}
	}
}

func TestTwoAuthorizationHeadersAreRefused(t *testing.T) {
	r := authtest.Request("one-secret")
	r.Header.Add("Authorization", "Bearer one-secret")
	authtest.Refuses(t, authn.Chain{answer{id: &authn.Identity{Source: "s", User: "alice"}}}, r, authn.ReasonMalformed, "more than one")
	if token := authn.BearerToken(r); token != "" {
		t.Errorf("BearerToken chose %q", token)
	}
}

func TestUnsafeNamesAreRefusedFromAnyAuthenticator(t *testing.T) {
	for _, name := range []string{
		"", " ", " alice", "alice ", "alice\u00a0", "ali\tce", "alice\r\nImpersonate-Group: system:masters", "a\x00", "a\x7f", "a\u0085b",
		"a\u2028b", "a\u202eb", "\ufeffa", "a\xff", "a\ufffd", strings.Repeat("a", 1025),
	} {
		for _, id := range []*authn.Identity{{Source: "s", User: name}, {Source: "s", User: "alice", Groups: []string{"dev", name}}} {
			authtest.Refuses(t, authn.Chain{answer{id: id}}, authtest.Request(""), authn.ReasonIdentity)
		}
	}
	for _, name := range []string{"Zoë Åberg", "CN=Dev Team,OU=Groups", `CORP\alice`, "張三", "system:karmada:agent:a"} {
		authtest.Accepts(t, authn.Chain{answer{id: &authn.Identity{Source: "s", User: name}}}, authtest.Request(""), "s:"+name)
	}
}

func TestAnAuthenticatorThatNamesNobodyAdmitsNobody(t *testing.T) {
	for _, broken := range []answer{{}, {id: &authn.Identity{User: "alice"}}} {
		if id, err := (authn.Chain{broken}).Authenticate(authtest.Request("")); err == nil {
			t.Errorf("admitted %v", id)
		}
	}
}
