package install

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

func TestAContextThroughAnotherGatehouseIsNoProofOfTheCluster(t *testing.T) {
	// Its certificate is not trusted, so the upstream cannot say which cluster it is.
	upstream := httptest.NewTLSServer(http.NotFoundHandler())
	defer upstream.Close()
	write := func(server, user string) string {
		path := filepath.Join(t.TempDir(), "kubeconfig")
		text := fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: c}}],
  clusters: [{name: c, cluster: {server: %q}}], users: [{name: c, user: %s}]}`, server, user)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	const ours, theirs = "https://production.test", "https://staging.test"
	spec := config.GatewaySpec{PublicURL: ours, Upstream: config.Upstream{Kubeconfig: write(upstream.URL, "{token: t}")}}
	checkThrough := func(server string) error {
		admin, err := Connect(write(server, fmt.Sprintf(
			`{exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: gatehouse, args: [credential, %q]}}`, server)), "")
		if err != nil {
			t.Fatal(err)
		}
		admin.target, admin.gatehouseURL = TargetOf(spec.Upstream), spec.URL()
		_, err = admin.checkCluster(t.Context(), Intent{})
		return err
	}
	if err := checkThrough(ours); err != nil {
		t.Errorf("the configuration's own Gatehouse was refused: %v", err)
	}
	if err := checkThrough(theirs); err == nil || !strings.Contains(err.Error(), "changed nothing") {
		t.Errorf("another Gatehouse gave %v", err)
	}
}

func TestSlipsAreRefusedUntilTheyAreMeant(t *testing.T) {
	const here, elsewhere = "publicURL: 'https://here.test'", "publicURL: 'https://elsewhere.test'"
	for name, test := range map[string]struct {
		spec        string
		tenants     []string
		slip, meant Intent
		refusal     string
	}{
		"no tenant":       {spec: here, meant: Intent{RemoveAllTenants: true}, refusal: "has no tenant"},
		"other tenants":   {spec: here, tenants: []string{"b"}, meant: Intent{RemoveAllTenants: true}, refusal: "none of the tenants"},
		"another Gateway": {spec: elsewhere, tenants: []string{"a"}, meant: Intent{SkipTargetCheck: true}, refusal: "another publicURL"},
		"another user":    {spec: here + ", rbac: {user: other}", tenants: []string{"a"}, meant: Intent{Rebind: true}, refusal: "would lose its access"},
		"a second init":   {spec: here, tenants: []string{"a", "b"}, slip: Intent{NewConfiguration: true}, refusal: "already has an instance"},
	} {
		t.Run(name, func(t *testing.T) {
			c, cfg := newFakeCluster(t), gateway(t, test.spec, test.tenants...)
			c.apply(gateway(t, here, "a"), Intent{})
			_, err := c.prepare(cfg, test.slip)
			if err == nil || len(c.writes) > 0 {
				t.Fatalf("it wrote %q, and gave %v", c.writes, err)
			}
			authtest.Contains(t, err.Error(), test.refusal)
			c.apply(cfg, test.meant)
			if warned := len(c.warnings) > 0; warned != test.meant.Rebind {
				t.Errorf("the warnings are %q", c.warnings)
			}
		})
	}
}

func TestTheBoundIdentityStaysUnlessAnotherIsNamed(t *testing.T) {
	c := newFakeCluster(t)
	c.apply(gateway(t, "rbac: {serviceAccount: home/gate}", "a"), Intent{})
	if got := c.survey(gateway(t, "", "a"), Intent{}).Identity(); got.ServiceAccount != "home/gate" {
		t.Errorf("the identity became %+v", got)
	}
}

func TestNoTenantWorksBesideGatehousesServiceAccount(t *testing.T) {
	_, err := newFakeCluster(t).prepare(gateway(t, "rbac: {serviceAccount: a/gate}", "a"), Intent{})
	if err == nil || !strings.Contains(err.Error(), "could take Gatehouse's ServiceAccount") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyAKubeconfigFromInitIsReplaced(t *testing.T) {
	c := newFakeCluster(t)
	admin := authtest.Must(Connect(c.kubeconfig, ""))
	if _, err := admin.OpenOwnKubeconfig(c.kubeconfig); err == nil || !strings.Contains(err.Error(), "was not written by init") {
		t.Errorf("the administrator's own file gave %v", err)
	}
	path := filepath.Join(t.TempDir(), "upstream.kubeconfig")
	if err := authtest.Must(admin.OpenOwnKubeconfig(path)).Save(t.Context()); err != nil {
		t.Fatal(err)
	}
	if text := string(authtest.Must(os.ReadFile(path))); !strings.Contains(text, admin.Host()) || strings.Contains(text, "administrators-token") {
		t.Errorf("a new file must have the address and no credential:\n%s", text)
	}
}
