package endpoints

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state/credentials"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/sourcetest"
)

func TestEachRouteIsReachedOnlyByTheCallersThatItDeclares(t *testing.T) {
	ca := authtest.NewCA("root")
	r := start(t, sourcetest.NewStore(t), sourcetest.Gateway(t, ca), sourcetest.Passwords(t, time.Hour, "alice:"+sourcetest.Hash("secret")))
	bearer, _ := r.Create(credentials.Bearer, "agent")
	join, _ := r.Create(credentials.Join, "agent")
	gateway := authtest.Request("", ca.Client("proxy"))
	gateway.Header.Set("X-Remote-User", "carol")
	callers := map[string]*http.Request{
		"anonymous": authtest.Request(""), "unknown token": authtest.Request("unknown"), "wrong password": basic("alice", "guess"),
		"password": basic("alice", "secret"), "gateway": gateway, "token": authtest.Request(bearer), "join token": authtest.Request(join),
	}
	everybody := slices.Sorted(maps.Keys(callers))

	const undeclared, unknown = protocol.Prefix + "undeclared", protocol.Prefix + "unknown"
	r.handler.routes[undeclared] = route{method: http.MethodGet}
	r.handler.routes[unknown] = route{method: http.MethodGet, caller: 100}
	reaching := func(path string) (names []string) {
		route := r.handler.routes[path]
		route.serve = func(w http.ResponseWriter, _ *request) error {
			w.WriteHeader(http.StatusTeapot)
			return nil
		}
		r.handler.routes[path] = route
		for _, name := range everybody {
			request := post(callers[name], path, grant)
			request.Method = route.method
			if r.serve(request).Code == http.StatusTeapot {
				names = append(names, name)
			}
		}
		return names
	}
	// A new route fails this test until it is listed here.
	admitted := map[string][]string{
		protocol.WellKnownPath: everybody,
		protocol.TokenPath:     {"gateway", "password"},
		protocol.EnrollPath:    {"join token"},
		protocol.RenewPath:     {"gateway", "token"},
		protocol.KeysPath:      {"gateway", "token"},
		undeclared:             nil,
		unknown:                nil,
	}
	for path := range r.handler.routes {
		want, listed := admitted[path]
		if got := reaching(path); !listed || !slices.Equal(got, want) {
			t.Errorf("%s is reached by %q, want %q", path, got, want)
		}
	}

	for source, user := range map[string]string{"legacy": "alice", "edge": "carol", "gatehouse": "agent"} {
		r.Revoke(credentials.Revocation{Source: source, User: user})
	}
	for path, route := range r.handler.routes {
		if got := reaching(path); route.caller != anybody && len(got) > 0 {
			t.Errorf("%s is reached by the revoked %q", path, got)
		}
	}
}

func TestEachRouteDeclaresItsCallerAndTakesOneMethod(t *testing.T) {
	r := start(t, sourcetest.NewStore(t))
	for path, route := range r.handler.routes {
		if route.caller == nobody {
			t.Errorf("%s declares no authentication", path)
		}
		if path != protocol.WellKnownPath && !strings.HasPrefix(path, protocol.Prefix) {
			t.Errorf("the proxy would never send %s here", path)
		}
		w := r.serve(httptest.NewRequest(http.MethodPut, path, nil))
		if w.Code != http.StatusMethodNotAllowed || w.Header().Get("Allow") != route.method {
			t.Errorf("PUT %s: got %d %v", path, w.Code, w.Header())
		}
	}
}

func TestWellKnownPublishesLoginsAndOnlyTheCertificatesOfACAFile(t *testing.T) {
	issuer := authtest.NewIssuer(t)
	corp, certificate := sourcetest.OIDC(t, issuer), authtest.PEM(issuer.Certificate())
	corp.OIDC.CAFile = sourcetest.File(t, "internal note\n"+certificate)
	corp.OIDC.Login = &config.Login{ClientID: "cli", Scopes: []string{"openid"}}
	r := start(t, sourcetest.NewStore(t), corp, sourcetest.Passwords(t, time.Hour, "alice:"+sourcetest.Hash("secret")))

	var got protocol.WellKnown
	if err := json.Unmarshal(r.want(httptest.NewRequest(http.MethodGet, protocol.WellKnownPath, nil), http.StatusOK), &got); err != nil {
		t.Fatal(err)
	}
	if len(got.Logins) != 1 || got.Logins[0].IssuerCA != certificate || got.Logins[0].ClientID != "cli" || !got.Password || got.Gateway {
		t.Errorf("got %+v", got)
	}
	r.want(httptest.NewRequest(http.MethodGet, protocol.TokenPath, nil), http.StatusMethodNotAllowed)
	r.want(httptest.NewRequest(http.MethodGet, protocol.Prefix+"other", nil), http.StatusNotFound)
}
