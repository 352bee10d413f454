package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/test/testbed"
)

const providerAuthor = `
---
apiVersion: gatehouse.dev/v1
kind: Profile
metadata: {name: author}
spec:
  rules: [{apiGroups: [infrastructure.cluster.x-k8s.io], resources: ["*"], verbs: [create]}]
`

const ownProviderGuard = `
---
apiVersion: gatehouse.dev/v1
kind: Guard
metadata: {name: acme}
spec:
  rules: [{apiGroups: [infrastructure.cluster.x-k8s.io], resources: [acmeclusters], deny: not yet}]
`

// wantGuardFindings requires that check --live says each of said about guards, and none of unsaid.
func wantGuardFindings(t *testing.T, own *testbed.Bed, options testbed.GatehouseOptions, said, unsaid []string) {
	t.Helper()
	g := own.UnstartedGatehouse(t, options)
	testbed.Check(t, g.Apply())
	var findings string
	for line := range strings.Lines(g.Run("check", "--live").OK(t)) {
		if strings.HasPrefix(line, "warn  guards") || strings.HasPrefix(line, "ok    guards") {
			findings += line
		}
	}
	for _, text := range said {
		if !strings.Contains(findings, text) {
			t.Errorf("the findings lack %q:\n%s", text, findings)
		}
	}
	for _, text := range unsaid {
		if strings.Contains(findings, text) {
			t.Errorf("the findings hold %q:\n%s", text, findings)
		}
	}
}

func TestCheckLiveNamesWhatNoGuardCovers(t *testing.T) {
	t.Parallel()
	own := testbed.New(t) // other tests install and remove guarded kinds
	teams := testbed.Tenant("editors", "edit", "a") + testbed.Tenant("viewers", "view", "b") + testbed.Tenant("platform", "cluster-admin", "*") +
		testbed.Tenant("authors", "author", "c") + providerAuthor
	const sharedState = "state: {dir: null, namespace: keys}\n"
	const fine, inReach = "ok    guards", "the state namespace, with Gatehouse's keys, is within reach"

	// Ingresses and Secrets are no sign of a controller, nor is a kind of a cloud's own that nobody may write.
	admin := newAPICaller(t, own.Cluster.Admin)
	installStandIns(t, admin, []guardCase{{Object: *objectFrom(t, "{apiVersion: acn.azure.com/v1alpha, kind: NodeNetworkConfig}")}})
	wantGuardFindings(t, own, testbed.GatehouseOptions{Spec: sharedState, Documents: teams}, []string{fine}, []string{"warn"})

	var kinds []guardCase
	for _, kind := range [][2]string{
		{"cert-manager.io/v1", "Certificate"}, {"external-secrets.io/v1", "ExternalSecret"},
		{"infrastructure.cluster.x-k8s.io/v1beta2", "AWSCluster"}, {"infrastructure.cluster.x-k8s.io/v1beta2", "AcmeCluster"},
	} {
		kinds = append(kinds, guardCase{Object: *objectFrom(t, "{apiVersion: %s, kind: %s}", kind[0], kind[1])})
	}
	installStandIns(t, admin, kinds)
	// As cert-manager's chart does. Nothing gives the tenants ExternalSecrets.
	admin.post("/apis/rbac.authorization.k8s.io/v1/clusterroles", jsonFrom(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole,
		metadata: {name: certificates, labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}},
		rules: [{apiGroups: [cert-manager.io], resources: [certificates], verbs: [create]}]}`)).Want(t, http.StatusCreated)
	testbed.Eventually(t, func() error {
		for path, text := range map[string]string{
			"/apis/rbac.authorization.k8s.io/v1/clusterroles/edit": "cert-manager.io",
			"/apis/infrastructure.cluster.x-k8s.io/v1beta2":        "acmeclusters",
			"/apis": "infrastructure.cluster.x-k8s.io",
		} {
			if !strings.Contains(admin.get(path).Body, text) {
				return fmt.Errorf("%s lacks %s", path, text)
			}
		}
		return nil
	})

	const unknown = "no guard knows the Cluster API provider kinds acmeclusters.infrastructure.cluster.x-k8s.io, which the tenants [authors] have"
	wantGuardFindings(t, own, testbed.GatehouseOptions{Documents: teams},
		[]string{"the guard cert-manager is off, and the tenants [editors] can write", "certificates.cert-manager.io", "ingresses.networking.k8s.io", unknown},
		[]string{"external-secrets", "flux", inReach, fine})
	wantGuardFindings(t, own, testbed.GatehouseOptions{Spec: sharedState + `guards: [capi-providers]`, Documents: teams},
		[]string{unknown, inReach, "the tenants [editors] direct them without those guards"}, []string{"capi-providers is off"})
	wantGuardFindings(t, own, testbed.GatehouseOptions{Spec: sharedState + `guards: ["*"]`, Documents: teams + ownProviderGuard},
		[]string{inReach}, []string{"is off", "no guard knows", "without those guards"})
	wantGuardFindings(t, own, testbed.GatehouseOptions{Spec: `guards: ["*"]`, Documents: teams + ownProviderGuard}, []string{fine}, []string{"warn"})
}
