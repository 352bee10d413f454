package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"gatehouse.dev/gatehouse/test/testbed"
)

func (s *liveSite) testBrokenTenant(t *testing.T) {
	const member = `namespaces: [TEAM], members: [{source: corp, group: TEAM, profile: edit%s}]`
	for name, c := range map[string][2]string{
		"misspelt": {fmt.Sprintf(member, ", expirs: 2020-01-01"), `unknown key "expirs"`},
		"null":     {fmt.Sprintf(member, ", expires: null"), "expires is empty"},
		"blank":    {fmt.Sprintf(member, ", namespaces: []"), "namespaces is empty"},
		"source":   {`namespaces: TEAM, members: [{source: crop, group: TEAM, profile: edit}]`, "no source named"},
		"selector": {`namespaceSelector: {}, ` + liveEditors, "asks for no label"},
		"state":    {`namespaces: [live-state], ` + liveEditors, "holds Gatehouse's keys"},
	} {
		name = "broken-" + name
		s.apply(t, "Tenant", name, c[0], "Invalid")
		wantText(t, s.admin.Run("get", "tenant", name, "-o", "jsonpath={.status.conditions[0].message}").OK(t), c[1])
		s.g.Get(t, s.bed.Provider.Token("dev", name), "/api/v1/namespaces").Want(t, http.StatusForbidden, "member of no tenant")
	}
	token := s.team(t, "whole", fmt.Sprintf(member, ", expires: 2999-01-01"))
	s.g.Get(t, token, configMapsOf("whole")).Want(t, http.StatusOK)
	wantText(t, s.g.Run("explain", "--live", "--source", "corp", "--user", "u", "--group", "whole", "-n", "whole", "list", "pods").OK(t), "whole (Tenant/whole)")
	s.g.Run("check", "--live").Fails(t, "Tenant broken-misspelt is not in force", `unknown key "expirs"`)
	testbed.Eventually(t, func() error {
		if text := s.admin.Run("describe", "tenant", "broken-misspelt").OK(t); !strings.Contains(text, "Warning  Invalid") {
			return fmt.Errorf("there is no Event:\n%s", text)
		}
		return nil
	})

	// To the patch of an update, a null removes its key.
	s.apply(t, "Tenant", "whole", fmt.Sprintf(member, ", expires: null"), "Invalid")
	s.awaitCode(t, token, configMapsOf("whole"), http.StatusForbidden)
	s.team(t, "whole", `limits: {burst: 500}, `+fmt.Sprintf(member, ""))
	s.apply(t, "Tenant", "whole", `limits: {burst: null}, `+fmt.Sprintf(member, ""), "Invalid")
}

func (s *liveSite) testEmptyExpires(t *testing.T) {
	const spec = `namespaces: [TEAM], members: [{source: corp, group: TEAM, profile: edit, expires: %s}]`
	s.apply(t, "Tenant", "applied", fmt.Sprintf(spec, ""), "Invalid")
	for _, patch := range []string{
		`{"op": "add", "path": "/spec/limits", "value": {"burst": 500}}`,
		`{"op": "add", "path": "/spec/members/0", "value": {"source": "corp", "user": "other", "profile": "view"}}`,
	} {
		s.admin.Run("patch", "tenant/applied", "--type=json", "-p=["+patch+"]").OK(t)
		s.awaitReason(t, "Tenant", "applied", "Invalid")
	}
	s.apply(t, "Tenant", "applied", fmt.Sprintf(spec, "2999-01-01"), "Ready")
	// The limits stay, since they are not kubectl apply's.
	s.apply(t, "Tenant", "applied", fmt.Sprintf(spec, ""), "Invalid")

	s.admin.Input(resourceText("Tenant", "server-side", fmt.Sprintf(spec, "")), "apply", "--server-side", "-f", "-").OK(t)
	s.awaitReason(t, "Tenant", "server-side", "Invalid")

	// An upgrade drops a null without a trace, so the manual has the value in quotes.
	helm, chart := helmOf(t, s.admin)
	testbed.Check(t, testbed.WriteFile(chart+"/templates/a.yaml", []byte(manualBlock(t, "live-tenants.md", ".Values.until"))))
	helm("install", "contractors", chart, "--set", "until=2999-01-01").OK(t)
	s.awaitReason(t, "Tenant", "contractors", "Ready")
	helm("upgrade", "contractors", chart, "--reset-values").OK(t)
	s.awaitReason(t, "Tenant", "contractors", "Invalid")
}

func (s *liveSite) testBrokenGuard(t *testing.T) {
	token := s.team(t, "guarded", "namespaces: [TEAM], "+liveEditors)
	const rule = `rules: [{apiGroups: [""], %s: [configmaps], verbs: [list], deny: not today}]`
	s.apply(t, "Guard", "lists", fmt.Sprintf(rule, "resources"), "Ready")
	s.awaitCode(t, token, configMapsOf("guarded"), http.StatusForbidden)
	s.g.Get(t, token, "/api/v1/namespaces/guarded/pods").Want(t, http.StatusOK)

	s.apply(t, "Guard", "lists", fmt.Sprintf(rule, "resource"), "Invalid")
	s.awaitCode(t, token, "/api/v1/namespaces/guarded/pods", http.StatusForbidden)
	s.g.Get(t, token, configMapsOf("guarded")).Want(t, http.StatusForbidden, "is broken")
	// A replica that starts knows the Guard before it admits anybody.
	testbed.Check(t, s.other.Stop())
	testbed.Check(t, s.other.Launch())
	client := s.other.Client(t, token)
	testbed.Eventually(t, func() error {
		err := client.RESTClient().Get().AbsPath(configMapsOf("guarded")).MaxRetries(0).Do(t.Context()).Error()
		if apierrors.IsForbidden(err) && strings.Contains(err.Error(), "is broken") {
			return nil
		}
		if err == nil || apierrors.IsForbidden(err) {
			t.Fatalf("a starting replica answered with %v", err)
		}
		return err
	})
	s.admin.Run("delete", "guard", "lists").OK(t)
	s.awaitCode(t, token, configMapsOf("guarded"), http.StatusOK)
}

func (s *liveSite) testSelectorAndDrift(t *testing.T) {
	spec := selfServing + "namespaceSelector: {matchLabels: {team: TEAM}, matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [retired]}]}, " + liveEditors
	token := s.team(t, "pick", spec)
	for _, namespace := range []string{"kept", "retired", "picked"} {
		s.admin.Run("create", "namespace", namespace).OK(t)
	}
	s.admin.Run("label", "namespace", "default", "kube-node-lease", "live-state", "kept", "retired", "picked", "team=pick").OK(t)
	s.awaitCode(t, token, configMapsOf("picked"), http.StatusOK)
	kubectl := s.g.Kubectl(t, token)
	if got := kubectl.Run("get", "ns", "-o", "jsonpath={.items[*].metadata.name}").OK(t); got != "pick picked" {
		t.Errorf("the tenant has %s", got)
	}

	state := func() string {
		return s.admin.Run("-n", "picked", "get", "--ignore-not-found", "ns/picked", "networkpolicy/closed", "resourcequota/gatehouse-pick", "rolebinding/gatehouse",
			"rolebinding/live.live:tenant:pick:edit:clusterrole:edit", "-o", "jsonpath={range .items[*]}{.metadata.labels}{.metadata.deletionTimestamp}{.spec}{.subjects}{end}").OK(t)
	}
	before := state()
	for _, damage := range []string{
		"label namespace picked --overwrite pod-security.kubernetes.io/enforce=privileged",
		`patch networkpolicy closed --type=merge -p={"spec":{"ingress":[{}]}}`,
		"delete resourcequota gatehouse-pick --wait=false",
		"delete rolebindings --all --wait=false", // kubectl could take the new one for the old, and wait for ever
		`patch rolebinding live.live:tenant:pick:edit:clusterrole:edit -p={"subjects":[{"kind":"User","name":"mallory"}]}`,
	} {
		s.admin.Run(strings.Fields("-n picked " + damage)...).OK(t)
		testbed.Eventually(t, func() error {
			if now := state(); now != before {
				return fmt.Errorf("after %q there is\n%s\nand not\n%s", damage, now, before)
			}
			return nil
		})
	}

	s.apply(t, "Tenant", "pick", "suspended: true, "+spec, "Suspended")
	testbed.Eventually(t, func() error {
		if got := postNamespace(t, s.g, token, `"name": "pick"`); !strings.Contains(got.Body, "suspended") {
			return fmt.Errorf("a write got %d %s", got.Code, got.Body)
		}
		return nil
	})
	s.awaitCode(t, token, configMapsOf("picked"), http.StatusOK)
	s.admin.Run("label", "namespace", "picked", "team-").OK(t)
	s.awaitCode(t, token, configMapsOf("picked"), http.StatusForbidden)
	s.admin.Run("-n", "picked", "wait", "--for=delete", "rolebinding/live.live:tenant:pick:edit:clusterrole:edit", "--timeout=80s").OK(t)
}

func (s *liveSite) testClusterSet(t *testing.T) {
	for _, namespace := range []string{"set", "set-a"} {
		s.admin.Run("create", "namespace", namespace).OK(t)
	}
	s.team(t, "scaler.set.written", "namespaces: [set-written], "+liveEditors)
	// The manual's set is for Gatehouse's own tokens. Here the provider stands in.
	s.admin.Input(strings.ReplaceAll(manualBlock(t, "live-tenants.md", "name: autoscalers"), "source: gatehouse", "source: corp"), "apply", "-f", "-").OK(t)
	for _, source := range []string{"set/a-prod", "set-a/prod", "set/written", "kube-system/x"} {
		namespace, name, _ := strings.Cut(source, "/")
		s.admin.Input(fmt.Sprintf("{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: %s, namespace: %s}}", name, namespace), "create", "-f", "-").OK(t)
	}
	s.awaitReason(t, "Tenant", "scaler.set.a-prod", "Ready")
	s.awaitReason(t, "Tenant", "scaler.set-a.prod", "Ready")
	s.awaitReason(t, "Tenant", "scaler.kube-system.x", "Invalid")
	for user, want := range map[string]string{"set/a-prod": "set", "set-a/prod": "set-a"} {
		token := s.bed.Provider.Token(user)
		s.awaitCode(t, token, "/api/v1/namespaces/"+want, http.StatusOK)
		if got := s.g.Kubectl(t, token).Run("get", "ns", "-o", "jsonpath={.items[*].metadata.name}").OK(t); got != want {
			t.Errorf("%s has the namespaces %s", user, got)
		}
	}
	for _, user := range []string{"set/written", "kube-system/x"} {
		s.g.Get(t, s.bed.Provider.Token(user), "/api/v1/namespaces").Want(t, http.StatusForbidden, "member of no tenant")
	}
	s.awaitCode(t, s.bed.Provider.Token("dev", "scaler.set.written"), configMapsOf("set-written"), http.StatusOK)
	s.awaitReason(t, "TenantSet", "autoscalers", "InstallFailed")

	s.apply(t, "TenantSet", "by-name", `forEach: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster}, templates: [{apiVersion: gatehouse.dev/v1, kind: Tenant,
		metadata: {name: "owner.${namespace}.${name}"}, spec: {namespaces: ["${name}"], `+liveEditors+`}}]`, "InstallFailed")
	wantText(t, s.admin.Run("get", "tenantset", "by-name", "-o", "jsonpath={.status}").OK(t), "can stand only in")

	s.admin.Run("-n", "set-a", "label", "clusters.cluster.x-k8s.io", "prod", "watched=yes").OK(t)
	s.apply(t, "TenantSet", "some", `forEach: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, selector: {matchLabels: {watched: "yes"}}},
		templates: [{apiVersion: gatehouse.dev/v1, kind: Tenant, metadata: {name: "some.${namespace}.${name}", labels: {role: some}}, spec: {namespaces: ["${namespace}"]}}]`, "Ready")
	if got := s.admin.Run("get", "tenants", "-l", "role=some", "-o", "jsonpath={.items[*].metadata.name}").OK(t); got != "some.set-a.prod" {
		t.Errorf("the selector gave the tenants %q", got)
	}

	s.admin.Run("-n", "set", "delete", "clusters.cluster.x-k8s.io", "a-prod", "written").OK(t)
	s.admin.Run("-n", "kube-system", "delete", "clusters.cluster.x-k8s.io", "x").OK(t)
	s.awaitCode(t, s.bed.Provider.Token("set/a-prod"), "/api/v1/namespaces", http.StatusForbidden)
	s.awaitReason(t, "TenantSet", "autoscalers", "Ready")
	s.admin.Run("get", "tenant", "scaler.set.written").OK(t)
}

// Karmada deletes a member's execution namespace, and lets the Cluster go once that is gone.
func (s *liveSite) testExecutionNamespace(t *testing.T) {
	s.admin.Input(strings.ReplaceAll(manualBlock(t, "live-tenants.md", "name: agents"), "source: gatehouse", "source: corp"), "apply", "-f", "-").OK(t)
	s.admin.Input("{apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, metadata: {name: m1, finalizers: [karmada.io/cluster-controller]}}", "create", "-f", "-").OK(t)
	token := s.bed.Provider.Token("m1")
	s.awaitCode(t, token, "/apis/work.karmada.io/v1alpha1/namespaces/karmada-es-m1/works", http.StatusOK)
	wantText(t, s.admin.Run("get", "tenant", "agent.m1", "-o", "jsonpath={.spec.params}").OK(t), `"cluster":["m1"]`)
	s.admin.Input("{apiVersion: work.karmada.io/v1alpha1, kind: Work, metadata: {name: w, namespace: karmada-es-m1, finalizers: [karmada.io/execution-controller]}}", "create", "-f", "-").OK(t)

	s.admin.Run("delete", "clusters.cluster.karmada.io/m1", "namespace/karmada-es-m1", "--wait=false").OK(t)
	s.admin.Run("wait", "namespace/karmada-es-m1", "--for=condition=NamespaceFinalizersRemaining", "--timeout=90s").OK(t)
	testbed.Check(t, s.bed.Cluster.SyncRBAC())
	work := s.admin.Run("-n", "karmada-es-m1", "get", "work", "w", "-o", "json").OK(t)
	s.g.Kubectl(t, token).Input(strings.Replace(work, `"karmada.io/execution-controller"`, "", 1), "replace", "--validate=false", "-f", "-").OK(t)
	s.awaitGone(t, "karmada-es-m1")

	s.admin.Run("patch", "clusters.cluster.karmada.io", "m1", "--type=merge", `-p={"metadata":{"finalizers":null}}`).OK(t)
	s.admin.Run("wait", "--for=delete", "tenant/agent.m1", "--timeout=80s").OK(t)
	s.admin.Run("get", "namespace", "karmada-es-m1").Fails(t, "NotFound")
}
