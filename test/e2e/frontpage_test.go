package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/test/testbed"
)

const helpURL = "https://wiki.example.com/kubernetes?tab=access#teams"

// startHelpSite serves below a path, with its own CA.
func startHelpSite(t *testing.T) (g *testbed.Gatehouse, team string) {
	team = testbed.Name("team")
	g = bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(team, "view", team)})
	g.Options.Spec = fmt.Sprintf("{tls: null, publicURL: %q, helpURL: %q}", g.URL+"/k8s", helpURL)
	testbed.Check(t, g.WriteConfig())
	testbed.Check(t, g.Apply())
	testbed.Check(t, g.Start())
	g.CAPEM = []byte(g.Run("ca").OK(t))
	return g, team
}

func TestOnlyABrowserGetsTheFrontPageAndItNamesNoTenant(t *testing.T) {
	t.Parallel()
	g, team := startHelpSite(t)
	browse := func(token, method, path string) testbed.Response {
		req := g.Request(t, token, method, path, "")
		req.Header.Set("Accept", "text/html,application/xhtml+xml,*/*;q=0.8")
		return g.Do(t, req)
	}
	pin := strings.TrimSpace(g.Run("ca", "--pin").OK(t))
	for _, path := range []string{"/", "/k8s", "/k8s/"} {
		page := browse("", "GET", path).Want(t, 200, "gatehouse login "+g.URL+"/k8s --ca-pin "+pin, "--oidc-issuer-url="+bed.Provider.Issuer, `href="`+helpURL+`"`)
		if strings.Contains(page.Body, team) || page.Header["Set-Cookie"] != nil || !strings.HasPrefix(page.Header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s gave %v\n%s", path, page.Header, page.Body)
		}
		g.AwaitAudit(t, "ResponseComplete", page.Header.Get("Audit-ID"))
	}
	g.Get(t, "", "/").Want(t, 401, `"kind":"Status"`)
	browse("", "POST", "/").Want(t, 401)
	browse("", "GET", "/api").Want(t, 401)
	browse("wrong", "GET", "/").Want(t, 401)
}

func TestDenialsPointToTheHelpURL(t *testing.T) {
	t.Parallel()
	g, team := startHelpSite(t)
	kubectl := g.Kubectl(t, bed.Provider.Token("alice", team))
	for _, args := range [][]string{{"get", "pods", "-n", "default"}, {"create", "configmap", "x", "-n", team}, {"auth", "can-i", "get", "nodes"}} {
		result := kubectl.Run(args...)
		if text := result.Stdout + result.Stderr; !strings.Contains(text, "ask at "+helpURL+" to ") || strings.Contains(text, "an administrator can") {
			t.Errorf("%s: %s", args, text)
		}
	}
	g.Get(t, "", "/api").Want(t, http.StatusUnauthorized, "for help, see "+helpURL)

	w := newWorkstation(t, g)
	login := w.run("login", g.URL+"/k8s", "--ca-file", g.Path("state/ca.crt"), "--token-file", w.write("token", bed.Provider.Token("stranger")))
	wantText(t, login.OK(t), "Ask at "+helpURL+" to add you")

	join := createToken(t, g, "agent", "--join")
	g.Run("revoke", "--source", "gatehouse", "--user", "agent").OK(t)
	g.Do(t, g.Request(t, join, "POST", "/gatehouse/v1/enroll", "{}")).Want(t, http.StatusUnauthorized, "revoked; ask at "+helpURL)
}

// go test -artifacts keeps the screenshots.
func TestTheFrontPageFitsInChromium(t *testing.T) {
	t.Parallel()
	g, _ := startHelpSite(t)
	browser := startChromium(t, bed.Provider)
	do := func(method, params string) {
		t.Helper()
		_, err := browser.call(method, params)
		testbed.Check(t, err)
	}
	do("Security.setIgnoreCertificateErrors", `{"ignore": true}`) // as its reader does, who has no CA yet
	do("Page.navigate", fmt.Sprintf(`{"url": %q}`, g.URL+"/k8s"))
	for scheme, background := range map[string]string{"light": "rgb(243, 244, 246)", "dark": "rgb(20, 23, 28)"} {
		for _, width := range []int{1280, 320} {
			do("Emulation.setEmulatedMedia", fmt.Sprintf(`{"features": [{"name": "prefers-color-scheme", "value": %q}]}`, scheme))
			do("Emulation.setDeviceMetricsOverride", fmt.Sprintf(`{"width": %d, "height": 1600, "deviceScaleFactor": 1, "mobile": false}`, width))
			browser.await("This is a Kubernetes API", fmt.Sprintf("%s-%d.png", scheme, width))
			got, err := browser.evaluate(`[getComputedStyle(document.body).backgroundColor, document.documentElement.scrollWidth <= innerWidth,
				performance.getEntriesByType("resource").length, document.cookie.length].join(" ")`)
			if want := background + " true 0 0"; err != nil || got != want {
				t.Errorf("%s at %d: the background, the fit, the assets and the cookies are %q, want %q: %v", scheme, width, got, want, err)
			}
		}
	}
}
