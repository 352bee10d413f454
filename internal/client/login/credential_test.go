package login

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/internal/protocol"
)

func aliceAtCorp() Method { return Method{Source: "corp", User: "alice"} }

// cache stores a session whose token, "old", has this long to live and was last checked this long ago.
func (f *fake) cache(left, sinceCheck time.Duration) (path string) {
	slot, err := openSlot(f.t.Context(), f.URL, aliceAtCorp(), Terminal{})
	check(f.t, err)
	defer slot.close()
	expires := time.Now().Add(left)
	check(f.t, slot.save(&session{
		Token: "old", Expires: expires, RenewAt: expires.Add(-maxRenewalLead), Checked: time.Now().Add(-sinceCheck),
		RefreshToken: "first", Issuer: f.login(),
	}))
	return slot.path
}

func (f *fake) token(method Method) (string, error) {
	credential, err := Credential(f.t.Context(), f.options(method))
	if err != nil {
		return "", err
	}
	if until := credential.Status.ExpirationTimestamp; until == nil || time.Until(until.Time) <= 0 {
		f.t.Errorf("the credential's expiry is %v", until)
	}
	return credential.Status.Token, nil
}

func TestCachedTokenIsServedOrReplaced(t *testing.T) {
	for name, c := range map[string]struct {
		left, sinceCheck time.Duration
		fault            func(*faults)
		wantOld          bool
	}{
		"valid":                        {time.Hour, time.Hour, func(*faults) {}, true},
		"about to expire":              {30 * time.Second, 0, func(*faults) {}, false},
		"refused by the server":        {time.Hour, recheckAfter, func(f *faults) { f.refusedToken = "old" }, false},
		"refused, after a clock reset": {time.Hour, -time.Hour, func(f *faults) { f.refusedToken = "old" }, false},
		"the server cannot judge":      {time.Hour, time.Hour, func(f *faults) { f.status[protocol.WhoAmIPath] = 503 }, true},
		"the issuer is down":           {50 * time.Second, 0, func(f *faults) { f.status["/token"] = 503 }, true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFake(t)
			f.cache(c.left, c.sinceCheck)
			f.set(c.fault)
			token, err := f.token(aliceAtCorp())
			check(t, err)
			if (token == "old") != c.wantOld {
				t.Errorf("got the token %q", token)
			}
		})
	}
}

func TestSessionSurvivesAFailureAnywhereInARefresh(t *testing.T) {
	for _, path := range []string{protocol.WellKnownPath, "/.well-known/openid-configuration", "/token", "/keys"} {
		t.Run(path, func(t *testing.T) {
			f := newFake(t)
			f.cache(-time.Minute, time.Hour)
			f.set(func(f *faults) { f.status[path] = 503 })
			_, err := f.token(aliceAtCorp())
			wantError(t, err, "503")
			f.set(func(f *faults) { clear(f.status) })
			_, err = f.token(aliceAtCorp())
			check(t, err)
		})
	}
}

func TestSpentRefreshTokenIsTriedOnce(t *testing.T) {
	f := newFake(t)
	f.cache(-time.Minute, time.Hour)
	f.refreshToken = "another"
	for range 2 {
		_, err := f.token(aliceAtCorp())
		wantError(t, err, "run: gatehouse login "+f.URL+" --source=corp")
	}
	if !slices.Equal(f.presented, []string{"first"}) {
		t.Errorf("the issuer was given %q", f.presented)
	}
}

func TestRefreshTokenGoesOnlyWhereItCameFrom(t *testing.T) {
	plain := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a request went over plain HTTP") }))
	defer plain.Close()
	for want, fault := range map[string]func(*faults){
		"changed its issuer or client": func(f *faults) { f.clientID = "other" },
		"not https://":                 func(f *faults) { f.tokenEndpoint = plain.URL },
	} {
		f := newFake(t)
		f.cache(-time.Minute, time.Hour)
		f.set(fault)
		_, err := f.token(aliceAtCorp())
		wantError(t, err, want)
		if len(f.presented) > 0 {
			t.Errorf("%s: the refresh token was sent", want)
		}
	}
}

func TestRefreshTokenDoesNotFollowANewDiscoveryURL(t *testing.T) {
	f := newFake(t)
	f.cache(-time.Minute, time.Hour)
	f.set(func(f *faults) {
		f.status[discoveryPath] = http.StatusNotFound
		f.offer = func(login *protocol.Login) { login.DiscoveryURL = login.Issuer + "/moved/discovery" }
	})
	_, err := f.token(aliceAtCorp())
	wantError(t, err, "changed its issuer or client")
	if len(f.presented) > 0 {
		t.Error("the refresh token was sent")
	}
}

func TestContextNeverTurnsIntoAnotherUser(t *testing.T) {
	f := newFake(t)
	f.cache(-time.Minute, time.Hour)
	f.set(func(f *faults) { f.user = "bob" })
	for range 2 {
		_, err := f.token(aliceAtCorp())
		wantError(t, err, `belongs to "bob", not to "alice"`)
	}
}

func TestCredentialWithoutAUserTakesTheLatestLogin(t *testing.T) {
	f := newFake(t)
	for _, user := range []string{"alice", "bob", "alice"} {
		f.set(func(f *faults) { f.user = user })
		options := f.options(Method{TokenFile: "-"})
		options.Terminal.In = strings.NewReader(user + "-token")
		_, err := Login(t.Context(), options, Destination{})
		check(t, err)
		credential, err := Credential(t.Context(), f.options(Method{}))
		check(t, err)
		if credential.Status.Token != user+"-token" {
			t.Errorf("after the login of %s the token is %q", user, credential.Status.Token)
		}
	}
	_, err := f.token(Method{Source: "corp"})
	wantError(t, err, "not signed in")
}

func TestDamagedCacheAsksForALogin(t *testing.T) {
	f := newFake(t)
	check(t, os.WriteFile(f.cache(time.Hour, 0), []byte(`{"token": "ol`), 0o600))
	_, err := f.token(aliceAtCorp())
	wantError(t, err, "run: gatehouse login")
}

func TestScriptNeedsNoWritableCache(t *testing.T) {
	f := newFake(t)
	t.Setenv(cacheVariable, filepath.Join(f.write("file", ""), "cache"))
	_, err := f.token(Method{User: "alice", PasswordFile: f.write("password", "secret")})
	check(t, err)
}

func TestTokenIsWithheldFromAnotherOrUnverifiedServer(t *testing.T) {
	f := newFake(t)
	f.cache(time.Hour, 0)
	for cluster, want := range map[string]string{
		`{"server": "https://127.0.0.1:1"}`:                                    "another address",
		fmt.Sprintf(`{"server": %q, "insecure-skip-tls-verify": true}`, f.URL): "without verifying",
	} {
		t.Setenv("KUBERNETES_EXEC_INFO", `{"spec": {"cluster": `+cluster+`}}`)
		_, err := f.token(aliceAtCorp())
		wantError(t, err, want)
	}
}

func TestCredentialAnswersInTheVersionAskedFor(t *testing.T) {
	f := newFake(t)
	t.Setenv("KUBERNETES_EXEC_INFO", `{"apiVersion": "client.authentication.k8s.io/v1beta1", "spec": {}}`)
	credential, err := Credential(t.Context(), f.options(Method{TokenFile: f.write("token", "abc")}))
	check(t, err)
	if credential.APIVersion != "client.authentication.k8s.io/v1beta1" || credential.Status.Token != "abc" {
		t.Errorf("got %+v", credential)
	}
}

func TestConflictingFlagsAreRefused(t *testing.T) {
	for want, method := range map[string]Method{
		"choose one way":         {Device: true, TokenFile: "t"},
		"needs --user":           {PasswordFile: "p"},
		"needs --github-actions": {Audience: "a"},
		"needs --negotiate":      {SPN: "HTTP/a"},
		"remove --redirect-url":  {Device: true, RedirectURL: "http://localhost:8000"},
	} {
		wantError(t, method.validate(), want)
	}
}

func TestUnreadableKerberosCachesNameTheRemedy(t *testing.T) {
	f := newFake(t)
	for name, want := range map[string]string{
		"KEYRING:persistent:1000":                "set KRB5CCNAME to FILE:",
		filepath.Join(f.home, "missing"):         "run kinit",
		"FILE:" + f.write("empty", ""):           "not a Kerberos ticket cache",
		"DIR::" + f.write("cut", "\x05\x04\x00"): "run kinit",
	} {
		t.Setenv("KRB5CCNAME", name)
		_, err := negotiate("HTTP/localhost")
		wantError(t, err, want)
	}
}

func TestATokenThatCannotBeRenewedSaysWhyItWasRefused(t *testing.T) {
	f := newFake(t)
	method := Method{TokenFile: "-", User: "alice"}
	slot, err := openSlot(t.Context(), f.URL, method, Terminal{})
	check(t, err)
	expires := time.Now().Add(time.Hour)
	check(t, slot.save(&session{Token: "old", Expires: expires, RenewAt: expires}))
	slot.close()
	f.set(func(f *faults) { f.refusedToken = "old" })

	var said strings.Builder
	options := f.options(method)
	options.Terminal.Err = &said
	_, err = Credential(t.Context(), options)
	wantError(t, err, "run: gatehouse login")
	if !strings.Contains(said.String(), "answered 401") {
		t.Errorf("the refusal is not among %q", said.String())
	}
}

func TestAnIssuerUnderAnUnknownCANamesTheKeyToSet(t *testing.T) {
	login := newFake(t).login()
	login.IssuerCA = ""
	_, err := discover(t.Context(), login)
	wantError(t, err, "oidc.caFile")
}

func TestTokenGoesToPathsBelowTheAddressOnly(t *testing.T) {
	f := newFake(t)
	options := f.options(Method{TokenFile: f.write("token", "abc")})
	options.URL = f.URL + "/gate"
	for rest, allowed := range map[string]bool{
		"/gate/": true,
		"/gate/apis/cluster.karmada.io/v1alpha1/clusters/member1/proxy": true,
		"":                    false,
		"/gateway":            false,
		"0/gate/apis":         false,
		"/gate/../other":      false,
		"/gate/apis/.":        false,
		"/gate/%2e%2E/other":  false,
		"/gate/..%2Fother":    false,
		"/gate/..%5Cother":    false,
		"/gate/..;x/other":    false,
		"/gate%2Fapis":        false,
		"/gate/apis?redirect": false,
	} {
		t.Setenv("KUBERNETES_EXEC_INFO", fmt.Sprintf(`{"spec": {"cluster": {"server": %q}}}`, f.URL+rest))
		if _, err := Credential(t.Context(), options); (err == nil) != allowed {
			t.Errorf("%q gave %v", rest, err)
		}
	}
}
