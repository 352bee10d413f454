package login

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/certtest"
)

const discoveryPath = "/.well-known/openid-configuration"

func TestLoginReadsEveryIssuerThatTheServerReads(t *testing.T) {
	discoveryAt := func(path string) func(*protocol.Login) {
		return func(login *protocol.Login) { login.DiscoveryURL = login.Issuer + path }
	}
	for name, fault := range map[string]func(*faults){
		"keys that moved":      func(f *faults) { f.redirect = map[string]string{"/keys": "/moved/keys"} },
		"discovery that moved": func(f *faults) { f.redirect = map[string]string{discoveryPath: "/moved/discovery"} },
		"a certificate with a negative serial": func(f *faults) {
			f.keyMembers = `"x5c": ["` + base64.StdEncoding.EncodeToString(authtest.NegativeSerial()) + `"],`
		},
		"discovery away from the issuer": func(f *faults) {
			f.status[discoveryPath], f.offer = http.StatusNotFound, discoveryAt("/moved/discovery")
		},
		"discovery that only the server reaches": func(f *faults) {
			f.status["/inside"], f.offer = http.StatusForbidden, discoveryAt("/inside")
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFake(t)
			f.set(fault)
			f.cache(-time.Minute, time.Hour)
			_, err := f.token(aliceAtCorp())
			check(t, err)
		})
	}
}

func TestASignInPageNeedsOnlyToBeHTTPS(t *testing.T) {
	for page, accepted := range map[string]bool{
		"https://id.example/authorize?tenant=a#top": true,
		"https://user@id.example/authorize":         true,
		"http://id.example/authorize":               false,
		"file:///etc/passwd":                        false,
	} {
		if err := requireHTTPS(page); (err == nil) != accepted {
			t.Errorf("%s: %v", page, err)
		}
	}
}

func TestDiscoveryURLCannotReplaceTheIssuersOwnEndpoints(t *testing.T) {
	f := newFake(t)
	ca := certtest.NewCA(t)
	other := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"issuer": %q, "authorization_endpoint": "%[1]s/authorize",
			"token_endpoint": "https://%s/token", "jwks_uri": "%[1]s/moved/keys"}`, f.URL, r.Host)
	}))
	leaf := ca.Issue(t, "other")
	pair, err := tls.X509KeyPair(leaf.Cert, leaf.Key)
	check(t, err)
	other.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	other.StartTLS()
	defer other.Close()
	login := f.login()
	login.DiscoveryURL = other.URL

	login.IssuerCA = string(f.roots) + string(ca.Cert)
	provider, err := discover(t.Context(), login)
	check(t, err)
	if got := provider.oauth.Endpoint.TokenURL; got != f.URL+"/token" {
		t.Errorf("the code would go to %s", got)
	}
	if got := provider.metadata.KeysURL; got != f.URL+"/moved/keys" {
		t.Errorf("the keys come from %s, and not from where the server reads them", got)
	}

	// Leaving out the issuer's CA must not hide its document.
	login.IssuerCA = string(ca.Cert)
	_, err = discover(t.Context(), login)
	wantError(t, err, "oidc.caFile")
}

func TestRefreshTokenFollowsNoRedirect(t *testing.T) {
	f := newFake(t)
	f.cache(-time.Minute, time.Hour)
	f.set(func(f *faults) { f.redirect = map[string]string{"/token": "/elsewhere"} })
	_, err := f.token(aliceAtCorp())
	wantError(t, err, "redirects")
	if _, followed := f.forms["/elsewhere"]; followed {
		t.Error("the refresh token was sent on")
	}
}

func TestSignInCarriesTheSourcesParametersAndRedirect(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	redirect := "http://" + listener.Addr().String() + "/back"
	check(t, listener.Close())
	f := newFake(t)
	f.set(func(f *faults) {
		f.offer = func(login *protocol.Login) {
			login.Parameters, login.RedirectURL = map[string]string{"prompt": "consent", "resource": "urn:a&b"}, redirect
		}
	})

	request, back, result := startBrowserLogin(t, f)
	if request.Get("prompt") != "consent" || request.Get("resource") != "urn:a&b" || request.Get("redirect_uri") != redirect {
		t.Errorf("the browser's request is %v", request)
	}
	f.set(func(f *faults) { f.nonce = request.Get("nonce") })
	back("code=x&state=" + request.Get("state"))
	check(t, <-result)
	if form := f.forms["/token"]; form.Get("resource") != "urn:a&b" || form.Has("prompt") {
		t.Errorf("the code was exchanged with %v", form)
	}

	_, err = Login(t.Context(), f.options(Method{Device: true}), Destination{})
	check(t, err)
	if f.forms["/device"].Get("prompt") != "consent" || f.forms["/token"].Get("resource") != "urn:a&b" {
		t.Errorf("the device's requests are %v", f.forms)
	}
}

func TestServerCannotWeakenTheSignIn(t *testing.T) {
	for want, offer := range map[string]func(*protocol.Login){
		`"code_challenge"`: func(login *protocol.Login) { login.Parameters = map[string]string{"code_challenge": "known"} },
		"on this machine":  func(login *protocol.Login) { login.RedirectURL = "http://gate.invalid/callback" },
	} {
		f := newFake(t)
		f.set(func(f *faults) { f.offer = offer })
		t.Setenv("BROWSER", f.home+"/no-browser")
		ctx, cancel := context.WithCancel(t.Context())
		options := f.options(Method{})
		pages := make(pageFinder, 1)
		options.Terminal.Err = pages
		go func() {
			select {
			case <-pages:
				cancel()
			case <-ctx.Done():
			}
		}()
		_, err := Login(ctx, options, Destination{})
		cancel()
		wantError(t, err, want)
	}
}
