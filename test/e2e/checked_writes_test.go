package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestCheckedWrites(t *testing.T) {
	t.Parallel()
	s := startSharedSite(t)
	s.run(t, "answer as the apiserver does", checkSameAsDirect)
	s.run(t, "are refused in every form when a check or label fails", checkRefusals)
	s.run(t, "take no more calls than they need", checkCallCounts)
	s.run(t, "cannot be blinded by Accept", checkAcceptHidesNothing)
	s.run(t, "judge a Scale by its parent and its own checks", checkScale)
	s.run(t, "need the right to create when they create", checkCreatingUpdates)
	s.run(t, "let an object from before a check finish deleting", checkFinalizerRemoval)
	s.run(t, "fall through to the grant that owns the object", checkFallThrough)
	s.run(t, "leave a neighbour's objects alone", func(s *sharedSite) {
		var objects []neighbourObject
		for _, resource := range []string{"deployments", "pods"} {
			name, _ := s.seed(resource, "b")
			objects = append(objects, neighbourObject{s.path(resource), name})
		}
		wantUntouchable(s.T, s.a, map[string]string{"team": "a"}, objects...)
	})
	s.run(t, "come with a warning from check about the shared namespace", func(s *sharedSite) {
		result := s.g.Run("check")
		for _, want := range []string{fmt.Sprintf("namespace %q is shared by the tenants [%s, %s]", s.namespace, s.tenantA, s.tenantB), "every Secret"} {
			if output := result.OK(s) + result.Stderr; !strings.Contains(output, want) {
				s.Errorf("check does not say %q:\n%s", want, output)
			}
		}
	})
}

// comparedWrite is a call whose path lies below a resource's collection.
type comparedWrite struct {
	resource string
	apiCall
	code  int
	warns bool
}

func (s *sharedSite) comparedWrites(encoding, name string) []comparedWrite {
	write := func(method, resource, path string, code int, object *unstructured.Unstructured) comparedWrite {
		return comparedWrite{resource: resource, code: code, apiCall: apiCall{method: method, path: path, contentType: encoding, body: encodeAs(s.T, encoding, object)}}
	}
	deployment := func(value any, field ...string) *unstructured.Unstructured {
		object := s.object("deployments", name, "a")
		testbed.Check(s, unstructured.SetNestedField(object.Object, value, field...))
		return object
	}
	const post, put, remove = http.MethodPost, http.MethodPut, http.MethodDelete
	one := "/" + name
	deprecated := write(post, "deployments", "", 201, deployment("linux", "spec", "template", "spec", "nodeSelector", "beta.kubernetes.io/os"))
	deprecated.warns = true
	text := s.object("configmaps", name, "a")
	text.Object["data"] = map[string]any{"text": "<a> & \"b\"\n\u00e9\u2028\U0001F600", "number": "1e3", "yes": "no"}
	options := func(fields string) *unstructured.Unstructured {
		return objectFrom(s.T, "{apiVersion: v1, kind: DeleteOptions, %s}", fields)
	}
	return []comparedWrite{
		write(post, "deployments", "?dryRun=All", 201, deployment(true, "spec", "paused")),
		deprecated,
		write(post, "deployments", "", 409, deployment(true, "spec", "paused")),
		write(put, "deployments", one+"?fieldManager=second", 200, deployment(int64(2), "spec", "replicas")),
		write(put, "deployments", one, 422, deployment(int64(-1), "spec", "replicas")),
		write(put, "deployments", one, 409, deployment("2", "metadata", "resourceVersion")),
		write(put, "deployments", one, 409, deployment("another", "metadata", "uid")),
		write(put, "deployments", one, 400, deployment("another", "metadata", "name")),
		write(put, "deployments", one+"/status", 200, deployment(int64(1), "status", "replicas")),
		write(put, "deployments", one+"/scale", 200, objectFrom(s.T, "{apiVersion: autoscaling/v1, kind: Scale, metadata: {name: %s}, spec: {replicas: 3}}", name)),
		write(remove, "deployments", one, 409, options("preconditions: {uid: another}")),
		write(remove, "deployments", one, 200, options("propagationPolicy: Background")),
		write(remove, "deployments", one, 404, options("")),
		write(put, "deployments", one, 404, deployment(true, "spec", "paused")),
		write(put, "leases", one, 201, s.object("leases", name, "a")),
		write(post, "pods", "", 201, s.object("pods", name, "a")),
		write(post, "pods", one+"/eviction", 201, objectFrom(s.T, "{apiVersion: policy/v1, kind: Eviction, metadata: {name: %s}}", name)),
		write(post, "pods", one+"/eviction", 404, objectFrom(s.T, "{apiVersion: policy/v1, kind: Eviction, metadata: {name: %s}}", name)),
		write(post, "configmaps", "", 201, text),
		write(remove, "configmaps", "?fieldSelector=metadata.name="+name, 200, options("")),
		write(remove, "configmaps", one, 404, options("")),
	}
}

func (s *sharedSite) comparedPatches() []comparedWrite {
	const one = "/patched"
	patch := func(path, patchType string, code int, body string) comparedWrite {
		return comparedWrite{resource: "deployments", code: code, apiCall: apiCall{method: http.MethodPatch, path: one + path, contentType: patchType, body: body}}
	}
	warned := func(w comparedWrite) comparedWrite { w.warns = true; return w }
	applied := encodeAs(s.T, asYAML, s.object("deployments", "patched", "a"))
	const scale = "{apiVersion: autoscaling/v1, kind: Scale, metadata: {name: patched}, spec: {replicas: 5}}"
	return []comparedWrite{
		patch("", asMergePatch, 404, `{}`),
		patch("?fieldManager=first", asApply, 201, applied),
		patch("?fieldManager=first", asApply, 200, applied),
		patch("?fieldManager=second", asApply, 409, strings.Replace(applied, "replicas: 1", "replicas: 2", 1)),
		patch("?fieldManager=second&force=true", asApply, 200, strings.Replace(applied, "replicas: 1", "replicas: 2", 1)),
		patch("", asApply, 422, applied),
		warned(patch("?fieldManager=second", asApply, 200, "kind: Deployment\n"+strings.Replace(applied, "replicas: 1", "replicas: 2", 1))),
		patch("?fieldManager=second&fieldValidation=Strict", asApply, 400, "kind: Deployment\n"+strings.Replace(applied, "replicas: 1", "replicas: 2", 1)),
		patch("?fieldManager=text", asApply, 200, `{apiVersion: apps/v1, kind: Deployment, metadata: {name: patched, annotations: {text: "a\Nb\x7fc\x9f"}}}`),
		patch("", asMergePatch, 200, `{"spec": {"paused": true}}`),
		warned(patch("", asMergePatch, 200, `{"spec": {"misspelt": true}}`)),
		patch("?fieldValidation=Strict", asMergePatch, 422, `{"spec": {"misspelt": true}}`),
		patch("", asMergePatch, 409, `{"metadata": {"resourceVersion": "2"}}`),
		patch("", asMergePatch, 400, `{"spec": `),
		patch("", asStrategicPatch, 200, `{"metadata": {"finalizers": ["e2e.test/one"]}, "spec": {"template": {"spec": {"containers": [{"name": "more", "image": "x"}]}}}}`),
		patch("", asStrategicPatch, 200, `{"metadata": {"$deleteFromPrimitiveList/finalizers": ["e2e.test/one"], "$setElementOrder/finalizers": ["e2e.test/two"], "finalizers": ["e2e.test/two"]}}`),
		patch("", asJSONPatch, 200, `[{"op": "test", "path": "/spec/paused", "value": true}, {"op": "remove", "path": "/metadata/finalizers"}]`),
		patch("", asJSONPatch, 422, `[{"op": "test", "path": "/spec/paused", "value": false}]`),
		patch("", asJSONPatch, 409, `[{"op": "replace", "path": "/metadata/resourceVersion", "value": "2"}]`),
		patch("", "text/plain", 415, "text"),
		patch("/status", asMergePatch, 200, `{"status": {"replicas": 1}}`),
		patch("/status", asStrategicPatch, 200, `{"status": {"replicas": 2}}`),
		patch("/status", asJSONPatch, 200, `[{"op": "add", "path": "/status/replicas", "value": 3}]`),
		patch("/status?fieldManager=third&force=true", asApply, 200, "{apiVersion: apps/v1, kind: Deployment, metadata: {name: patched}, status: {replicas: 4}}"),
		patch("/scale", asMergePatch, 200, `{"spec": {"replicas": 0}}`),
		patch("/scale", asStrategicPatch, 200, `{"spec": {"replicas": 3}}`),
		patch("/scale", asJSONPatch, 200, `[{"op": "add", "path": "/spec/replicas", "value": 4}]`),
		patch("/scale?fieldManager=fourth&force=true", asApply, 200, scale),
		patch("?dryRun=All", asMergePatch, 200, `{"spec": {"replicas": 1}}`),
		patch("", asMergePatch, 200, `{}`),
	}
}

// checkSameAsDirect sends each write through Gatehouse, and straight to the
// apiserver in another namespace.
func checkSameAsDirect(s *sharedSite) {
	direct := *s
	direct.namespace = testbed.Name("direct")
	bed.Cluster.Kubectl.Run("create", "namespace", direct.namespace).OK(s)
	testbed.Eventually(s, func() error { return codeIs(s.admin.get(direct.path("serviceaccounts", "default")), http.StatusOK) })

	writes := s.comparedPatches()
	for i, encoding := range []string{asJSON, asYAML, asProtobuf} {
		writes = append(writes, s.comparedWrites(encoding, fmt.Sprint("compared-", i))...)
	}
	for _, write := range writes {
		through, straight := write.apiCall, write.apiCall
		through.path, straight.path = s.path(write.resource)+write.path, direct.path(write.resource)+write.path
		got, want := s.a.do(through), s.admin.do(straight)
		lacksWarning := write.warns && want.Header.Get("Warning") == ""
		if want.Code != write.code || lacksWarning {
			s.Errorf("%+v: the apiserver itself answers %d %v %s", write, want.Code, want.Header["Warning"], want.Body)
		}
		if got, want := lastingParts(s.T, got), lastingParts(s.T, want); got != want {
			s.Errorf("%+v:\nthrough Gatehouse %s\ndirectly          %s", write, got, want)
		}
	}
}

// lastingParts is an answer without what differs from one object to the next.
// It has the managedFields in an order that does not depend on the clock.
func lastingParts(t *testing.T, answer testbed.Response) string {
	var body map[string]any
	testbed.Check(t, json.Unmarshal([]byte(answer.Body), &body))
	if body["kind"] == "Status" {
		return fmt.Sprint(answer.Code, answer.Header["Warning"], body["status"], body["reason"])
	}
	var strip func(any)
	strip = func(value any) {
		switch value := value.(type) {
		case []any:
			for _, item := range value {
				strip(item)
			}
		case map[string]any:
			for _, key := range []string{"namespace", "uid", "resourceVersion", "creationTimestamp", "time"} {
				delete(value, key)
			}
			for _, item := range value {
				strip(item)
			}
			if entries, ok := value["managedFields"].([]any); ok {
				slices.SortFunc(entries, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
			}
		}
	}
	strip(body)
	return regexp.MustCompile(`kube-api-access-\w+`).ReplaceAllString(fmt.Sprint(answer.Code, answer.Header["Warning"], body), "")
}

func checkRefusals(s *sharedSite) {
	// The status of a Pod can change its labels and annotations.
	name, path := s.seed("pods", "a")
	stored := objectIn(s.T, s.admin.get(path))
	for _, fault := range []struct{ field, key, value, message string }{
		{"annotations", "mode", "bad", "the mode is bad; an administrator can change the rule's checks"},
		{"labels", "team", "b", "needs the labels team=a"},
	} {
		changed, fresh := stored.DeepCopy(), s.object("pods", "refused", "a")
		patch := objectFrom(s.T, "{apiVersion: v1, kind: Pod, metadata: {name: %s, %s: {%s: %s}}}", name, fault.field, fault.key, fault.value)
		for _, object := range []*unstructured.Unstructured{changed, fresh} {
			testbed.Check(s, unstructured.SetNestedField(object.Object, fault.value, "metadata", fault.field, fault.key))
		}
		calls := []apiCall{{method: http.MethodPatch, path: s.path("pods", "refused") + "?fieldManager=x", contentType: asApply, body: encodeAs(s.T, asApply, fresh)}}
		for _, encoding := range []string{asJSON, asYAML, asProtobuf} {
			calls = append(calls, apiCall{method: http.MethodPost, path: s.path("pods"), contentType: encoding, body: encodeAs(s.T, encoding, fresh)})
			for _, target := range []string{path, path + "/status"} {
				calls = append(calls, apiCall{method: http.MethodPut, path: target, contentType: encoding, body: encodeAs(s.T, encoding, changed)})
			}
		}
		for _, target := range []string{path, path + "/status"} {
			calls = append(calls,
				apiCall{method: http.MethodPatch, path: target, contentType: asMergePatch, body: encodeAs(s.T, asJSON, patch)},
				apiCall{method: http.MethodPatch, path: target, contentType: asStrategicPatch, body: encodeAs(s.T, asJSON, patch)},
				apiCall{method: http.MethodPatch, path: target + "?fieldManager=x&force=true", contentType: asApply, body: encodeAs(s.T, asApply, patch)},
				apiCall{method: http.MethodPatch, path: target, contentType: asJSONPatch,
					body: fmt.Sprintf(`[{"op": "add", "path": "/metadata/%s", "value": {%q: %q}}]`, fault.field, fault.key, fault.value)})
		}
		for _, call := range calls {
			s.a.do(call).Want(s, http.StatusForbidden, "rule 1 of profile", fault.message)
		}
	}
	s.admin.get(s.path("pods", "refused")).Want(s, http.StatusNotFound)
	s.admin.get(path).Want(s, http.StatusOK, fmt.Sprintf(`"resourceVersion":%q`, stored.GetResourceVersion()))
}

func checkCallCounts(s *sharedSite) {
	path, body := s.path("deployments", "counted"), s.body("deployments", "counted", "a")
	const patch = `{"spec": {"replicas": 2}}`
	for _, c := range []struct {
		call apiCall
		want string
	}{
		{apiCall{method: http.MethodPost, path: s.path("deployments"), body: body}, "POST?dryRun POST"},
		{apiCall{method: http.MethodGet, path: path}, "GET"},
		{apiCall{method: http.MethodGet, path: path, accept: asTable}, "GET GET"},
		{apiCall{method: http.MethodGet, path: path, accept: asYAML}, "GET GET GET"},
		{apiCall{method: http.MethodPatch, path: path, contentType: asMergePatch, body: patch}, "GET PATCH?dryRun PATCH"},
		{apiCall{method: http.MethodPatch, path: path + "/scale", contentType: asMergePatch, body: patch}, "GET GET PATCH?dryRun PATCH"},
		{apiCall{method: http.MethodPut, path: path, body: body}, "GET PUT?dryRun PUT?dryRun PUT"},
	} {
		wantUpstreamCalls(s.T, s.g, c.want, func() { s.a.do(c.call) })
	}
}

func checkAcceptHidesNothing(s *sharedSite) {
	name, path := s.seed("configmaps", "a")
	for accept, want := range map[string]string{asMetadata: `"PartialObjectMetadata"`, asTable: `"Table"`, asYAML: "kind: ConfigMap", asProtobuf: "k8s\x00"} {
		patch := apiCall{method: http.MethodPatch, path: path, contentType: asMergePatch, accept: accept, body: `{"data": {"mode": "bad"}}`}
		s.a.do(patch).Want(s, http.StatusForbidden, "the mode is bad")
		patch.body = `{"data": {"mode": "fine"}}`
		s.a.do(patch).Want(s, http.StatusOK, want, name)
		s.a.do(apiCall{method: http.MethodGet, path: path, accept: accept}).Want(s, http.StatusOK, want, name)
	}
}

func checkScale(s *sharedSite) {
	name, own := s.seed("deployments", "a")
	_, other := s.seed("deployments", "b")
	s.a.get(own+"/scale").Want(s, http.StatusOK, `"Scale"`)
	s.a.patch(own+"/scale", asMergePatch, `{"spec": {"replicas": 5}}`).Want(s, http.StatusOK)
	s.a.patch(own+"/scale", asMergePatch, `{"spec": {"replicas": 6}}`).Want(s, http.StatusForbidden, "rule 2 of", "at most five")
	for _, encoding := range []string{asJSON, asYAML, asProtobuf} {
		scale := objectFrom(s.T, "{apiVersion: autoscaling/v1, kind: Scale, metadata: {name: %s}, spec: {replicas: 6}}", name)
		s.a.do(apiCall{method: http.MethodPut, path: own + "/scale", contentType: encoding, body: encodeAs(s.T, encoding, scale)}).Want(s, http.StatusForbidden)
	}
	s.a.patch(other+"/scale", asMergePatch, `{"metadata": {"labels": {"team": "a"}}, "spec": {"replicas": 2}}`).Want(s, http.StatusNotFound)
	s.admin.get(own).Want(s, http.StatusOK, `"replicas":5`)
	s.admin.get(other).Want(s, http.StatusOK, `"replicas":1`)
}

func checkCreatingUpdates(s *sharedSite) {
	for _, write := range []func(path, body string) testbed.Response{
		s.a.put,
		func(path, body string) testbed.Response { return s.a.patch(path, asApply, body) },
	} {
		name := testbed.Name("lease")
		path, founded := s.path("leases", name), s.body("leases", name, "a")
		inherited := strings.Replace(founded, "founder", "heir", 1)
		write(path, inherited).Want(s, http.StatusForbidden, "only the founder creates")
		write(path, s.body("leases", name, "b")).Want(s, http.StatusForbidden, "needs the labels")
		s.admin.get(path).Want(s, http.StatusNotFound)
		version := objectIn(s.T, write(path, founded).Want(s, http.StatusCreated)).GetResourceVersion()
		write(path, strings.Replace(inherited, `"name"`, `"resourceVersion":"`+version+`","name"`, 1)).Want(s, http.StatusOK, "heir")
		// Gatehouse reads the Lease as the tenant, which gives the caller no get.
		s.a.get(path).Want(s, http.StatusForbidden)
	}
}

func checkFinalizerRemoval(s *sharedSite) {
	_, path := s.seed("configmaps", "a")
	s.admin.patch(path, asMergePatch, `{"data": {"mode": "bad"}, "metadata": {"finalizers": ["e2e.test/one", "e2e.test/two"]}}`).Want(s, http.StatusOK)
	s.a.delete(path).Want(s, http.StatusOK, "deletionTimestamp")
	s.a.patch(path, asMergePatch, `{"data": {"more": "x"}, "metadata": {"finalizers": null}}`).Want(s, http.StatusForbidden, "the mode is bad")
	s.a.patch(path, asJSONPatch, `[{"op": "remove", "path": "/metadata/finalizers/0"}]`).Want(s, http.StatusOK)
	last := objectIn(s.T, s.a.get(path))
	last.SetFinalizers(nil)
	s.a.put(path, encodeAs(s.T, asJSON, last)).Want(s, http.StatusOK)
	s.admin.get(path).Want(s, http.StatusNotFound)
}

func checkFallThrough(s *sharedSite) {
	var paths []string
	for team, tenant := range map[string]string{"a": s.tenantA, "b": s.tenantB} {
		name := testbed.Name("fallen")
		path := s.path("services", name)
		s.both.post(s.path("services"), s.body("services", name, team)).Want(s, http.StatusCreated)
		s.both.get(path).Want(s, http.StatusOK)
		answer := s.both.patch(path, asMergePatch, `{"metadata": {"labels": {"more": "x"}}}`).Want(s, http.StatusOK)
		if event := s.g.AwaitAudit(s, "ResponseComplete", answer.Header.Get("Audit-Id")); event.ImpersonatedUser.Username != "gatehouse:tenant:"+tenant {
			s.Errorf("the patch of team %s is recorded as %s", team, event.ImpersonatedUser.Username)
		}
		paths = append(paths, path)
	}
	// A request runs under one grant, so it cannot move an object between two.
	_, moved := s.seed("services", "a")
	s.both.patch(moved, asMergePatch, `{"metadata": {"labels": {"team": "b"}}}`).Want(s, http.StatusForbidden)
	name, third := s.seed("services", "c")
	s.both.get(third).Want(s, http.StatusNotFound)

	wantWithout(s.T, s.both.delete(s.path("services")).Want(s, http.StatusOK), name)
	for _, path := range append(paths, moved) {
		s.admin.get(path).Want(s, http.StatusNotFound)
	}
	s.admin.get(third).Want(s, http.StatusOK)
}

// An aggregated server might store a dry run, so none is sent on trust.
func TestCheckedWritesNeedADeclaredAggregatedAPI(t *testing.T) {
	t.Parallel()
	team, trusting := testbed.Name("team"), testbed.Name("trusting")
	group := team + ".e2e.test"
	serveAggregatedKind(t, customKind{group: group, version: "v1", kind: "Widget"})
	profile := func(name, dryRunGroups string) string {
		return fmt.Sprintf(`
---
apiVersion: gatehouse.dev/v1
kind: Profile
metadata: {name: %s}
spec:
  dryRunGroups: [%s]
  rules: [{apiGroups: [%s], resources: [widgets], verbs: ["*"], labels: {team: a}}]
`, name, dryRunGroups, group) + testbed.Tenant(name, name, team)
	}
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Relay: true, Documents: profile(team, "") + profile(trusting, group)})
	caller := newAPICaller(t, g.Config(bed.Provider.Token("alice", team)))
	widgets := "/apis/" + group + "/v1/namespaces/" + team + "/widgets"
	widget := jsonFrom(t, "{apiVersion: %s/v1, kind: Widget, metadata: {name: one, labels: {team: a}}}", group)

	wantUpstreamCalls(t, g, "", func() { caller.post(widgets, widget).Want(t, http.StatusForbidden, "aggregated", "dryRunGroups") })
	newAPICaller(t, g.Config(bed.Provider.Token("bob", trusting))).post(widgets, widget).Want(t, http.StatusCreated)
	wantUpstreamCalls(t, g, "GET", func() { caller.patch(widgets+"/one", asMergePatch, `{}`).Want(t, http.StatusForbidden, "dryRunGroups") })
	// Reads and deletes take no dry run.
	caller.get(widgets+"/one").Want(t, http.StatusOK)
	caller.delete(widgets+"/one").Want(t, http.StatusOK)
}
