package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/test/testbed"
)

func (s *liveSite) testNamespaceLife(t *testing.T) {
	token := s.team(t, "life", selfServing+`members: [{source: corp, group: TEAM, profile: view}, {source: corp, group: TEAM, profile: edit, namespaces: ["TEAM-pr-*"]}]`)
	kubectl, ctx, admin := s.g.Kubectl(t, token), t.Context(), s.bed.Cluster.Client
	helm, chart := helmOf(t, kubectl)
	namespaces, err := testbed.StartInformer(s.other.Config(token), "namespaces", false)
	testbed.Check(t, err)
	defer namespaces.Stop()
	configMaps, err := testbed.StartInformer(s.other.Config(token), "configmaps", true)
	testbed.Check(t, err)
	defer configMaps.Stop()
	testbed.Eventually(t, func() error { return configMaps.Holds(testbed.Versions{}) })

	// A write is tried all the while, on the other replica, and must not land before the baseline.
	early := s.other.Client(t, token).CoreV1().ConfigMaps("life-pr-1")
	stop := testbed.Repeat(t, 5*time.Millisecond, func() error {
		_, err := early.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "early", Finalizers: []string{"example.com/own"}}}, metav1.CreateOptions{})
		if apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) || apierrors.IsForbidden(err) {
			return nil
		}
		return err
	})
	kubectl.Run("create", "namespace", "life-pr-1").OK(t)
	helm("install", "app", chart, "-n", "life-pr-1").OK(t)
	var first *corev1.ConfigMap
	testbed.Eventually(t, func() (err error) {
		first, err = admin.CoreV1().ConfigMaps("life-pr-1").Get(ctx, "early", metav1.GetOptions{})
		return err
	})
	stop()
	versions := testbed.Versions{}
	quota, err := admin.CoreV1().ResourceQuotas("life-pr-1").Get(ctx, "gatehouse-life", metav1.GetOptions{})
	testbed.Check(t, err)
	policy, err := admin.NetworkingV1().NetworkPolicies("life-pr-1").Get(ctx, "closed", metav1.GetOptions{})
	testbed.Check(t, errors.Join(err, versions.Note(quota), versions.Note(policy), versions.Note(first)))
	if versions["life-pr-1/early"] < max(versions["life-pr-1/gatehouse-life"], versions["life-pr-1/closed"]) {
		t.Errorf("a request was served before the baseline was there: %v", versions)
	}
	kubectl.Run("-n", "life-pr-1", "run", "root", "--image=x", `--overrides={"spec":{"hostNetwork":true}}`).Fails(t, "PodSecurity")
	kubectl.Run("-n", "life", "create", "configmap", "x").Fails(t, "no rule for create")

	helm("upgrade", "--install", "app", chart, "-n", "life-pr-2", "--create-namespace").OK(t)
	const manifest = "{apiVersion: v1, kind: Namespace, metadata: {name: %s}}"
	kubectl.Input(fmt.Sprintf(manifest, "life-pr-3"), "apply", "-f", "-", "--dry-run=server").OK(t)
	s.admin.Run("get", "namespace", "life-pr-3").Fails(t, "NotFound")
	kubectl.Input(fmt.Sprintf(manifest, "life-pr-3"), "apply", "-f", "-").OK(t)
	s.other.Get(t, token, configMapsOf("life-pr-3")).Want(t, http.StatusOK, "resourceVersion")
	for _, own := range []string{"life", "life-pr-3"} {
		kubectl.Input(fmt.Sprintf(manifest, own), "apply", "-f", "-").OK(t)
		kubectl.Input(fmt.Sprintf(manifest, own), "apply", "-f", "-", "--server-side").OK(t)
		kubectl.Run("create", "namespace", own).Fails(t, "AlreadyExists")
	}
	helm("install", "second", chart, "-n", "life-pr-2", "--create-namespace").OK(t)
	kubectl.Run("create", "namespace", "life-pr-4").Fails(t, "max of 3")

	if got := strings.Fields(kubectl.Run("get", "ns", "-o", "jsonpath={.items[*].metadata.name}").OK(t)); !slices.Equal(got, []string{"life", "life-pr-1", "life-pr-2", "life-pr-3"}) {
		t.Errorf("get ns shows %v", got)
	}
	holdsAll := func() error {
		wantNamespaces, wantConfigMaps := testbed.Versions{}, testbed.Versions{}
		all, err := admin.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: "kubernetes.io/metadata.name in (life,life-pr-1,life-pr-2,life-pr-3)"})
		testbed.Check(t, err)
		for _, namespace := range all.Items {
			held, err := admin.CoreV1().ConfigMaps(namespace.Name).List(ctx, metav1.ListOptions{})
			testbed.Check(t, errors.Join(err, wantNamespaces.Note(&namespace)))
			for _, item := range held.Items {
				testbed.Check(t, wantConfigMaps.Note(&item))
			}
		}
		return errors.Join(namespaces.Holds(wantNamespaces), configMaps.Holds(wantConfigMaps))
	}
	testbed.Eventually(t, holdsAll)
	testbed.Eventually(t, func() error {
		if row := s.admin.Run("get", "tenants", "life").OK(t); !regexp.MustCompile(`life +True +Ready +4 +3/3 +2 `).MatchString(row) {
			return fmt.Errorf("kubectl get tenants shows\n%s", row)
		}
		return nil
	})

	// Kubernetes deletes the bindings with all else, and the member must still clear its finalizer.
	kubectl.Run("delete", "namespace", "life").Fails(t, "Forbidden")
	kubectl.Run("delete", "namespace", "life-pr-1", "--wait=false").OK(t)
	s.admin.Run("wait", "namespace/life-pr-1", "--for=condition=NamespaceFinalizersRemaining", "--timeout=90s").OK(t)
	testbed.Check(t, s.bed.Cluster.SyncRBAC())
	kubectl.Run("-n", "life-pr-1", "patch", "configmap", "early", "--type=merge", `-p={"metadata":{"finalizers":null}}`).OK(t)
	kubectl.Run("wait", "--for=delete", "namespace/life-pr-1", "--timeout=80s").OK(t)
	s.g.Get(t, token, "/api/v1/namespaces/life-pr-1").Want(t, http.StatusNotFound)
	s.awaitGone(t, "life-pr-1")
	testbed.Eventually(t, holdsAll)

	// The bindings go before the Namespace does, and its owner can still see how far it is.
	s.admin.Run("patch", "namespace", "life-pr-3", "--type=merge", `-p={"metadata":{"finalizers":["example.com/slow"]}}`).OK(t)
	kubectl.Run("delete", "namespace", "life-pr-3", "--wait=false").OK(t)
	s.admin.Run("-n", "life-pr-3", "wait", "--for=delete", "rolebindings", "--all", "--timeout=80s").OK(t)
	testbed.Check(t, s.bed.Cluster.SyncRBAC())
	s.g.Get(t, token, "/api/v1/namespaces/life-pr-3").Want(t, http.StatusOK, "Terminating")
}

func (s *liveSite) testMaxRace(t *testing.T) {
	token := s.team(t, "race", selfServing+liveEditors)
	clients := []*kubernetes.Clientset{s.g.Client(t, token), s.other.Client(t, token)}
	var mu sync.Mutex
	var made []string
	var callers sync.WaitGroup
	for i := range 12 {
		callers.Go(func() {
			created, err := clients[i%2].CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "race-pr-"}}, metav1.CreateOptions{})
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				made = append(made, created.Name)
			} else if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "max of 3") {
				t.Errorf("a create failed with %v", err)
			}
		})
	}
	callers.Wait()
	if len(made) != 3 {
		t.Errorf("the tenant made %v", made)
	}

	// Two replicas need not collide, so this is what the loser's create would be.
	creator := rest.CopyConfig(s.g.Upstream)
	creator.Impersonate = rest.ImpersonationConfig{UserName: "gatehouse:tenant:race", Groups: []string{"gatehouse:self-service"}}
	winner, err := s.bed.Cluster.Client.CoreV1().Namespaces().Get(t.Context(), made[0], metav1.GetOptions{})
	testbed.Check(t, err)
	loser := metav1.ObjectMeta{Name: "race-pr-loser", Labels: map[string]string{"gatehouse.dev/tenant": "race"}, Annotations: map[string]string{
		"gatehouse.dev/owner": winner.Annotations["gatehouse.dev/owner"], "gatehouse.dev/pending": "true",
	}}
	_, err = kubernetes.NewForConfigOrDie(creator).CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: loser}, metav1.CreateOptions{})
	testbed.Check(t, err)
	s.awaitGone(t, loser.Name)
	testbed.Eventually(t, func() error {
		left := strings.Fields(s.admin.Run("get", "ns", "-l", "gatehouse.dev/tenant=race", "-o", "jsonpath={.items[*].metadata.name}").OK(t))
		if !slices.Equal(left, slices.Sorted(slices.Values(made))) {
			return fmt.Errorf("the cluster has %v, and the tenant made %v", left, made)
		}
		return nil
	})
}

func (s *liveSite) testNoGain(t *testing.T) {
	s.admin.Run("create", "namespace", "gain-pr-foreign").OK(t)
	s.admin.Run("-n", "gain-pr-foreign", "create", "configmap", "theirs").OK(t)
	spec := strings.Replace(selfServing, "[edit, admin]", "[cluster-admin], labels: [mesh], annotations: [ticket]", 1) + `members: [{source: corp, group: TEAM, profile: cluster-admin}]`
	token := s.team(t, "gain", spec)
	s.team(t, "victim", selfServing+liveEditors)
	kubectl := s.g.Kubectl(t, token)
	for metadata, why := range map[string]string{
		`"name": "gain-pr-foreign"`: "none is taken over",
		`"name": "victim-pr-1"`:     "only gain-pr-*",
		`"name": "kube-gain"`:       "only gain-pr-*",
		`"name": "gain-pr-1", "labels": {"pod-security.kubernetes.io/enforce": "privileged"}`: "cannot set the label",
		`"name": "gain-pr-1", "labels": {"gatehouse.dev/tenant": "victim"}`:                   "cannot set the label",
		`"name": "gain-pr-1", "annotations": {"gatehouse.dev/owner": "file"}`:                 "cannot set the annotation",
		`"name": "gain-pr-1", "finalizers": ["example.com/stay"]`:                             "no finalizers",
	} {
		postNamespace(t, s.g, token, metadata).Want(t, http.StatusForbidden, why)
	}
	kubectl.Input("{apiVersion: v1, kind: Namespace, metadata: {name: gain-pr-foreign}}", "apply", "--server-side", "-f", "-").Fails(t, "Forbidden")
	s.g.Get(t, token, configMapsOf("gain-pr-foreign")).Want(t, http.StatusForbidden)
	s.g.Get(t, token, "/api/v1/namespaces/kube-system/namespaces/gain-pr-9").Want(t, http.StatusForbidden)

	kubectl.Input("{apiVersion: v1, kind: Namespace, metadata: {name: gain-pr-1, labels: {mesh: a}, annotations: {ticket: b}}}", "apply", "--server-side", "-f", "-").OK(t)
	wantText(t, s.admin.Run("get", "ns", "gain-pr-1", "-o", "yaml").OK(t), "mesh: a", "ticket: b")
	for _, namespace := range []string{"gain", "gain-pr-1"} {
		for _, command := range []string{
			"label namespace NS --overwrite pod-security.kubernetes.io/enforce=privileged",
			"label namespace NS pod-security.kubernetes.io/enforce-",
			"label namespace NS --overwrite gatehouse.dev/tenant=victim",
			"annotate namespace NS gatehouse.dev/baseline-",
			`patch namespace NS --type=json -p=[{"op":"remove","path":"/metadata/labels"}]`,
			"-n NS delete resourcequota gatehouse-gain",
			`-n NS patch networkpolicy closed --type=merge -p={"spec":{"ingress":[{}]}}`,
			"delete --raw /apis/networking.k8s.io/v1/namespaces/NS/networkpolicies",
			"-n NS delete rolebindings --all",
		} {
			kubectl.Run(strings.Fields(strings.ReplaceAll(command, "NS", namespace))...).Fails(t, "Forbidden")
		}
	}
	kubectl.Input(resourceText("Tenant", "mine", `namespaces: ["*"], `+liveEditors), "create", "-f", "-").Fails(t, "is an administrator")
	s.apply(t, "Tenant", "squatter", `selfService: {prefix: victim-pr-x, max: 1, profiles: [edit]}`, "Invalid")

	// The namespace outlives its Tenant, and does not pass to the next of that name.
	s.admin.Run("delete", "tenant", "gain").OK(t)
	s.awaitCode(t, token, configMapsOf("gain"), http.StatusForbidden)
	s.team(t, "gain", spec)
	s.awaitCode(t, token, configMapsOf("gain"), http.StatusOK)
	s.awaitCode(t, token, configMapsOf("gain-pr-1"), http.StatusForbidden)
	s.admin.Run("-n", "gain-pr-1", "get", "networkpolicy", "closed").OK(t)
	runAsAdministrator(t, s.bed, strings.NewReplacer("payments-pr-7", "gain-pr-1", "payments", "gain").Replace(manualBlock(t, "live-tenants.md", "gatehouse.dev/owner=")))
	s.awaitCode(t, token, configMapsOf("gain-pr-1"), http.StatusOK)
}

func (s *liveSite) testOwnCredential(t *testing.T) {
	s.team(t, "direct", strings.Replace(selfServing, "edit, admin", "edit", 1)+liveEditors)
	s.admin.Run("create", "namespace", "direct-pr-foreign").OK(t)
	ctx, create := t.Context(), metav1.CreateOptions{}
	for _, as := range []rest.ImpersonationConfig{{}, {
		UserName: "gatehouse:tenant:direct", Groups: []string{"gatehouse:tenant:direct:edit", "gatehouse:profile:edit", "gatehouse:self-service"},
	}} {
		config := rest.CopyConfig(s.g.Upstream)
		config.Impersonate = as
		client := kubernetes.NewForConfigOrDie(config)
		meta, role := metav1.ObjectMeta{Name: "mine"}, rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"}
		namespaces, tenants := client.CoreV1().Namespaces(), "/apis/gatehouse.dev/v1/tenants"
		for what, err := range map[string]error{
			"bind in the cluster": errorOf(client.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: role}, create)),
			"bind in a namespace": errorOf(client.RbacV1().RoleBindings("direct").Create(ctx, &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: role}, create)),
			"create a Tenant":     client.RESTClient().Post().AbsPath(tenants).Body([]byte("{}")).Do(ctx).Error(),
			"patch a Tenant":      client.RESTClient().Patch(types.MergePatchType).AbsPath(tenants, "direct").Body([]byte("{}")).Do(ctx).Error(),
			"patch its status":    client.RESTClient().Patch(types.MergePatchType).AbsPath(tenants, "direct/status").Body([]byte("{}")).Do(ctx).Error(),
			"read a namespace":    errorOf(client.CoreV1().Secrets("direct-pr-foreign").List(ctx, metav1.ListOptions{})),
			"relabel it":          errorOf(namespaces.Patch(ctx, "direct-pr-foreign", types.MergePatchType, []byte("{}"), metav1.PatchOptions{})),
			"delete it":           namespaces.Delete(ctx, "direct-pr-foreign", metav1.DeleteOptions{}),
			"lead":                client.CoordinationV1().Leases("kube-public").Delete(ctx, "gatehouse-controller-live", metav1.DeleteOptions{}),
		} {
			if !apierrors.IsForbidden(err) || strings.Contains(err.Error(), "cannot impersonate") {
				t.Errorf("as %q, %s: got %v", as.UserName, what, err)
			}
		}
	}
}

func (s *liveSite) testBadBaseline(t *testing.T) {
	const spec = `selfService: {prefix: TEAM-pr-, max: 1, profiles: [edit]}, baseline: {objects: [{apiVersion: example.com/v1, kind: Absent, metadata: {name: x}}]}, `
	token := s.team(t, "bare", spec+liveEditors)
	postNamespace(t, s.g, token, `"name": "bare-pr-1"`).Want(t, http.StatusServiceUnavailable, "could not install the baseline")
	s.awaitGone(t, "bare-pr-1")

	s.apply(t, "Tenant", "bare", "namespaces: [TEAM], "+spec+liveEditors, "InstallFailed")
	wantText(t, s.admin.Run("get", "tenant", "bare", "-o", "wide").OK(t), "the cluster has no kind Absent")
	s.g.Get(t, token, configMapsOf("bare")).Want(t, http.StatusForbidden)
	s.apply(t, "Tenant", "bare", "namespaces: [TEAM], "+liveEditors, "Ready")
	s.awaitCode(t, token, configMapsOf("bare"), http.StatusOK)
}

func TestBaselineAndOwnNamespacesNeedNoController(t *testing.T) {
	t.Parallel()
	team, printed := testbed.Name("team"), testbed.Name("printed")
	admin := bed.Cluster.Kubectl
	admin.Input(fmt.Sprintf(`
{apiVersion: v1, kind: Namespace, metadata: {name: %[1]s-strict, labels: {team: %[1]s, pod-security.kubernetes.io/enforce: restricted}}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed, namespace: %[1]s-strict}, spec: {podSelector: {}, ingress: [{}]}}
`, team), "create", "-f", "-").OK(t)
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Documents: resourceText("Tenant", team, selfServing+"namespaceSelector: {matchLabels: {team: TEAM}}, "+liveEditors)})
	level := func(namespace string) string {
		return admin.Run("get", "ns", namespace, "-o", `jsonpath={.metadata.labels.pod-security\.kubernetes\.io/enforce}`).OK(t)
	}
	if level(team) != "baseline" || level(team+"-strict") != "restricted" {
		t.Errorf("the levels are %q and %q", level(team), level(team+"-strict"))
	}
	if policy := admin.Run("-n", team+"-strict", "get", "networkpolicy", "closed", "-o", "jsonpath={.spec}").OK(t); strings.Contains(policy, "ingress") {
		t.Errorf("an earlier object's rule has stayed in the baseline: %s", policy)
	}
	apply := []string{"apply", "--kubeconfig", bed.Cluster.AdminKubeconfig, "--user", g.Options.Instance, "--instance", g.Options.Instance}
	wantText(t, g.Run(apply...).OK(t), "0 created, 0 updated, 0 deleted")

	kubectl := g.Kubectl(t, bed.Provider.Token("dev", team))
	helm, chart := helmOf(t, kubectl)
	helm("install", "app", chart, "-n", team+"-strict", "--create-namespace").OK(t)
	kubectl.Input("{apiVersion: v1, kind: Namespace, metadata: {name: "+team+"}}", "apply", "-f", "-").OK(t)
	kubectl.Run("-n", team, "delete", "networkpolicy", "closed").Fails(t, "baseline")
	kubectl.Run("create", "namespace", team+"-pr-1").Fails(t, "controller", "nothing was created")

	testbed.Check(t, g.Reload(resourceText("Tenant", team, `namespaces: [TEAM], baseline: {quota: {pods: 1}}, `+liveEditors)))
	admin.Run("-n", team, "get", "networkpolicy", "closed").Fails(t, "NotFound")
	admin.Run("-n", team+"-strict", "get", "networkpolicy", "closed").OK(t)
	if bindings := admin.Run("-n", team+"-strict", "get", "rolebindings", "-o", "name").OK(t); bindings != "" || level(team) != "" {
		t.Errorf("the bindings %q and the level %q are left over", bindings, level(team))
	}

	offline := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Documents: resourceText("Tenant", printed, selfServing+liveEditors)})
	admin.Input(offline.Run("manifests", "--instance", printed).OK(t), "apply", "--server-side", "-f", "-").OK(t)
	admin.Run("-n", printed, "get", "networkpolicy/closed", "resourcequota/gatehouse-"+printed).OK(t)
	if level(printed) != "baseline" {
		t.Errorf("manifests gave the level %q", level(printed))
	}
}
