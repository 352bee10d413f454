package authn_test

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

type claims = authtest.Claims

func newIssuer(server *authtest.Issuer, options authn.IssuerOptions) *authn.Issuer {
	options.Source, options.URL = "corp", cmp.Or(options.URL, server.URL)
	options.Audiences, options.Roots = []string{"other", "gatehouse"}, authtest.Pool(server.Certificate())
	return authtest.Must(authn.NewIssuer(options))
}

func accepting(issuers ...*authn.Issuer) authn.Chain {
	return authn.Chain{authtest.Must(authn.NewOIDC(issuers...))}
}

func TestTokensMapToIdentities(t *testing.T) {
	server := authtest.NewIssuer(t)
	for name, c := range map[string]struct {
		options authn.IssuerOptions
		claims  claims
		user    string
		groups  []string
		note    string
	}{
		"groups in a list":     {claims: claims{"groups": []any{"dev", 42}}, groups: []string{"dev", "42"}},
		"one group, as text":   {claims: claims{"groups": "dev"}, groups: []string{"dev"}},
		"an audience of many":  {claims: claims{"aud": []string{"account", "gatehouse"}}},
		"no groups claim":      {note: "no groups claim"},
		"an empty groups list": {claims: claims{"groups": []string{}}, note: "lists no groups"},
		"nested roles": {
			options: authn.IssuerOptions{GroupsClaim: "/realm_access/roles"},
			claims:  claims{"realm_access": claims{"roles": []string{"dev"}}}, groups: []string{"dev"},
		},
		"a name that poses as a pointer": {
			options: authn.IssuerOptions{GroupsClaim: "/realm_access/roles"}, claims: claims{"/realm_access/roles": []string{"admin"}},
		},
		"a URL for a name": {
			options: authn.IssuerOptions{GroupsClaim: "https://example.com/roles"},
			claims:  claims{"https://example.com/roles": []string{"dev"}}, groups: []string{"dev"},
		},
		"a pointer to the top level": {options: authn.IssuerOptions{GroupsClaim: "/roles"}, claims: claims{"roles": "dev"}, groups: []string{"dev"}},
		"a verified address": {
			options: authn.IssuerOptions{UsernameClaim: "email", RequiredClaims: map[string]string{"hd": "example.com"}},
			claims:  claims{"email": "alice@example.com", "email_verified": true, "hd": "example.com"}, user: "alice@example.com",
		},
		"GitHub's subject by name": {claims: claims{"sub": "repo:example/app:ref:refs/heads/main"}, user: "repo:example/app:ref:refs/heads/main"},
		"GitHub's subject by ID":   {claims: claims{"sub": "repo:example@1/app@2:pull_request"}, user: "repo:example@1/app@2:pull_request"},
	} {
		t.Run(name, func(t *testing.T) {
			id := authtest.Accepts(t, accepting(newIssuer(server, c.options)), authtest.Request(server.Token(c.claims)), "corp:"+cmp.Or(c.user, "alice"))
			if !slices.Equal(id.Groups, c.groups) {
				t.Errorf("groups are %q, want %q", id.Groups, c.groups)
			}
			authtest.Contains(t, id.Note, c.note)
		})
	}
}

func TestMembersCanMatchAnyClaim(t *testing.T) {
	server := authtest.NewIssuer(t)
	token := server.Token(claims{"repository": "example/app", "id": 9007199254740993, "protected": true, "a": claims{"b/c": []string{"x", "y"}}})
	id := authtest.Accepts(t, accepting(newIssuer(server, authn.IssuerOptions{})), authtest.Request(token), "corp:alice")
	for name, want := range map[string][]string{"repository": {"example/app"}, "id": {"9007199254740993"}, "protected": {"true"}, "/a/b~1c": {"x", "y"}} {
		if !slices.Equal(id.Claims[name], want) {
			t.Errorf("claim %s is %q, want %q", name, id.Claims[name], want)
		}
	}
}

func TestFaultyTokensAreRefusedWithADiagnosis(t *testing.T) {
	server := authtest.NewIssuer(t)
	google := authn.IssuerOptions{UsernameClaim: "email", RequiredClaims: map[string]string{"hd": "example.com"}}
	past := time.Now().Add(-time.Minute).Unix()
	for name, c := range map[string]struct {
		options authn.IssuerOptions
		claims  claims
		reason  authn.Reason
		texts   []string
	}{
		"expired":               {claims: claims{"exp": past}, reason: authn.ReasonExpired},
		"expired and misplaced": {claims: claims{"exp": past, "aud": "account"}, reason: authn.ReasonAudience},
		"no expiry":             {claims: claims{"exp": nil}, reason: authn.ReasonClaims},
		"an expiry of zero":     {claims: claims{"exp": 0}, reason: authn.ReasonExpired},
		"not yet valid":         {claims: claims{"nbf": time.Now().Add(time.Hour).Unix()}, reason: authn.ReasonExpired},
		"no audience":           {claims: claims{"aud": nil}, reason: authn.ReasonAudience},
		"Keycloak's access token": {
			claims: claims{"aud": "account", "azp": "gatehouse"}, reason: authn.ReasonAudience, texts: []string{`"account"`, `"gatehouse"`, "azp"},
		},
		"Entra ID's v1 token": {
			claims: claims{"iss": "https://sts.windows.net/tenant/"}, reason: authn.ReasonIssuer,
			texts: []string{"https://sts.windows.net/tenant/", server.URL, "v1 token"},
		},
		"a trailing slash":         {claims: claims{"iss": server.URL + "/"}, reason: authn.ReasonIssuer},
		"no hd":                    {google, claims{"email": "a@example.com"}, authn.ReasonClaims, []string{"hd"}},
		"another hd":               {google, claims{"email": "a@example.com", "hd": "example.org"}, authn.ReasonClaims, []string{"example.org"}},
		"no username":              {google, claims{"hd": "example.com"}, authn.ReasonClaims, []string{"email"}},
		"unverified address":       {google, claims{"email": "a@example.com", "hd": "example.com", "email_verified": false}, authn.ReasonClaims, []string{"email_verified"}},
		"an empty user":            {claims: claims{"sub": ""}, reason: authn.ReasonIdentity},
		"a padded user":            {claims: claims{"sub": "alice "}, reason: authn.ReasonIdentity},
		"a number for an audience": {claims: claims{"aud": 7}, reason: authn.ReasonClaims, texts: []string{"aud"}},
		"words for a start":        {claims: claims{"nbf": "tomorrow"}, reason: authn.ReasonClaims, texts: []string{"nbf"}},
	} {
		t.Run(name, func(t *testing.T) {
			chain, r := accepting(newIssuer(server, c.options)), authtest.Request(server.Token(c.claims))
			for range 2 { // the second time from the caches
				authtest.Refuses(t, chain, r, c.reason, c.texts...)
			}
		})
	}
}

func TestOnlyTheIssuersOwnSignatureCounts(t *testing.T) {
	server, neighbour := authtest.NewIssuer(t), authtest.NewIssuer(t)
	chain := accepting(newIssuer(server, authn.IssuerOptions{}), newIssuer(neighbour, authn.IssuerOptions{}))
	authtest.Accepts(t, chain, authtest.Request(neighbour.Token(nil)), "corp:alice")

	namesake := authtest.NewSigningKey()
	namesake.KeyID = server.Key.KeyID
	symmetric := authtest.Key{JSONWebKey: jose.JSONWebKey{Key: authtest.KeySet(server.Key), KeyID: server.Key.KeyID, Algorithm: "HS256"}}
	good, admin := strings.Split(server.Token(nil), "."), strings.Split(server.Token(claims{"sub": "admin"}), ".")
	for name, token := range map[string]string{
		"another issuer's key": neighbour.Key.Token(server.URL, nil),
		"a key of the same ID": namesake.Token(server.URL, nil),
		"a shared secret":      symmetric.Token(server.URL, nil),
		"no algorithm":         base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + good[1] + ".",
		"another payload":      good[0] + "." + admin[1] + "." + good[2],
	} {
		t.Run(name, func(t *testing.T) { authtest.Refuses(t, chain, authtest.Request(token), authn.ReasonSignature) })
	}
}

func TestGroupOverageIsDiagnosedAndNotFetched(t *testing.T) {
	server, graph := authtest.NewIssuer(t), authtest.NewIssuer(t)
	var fetched atomic.Bool
	graph.Fault(func(http.ResponseWriter, *http.Request) { fetched.Store(true) })
	token := server.Token(claims{"_claim_names": claims{"groups": "src1"}, "_claim_sources": claims{"src1": claims{"endpoint": graph.URL}}})
	id := authtest.Accepts(t, accepting(newIssuer(server, authn.IssuerOptions{})), authtest.Request(token), "corp:alice")
	authtest.Contains(t, id.Note, "_claim_names", "too many groups")
	if fetched.Load() || len(id.Groups) > 0 {
		t.Errorf("fetched: %t, groups: %q", fetched.Load(), id.Groups)
	}
}

// offline returns an issuer that has its key already, so that nothing is fetched.
func offline(url string, key authtest.Key) *authn.Issuer {
	issuer := authtest.Must(authn.NewIssuer(authn.IssuerOptions{Source: "corp", URL: url, Audiences: []string{"gatehouse"}}))
	if err := issuer.RestoreKeys(authtest.KeySet(key)); err != nil {
		panic(err)
	}
	return issuer
}

func TestCachedTokenExpiresAndTheNextOneWorks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const url = "https://127.0.0.1/realm"
		key := authtest.NewSigningKey()
		chain, r := accepting(offline(url, key)), authtest.Request(key.Token(url, nil))
		time.Sleep(time.Hour - time.Second)
		authtest.Accepts(t, chain, r, "corp:alice")
		time.Sleep(time.Second)
		authtest.Refuses(t, chain, r, authn.ReasonExpired)
		authtest.Accepts(t, chain, authtest.Request(key.Token(url, nil)), "corp:alice")
	})
}

func TestCacheServesOnlyTheIssuersThatAreStillThere(t *testing.T) {
	const url = "https://127.0.0.1/realm"
	key := authtest.NewSigningKey()
	issuer, r := offline(url, key), authtest.Request(key.Token(url, nil))
	without := authtest.Must(authn.NewOIDC(offline(url+"2", key)))
	authtest.Refuses(t, without, r, authn.ReasonIssuer)

	with := authtest.Must(without.WithIssuers(issuer))
	first := authtest.Accepts(t, with, r, "corp:alice")
	if again := authtest.Accepts(t, authtest.Must(with.WithIssuers(issuer)), r, "corp:alice"); again != first {
		t.Error("an unchanged issuer's token was verified again")
	}
	authtest.Refuses(t, without, r, authn.ReasonIssuer)
	if _, err := with.WithIssuers(issuer, offline(url, key)); err == nil {
		t.Error("two sources with one issuer were accepted")
	}
}

func cachedToken(issuers int) (authn.Chain, *http.Request) {
	key := authtest.NewSigningKey()
	var all []*authn.Issuer
	for i := range issuers {
		all = append(all, offline(fmt.Sprint("https://127.0.0.1/", i), key))
	}
	token := key.Token(fmt.Sprint("https://127.0.0.1/", issuers-1), claims{"groups": []string{"dev", "ops"}, "padding": strings.Repeat("x", 500)})
	return accepting(all...), authtest.Request(token)
}

func TestCachedTokenAllocatesNothing(t *testing.T) {
	chain, r := cachedToken(50)
	authtest.Accepts(t, chain, r, "corp:alice")
	if allocations := testing.AllocsPerRun(100, func() { _, _ = chain.Authenticate(r) }); allocations != 0 {
		t.Errorf("a cached token costs %v allocations", allocations)
	}
}

func BenchmarkCachedToken(b *testing.B) {
	for _, issuers := range []int{1, 50} {
		b.Run(fmt.Sprint(issuers, " issuers"), func(b *testing.B) {
			chain, r := cachedToken(issuers)
			authtest.Accepts(b, chain, r, "corp:alice")
			b.ReportAllocs()
			for b.Loop() {
				_, _ = chain.Authenticate(r)
			}
		})
	}
}

func TestOnlyAVerifiedAddressJoinsTheIdentity(t *testing.T) {
	server := authtest.NewIssuer(t)
	chain := accepting(newIssuer(server, authn.IssuerOptions{}))
	for _, c := range []struct {
		claims claims
		want   string
	}{
		{claims{"email": "a@example.com", "email_verified": true}, "a@example.com"},
		{claims{"email": "a@example.com", "email_verified": "true"}, "a@example.com"},
		{claims{"email": "a@example.com", "email_verified": false}, ""},
		{claims{"email": "a@example.com"}, ""},
		{claims{"email": "a\n@example.com", "email_verified": true}, ""},
		{claims{"email": "bob", "email_verified": true}, ""},
		{claims{"email": []string{"a@example.com", "b@example.com"}, "email_verified": true}, ""},
	} {
		id := authtest.Accepts(t, chain, authtest.Request(server.Token(c.claims)), "corp:alice")
		if id.Email != c.want {
			t.Errorf("%v gave the address %q, want %q", c.claims, id.Email, c.want)
		}
	}
}
