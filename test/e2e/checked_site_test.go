package e2e

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"gatehouse.dev/gatehouse/test/testbed"
)

const (
	asJSON           = runtime.ContentTypeJSON
	asYAML           = runtime.ContentTypeYAML
	asProtobuf       = runtime.ContentTypeProtobuf
	asJSONPatch      = "application/json-patch+json"
	asMergePatch     = "application/merge-patch+json"
	asStrategicPatch = "application/strategic-merge-patch+json"
	asApply          = "application/apply-patch+yaml"
	asMetadata       = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
	asTable          = "application/json;as=Table;g=meta.k8s.io;v=v1"

	// neighbourMark is in every object that a caller must not see.
	neighbourMark = "only-for-the-neighbour"
)

// apiCall is a request exactly as it is sent. Its types default to JSON.
type apiCall struct{ method, path, contentType, body, accept string }

// apiCaller sends apiCalls on one connection. It never stops the test, so relay
// hooks and goroutines can use it.
type apiCaller struct {
	t      *testing.T
	host   string
	client *http.Client
}

func newAPICaller(t *testing.T, config *rest.Config) apiCaller {
	client, err := rest.HTTPClientFor(config)
	testbed.Check(t, err)
	return apiCaller{t, config.Host, client}
}

func (c apiCaller) do(call apiCall) testbed.Response {
	ctx, cancel := context.WithTimeout(context.Background(), testbed.Patience)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, call.method, c.host+call.path, strings.NewReader(call.body))
	if err != nil {
		c.t.Error(err)
		return testbed.Response{}
	}
	req.Header = http.Header{"User-Agent": {"e2e"}, "Content-Type": {cmp.Or(call.contentType, asJSON)}, "Accept": {cmp.Or(call.accept, asJSON)}}
	resp, err := c.client.Do(req)
	if err != nil {
		c.t.Error(err)
		return testbed.Response{}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		c.t.Error(err)
	}
	return testbed.Response{Code: resp.StatusCode, Header: resp.Header, Body: string(body)}
}

func (c apiCaller) get(path string) testbed.Response {
	return c.do(apiCall{method: http.MethodGet, path: path})
}

func (c apiCaller) post(path, body string) testbed.Response {
	return c.do(apiCall{method: http.MethodPost, path: path, body: body})
}

func (c apiCaller) put(path, body string) testbed.Response {
	return c.do(apiCall{method: http.MethodPut, path: path, body: body})
}

func (c apiCaller) patch(path, patchType, body string) testbed.Response {
	if patchType == asApply && !strings.Contains(path, "?") {
		path += "?fieldManager=applier&force=true"
	}
	return c.do(apiCall{method: http.MethodPatch, path: path, contentType: patchType, body: body})
}

func (c apiCaller) delete(path string) testbed.Response {
	return c.do(apiCall{method: http.MethodDelete, path: path})
}

// objectFrom reads one object written as YAML or JSON.
func objectFrom(t *testing.T, format string, args ...any) *unstructured.Unstructured {
	t.Helper()
	if len(args) > 0 {
		format = fmt.Sprintf(format, args...)
	}
	data, err := yaml.YAMLToJSON([]byte(format))
	testbed.Check(t, err)
	object := &unstructured.Unstructured{}
	testbed.Check(t, object.UnmarshalJSON(data))
	return object
}

func objectIn(t *testing.T, answer testbed.Response) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	testbed.Check(t, object.UnmarshalJSON([]byte(answer.Body)))
	return object
}

// encodeAs returns an object in an encoding. Custom resources have no protobuf
// form, so they stay JSON, which the apiserver refuses under that type.
func encodeAs(t *testing.T, encoding string, object *unstructured.Unstructured) string {
	t.Helper()
	data, err := json.Marshal(object.Object)
	testbed.Check(t, err)
	switch {
	case encoding == asYAML || encoding == asApply:
		data, err = yaml.JSONToYAML(data)
		testbed.Check(t, err)
	case encoding == asProtobuf && scheme.Scheme.Recognizes(object.GroupVersionKind()):
		typed, _, err := scheme.Codecs.UniversalDeserializer().Decode(data, nil, nil)
		testbed.Check(t, err)
		var encoded bytes.Buffer
		testbed.Check(t, protobuf.NewSerializer(scheme.Scheme, scheme.Scheme).Encode(typed, &encoded))
		data = encoded.Bytes()
	}
	return string(data)
}

// jsonFrom is objectFrom, as a request's body.
func jsonFrom(t *testing.T, format string, args ...any) string {
	t.Helper()
	return encodeAs(t, asJSON, objectFrom(t, format, args...))
}

// paramTenant is testbed.Tenant with params, which are YAML in flow style.
func paramTenant(name, profile, params string, namespaces ...string) string {
	if namespaces == nil {
		namespaces = []string{}
	}
	return testbed.Tenant(name, profile, namespaces...) + "  params: " + params + "\n"
}

const sharedProfile = `
---
apiVersion: gatehouse.dev/v1
kind: Profile
metadata: {name: %s}
spec:
  rules:
    - apiGroups: ["", apps]
      resources: [configmaps, services, pods, pods/status, pods/eviction, deployments, deployments/status, serviceaccounts/token]
      verbs: [get, list, watch, create, update, patch, delete, deletecollection]
      labels: &own {team: "${team}"}
      checks:
        - expression: object.metadata.?annotations.?mode.orValue('') != 'bad' && object.?data.?mode.orValue('') != 'bad'
          message: the mode is bad
        - expression: "!has(object.data) || !(has(object.data.left) && has(object.data.right))"
          message: left and right exclude each other
    - apiGroups: [apps]
      resources: [deployments/scale]
      verbs: [get, update, patch]
      labels: *own
      checks:
        - {expression: "object.spec.?replicas.orValue(0) <= 5", message: at most five replicas}
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [update, patch], labels: *own}
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      verbs: [create]
      labels: *own
      checks:
        - {expression: "object.spec.holderIdentity == 'founder'", message: only the founder creates}
`

// sharedSite is a namespace that the teams a and b share, each owning the
// objects with its label. Requests to the apiserver pass through a relay.
type sharedSite struct {
	*testing.T
	g                *testbed.Gatehouse
	namespace        string
	tenantA, tenantB string
	// a is in one team, both in the two, and admin bypasses Gatehouse.
	a, both, admin apiCaller
}

func startSharedSite(t *testing.T) *sharedSite {
	return startSharedSiteWith(t, testbed.GatehouseOptions{})
}

func startSharedSiteWith(t *testing.T, options testbed.GatehouseOptions) *sharedSite {
	s := &sharedSite{T: t, namespace: testbed.Name("shared"), tenantA: testbed.Name("a"), tenantB: testbed.Name("b")}
	options.Relay = true
	options.Documents = fmt.Sprintf(sharedProfile, s.namespace) +
		paramTenant(s.tenantA, s.namespace, "{team: a}", s.namespace) + "  skipGuards: [escapes]\n" +
		paramTenant(s.tenantB, s.namespace, "{team: b}", s.namespace)
	s.g = bed.Gatehouse(t, options)
	s.a = newAPICaller(t, s.g.Config(bed.Provider.Token("alice", s.tenantA)))
	s.both = newAPICaller(t, s.g.Config(bed.Provider.Token("bob", s.tenantA, s.tenantB)))
	s.admin = newAPICaller(t, bed.Cluster.Admin)
	// Pods need the namespace's ServiceAccount.
	testbed.Eventually(t, func() error { return codeIs(s.admin.get(s.path("serviceaccounts", "default")), http.StatusOK) })
	return s
}

func codeIs(answer testbed.Response, code int) error {
	if answer.Code != code {
		return fmt.Errorf("got %d, want %d: %s", answer.Code, code, answer.Body)
	}
	return nil
}

// run runs a subtest. They run in turn, since they share the relay's hook.
func (s *sharedSite) run(t *testing.T, name string, test func(*sharedSite)) {
	t.Run(name, func(t *testing.T) {
		own := *s
		own.T, own.a.t, own.both.t, own.admin.t = t, t, t, t
		defer s.g.Relay.Intercept(nil)
		test(&own)
	})
}

func (s *sharedSite) path(resource string, rest ...string) string {
	prefix := cmp.Or(map[string]string{"deployments": "/apis/apps/v1", "leases": "/apis/coordination.k8s.io/v1"}[resource], "/api/v1")
	return strings.Join(append([]string{prefix, "namespaces", s.namespace, resource}, rest...), "/")
}

// object returns a valid object of a team. Those of b carry neighbourMark.
func (s *sharedSite) object(resource, name, team string) *unstructured.Unstructured {
	const podSpec = "{containers: [{name: main, image: example}]}"
	object := objectFrom(s.T, "{%s}", map[string]string{
		"configmaps":      "apiVersion: v1, kind: ConfigMap, data: {mode: good}",
		"serviceaccounts": "apiVersion: v1, kind: ServiceAccount",
		"services":        "apiVersion: v1, kind: Service, spec: {type: NodePort, ports: [{port: 80}]}",
		"pods":            "apiVersion: v1, kind: Pod, spec: " + podSpec,
		"leases":          "apiVersion: coordination.k8s.io/v1, kind: Lease, spec: {holderIdentity: founder}",
		"deployments": "apiVersion: apps/v1, kind: Deployment, spec: {replicas: 1, selector: {matchLabels: {app: x}}, " +
			"template: {metadata: {labels: {app: x}}, spec: " + podSpec + "}}",
	}[resource])
	object.SetName(name)
	object.SetLabels(map[string]string{"team": team})
	if team == "b" {
		object.SetAnnotations(map[string]string{"note": neighbourMark})
	}
	return object
}

func (s *sharedSite) body(resource, name, team string) string {
	return encodeAs(s.T, asJSON, s.object(resource, name, team))
}

// seed stores a team's object under a new name, and returns that name and its path.
func (s *sharedSite) seed(resource, team string) (name, path string) {
	s.Helper()
	name = testbed.Name("object")
	s.admin.post(s.path(resource), s.body(resource, name, team)).Want(s, http.StatusCreated)
	return name, s.path(resource, name)
}

// giveAway returns a step that hands an object to team b.
func (s *sharedSite) giveAway(path string) func() {
	return func() {
		patch := `{"metadata": {"labels": {"team": "b"}, "annotations": {"note": "` + neighbourMark + `"}}}`
		if err := codeIs(s.admin.patch(path, asMergePatch, patch), http.StatusOK); err != nil {
			s.Error(err)
		}
	}
}

func isDryRun(r *http.Request) bool    { return r.URL.Query().Has("dryRun") }
func isRealWrite(r *http.Request) bool { return r.Method != http.MethodGet && !isDryRun(r) }

// before runs step once, just before the apiserver gets a caller's first
// request that matches. The test fails if there is none.
func (s *sharedSite) before(matches func(*http.Request) bool, step func()) {
	var once sync.Once
	s.g.Relay.Intercept(func(w http.ResponseWriter, r *http.Request, apiserver http.Handler) {
		if r.Header.Get("Impersonate-User") != "" && matches(r) {
			once.Do(step)
		}
		apiserver.ServeHTTP(w, r)
	})
	s.Cleanup(func() { once.Do(func() { s.Error("the request to interfere with never came") }) })
}

// upstreamCalls returns the methods of the requests that step caused, with
// "?dryRun" after those that had it. It leaves out lookups of APIServices.
func upstreamCalls(g *testbed.Gatehouse, step func()) string {
	earlier := len(g.Relay.Impersonated())
	step()
	var calls []string
	for _, r := range g.Relay.Impersonated()[earlier:] {
		if r.URL.Query().Has("dryRun") {
			calls = append(calls, r.Method+"?dryRun")
		} else if !strings.Contains(r.URL.Path, "/apiservices/") {
			calls = append(calls, r.Method)
		}
	}
	return strings.Join(calls, " ")
}

func wantUpstreamCalls(t *testing.T, g *testbed.Gatehouse, want string, step func()) {
	t.Helper()
	if got := upstreamCalls(g, step); got != want {
		t.Errorf("the apiserver got %q, want %q", got, want)
	}
}

// wantWithout requires that an answer holds none of the texts.
func wantWithout(t *testing.T, answer testbed.Response, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if strings.Contains(answer.Body+fmt.Sprint(answer.Header), text) {
			t.Errorf("the answer holds %q: %d %v %s", text, answer.Code, answer.Header["Warning"], answer.Body)
		}
	}
}
