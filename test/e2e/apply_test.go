package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/test/testbed"
)

// applyWith runs apply for g's instance, without naming whom to bind.
func applyWith(g *testbed.Gatehouse, flags ...string) testbed.Result {
	return g.Run(append([]string{"apply", "--kubeconfig", bed.Cluster.AdminKubeconfig, "--instance", g.Options.Instance}, flags...)...)
}

func installedRBAC(t *testing.T, g *testbed.Gatehouse) string {
	t.Helper()
	return bed.Cluster.Kubectl.Run("get", "clusterroles,clusterrolebindings,roles,rolebindings", "-A",
		"-l", "gatehouse.dev/instance="+g.Options.Instance, "-o", "yaml").OK(t)
}

func wantTexts(t *testing.T, output string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(output, text) {
			t.Errorf("the output lacks %q:\n%s", text, output)
		}
	}
}

func TestApplyPrunesItsOwnObjectsAndADryRunChangesNothing(t *testing.T) {
	t.Parallel()
	admin, stays, leaves := bed.Cluster.Kubectl, testbed.Name("stays"), testbed.Name("leaves")
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(stays, "edit", stays) + testbed.Tenant(leaves, "view", leaves)})
	wantTexts(t, applyWith(g, "--dry-run").OK(t), "created Namespace "+leaves+" (dry run)", "created RoleBinding "+leaves)
	admin.Run("get", "namespace", leaves).Fails(t, "NotFound")

	testbed.Check(t, g.Apply())
	wantTexts(t, applyWith(g).OK(t), "0 created, 0 updated, 0 deleted")
	neighbour := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(testbed.Name("neighbour"), "view", leaves)})
	testbed.Check(t, neighbour.Apply())
	before, neighbours := installedRBAC(t, g), installedRBAC(t, neighbour)

	g.Options.Documents = testbed.Tenant(stays, "admin", stays)
	testbed.Check(t, g.WriteConfig())
	planned := applyWith(g, "--dry-run").OK(t)
	if installedRBAC(t, g) != before {
		t.Error("the dry run changed the cluster")
	}
	done := applyWith(g).OK(t)
	wantTexts(t, done, "deleted RoleBinding "+leaves, "deleted RoleBinding "+stays, "created RoleBinding "+stays)
	if plan, _, _ := strings.Cut(strings.ReplaceAll(planned, " (dry run)", ""), "Dry run on"); !strings.HasPrefix(done, plan+"Applied") {
		t.Errorf("the dry run said\n%s\nbut apply did\n%s", planned, done)
	}
	if after := installedRBAC(t, g); strings.Contains(after, leaves) || strings.Contains(after, ":edit") {
		t.Errorf("the old grants are still there:\n%s", after)
	}
	if installedRBAC(t, neighbour) != neighbours {
		t.Error("another instance's objects changed")
	}
	wantTexts(t, admin.Run("get", "namespace", leaves).OK(t), "Active")
}

func TestApplyUndoesEditsByHandButKeepsOthersLabels(t *testing.T) {
	t.Parallel()
	admin, name := bed.Cluster.Kubectl, testbed.Name("team")
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(name, "view", name)})
	testbed.Check(t, g.Apply())
	role, binding := g.Options.Instance+":profile:view", g.Options.Instance+":tenant:"+name+":view:clusterrole:view"
	admin.Run("patch", "clusterrole", role, "-p", `{"metadata": {"labels": {"owner": "platform"}}, "rules": [{"apiGroups": [""], "resources": ["bystanders"], "verbs": ["get"]}]}`).OK(t)
	admin.Run("-n", name, "delete", "rolebinding", binding).OK(t)
	admin.Run("-n", name, "create", "rolebinding", binding, "--clusterrole=admin", "--user=mallory").OK(t)
	admin.Run("-n", name, "label", "rolebinding", binding, "gatehouse.dev/instance="+g.Options.Instance).OK(t)

	wantTexts(t, applyWith(g).OK(t), "0 created, 2 updated, 0 deleted")
	if after := installedRBAC(t, g); strings.Contains(after, "bystanders") || strings.Contains(after, "mallory") || !strings.Contains(after, "owner: platform") {
		t.Errorf("after apply:\n%s", after)
	}
}

func TestOnlyAFlagUnbindsGatehousesIdentity(t *testing.T) {
	t.Parallel()
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{})
	account := g.Options.Instance + "/proxy"
	applyWith(g, "--service-account", account).OK(t)
	wantTexts(t, applyWith(g).OK(t), "for the service account "+account+": 0 created, 0 updated")

	g.Options.Spec = "rbac: {user: someone}"
	testbed.Check(t, g.WriteConfig())
	applyWith(g).Fails(t, "is bound to the service account "+account)
	changed := applyWith(g, "--user", "someone")
	wantTexts(t, changed.OK(t)+changed.Stderr, "1 updated", account+", which loses its access")
}

func TestApplyGoesOnPastAFailureAndLeavesItVisible(t *testing.T) {
	t.Parallel()
	stuck, leaves := testbed.Name("stuck"), testbed.Name("leaves")
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(leaves, "view", leaves), Relay: true})
	testbed.Check(t, g.Apply())
	g.Relay.Intercept(func(w http.ResponseWriter, r *http.Request, apiserver http.Handler) {
		if strings.Contains(r.URL.Path, stuck+"/rolebindings") {
			http.Error(w, "stuck", http.StatusConflict)
			return
		}
		apiserver.ServeHTTP(w, r)
	})
	admin, path := *bed.Cluster.Admin, filepath.Join(t.TempDir(), "admin")
	admin.Host = g.Relay.URL
	testbed.Check(t, testbed.WriteKubeconfig(path, &admin))
	g.Options.Documents = testbed.Tenant(stuck, "view", stuck)
	testbed.Check(t, g.WriteConfig())

	applyWith(g, "--kubeconfig", path).Fails(t, "1 of the objects failed", "RoleBinding "+stuck)
	if after := installedRBAC(t, g); strings.Contains(after, leaves) {
		t.Errorf("the removed tenant is still there:\n%s", after)
	}
	g.Run("check", "--live").Fails(t, ":proxy is stale")
}

func awaitMetric(t *testing.T, g *testbed.Gatehouse, name string, want float64) {
	t.Helper()
	testbed.Eventually(t, func() error {
		got, err := g.Metric(name)
		if err == nil && got != want {
			err = fmt.Errorf("%s is %v, want %v", name, got, want)
		}
		return err
	})
}

func TestDriftShowsUntilApplyIsRun(t *testing.T) {
	t.Parallel()
	name := testbed.Name("team")
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(name, "view", name)})
	// Only a RoleBinding differs, which Gatehouse's credential cannot read.
	g.Options.Documents = testbed.Tenant(name, "view", name, name+"-more")
	testbed.Check(t, g.WriteConfig())
	awaitMetric(t, g, "gatehouse_rbac_drift", 1)
	testbed.Check(t, g.AwaitOutput("run `gatehouse apply`"))
	testbed.Check(t, g.Apply())
	awaitMetric(t, g, "gatehouse_rbac_drift", 0)
}

func TestApplyPassesOverANamespaceThatIsTerminating(t *testing.T) {
	t.Parallel()
	admin, stays, goes := bed.Cluster.Kubectl, testbed.Name("stays"), testbed.Name("goes")
	admin.Input(fmt.Sprintf(`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": %q, "finalizers": ["example.com/held"]}}`, goes), "create", "-f", "-").OK(t)
	admin.Run("delete", "namespace", goes, "--wait=false").OK(t)
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(stays, "edit", stays, goes)})

	for _, flags := range [][]string{{"--dry-run"}, {"--user", g.Options.Instance}} {
		result := applyWith(g, flags...)
		if output := result.OK(t); strings.Contains(output, goes) || !strings.Contains(output, "created RoleBinding "+stays) {
			t.Errorf("apply %s printed:\n%s", flags, output)
		}
		wantTexts(t, result.Stderr, "passing over the namespace "+goes+", which is terminating")
	}

	g.Options.Documents = testbed.Tenant(stays, "edit", stays)
	g.Options.Spec = "state: {dir: null, namespace: " + goes + "}"
	testbed.Check(t, g.WriteConfig())
	applyWith(g).Fails(t, "being terminated")
}
