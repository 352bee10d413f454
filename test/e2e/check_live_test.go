package e2e

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestCheckLiveNamesEachFaultWithItsRemedy(t *testing.T) {
	t.Parallel()
	replace := func(g *testbed.Gatehouse, name string, pair testbed.KeyPair) error {
		return errors.Join(testbed.WriteFile(g.Path(name+".crt"), pair.CertPEM), testbed.WriteFile(g.Path(name+".key"), pair.KeyPEM))
	}
	reconfigure := func(g *testbed.Gatehouse, documents string) error {
		g.Options.Documents += documents
		return g.WriteConfig()
	}
	for name, c := range map[string]struct {
		harm func(g *testbed.Gatehouse, tenant string) error
		want []string
	}{
		"unreachable": {func(g *testbed.Gatehouse, _ string) error {
			g.Relay.Close()
			return nil
		}, []string{"FAIL  upstream", "cannot be reached", "firewall"}},
		"untrusted": {func(g *testbed.Gatehouse, _ string) error {
			return testbed.WriteFile(g.Path("upstream-ca.crt"), bed.CA.CertPEM)
		}, []string{"FAIL  trust", "certificate-authority"}},
		"skewed": {func(g *testbed.Gatehouse, _ string) error {
			g.Relay.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
				w.Header().Set("Date", time.Now().Add(-time.Hour).UTC().Format(http.TimeFormat))
			})
			return nil
		}, []string{"FAIL  clock", "NTP"}},
		"credential expired": {func(g *testbed.Gatehouse, _ string) error {
			g.Options.Spec = fmt.Sprintf("upstream: {servers: [%q]}", bed.Cluster.APIServer.URL)
			return errors.Join(g.WriteConfig(), replace(g, "upstream", bed.Cluster.CA.Issue(testbed.Cert{User: g.Options.Instance, Lifetime: -time.Minute})))
		}, []string{"FAIL  expiry      the upstream client certificate expired", "FAIL  credential", "gatehouse init"}},
		"certificate expired": {func(g *testbed.Gatehouse, _ string) error {
			return replace(g, "tls", bed.CA.Issue(testbed.Cert{Hosts: []string{"localhost"}, Lifetime: -time.Minute}))
		}, []string{"FAIL  expiry      the serving certificate expired", "tls.certFile"}},
		"issuer down": {func(g *testbed.Gatehouse, _ string) error {
			g.Options.Provider.Stop()
			return nil
		}, []string{"FAIL  issuer      source corp", "reaches the issuer"}},
		"issuer untrusted": {func(g *testbed.Gatehouse, _ string) error {
			return testbed.WriteFile(g.Path("ca.crt"), bed.Cluster.CA.CertPEM)
		}, []string{"FAIL  issuer", "set oidc.caFile"}},
		"RBAC missing": {func(g *testbed.Gatehouse, _ string) error {
			return bed.Cluster.Kubectl.Run("delete", "clusterrolebinding", g.Options.Instance+":proxy").Err()
		}, []string{"FAIL  rbac", "is missing", "gatehouse apply"}},
		"RBAC stale": {func(g *testbed.Gatehouse, tenant string) error {
			return reconfigure(g, testbed.Tenant(tenant+"-new", "edit", tenant+"-new"))
		}, []string{"FAIL  rbac", ":proxy is stale", ":profile:edit is missing", "gatehouse apply"}},
		"binding deleted": {func(_ *testbed.Gatehouse, tenant string) error {
			return bed.Cluster.Kubectl.Run("-n", tenant, "delete", "rolebindings", "--all").Err()
		}, []string{"FAIL  rbac", "is not bound in the namespace", "gatehouse apply"}},
		"role absent": {func(g *testbed.Gatehouse, tenant string) error {
			profile := fmt.Sprintf("---\napiVersion: gatehouse.dev/v1\nkind: Profile\nmetadata: {name: %[1]s}\nspec: {clusterRole: %[1]s}\n", tenant)
			return errors.Join(reconfigure(g, profile+testbed.Tenant(tenant+"-new", tenant, tenant+"-new")), g.Apply())
		}, []string{"FAIL  rbac", "is missing or has no rules"}},
		"state forbidden": {func(g *testbed.Gatehouse, _ string) error {
			g.Options.Spec = "state: {dir: null, namespace: kube-public}"
			return g.WriteConfig()
		}, []string{"FAIL  state", "Secrets and Leases"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tenant := testbed.Name("team")
			g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(tenant, "view", tenant), Relay: true, Provider: bed.NewProvider(t)})
			g.Options.Spec = "rbac: {instance: " + g.Options.Instance + "}"
			testbed.Check(t, errors.Join(g.WriteConfig(), g.Apply()))
			if healthy := g.Run("check", "--live").OK(t); strings.Contains(healthy, "remedy") {
				t.Fatalf("before any harm:\n%s", healthy)
			}
			testbed.Check(t, errors.Join(c.harm(g, tenant), bed.Cluster.SyncRBAC()))
			g.Run("check", "--live").Fails(t, c.want...)
		})
	}
}

func TestCheckLiveWarnsOfAnAdministratorsCredentialAboutToExpire(t *testing.T) {
	t.Parallel()
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{})
	pair := bed.Cluster.CA.Issue(testbed.Cert{User: "root", Groups: []string{"system:masters"}})
	aged, ca := *pair.TLS.Leaf, bed.Cluster.CA.TLS
	aged.NotBefore, aged.NotAfter = time.Now().AddDate(-1, 0, 0), time.Now().AddDate(0, 0, 7)
	der, err := x509.CreateCertificate(rand.Reader, &aged, ca.Leaf, aged.PublicKey, ca.PrivateKey)
	testbed.Check(t, err)
	pair.CertPEM = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	testbed.Check(t, errors.Join(g.Apply(), testbed.WriteFile(g.Path("upstream.crt"), pair.CertPEM), testbed.WriteFile(g.Path("upstream.key"), pair.KeyPEM)))
	wantTexts(t, g.Run("check", "--live").OK(t), "can read every Secret", "expires soon")
}

func TestCheckLiveFollowsSharedWatchesFromAdviceToABinding(t *testing.T) {
	t.Parallel()
	tenant, role := testbed.Name("team"), testbed.Name("watcher")
	var namespaces []string
	for i := range 21 {
		namespaces = append(namespaces, fmt.Sprint(tenant, "-", i))
	}
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(tenant, "view", namespaces...)})
	check := func() testbed.Result {
		testbed.Check(t, bed.Cluster.SyncRBAC())
		return g.Run("check", "--live")
	}
	// Every instance binds the same user, so this role starts with a resource that no other has.
	setRole := func(moreRules string) {
		const text = `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %[1]s},
  rules: [{apiGroups: [%[1]s.test], resources: [widgets], verbs: [watch]}%[2]s]}`
		bed.Cluster.Kubectl.Input("---\n"+fmt.Sprintf(text, role, moreRules), "apply", "-f", "-").OK(t)
	}
	testbed.Check(t, g.Apply())
	wantTexts(t, check().OK(t), "note  watches     the tenant "+tenant+" has 21 namespaces", "sharedWatches: {clusterRole: view}")

	g.Options.Spec = fmt.Sprintf("{rbac: {instance: %s}, upstream: {sharedWatches: {clusterRole: %s}}}", g.Options.Instance, role)
	testbed.Check(t, g.WriteConfig())
	check().Fails(t, "FAIL  watches     the ClusterRole "+role, "is missing")
	setRole("")
	check().Fails(t, "FAIL  watches", "may not impersonate gatehouse:watcher", "gatehouse apply")

	testbed.Check(t, g.Apply())
	if healthy := check().OK(t); !strings.Contains(healthy, "ok    watches") || strings.Contains(healthy, "remedy") {
		t.Errorf("once it is applied:\n%s", healthy)
	}
	setRole(`, {apiGroups: [""], resources: [secrets], resourceNames: [` + role + `], verbs: [get]}`)
	wantTexts(t, check().OK(t), "warn  watches", "reaches Secrets")

	bed.Cluster.Kubectl.Run("delete", "clusterrolebinding", g.Options.Instance+":watcher:clusterrole:"+role).OK(t)
	check().Fails(t, "FAIL  watches     gatehouse:watcher is not bound", "gatehouse apply")
}

func TestCheckLiveRecommendsSharedWatchesOnceThereAreReplicas(t *testing.T) {
	t.Parallel()
	team, instance := testbed.Name("team"), testbed.Name("pair")
	options := testbed.GatehouseOptions{
		Instance:  instance,
		Documents: testbed.Tenant(team, "view", team),
		Spec:      fmt.Sprintf("{rbac: {instance: %[1]s}, state: {dir: null, namespace: %[1]s}}", instance),
	}
	first := bed.Gatehouse(t, options)
	if output := first.Run("check", "--live").OK(t); strings.Contains(output, "watches") {
		t.Errorf("with one replica:\n%s", output)
	}
	testbed.Check(t, bed.UnstartedGatehouse(t, options).Start())
	testbed.Eventually(t, func() error {
		if output := first.Run("check", "--live").OK(t); !strings.Contains(output, "note  watches     2 replicas share the state") {
			return fmt.Errorf("with two replicas:\n%s", output)
		}
		return nil
	})
}

func TestExplainLiveReadsRolesAndScopesFromTheCluster(t *testing.T) {
	t.Parallel()
	name := testbed.Name("team")
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(name, "view", name)})
	testbed.Check(t, g.Apply())
	for request, want := range map[string]int{
		"list deploy":                     2,
		"--live list deploy":              0,
		"--live list secrets":             1,
		"--live list nodes":               1,
		"--live get /version":             0,
		"--live list widgets.example.com": 3,
	} {
		got := g.Run(append([]string{"explain", "--source", "corp", "--user", "alice", "--group", name}, strings.Fields(request)...)...)
		if got.Code != want {
			t.Errorf("%s: exit status %d, want %d\n%s%s", request, got.Code, want, got.Stdout, got.Stderr)
		}
	}
}
