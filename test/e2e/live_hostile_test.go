package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"gatehouse.dev/gatehouse/test/testbed"
)

// Kubernetes deletes an object with its owner, which the tenant could delete.
func (s *liveSite) testPlantedObject(t *testing.T) {
	kubectl := s.g.Kubectl(t, s.team(t, "plant", "namespaces: [TEAM], "+liveEditors))
	owner := kubectl.Run("-n", "plant", "create", "configmap", "owner", "-o", "jsonpath={.metadata.uid}").OK(t)
	kubectl.Input(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {podSelector: {}}, metadata: {name: closed, namespace: plant,
  labels: {gatehouse.dev/baseline: plant, planted: a}, annotations: {planted: `+strings.Repeat("b", 50000)+`}, finalizers: [example.com/planted],
  ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: owner, uid: `+owner+`}]}}`, "create", "-f", "-").OK(t)
	// A quota's scopes cannot be changed.
	s.admin.Run("-n", "plant", "create", "quota", "gatehouse-plant", "--hard=pods=1000", "--scopes=BestEffort").OK(t)
	s.apply(t, "Tenant", "plant", selfServing+liveEditors, "Ready")
	if stored := s.admin.Run("-n", "plant", "get", "networkpolicy", "closed", "-o", "yaml").OK(t); strings.Contains(stored, "planted") || strings.Contains(stored, owner) {
		t.Errorf("the baseline's object has kept the tenant's metadata:\n%s", strings.ReplaceAll(stored, "bb", ""))
	}
}

// A controller died during the create, and an administrator has listed the namespace instead.
func (s *liveSite) testListedWhilePending(t *testing.T) {
	s.admin.Input(`{apiVersion: v1, kind: Namespace, metadata: {name: rescued, annotations: {gatehouse.dev/pending: "true"}}}`, "create", "-f", "-").OK(t)
	s.team(t, "rescued", "namespaces: [TEAM], "+liveEditors)
	if marks := s.admin.Run("get", "namespace", "rescued", "-o", "jsonpath={.metadata.annotations}").OK(t); strings.Contains(marks, "pending") {
		t.Errorf("a namespace that is in use is still marked for the controller to delete: %s", marks)
	}
}

func (s *liveSite) testValueComesBack(t *testing.T) {
	const spec = `forEach: {values: [%s]}, templates: [{apiVersion: gatehouse.dev/v1, kind: Tenant, metadata: {name: "${name}"},
  spec: {namespaces: ["${name}"], selfService: {prefix: "${name}-pr-", max: 1, profiles: [edit]}, members: [{source: corp, group: "${name}", profile: edit}]}}]`
	token := s.bed.Provider.Token("dev", "again")
	s.apply(t, "TenantSet", "teams", fmt.Sprintf(spec, "again"), "Ready")
	s.awaitCode(t, token, configMapsOf("again"), http.StatusOK)
	postNamespace(t, s.g, token, `"name": "again-pr-1"`).Want(t, http.StatusCreated)

	// A slip in the set costs nothing.
	s.apply(t, "TenantSet", "teams", "misspelt: 1, "+fmt.Sprintf(spec, "again"), "Invalid")
	s.apply(t, "TenantSet", "teams", fmt.Sprintf(spec, "again"), "Ready")
	s.awaitCode(t, token, configMapsOf("again-pr-1"), http.StatusOK)

	s.apply(t, "TenantSet", "teams", fmt.Sprintf(spec, "another"), "Ready")
	s.apply(t, "TenantSet", "teams", fmt.Sprintf(spec, "again"), "Ready")
	if owner := s.admin.Run("get", "namespace", "again-pr-1", "-o", `jsonpath={.metadata.annotations.gatehouse\.dev/owner}`).OK(t); owner != "" {
		t.Errorf("the namespace has passed to a later tenant of that name, by the mark %s", owner)
	}
}

// All tenants' creates ask for the controller on one Lease, which a burst must not jam.
func (s *liveSite) testRefusedCreates(t *testing.T) {
	token := s.team(t, "flood", `selfService: {prefix: TEAM-pr-, max: 1, profiles: [edit]}, `+liveEditors)
	postNamespace(t, s.g, token, `"name": "flood-pr-1"`).Want(t, http.StatusCreated)
	var callers sync.WaitGroup
	for range 60 {
		callers.Go(func() { postNamespace(t, s.g, token, `"name": "flood-pr-2"`).Want(t, http.StatusForbidden, "max of 1") })
	}
	callers.Wait()
}

// In a list, this object is deeper than Go's JSON decoder goes.
func (s *liveSite) testOddObjects(t *testing.T) {
	s.admin.Input(standInKind("odd.example.com", "v1", "Odd", "Namespaced"), "create", "-f", "-").OK(t)
	s.admin.Run("wait", "--for=condition=Established", "crd/odds.odd.example.com").OK(t)
	s.admin.Run("create", "namespace", "odd").OK(t)
	create := func(name, spec string) {
		body := fmt.Sprintf(`{"apiVersion": "odd.example.com/v1", "kind": "Odd", "metadata": {"name": %q}, "spec": %s}`, name, spec)
		testbed.Check(t, errorOf(s.bed.Cluster.Client.RESTClient().Post().AbsPath("/apis/odd.example.com/v1/namespaces/odd/odds").Body([]byte(body)).DoRaw(t.Context())))
	}
	deep := strings.Repeat("[", 9998) + strings.Repeat("]", 9998)
	create("deep", deep)
	// One pass writes only some of these.
	for i := range 20 {
		create(fmt.Sprint("plain", i), "{}")
	}
	s.apply(t, "TenantSet", "odds", `forEach: {apiVersion: odd.example.com/v1, kind: Odd},
  templates: [{apiVersion: gatehouse.dev/v1, kind: Tenant, metadata: {name: "odd.${namespace}.${name}"}, spec: {namespaces: ["${namespace}"]}}]`, "Ready")
	if made := s.admin.Run("get", "tenantset", "odds", "-o", "jsonpath={.status.tenants}").OK(t); made != "21" {
		t.Errorf("the set is ready with %s tenants", made)
	}
	create("later", deep)
	s.awaitReason(t, "Tenant", "odd.odd.later", "Ready")
}
