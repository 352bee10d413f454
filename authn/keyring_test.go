package authn_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

func run(t *testing.T, issuer *authn.Issuer) {
	var running sync.WaitGroup
	running.Go(func() { issuer.Run(t.Context()) })
	t.Cleanup(running.Wait)
}

func TestNewKeyWorksAtOnceDespiteALongMaxAge(t *testing.T) {
	server := authtest.NewIssuer(t)
	issuer := newIssuer(server, authn.IssuerOptions{})
	if err := issuer.Probe(t.Context()); err != nil {
		t.Fatal(err)
	}
	next := authtest.NewSigningKey()
	server.Publish(authtest.KeySet(server.Key, next))
	authtest.Accepts(t, accepting(issuer), authtest.Request(next.Token(server.URL, nil)), "corp:alice")
}

func TestWithdrawnKeyEndsTheCachedTokensThatItSigned(t *testing.T) {
	server, kept := authtest.NewIssuer(t), authtest.NewSigningKey()
	server.Publish(authtest.KeySet(server.Key, kept))
	var withdrawals atomic.Int32
	issuer := newIssuer(server, authn.IssuerOptions{KeyRefresh: 20 * time.Millisecond, KeysFetched: func(_ []byte, withdrawn bool) {
		if withdrawn {
			withdrawals.Add(1)
		}
	}})
	run(t, issuer)
	chain, doomed, spared := accepting(issuer), authtest.Request(server.Token(nil)), authtest.Request(kept.Token(server.URL, nil))
	authtest.Accepts(t, chain, doomed, "corp:alice")
	before := authtest.Accepts(t, chain, spared, "corp:alice")

	server.Publish(authtest.KeySet(kept))
	authtest.Eventually(t, "the withdrawal is noticed", func() bool { return withdrawals.Load() == 1 })
	authtest.Refuses(t, chain, doomed, authn.ReasonSignature)
	if authtest.Accepts(t, chain, spared, "corp:alice") != before {
		t.Error("a token of the remaining key was verified again")
	}
}

func TestUnknownKeysCauseFewFetches(t *testing.T) {
	server := authtest.NewIssuer(t)
	chain, start := accepting(newIssuer(server, authn.IssuerOptions{})), time.Now()
	for range 200 {
		authtest.Refuses(t, chain, authtest.Request(authtest.NewSigningKey().Token(server.URL, nil)), authn.ReasonSignature)
	}
	if got, most := server.Fetches.Load(), 1+int32(time.Since(start)/(2*time.Second)); got > most {
		t.Errorf("%d fetches, want at most %d", got, most)
	}
}

func TestOutageIsUnavailableOnlyForUnknownKeys(t *testing.T) {
	server := authtest.NewIssuer(t)
	issuer := newIssuer(server, authn.IssuerOptions{})
	chain, r := accepting(issuer), authtest.Request(server.Token(nil))
	server.Fault(authtest.Down)
	authtest.Refuses(t, chain, r, authn.ReasonUnavailable, "503")

	server.Fault(nil)
	authtest.Eventually(t, "the token passes", func() bool { _, err := chain.Authenticate(r); return err == nil })

	server.Fault(authtest.Down)
	if issuer.Probe(t.Context()) == nil {
		t.Fatal("the probe passed during the outage")
	}
	authtest.Accepts(t, chain, authtest.Request(server.Token(claims{"sub": "bob"})), "corp:bob")
	authtest.Refuses(t, chain, authtest.Request(authtest.NewSigningKey().Token(server.URL, nil)), authn.ReasonUnavailable)
}

func TestHangingIssuerHoldsUpNoKnownKey(t *testing.T) {
	server := authtest.NewIssuer(t)
	issuer := newIssuer(server, authn.IssuerOptions{})
	if err := issuer.Probe(t.Context()); err != nil {
		t.Fatal(err)
	}
	chain := accepting(issuer)
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	server.Fault(func(_ http.ResponseWriter, r *http.Request) {
		giveUp()
		<-r.Context().Done()
	})
	authtest.Refuses(t, chain, authtest.Request(authtest.NewSigningKey().Token(server.URL, nil)).WithContext(ctx), authn.ReasonUnavailable)
	authtest.Accepts(t, chain, authtest.Request(server.Token(nil)).WithContext(ctx), "corp:alice")
}

func TestFaultyIssuersAreDiagnosed(t *testing.T) {
	server := authtest.NewIssuer(t)
	plain := "http://" + server.Listener.Addr().String()
	says := func(body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }
	}
	for name, c := range map[string]struct {
		fault http.HandlerFunc
		texts []string
	}{
		"Entra ID's common endpoint": {
			says(fmt.Sprintf(`{"issuer": "%s/{tenantid}/v2.0"}`, server.URL)), []string{`"` + server.URL + `"`, "/{tenantid}/v2.0", "tenant ID"},
		},
		"keys over plain HTTP":     {says(fmt.Sprintf(`{"issuer": %q, "jwks_uri": %q}`, server.URL, plain)), []string{"jwks_uri", "https://"}},
		"a redirect to plain HTTP": {http.RedirectHandler(plain, http.StatusFound).ServeHTTP, []string{"redirects away from https://"}},
		"a sign-in page":           {says("<html>"), []string{"not a discovery document"}},
		"an endless document":      {says(strings.Repeat(" ", 2<<20)), []string{"larger than 1 MiB"}},
		"no key set":               {says(fmt.Sprintf(`{"issuer": %[1]q, "jwks_uri": %[1]q}`, server.URL)), []string{"list of keys"}},
	} {
		t.Run(name, func(t *testing.T) {
			server.Fault(c.fault)
			authtest.Refuses(t, accepting(newIssuer(server, authn.IssuerOptions{})), authtest.Request(server.Token(nil)), authn.ReasonUnavailable, c.texts...)
		})
	}

	server.Fault(nil)
	untrusting := authtest.Must(authn.NewIssuer(authn.IssuerOptions{Source: "corp", URL: server.URL, Audiences: []string{"gatehouse"}}))
	authtest.Refuses(t, accepting(untrusting), authtest.Request(server.Token(nil)), authn.ReasonUnavailable, "caFile")
	for _, options := range []authn.IssuerOptions{{URL: plain, Audiences: []string{"gatehouse"}}, {URL: server.URL}} {
		if _, err := authn.NewIssuer(options); err == nil {
			t.Errorf("accepted %+v", options)
		}
	}
}

func TestUnusableKeysAreSkipped(t *testing.T) {
	server, encrypting := authtest.NewIssuer(t), authtest.NewSigningKey()
	encrypting.Use = "enc"
	weak := authtest.Key{JSONWebKey: jose.JSONWebKey{Key: authtest.Must(rsa.GenerateKey(rand.Reader, 1024)), KeyID: "weak", Algorithm: "RS256"}}
	server.Publish(bytes.Replace(authtest.KeySet(weak, encrypting, server.Key), []byte("["), []byte(`[{"kty":"RSA"},{"kty":"new"},`), 1))
	chain := accepting(newIssuer(server, authn.IssuerOptions{}))
	authtest.Accepts(t, chain, authtest.Request(server.Token(nil)), "corp:alice")
	for _, key := range []authtest.Key{weak, encrypting} {
		authtest.Refuses(t, chain, authtest.Request(key.Token(server.URL, nil)), authn.ReasonSignature)
	}
}

func TestRestoredKeysNeverReplaceFetchedOnes(t *testing.T) {
	server, old := authtest.NewIssuer(t), authtest.NewSigningKey()
	issuer := newIssuer(server, authn.IssuerOptions{})
	if err := issuer.Probe(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := issuer.RestoreKeys(authtest.KeySet(old)); err != nil {
		t.Fatal(err)
	}
	authtest.Refuses(t, accepting(issuer), authtest.Request(old.Token(server.URL, nil)), authn.ReasonSignature)
}
