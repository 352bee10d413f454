package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"gatehouse.dev/gatehouse/test/testbed"
)

// wantUpstreamHeaders compares every header of the last request for path with
// alice's identity and the given others.
func (team oneTeam) wantUpstreamHeaders(t *testing.T, resp testbed.Response, path string, others http.Header) {
	t.Helper()
	want := http.Header{
		"Impersonate-User":                       {"gatehouse:tenant:" + team.name},
		"Impersonate-Group":                      {"gatehouse:tenant:" + team.name + ":edit", "gatehouse:profile:edit"},
		"Impersonate-Extra-Gatehouse.dev%2fuser": {"corp:alice"},
		"Audit-Id":                               {resp.Header.Get("Audit-ID")},
		"X-Forwarded-For":                        {"127.0.0.1"},
		"User-Agent":                             {"tester"},
	}
	for name, values := range others {
		want[name] = values
	}
	if diff := cmp.Diff(want, team.lastUpstream(t, path).Header); diff != "" {
		t.Errorf("upstream headers (-want +got):\n%s", diff)
	}
}

func TestNoInboundHeaderChangesWhatGoesUpstream(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "edit", testbed.GatehouseOptions{})
	pod := bed.Pod(t, team.name)
	// The caller's other groups stay at the gate.
	token := bed.Provider.Token("alice", team.name, "admins")
	addHeaders := func(req *http.Request) *http.Request {
		for name, value := range map[string]string{
			"User-Agent": "tester", "Audit-ID": "chosen-by-the-caller", "Cookie": "session=1", "Proxy-Authorization": "Basic eDp5",
			"X-Remote-User": "admin", "X-Remote-Group": "system:masters", "X-Remote-Uid": "0", "X-Remote-Extra-Scope": "all",
			"X-Forwarded-For": "192.0.2.1", "X-Real-Ip": "192.0.2.1", "Forwarded": "for=192.0.2.1",
			"X-Forwarded-Host": "elsewhere.example", "X-Forwarded-Proto": "http",
		} {
			req.Header.Set(name, value)
		}
		return req
	}
	const hopByHop = "Impersonate-User, Impersonate-Group, Impersonate-Extra-Gatehouse.dev%2fuser, Audit-ID, X-Forwarded-For"

	t.Run("HTTP/2", func(t *testing.T) {
		req := addHeaders(team.Request(t, token, "GET", team.path("configmaps"), ""))
		req.Header.Set("Accept", "application/json")
		resp := team.Do(t, req).Want(t, 200)
		team.wantUpstreamHeaders(t, resp, "/configmaps", http.Header{"Accept": {"application/json"}})
		if ids := resp.Header.Values("Audit-ID"); len(ids) != 1 || ids[0] == "chosen-by-the-caller" {
			t.Errorf("the answer has the audit ids %q", ids)
		}
	})
	t.Run("HTTP/1.1 naming ours as hop-by-hop", func(t *testing.T) {
		req := addHeaders(team.Request(t, token, "POST", team.path("configmaps"), `{"metadata":{"name":"x"}}`))
		req.Header.Set("Connection", hopByHop)
		transport := bed.CA.Transport()
		transport.ForceAttemptHTTP2, transport.DisableKeepAlives = false, true
		raw, err := transport.RoundTrip(req)
		testbed.Check(t, err)
		defer raw.Body.Close()
		resp := testbed.Response{Code: raw.StatusCode, Header: raw.Header}.Want(t, 201)
		team.wantUpstreamHeaders(t, resp, "/configmaps", http.Header{"Content-Type": {"application/json"}, "Content-Length": {"25"}})
	})
	t.Run("upgrade", func(t *testing.T) {
		req := addHeaders(team.upgradeRequest(t, token, "SPDY/3.1", team.path("pods/"+pod.Name+"/exec?stdout=true&command=true")))
		req.Header.Set("Connection", "Upgrade, "+hopByHop)
		team.wantUpstreamHeaders(t, team.Do(t, req).Want(t, 101), "/exec", http.Header{
			"Connection": {"Upgrade"}, "Upgrade": {"SPDY/3.1"}, "X-Stream-Protocol-Version": {"v4.channel.k8s.io"}, "Content-Length": {"0"},
		})
	})
}

func TestImpersonationByCallersIsRefusedNotIgnored(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "admin", testbed.GatehouseOptions{})
	team.Kubectl(t, team.token).Run("-n", team.name, "get", "--raw", team.path("configmaps"), "--as=bob").Fails(t, "Forbidden", "--as")
	for _, header := range []string{"Impersonate-User", "Impersonate-Group", "Impersonate-Uid", "Impersonate-Extra-Gatehouse.dev%2fuser"} {
		for _, value := range []string{"system:masters", ""} {
			req := team.Request(t, team.token, "GET", team.path("configmaps"), "")
			req.Header.Set(header, value)
			wantKubernetesStatus(t, team.Do(t, req), 403)
		}
	}
	team.wantNothingUpstream(t, team.name)
}

// The apiserver refuses a request with any extra that the installed RBAC does not cover.
func TestEachKindOfCallerIsAdmittedAsItsTenant(t *testing.T) {
	t.Parallel()
	name, machines := testbed.Name("team"), testbed.NewCA("machines")
	team := oneTeam{name: name, Gatehouse: bed.Gatehouse(t, testbed.GatehouseOptions{
		Documents: fmt.Sprintf(`
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: %[1]s}
spec:
  namespaces: [%[1]s]
  members:
    - {source: corp, user: alice, profile: view}
    - {source: corp, claims: {repository: example/app}, profile: view}
    - {source: corp, user: former, profile: view, expires: 2020-01-01T00:00:00Z}
    - {source: static, everyone: true, profile: view}
    - {source: machines, group: builders, profile: view}
`, name),
		Sources: "[{name: static, tokenFile: {path: tokens.csv}}, {name: machines, clientCert: {caFile: machines.crt}}]",
		Files:   map[string]string{"tokens.csv": "a-static-token-for-the-test,ci,42\n", "machines.crt": string(machines.CertPEM)},
		Relay:   true,
	})}
	list := func(token string, certificate testbed.KeyPair) error {
		config := team.Config(token)
		config.CertData, config.KeyData = certificate.CertPEM, certificate.KeyPEM
		_, err := kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps(name).List(t.Context(), metav1.ListOptions{})
		return err
	}
	type caller struct {
		token       string
		certificate testbed.KeyPair
	}
	for what, c := range map[string]caller{
		"an expired grant":                {token: bed.Provider.Token("former")},
		"a group of another source":       {token: bed.Provider.Token("bob", "builders")},
		"a user of another source":        {certificate: machines.Client("alice")},
		"another value of the claim":      {token: bed.Provider.Mint(testbed.Claims{"sub": "job", "repository": "example/other"})},
		"a certificate of the cluster CA": {certificate: bed.Cluster.CA.Client("runner", "builders")},
		"an expired certificate":          {certificate: machines.Issue(testbed.Cert{User: "runner", Groups: []string{"builders"}, Lifetime: -time.Hour})},
	} {
		if list(c.token, c.certificate) == nil {
			t.Errorf("%s was admitted", what)
		}
	}
	team.wantNothingUpstream(t, name)

	for user, c := range map[string]caller{
		"corp:alice":      {token: bed.Provider.Token("alice")},
		"corp:job":        {token: bed.Provider.Mint(testbed.Claims{"sub": "job", "repository": "example/app"})},
		"static:ci":       {token: "a-static-token-for-the-test"},
		"machines:runner": {certificate: machines.Client("runner", "builders")},
	} {
		testbed.Check(t, list(c.token, c.certificate))
		sent := team.lastUpstream(t, name)
		got := fmt.Sprint(sent.Certificate.Subject, sent.Header["Impersonate-User"], sent.Header["Impersonate-Extra-Gatehouse.dev%2fuser"])
		if want := fmt.Sprintf("CN=%s [gatehouse:tenant:%s] [%s]", team.Options.Instance, name, user); got != want {
			t.Errorf("went upstream as %s, want %s", got, want)
		}
	}
}

func TestBadCredentialsGet401AndReachNothing(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "edit", testbed.GatehouseOptions{})
	bearer := func(name string, value any) string {
		return "Bearer " + bed.Provider.Mint(testbed.Claims{"sub": "alice", "groups": []string{team.name}, name: value})
	}
	signed, _, _ := strings.Cut(team.token[strings.Index(team.token, ".")+1:], ".")
	for what, c := range map[string]struct{ authorization, says string }{
		"none":                     {"", "no credential"},
		"an empty token":           {"Bearer ", "empty"},
		"an unknown token":         {"Bearer not-a-known-token", "token"},
		"Basic":                    {"Basic YWxpY2U6c2VjcmV0", "gatehouse login"},
		"an expired token":         {bearer("exp", time.Now().Add(-time.Hour).Unix()), "expired"},
		"another audience":         {bearer("aud", "account"), "audience"},
		"another issuer":           {bearer("iss", bed.Provider.Issuer+"/other"), "issuer"},
		"no signature":             {"Bearer eyJhbGciOiJub25lIn0." + signed + ".", ""},
		"a line break in the user": {bearer("sub", "alice\r\nImpersonate-Group: system:masters"), "control character"},
		"a blank user":             {bearer("sub", " "), "user"},
	} {
		t.Run(what, func(t *testing.T) {
			req := team.Request(t, "", "GET", team.path("configmaps"), "")
			if c.authorization != "" {
				req.Header.Set("Authorization", c.authorization)
			}
			resp := team.Do(t, req)
			wantKubernetesStatus(t, resp, 401, c.says)
			if challenge := resp.Header.Get("WWW-Authenticate"); strings.Contains(strings.ToLower(challenge), "basic") {
				t.Errorf("the answer invites a password: %s", challenge)
			}
		})
	}
	wantKubernetesStatus(t, team.Get(t, "", "/version"), 401)
	wantKubernetesStatus(t, team.Get(t, bed.Provider.Token("stranger"), "/version"), 403, "stranger")
	team.wantNothingUpstream(t, team.name)
	if sent := team.Relay.Impersonated(); len(sent) > 0 {
		t.Errorf("%s reached the apiserver", sent[0].URL)
	}
	team.Get(t, team.token, team.path("configmaps")).Want(t, 200)
}

func TestIssuerKeysRotateAndAreWithdrawnWithoutARestart(t *testing.T) {
	t.Parallel()
	second := bed.NewProvider(t)
	name := testbed.Name("team")
	g := bed.Gatehouse(t, testbed.GatehouseOptions{
		Documents: strings.ReplaceAll(testbed.Tenant(name, "view", name), "source: corp", "source: partner"),
		Sources:   fmt.Sprintf("[{name: partner, oidc: {issuer: %q, audiences: [gatehouse], caFile: ca.crt, keyRefresh: 1s}}]", second.Issuer),
	})
	path := "/api/v1/namespaces/" + name + "/configmaps"
	awaitCode := func(token string, code int) {
		t.Helper()
		testbed.Eventually(t, func() error {
			if resp := g.Get(t, token, path); resp.Code != code {
				return fmt.Errorf("got %d, want %d: %s", resp.Code, code, resp.Body)
			}
			return nil
		})
	}
	old := second.Token("alice", name)
	g.Get(t, old, path).Want(t, 200)
	g.Get(t, bed.Provider.Token("alice", name), path).Want(t, 403, "corp")

	second.RotateKey()
	awaitCode(second.Token("alice", name), 200)
	g.Get(t, old, path).Want(t, 200)
	second.WithdrawOldKeys()
	awaitCode(old, 401)
}
