package sources_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/server/sources"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/credentials"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/sourcetest"
)

func TestOnlyTokensThatNoOtherSourceKnowsAreReviewed(t *testing.T) {
	issuer := authtest.NewIssuer(t)
	r := sourcetest.Start(t, sourcetest.NewStore(t),
		config.Source{Name: "pods", ServiceAccounts: &config.ServiceAccounts{Audiences: []string{"gatehouse"}}},
		config.Source{Name: "static", TokenFile: &config.TokenFile{Path: sourcetest.File(t, "file-secret,ci,1")}},
		sourcetest.OIDC(t, issuer))
	own, _ := r.Create(credentials.Bearer, "ci")
	join, _ := r.Create(credentials.Join, "agent")
	account := authtest.Claims{"sub": "system:serviceaccount:team:builder"}

	authtest.Accepts(t, r, authtest.Request("file-secret"), "static:ci")
	authtest.Accepts(t, r, authtest.Request(own), "gatehouse:ci")
	authtest.Refuses(t, r, authtest.Request(own+"x"), authn.ReasonUnknown)
	authtest.Refuses(t, r, authtest.Request(join), authn.ReasonUnknown, "gatehouse enroll")
	authtest.Refuses(t, r, authtest.Request("gatehouse_signed_e30.e30.e30"), authn.ReasonSignature)
	authtest.Refuses(t, r, authtest.Request("gatehouse_other"), authn.ReasonMalformed)
	authtest.Accepts(t, r, authtest.Request(issuer.Token(account)), "corp:system:serviceaccount:team:builder")
	authtest.Refuses(t, r, authtest.Request(issuer.Token(account)+"!"), authn.ReasonMalformed)
	authtest.Refuses(t, r, authtest.Request(authtest.NewSigningKey().Token(issuer.URL, account)), authn.ReasonSignature)
	if n := r.Reviews.Load(); n != 0 {
		t.Fatalf("%d of those went to TokenReview", n)
	}
	authtest.Refuses(t, r, authtest.Request("opaque-secret"), authn.ReasonUnknown)
	if n := r.Reviews.Load(); n != 1 {
		t.Errorf("an opaque token caused %d reviews", n)
	}
}

func TestGatewayIsNoUserOfAClientCertSource(t *testing.T) {
	root := authtest.NewCA("root")
	issuing := root.Intermediate("issuing", time.Hour)
	r := sourcetest.Start(t, sourcetest.NewStore(t), sourcetest.ClientCert(t, issuing), sourcetest.Gateway(t, root))
	gateway := issuing.Client("proxy")
	authtest.Accepts(t, r, authtest.Request("", issuing.Client("builder")), "machines:builder")
	authtest.Refuses(t, r, authtest.Request("", gateway, issuing.Certificate), authn.ReasonMissing)
	// Without its intermediate, only the clientCert source can verify it.
	authtest.Refuses(t, r, authtest.Request("", gateway), authn.ReasonIdentity, "gateway")
}

func TestReloadKeepsTheCachesOfUnchangedSourcesOnly(t *testing.T) {
	issuer, ca := authtest.NewIssuer(t), authtest.NewCA("root")
	r := sourcetest.Start(t, sourcetest.NewStore(t), sourcetest.OIDC(t, issuer), sourcetest.ClientCert(t, ca))
	token, certificate := authtest.Request(issuer.Token(nil)), authtest.Request("", ca.Client("builder"))
	person, machine := authtest.Accepts(t, r, token, "corp:alice"), authtest.Accepts(t, r, certificate, "machines:builder")

	moved := sourcetest.OIDC(t, issuer)
	moved.OIDC.Position = document.Position{Line: 7}
	r.Reload(sourcetest.ClientCert(t, ca), moved)
	if authtest.Accepts(t, r, token, "corp:alice") != person || authtest.Accepts(t, r, certificate, "machines:builder") != machine {
		t.Error("an unchanged source verified its credential again")
	}

	stricter := sourcetest.OIDC(t, issuer)
	stricter.OIDC.RequiredClaims = map[string]string{"hd": "example.com"}
	r.Reload(stricter, sourcetest.ClientCert(t, authtest.NewCA("root")))
	authtest.Refuses(t, r, token, authn.ReasonClaims)
	authtest.Refuses(t, r, certificate, authn.ReasonSignature)
	r.Reload()
	authtest.Refuses(t, r, token, authn.ReasonUnknown)
}

func TestRestartDuringAnIssuersOutageAcceptsValidTokens(t *testing.T) {
	issuer, store := authtest.NewIssuer(t), sourcetest.NewStore(t)
	corp := sourcetest.OIDC(t, issuer)
	corp.OIDC.KeyRefresh = 20 * time.Millisecond
	stored := func(key authtest.Key) func() bool {
		return func() bool {
			for _, value := range authtest.Must(store.List(t.Context(), "issuers/")) {
				return strings.Contains(string(value), key.KeyID)
			}
			return false
		}
	}
	first, current := sourcetest.Start(t, store, corp), authtest.NewSigningKey()
	authtest.Eventually(t, "the first key is stored", stored(issuer.Key))
	first.Await(func() error { issuer.Publish(authtest.KeySet(current)); return nil })
	authtest.Eventually(t, "the second key is stored", stored(current))
	first.Stop()

	issuer.Fault(authtest.Down)
	second, token := sourcetest.Start(t, store, corp), authtest.Request(current.Token(issuer.URL, nil))
	authtest.Accepts(t, second, token, "corp:alice")
	authtest.Refuses(t, second, authtest.Request(issuer.Token(nil)), authn.ReasonUnavailable)

	// Keys that came through a CA which is no longer trusted are not used.
	corp.OIDC.CAFile = sourcetest.File(t, authtest.PEM(authtest.NewCA("other").Certificate))
	second.Reload(corp)
	authtest.Refuses(t, second, token, authn.ReasonUnavailable)
}

func TestCheckReportsEveryFaultyFile(t *testing.T) {
	tokens, passwords := sourcetest.File(t, "\nlonely"), sourcetest.File(t, "bob:{SHA}abc")
	err := sources.Check(config.GatewaySpec{Sources: []config.Source{
		{Name: "a", TokenFile: &config.TokenFile{Path: tokens}},
		{Name: "b", Htpasswd: &config.Htpasswd{Path: passwords}},
		{Name: "c", ClientCert: &config.ClientCert{CAFile: tokens + ".absent", Position: document.Position{File: "gatehouse.yaml", Line: 9}}},
		{Name: "d", Gateway: &config.GatewaySource{CAFile: tokens}},
	}})
	if problems, _ := errors.AsType[document.Problems](err); len(problems) != 4 {
		t.Fatalf("got %v", err)
	}
	authtest.Contains(t, err.Error(), tokens+":2:", passwords+":1:", "gatehouse.yaml:9: source c", "source d")
}

// laggard is a store whose watches deliver nothing after their first reading.
type laggard struct {
	state.Store
	gets atomic.Int32
	down atomic.Bool
}

func (l *laggard) Watch(ctx context.Context, prefix string, changed func(map[string][]byte, error)) {
	changed(l.List(ctx, prefix))
	<-ctx.Done()
}

func (l *laggard) Get(ctx context.Context, key string) ([]byte, error) {
	l.gets.Add(1)
	if l.down.Load() {
		return nil, errors.New("connection refused")
	}
	return l.Store.Get(ctx, key)
}

func TestTokenWorksBeforeTheWatchDeliversItAndLookupsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &laggard{Store: sourcetest.NewStore(t)}
		known, _, _ := credentials.Create(t.Context(), store, credentials.Bearer, "old", nil, time.Hour)
		r := sourcetest.Start(t, store)
		fresh, token, _ := credentials.Create(t.Context(), store, credentials.Bearer, "new", nil, 20*time.Second)

		store.down.Store(true)
		authtest.Accepts(t, r, authtest.Request(known), "gatehouse:old")
		authtest.Refuses(t, r, authtest.Request(fresh), authn.ReasonUnavailable)
		store.down.Store(false)
		authtest.Accepts(t, r, authtest.Request(fresh), "gatehouse:new")

		store.gets.Store(0)
		for range 500 {
			authtest.Refuses(t, r, authtest.Request(strings.Replace(fresh, token.ID, "0123456789abcdef", 1)), authn.ReasonUnknown)
		}
		if n := store.gets.Load(); n != 1 {
			t.Errorf("one unknown token caused %d lookups", n)
		}
		for i := range 500 {
			_, _ = r.Authenticate(authtest.Request(strings.Replace(fresh, token.ID, fmt.Sprintf("%016x", i), 1)))
		}
		if n := store.gets.Load(); n > 200 {
			t.Errorf("500 unknown tokens caused %d lookups", n)
		}
		authtest.Accepts(t, r, authtest.Request(known), "gatehouse:old")

		time.Sleep(20 * time.Second)
		authtest.Refuses(t, r, authtest.Request(fresh), authn.ReasonExpired)
	})
}

func TestRevocationReachesEverySourceAndNobodyElse(t *testing.T) {
	issuer, ca := authtest.NewIssuer(t), authtest.NewCA("root")
	r := sourcetest.Start(t, sourcetest.NewStore(t), sourcetest.OIDC(t, issuer), sourcetest.ClientCert(t, ca))
	person, machine := authtest.Request(issuer.Token(nil)), authtest.Request("", ca.Client("alice"))

	revocation := credentials.Revocation{Source: "corp", User: "Alice"}
	r.Revoke(revocation)
	authtest.Refuses(t, r, person, authn.ReasonRevoked)
	authtest.Accepts(t, r, authtest.Request(issuer.Token(authtest.Claims{"sub": "bob"})), "corp:bob")
	authtest.Accepts(t, r, machine, "machines:alice")
	r.Unrevoke(revocation)

	for name, request := range map[string]*http.Request{"corp:alice": person, "machines:alice": machine} {
		id := authtest.Accepts(t, r, request, name)
		r.Revoke(credentials.Revocation{TokenID: authtest.Must(credentials.ParseID(id.CredentialID))})
		authtest.Refuses(t, r, request, authn.ReasonRevoked)
	}
	authtest.Accepts(t, r, authtest.Request(issuer.Token(authtest.Claims{"jti": "next"})), "corp:alice")
	authtest.Accepts(t, r, authtest.Request("", ca.Client("alice")), "machines:alice")
}

func TestUnusableStateAdmitsNobodyAtTheStart(t *testing.T) {
	for _, key := range []string{"revocations/users/x", "tokens/x", "keys/tokens", "issuers/x"} {
		store := sourcetest.NewStore(t)
		if err := store.Put(t.Context(), key, []byte(`{"user": `)); err != nil {
			t.Fatal(err)
		}
		m := sources.New(sources.Options{Store: store})
		set := authtest.Must(m.Prepare(config.GatewaySpec{Sources: []config.Source{{Name: "static", TokenFile: &config.TokenFile{Path: sourcetest.File(t, "s3cret,ci")}}}}))
		m.Activate(set)
		// A manager that overlooked the damage would run for ever.
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		err := m.Run(ctx)
		cancel()
		if !errors.Is(err, state.ErrUnusable) || !strings.Contains(err.Error(), key) {
			t.Fatalf("with %s damaged, Run returned %v", key, err)
		}
		authtest.Refuses(t, set, authtest.Request("s3cret"), authn.ReasonUnavailable)
	}
}

func TestLaterDamageLiftsNoRevocation(t *testing.T) {
	r := sourcetest.Start(t, sourcetest.NewStore(t))
	secret, _ := r.Create(credentials.Bearer, "ci")
	r.Revoke(credentials.Revocation{Source: "gatehouse", User: "ci"})
	if err := r.Store.Put(t.Context(), "revocations/users/x", []byte("{}")); err != nil {
		t.Fatal(err)
	}
	authtest.Eventually(t, "the damage shows", func() bool { return strings.Contains(r.MetricsText(), "\ngatehouse_state_readable 0") })
	authtest.Refuses(t, r, authtest.Request(secret), authn.ReasonRevoked)
	if _, err := credentials.Revoke(t.Context(), r.Store, credentials.Revocation{Source: "corp", User: "bob"}); !errors.Is(err, state.ErrUnusable) {
		t.Errorf("a revocation that no server would read gave %v", err)
	}
	r.Await(func() error { return r.Store.Delete(t.Context(), "revocations/users/x") })
	authtest.Contains(t, r.MetricsText(), "\ngatehouse_state_readable 1")
}

// A review that fails would answer 503, which leaves the token's streams open.
func TestTokenTakenOutOfItsFileIsRefusedWithoutAReview(t *testing.T) {
	pods := config.Source{Name: "pods", ServiceAccounts: &config.ServiceAccounts{Audiences: []string{"gatehouse"}}}
	static := func(text string) config.Source {
		return config.Source{Name: "static", TokenFile: &config.TokenFile{Path: sourcetest.File(t, text)}}
	}
	r := sourcetest.Start(t, sourcetest.NewStore(t), pods, static("first-secret,ci\nsecond-secret,cd"))
	r.Reload(pods, static("second-secret,cd"))
	authtest.Accepts(t, r, authtest.Request("second-secret"), "static:cd")
	r.Reload(pods)
	authtest.Refuses(t, r, authtest.Request("first-secret"), authn.ReasonUnknown)
	authtest.Refuses(t, r, authtest.Request("second-secret"), authn.ReasonUnknown)
	if n := r.Reviews.Load(); n != 0 {
		t.Errorf("%d of those went to TokenReview", n)
	}
	r.Reload(pods, static("first-secret,ci"))
	authtest.Accepts(t, r, authtest.Request("first-secret"), "static:ci")
}

func TestEmptiedStateLiftsNoRevocation(t *testing.T) {
	r := sourcetest.Start(t, sourcetest.NewStore(t), config.Source{Name: "static", TokenFile: &config.TokenFile{Path: sourcetest.File(t, "first-secret,ci\nsecond-secret,cd")}})
	r.Revoke(credentials.Revocation{Source: "static", User: "ci"})
	key := authtest.Must(r.Store.Get(t.Context(), "keys/tokens"))
	if err := r.Store.Delete(t.Context(), "keys/tokens"); err != nil {
		t.Fatal(err)
	}
	r.Unrevoke(credentials.Revocation{Source: "static", User: "ci"})
	authtest.Refuses(t, r, authtest.Request("first-secret"), authn.ReasonRevoked)
	authtest.Eventually(t, "the loss shows", func() bool { return strings.Contains(r.MetricsText(), "\ngatehouse_state_readable 0") })

	r.Revoke(credentials.Revocation{Source: "static", User: "cd"})
	authtest.Refuses(t, r, authtest.Request("second-secret"), authn.ReasonRevoked)

	if err := r.Store.Put(t.Context(), "keys/tokens", key); err != nil {
		t.Fatal(err)
	}
	r.Unrevoke(credentials.Revocation{Source: "static", User: "cd"})
	authtest.Accepts(t, r, authtest.Request("first-secret"), "static:ci")
	authtest.Eventually(t, "the state counts as whole", func() bool { return strings.Contains(r.MetricsText(), "\ngatehouse_state_readable 1") })
}
