package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/oauth2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	clientauth "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"gatehouse.dev/gatehouse/test/testbed"
)

// loginSite returns a Gatehouse with a provider of its own, where alice and bob are in the team.
func loginSite(t *testing.T, lifetime time.Duration) (g *testbed.Gatehouse, provider *testbed.Provider, team string) {
	t.Helper()
	provider, team = bed.NewProvider(t), testbed.Name("team")
	provider.SetTokenLifetime(lifetime)
	provider.AddUser("alice", "password", team)
	provider.AddUser("bob", "password", team)
	return bed.Gatehouse(t, testbed.GatehouseOptions{Provider: provider, Documents: testbed.Tenant(team, "edit", team, team+"-prod")}), provider, team
}

// token returns what the exec plugin serves for the latest login.
func (w *workstation) token() string { return w.tokenAt(w.g.URL) }

func (w *workstation) tokenAt(address string) string {
	w.t.Helper()
	var credential clientauth.ExecCredential
	testbed.Check(w.t, json.Unmarshal([]byte(w.run("credential", address, "--ca-file", w.g.Path("ca.crt")).OK(w.t)), &credential))
	return credential.Status.Token
}

// outlive waits until Gatehouse refuses a token.
func (w *workstation) outlive(token string) {
	w.t.Helper()
	testbed.Eventually(w.t, func() error {
		if code := w.g.Get(w.t, token, "/version").Code; code != http.StatusUnauthorized {
			return fmt.Errorf("the token still gets %d", code)
		}
		return nil
	})
}

// shortTokens is long enough for a command to finish on a loaded machine.
const shortTokens = 8 * time.Second

func TestLoginInChromiumKeepsKubectlWorkingThroughExpiry(t *testing.T) {
	t.Parallel()
	g, provider, team := loginSite(t, shortTokens)
	w, browser := newWorkstation(t, g), startChromium(t, provider)

	denied := testbed.Background(t, w.command(w.login()...))
	browser.submit(w.opened(denied), "", "deny")
	wantPrinted(t, browser.await("Sign-in failed", "denied.png"), "The user denied the request")
	if _, err := os.Stat(w.path(".kube")); denied.Wait() == nil || err == nil {
		t.Fatalf("a denied login succeeded or left files:\n%s", denied.Output())
	}

	login := testbed.Background(t, w.command(w.login()...))
	browser.submit(w.opened(login), "alice", "approve")
	wantPrinted(t, browser.await("Signed in", "signed-in.png"), "You are alice", team+"-prod")
	testbed.Check(t, login.Wait())
	wantPrinted(t, login.Output(), "Signed in as alice, from corp", team+" +edit +"+team+", "+team+"-prod", "with the namespace "+team)

	w.kubectl().Run("create", "configmap", "before").OK(t)
	first := w.token()
	provider.SetTokenLifetime(time.Hour)
	w.outlive(first)
	wantPrinted(t, w.kubectl().Run("get", "configmaps", "-n", team).OK(t), "before")
	if strings.Contains(w.read(".kube/config"), first) {
		t.Error("the kubeconfig holds a token")
	}
	testbed.Check(t, filepath.Walk(w.path(".kube/cache/gatehouse"), func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		return err
	}))

	elsewhere := newWorkstation(t, g)
	device := testbed.Background(t, elsewhere.command(elsewhere.login("--device")...))
	testbed.Check(t, device.AwaitOutput("confirm the code"))
	browser.submit(regexp.MustCompile(`https://\S+`).FindString(device.Output()), "bob", "approve")
	browser.await("The device is signed in", "device.png")
	testbed.Check(t, device.Wait())
	wantPrinted(t, elsewhere.kubectl().Run("auth", "whoami").OK(t), "bob")
}

func TestDeviceLoginRenewsAndReportsADenial(t *testing.T) {
	t.Parallel()
	g, provider, _ := loginSite(t, shortTokens)
	w := newWorkstation(t, g)
	start := func() (*testbed.Process, string) {
		login := testbed.Background(t, w.command(w.login("--device")...))
		testbed.Check(t, login.AwaitOutput("confirm the code"))
		return login, regexp.MustCompile(`https://\S+`).FindString(login.Output())
	}
	login, address := start()
	_, err := provider.Deny(address)
	testbed.Check(t, err)
	if login.Wait() == nil {
		t.Fatal("a denied login succeeded")
	}
	wantPrinted(t, login.Output(), "access_denied")

	login, address = start()
	_, err = provider.SignIn(address, "alice", "password")
	testbed.Check(t, err)
	testbed.Check(t, login.Wait())
	first := w.token()
	provider.SetTokenLifetime(time.Hour)
	w.outlive(first)
	w.kubectl().Run("get", "configmaps").OK(t)
}

func TestTwentyKubectlsShareOneRefresh(t *testing.T) {
	t.Parallel()
	g, provider, team := loginSite(t, shortTokens)
	w := newWorkstation(t, g)
	w.signIn(provider, "alice", w.login())
	first := w.token()
	provider.SetTokenLifetime(time.Hour)
	w.outlive(first)

	before := provider.Requests("/oauth/token")
	var kubectls sync.WaitGroup
	for range 20 {
		kubectls.Go(func() {
			if err := w.kubectl().Run("get", "--raw", "/api/v1/namespaces/"+team+"/configmaps").Err(); err != nil {
				t.Error(err)
			}
		})
	}
	kubectls.Wait()
	if refreshes := provider.Requests("/oauth/token") - before; refreshes != 1 {
		t.Errorf("the provider saw %d refreshes", refreshes)
	}
}

func TestOneInformerOutlivesSeveralIDTokens(t *testing.T) {
	t.Parallel()
	g, provider, team := loginSite(t, shortTokens)
	w := newWorkstation(t, g)
	w.signIn(provider, "alice", w.login())
	config, err := clientcmd.BuildConfigFromFlags("", w.path(".kube/config"))
	testbed.Check(t, err)
	config.ExecProvider.Env = append(config.ExecProvider.Env, clientcmdapi.ExecEnvVar{Name: "GATEHOUSE_CACHE_DIR", Value: w.path(".kube/cache/gatehouse")})
	client, err := kubernetes.NewForConfig(config)
	testbed.Check(t, err)
	seesChanges := startInformer(t, client, team)
	for range 2 {
		seesChanges()
		w.outlive(w.token())
	}
	seesChanges()
	_, err = client.CoreV1().ConfigMaps(team).List(t.Context(), metav1.ListOptions{})
	testbed.Check(t, err)
}

func TestLogoutEndsTheSessionHereAndAtTheIssuer(t *testing.T) {
	t.Parallel()
	g, provider, _ := loginSite(t, time.Hour)
	w := newWorkstation(t, g)
	w.signIn(provider, "alice", w.login())
	cached, err := filepath.Glob(w.path(".kube/cache/gatehouse/*/*.json"))
	if err != nil || len(cached) != 1 {
		t.Fatalf("the cache holds %q (%v)", cached, err)
	}
	var session struct{ RefreshToken string }
	testbed.Check(t, json.Unmarshal([]byte(w.read(strings.TrimPrefix(cached[0], w.home))), &session))

	wantPrinted(t, w.run("logout").OK(t), "Signed out of "+g.URL)
	w.kubectl().Run("get", "configmaps").Fails(t, "run: gatehouse login "+g.URL)
	if _, err := os.Stat(w.path("opened")); err == nil {
		t.Error("kubectl opened a browser without a terminal")
	}
	response, err := (&http.Client{Transport: bed.CA.Transport()}).PostForm(provider.Issuer+"/oauth/token",
		url.Values{"grant_type": {"refresh_token"}, "client_id": {testbed.ClientID}, "refresh_token": {session.RefreshToken}})
	testbed.Check(t, err)
	if session.RefreshToken == "" || response.StatusCode != http.StatusBadRequest {
		t.Errorf("the old refresh token gets %s", response.Status)
	}

	// On a terminal kubectl signs in again by itself, but only as the same user.
	for _, user := range []string{"bob", "alice"} {
		kubectl, _ := w.onTerminal(w.kubectl().Command("get", "--raw", "/version"))
		page, err := provider.SignIn(w.opened(kubectl), user, "password")
		testbed.Check(t, err)
		if err := kubectl.Wait(); (err == nil) != (user == "alice") || strings.Contains(page, "Signed in") != (user == "alice") {
			t.Errorf("as %s kubectl ended with %v:\n%s", user, err, kubectl.Output())
		}
	}
}

func TestRevokedTokenLeavesTheCache(t *testing.T) {
	t.Parallel()
	g, provider, _ := loginSite(t, time.Hour)
	w := newWorkstation(t, g)
	w.signIn(provider, "alice", w.login())
	g.Run("revoke", "--source", "corp", "--user", "alice").OK(t)
	testbed.Eventually(t, func() error {
		if result := w.run("credential", g.URL, "--ca-file", g.Path("ca.crt")); result.Code == 0 || !strings.Contains(result.Stderr, "revoked") {
			return fmt.Errorf("credential ended with %d: %s", result.Code, result.Stderr)
		}
		return nil
	})
	g.Run("unrevoke", "--source", "corp", "--user", "alice").OK(t)
	testbed.Eventually(t, func() error { return w.kubectl().Run("get", "configmaps").Err() })
}

func TestLoginChoosesAmongSeveralIssuers(t *testing.T) {
	t.Parallel()
	partner, team := bed.NewProvider(t), testbed.Name("team")
	partner.AddUser("carol", "password")
	g := bed.Gatehouse(t, testbed.GatehouseOptions{
		Documents: tenantOf(team, "source: partner, user: carol"),
		Sources:   fmt.Sprintf("[{name: partner, oidc: {issuer: %q, audiences: [gatehouse], caFile: ca.crt, login: {clientID: gatehouse}}}]", partner.Issuer),
	})
	w := newWorkstation(t, g)
	w.run(w.login()...).Fails(t, "--source corp", "--source partner")
	w.run(w.login("--source", "typo")...).Fails(t, `no issuer named "typo"`, "--source partner")
	port, err := testbed.FreeAddr()
	testbed.Check(t, err)
	w.signIn(partner, "carol", w.login("--source", "partner", "--redirect-url", "http://"+port))
	w.kubectl().Run("get", "configmaps").OK(t)

	login, keyboard := w.onTerminal(w.command(w.login()...))
	testbed.Check(t, login.AwaitOutput("Sign in with (1-2)"))
	fmt.Fprintln(keyboard, "2")
	_, err = partner.SignIn(w.opened(login), "carol", "password")
	testbed.Check(t, err)
	testbed.Check(t, login.Wait())
}

// kubelogin asks for openid and the extra scopes, returns to http://localhost:8000
// with PKCE and a nonce, and gives kubectl the ID token.
func TestTokenObtainedAsKubeloginDoesIsAccepted(t *testing.T) {
	t.Parallel()
	g, provider, team := loginSite(t, time.Hour)
	var code string
	browser := &http.Client{Transport: bed.CA.Transport(), CheckRedirect: func(r *http.Request, _ []*http.Request) error {
		code = r.URL.Query().Get("code")
		if code != "" || r.URL.Scheme == "http" {
			return http.ErrUseLastResponse
		}
		return nil
	}}
	config := oauth2.Config{
		ClientID: testbed.ClientID, RedirectURL: "http://localhost:8000", Scopes: []string{"groups", "openid"},
		Endpoint: oauth2.Endpoint{AuthURL: provider.Issuer + "/authorize", TokenURL: provider.Issuer + "/oauth/token"},
	}
	verifier := oauth2.GenerateVerifier()
	form, err := browser.Get(config.AuthCodeURL("state", oauth2.AccessTypeOffline, oauth2.SetAuthURLParam("nonce", "nonce"), oauth2.S256ChallengeOption(verifier)))
	testbed.Check(t, err)
	_, err = browser.PostForm(form.Request.URL.String(), url.Values{"username": {"alice"}, "password": {"password"}})
	testbed.Check(t, err)
	answer, err := config.Exchange(context.WithValue(t.Context(), oauth2.HTTPClient, browser), code, oauth2.VerifierOption(verifier))
	testbed.Check(t, err)
	idToken, _ := answer.Extra("id_token").(string)
	g.Kubectl(t, idToken).Run("-n", team, "create", "configmap", "x").OK(t)
}
