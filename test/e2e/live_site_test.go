package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/test/testbed"
)

// A liveSite is two replicas that read the cluster's resources, and their controller.
type liveSite struct {
	bed        *testbed.Bed
	g, other   *testbed.Gatehouse
	controller *testbed.Controller
	admin      testbed.Kubectl
}

// Resources are the whole cluster's, so these tests share a cluster of their own.
func TestLiveTenants(t *testing.T) {
	t.Parallel()
	s := &liveSite{bed: testbed.New(t)}
	s.admin = s.bed.Cluster.Kubectl
	s.admin.Input(liveKinds, "create", "-f", "-").OK(t)
	t.Run("MoveFromFilesToResources", s.testMove)

	options := testbed.GatehouseOptions{Instance: "live", Spec: "policy: {fromCluster: true, reservedNamespaces: [kept]}\nstate: {dir: null, namespace: live-state}"}
	s.g, s.other = s.bed.UnstartedGatehouse(t, options), s.bed.UnstartedGatehouse(t, options)
	// Nobody runs apply.
	testbed.Check(t, s.g.Launch())
	s.controller = s.g.Controller(t)
	testbed.Check(t, s.other.Start())
	testbed.Eventually(t, func() error { return errorOf(s.g.AdminGet("/readyz")) })

	t.Run("WhileTheControllerRuns", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T){
			"NamespaceFromCreateToDelete":    s.testNamespaceLife,
			"MaxHoldsOnTwoReplicas":          s.testMaxRace,
			"TenantGainsNoNamespace":         s.testNoGain,
			"OwnCredentialGainsNothing":      s.testOwnCredential,
			"BrokenTenantBlocksNobody":       s.testBrokenTenant,
			"EmptyExpiresGrantsNothing":      s.testEmptyExpires,
			"SelectorSuspensionAndDrift":     s.testSelectorAndDrift,
			"SetOfClusters":                  s.testClusterSet,
			"KarmadaExecutionNamespaceEnds":  s.testExecutionNamespace,
			"BadBaselineLeavesNothingBehind": s.testBadBaseline,
			"PlantedObjectIsReplacedWhole":   s.testPlantedObject,
			"ListedNamespaceIsNotPending":    s.testListedWhilePending,
			"ReturningValueInheritsNothing":  s.testValueComesBack,
			"BurstOfCreatesJamsNothing":      s.testRefusedCreates,
			"OddObjectStopsNoSet":            s.testOddObjects,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t)
			})
		}
	})
	t.Run("BrokenGuardOpensNothing", s.testBrokenGuard)
	t.Run("WhileTheControllerIsDown", s.testControllerDown)
	t.Run("KilledControllersConverge", s.testKills)
}

// liveKinds stand in for those of Cluster API and Karmada.
var liveKinds = standInKind("cluster.x-k8s.io", "v1beta2", "Cluster", "Namespaced") +
	standInKind("cluster.karmada.io", "v1alpha1", "Cluster", "Cluster") + standInKind("work.karmada.io", "v1alpha1", "Work", "Namespaced")

func standInKind(group, version, kind, scope string) string {
	return fmt.Sprintf(`
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[5]ss.%[1]s}
spec:
  group: %[1]s
  scope: %[4]s
  names: {kind: %[3]s, plural: %[5]ss}
  versions: [{name: %[2]s, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`, group, version, kind, scope, strings.ToLower(kind))
}

func resourceText(kind, name, spec string) string {
	return fmt.Sprintf("---\napiVersion: gatehouse.dev/v1\nkind: %s\nmetadata: {name: %s}\nspec: {%s}\n", kind, name, strings.ReplaceAll(spec, "TEAM", name))
}

const (
	liveEditors = `members: [{source: corp, group: TEAM, profile: edit}]`
	// selfServing is a team that can make namespaces, each with a baseline.
	selfServing = `namespaces: [TEAM], selfService: {prefix: TEAM-pr-, max: 3, profiles: [edit, admin]},
  baseline: {labels: {pod-security.kubernetes.io/enforce: baseline}, quota: {pods: 5, cpu: "0.5"},
    objects: [{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {}}}]}, `
)

// apply writes a resource, and waits for the controller's word on that version.
func (s *liveSite) apply(t *testing.T, kind, name, spec, reason string) {
	t.Helper()
	s.admin.Input(resourceText(kind, name, spec), "apply", "-f", "-").OK(t)
	s.awaitReason(t, kind, name, reason)
}

func (s *liveSite) awaitReason(t *testing.T, kind, name, reason string) {
	t.Helper()
	testbed.Eventually(t, func() error {
		resource, err := s.bed.Cluster.Client.RESTClient().Get().AbsPath("/apis/gatehouse.dev/v1", strings.ToLower(kind)+"s", name).DoRaw(t.Context())
		var read struct {
			Metadata struct{ Generation int64 }
			Status   v1.Status
		}
		if err == nil {
			err = json.Unmarshal(resource, &read)
		}
		ready := meta.FindStatusCondition(read.Status.Conditions, v1.ConditionReady)
		if err == nil && (ready == nil || ready.Reason != reason || ready.ObservedGeneration != read.Metadata.Generation) {
			return fmt.Errorf("%s %s has the condition %+v, want %s", kind, name, ready, reason)
		}
		return err
	})
}

// team makes a Tenant, and returns its member's token once both replicas serve it.
func (s *liveSite) team(t *testing.T, name, spec string) string {
	t.Helper()
	s.apply(t, "Tenant", name, spec, "Ready")
	testbed.Check(t, s.bed.Cluster.SyncRBAC())
	token := s.bed.Provider.Token("dev-"+name, name)
	s.awaitCode(t, token, "/api/v1/namespaces", http.StatusOK)
	return token
}

func (s *liveSite) awaitCode(t *testing.T, token, path string, code int) {
	t.Helper()
	awaitCodeAt(t, s.g, token, path, code)
	awaitCodeAt(t, s.other, token, path, code)
}

func awaitCodeAt(t *testing.T, g *testbed.Gatehouse, token, path string, code int) {
	t.Helper()
	testbed.Eventually(t, func() error {
		if got := g.Get(t, token, path); got.Code != code {
			return fmt.Errorf("%s: got %d, want %d: %s", path, got.Code, code, got.Body)
		}
		return nil
	})
}

func configMapsOf(namespace string) string { return "/api/v1/namespaces/" + namespace + "/configmaps" }

func postNamespace(t *testing.T, g *testbed.Gatehouse, token, metadata string) testbed.Response {
	t.Helper()
	return g.Do(t, g.Request(t, token, http.MethodPost, "/api/v1/namespaces", `{"apiVersion": "v1", "kind": "Namespace", "metadata": {`+metadata+`}}`))
}

func (s *liveSite) awaitGone(t *testing.T, namespace string) {
	t.Helper()
	testbed.Eventually(t, func() error {
		found, err := s.bed.Cluster.Client.CoreV1().Namespaces().Get(t.Context(), namespace, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return errors.Join(err, fmt.Errorf("the namespace %s is still there: %+v", namespace, found.Status))
	})
}

// helmOf returns Helm for a caller, and the path of a chart with a ConfigMap.
func helmOf(t *testing.T, kubectl testbed.Kubectl) (helm func(...string) testbed.Result, chart string) {
	program, err := testbed.Tool("helm")
	testbed.Check(t, err)
	chart = t.TempDir()
	testbed.Check(t, testbed.WriteFile(chart+"/Chart.yaml", []byte("{apiVersion: v2, name: app, version: 1.0.0}")))
	testbed.Check(t, testbed.WriteFile(chart+"/templates/a.yaml", []byte("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{ .Release.Name }} }\n")))
	home := t.TempDir()
	return func(args ...string) testbed.Result {
		cmd := exec.Command(program, args...)
		cmd.Env = []string{"HOME=" + home, "PATH=" + os.Getenv("PATH"), "KUBECONFIG=" + kubectl.Kubeconfig}
		return testbed.Run(cmd)
	}, chart
}

func wantText(t *testing.T, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Errorf("%q is not in:\n%s", text, got)
		}
	}
}

// manualBlock returns the first code block of a page that holds text.
func manualBlock(t *testing.T, page, text string) string {
	t.Helper()
	block, err := testbed.Documented(page, text)
	testbed.Check(t, err)
	return block
}

func runAsAdministrator(t *testing.T, bed *testbed.Bed, script string) {
	t.Helper()
	kubectl := bed.Cluster.Kubectl.Command()
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", script)
	cmd.Env = append(kubectl.Env, "PATH="+filepath.Dir(kubectl.Path)+":"+os.Getenv("PATH"))
	testbed.Run(cmd).OK(t)
}

func errorOf[T any](_ T, err error) error { return err }
