package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestACheckedDeleteCollectionHonoursItsOptions(t *testing.T) {
	t.Parallel()
	s := startSharedSite(t)
	collection := s.path("configmaps") + "?labelSelector=team"
	for _, name := range []string{"a1", "a2", "a2-other", "a3", "a4", "a5"} {
		team := map[bool]string{false: "a", true: "b"}[strings.HasSuffix(name, "other")]
		s.admin.post(s.path("configmaps"), s.body("configmaps", name, team)).Want(s, http.StatusCreated)
	}
	names := func(answer testbed.Response) (names string, list *unstructured.UnstructuredList) {
		list = &unstructured.UnstructuredList{}
		testbed.Check(t, list.UnmarshalJSON([]byte(answer.Want(t, http.StatusOK).Body)))
		for _, item := range list.Items {
			names += item.GetName() + " "
		}
		return strings.TrimSpace(names), list
	}
	wantDeleted := func(options, want string) *unstructured.UnstructuredList {
		t.Helper()
		// Without a body, resourceVersion would also be each delete's precondition.
		call := apiCall{method: http.MethodDelete, path: collection + options}
		if strings.Contains(options, "resourceVersion") {
			call.body = "{}"
		}
		got, list := names(s.a.do(call))
		if got != want {
			t.Fatalf("%s deleted %q, want %q", options, got, want)
		}
		return list
	}

	first := wantDeleted("&limit=2&dryRun=All", "a1 a2")
	wantDeleted("&limit=2&continue="+url.QueryEscape(first.GetContinue()), "a3 a4")
	s.admin.post(s.path("configmaps"), s.body("configmaps", "later", "a")).Want(s, http.StatusCreated)
	wantDeleted("&resourceVersionMatch=Exact&resourceVersion="+first.GetResourceVersion(), "a1 a2 a5")
	for options, code := range map[string]int{"&limit=two": 400, "&continue=made-up": 400, "&resourceVersionMatch=Exact": 422, "&timeout=1ns": 504} {
		s.a.delete(collection+options).Want(s, code)
	}
	if left, _ := names(s.admin.get(collection)); left != "a2-other later" {
		t.Errorf("%q are left", left)
	}

	s.g.Relay.Intercept(func(w http.ResponseWriter, r *http.Request, apiserver http.Handler) {
		w.Header().Add("Warning", `299 - "about the `+r.Method+`"`)
		apiserver.ServeHTTP(w, r)
	})
	if got := s.a.delete(collection).Want(s, http.StatusOK).Header["Warning"]; len(got) != 2 {
		t.Errorf("the warnings are %q", got)
	}
}

func TestACheckedDeleteCollectionAddsNoVerbToAnAPI(t *testing.T) {
	t.Parallel()
	name := testbed.Name("owner")
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Documents: fmt.Sprintf(`
apiVersion: gatehouse.dev/v1
kind: Profile
metadata: {name: %[1]s}
spec:
  rules:
    - {apiGroups: [""], resources: [namespaces], verbs: ["*"], clusterScoped: true, labels: {owner: %[1]s}}
    - {apiGroups: [""], resources: [configmaps], verbs: ["*"], names: [one, two]}
`, name) + testbed.Tenant(name, name, name) + "  skipGuards: [escapes]\n"})
	owner := newAPICaller(t, g.Config(bed.Provider.Token("alice", name)))
	owned := testbed.Name("owned")
	owner.post("/api/v1/namespaces", jsonFrom(t, "{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {owner: %s}}}", owned, name)).Want(t, http.StatusCreated)

	owner.delete("/api/v1/namespaces").Want(t, http.StatusMethodNotAllowed)
	owner.get("/api/v1/namespaces/"+owned).Want(t, http.StatusOK, `"Active"`)
	owner.get("/api/v2/namespaces/"+owned).Want(t, http.StatusNotFound, "could not find the requested resource")
	// Each name is a list of its own.
	owner.delete("/api/v1/namespaces/"+name+"/configmaps?limit=1").Want(t, http.StatusBadRequest, "several parts")
}

func TestACheckedDryRunShowsNoPin(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "edit", testbed.GatehouseOptions{})
	caller := newAPICaller(t, team.Config(team.token))
	const secret = "{apiVersion: v1, kind: Secret, metadata: {name: new}}"
	for _, accept := range []string{asJSON, asYAML, asMetadata} {
		call := apiCall{method: http.MethodPatch, path: team.path("secrets/new?fieldManager=x&dryRun=All"), contentType: asApply, body: secret, accept: accept}
		wantWithout(t, caller.do(call).Want(t, http.StatusCreated), "resourceVersion")
	}
	caller.get(team.path("secrets/new")).Want(t, http.StatusNotFound)
}
