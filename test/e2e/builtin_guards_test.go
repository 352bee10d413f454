package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

// publishedCRDsEnv lists files or folders of the guarded projects' own CRDs,
// as PATH does. They are installed in place of stand-ins without a schema.
const publishedCRDsEnv = "GATEHOUSE_TEST_CRDS"

const everythingProfile = `
apiVersion: gatehouse.dev/v1
kind: Profile
metadata: {name: everything}
spec:
  rules:
    - {apiGroups: ["*"], resources: ["*"], verbs: ["*"]}
    - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], clusterScoped: true}
`

// Every guard is on for every case, so a case that one guard allows is allowed by all.
func TestEveryCheckOfEveryGuard(t *testing.T) {
	t.Parallel()
	own := testbed.New(t) // the kinds would clash with other tests'
	for _, path := range filepath.SplitList(os.Getenv(publishedCRDsEnv)) {
		own.Cluster.Kubectl.Run("apply", "--server-side", "-f", path).OK(t)
	}
	for _, guard := range builtinGuards(t) {
		name := guard.Metadata.Name
		t.Run(name, func(t *testing.T) {
			cases := readGuardCases(t, name)
			site := startGuardSite(t, own, name, cases)
			for _, c := range cases {
				t.Run(c.Name, func(t *testing.T) { site.try(t, c) })
			}
			wantEveryCheckRefused(t, guard, site.refused)
		})
	}
}

// guardSite has a tenant for each set of params that a guard's cases use.
type guardSite struct {
	bed     *testbed.Bed
	gate    *testbed.Gatehouse
	guard   string
	tenants map[string]string // by their params, as JSON
	refused []refusedWrite
}

func startGuardSite(t *testing.T, own *testbed.Bed, guard string, cases []guardCase) *guardSite {
	s := &guardSite{bed: own, guard: guard, tenants: map[string]string{}}
	installStandIns(t, newAPICaller(t, own.Cluster.Admin), cases)
	documents := everythingProfile
	for _, c := range cases {
		for _, params := range []string{paramsJSON(t, c.Params), paramsJSON(t, c.Params, c.AllowedBy)} {
			if s.tenants[params] == "" {
				s.tenants[params] = testbed.Name("tenant")
				documents += paramTenant(s.tenants[params], "everything", params, guardCaseNamespace, guardCaseNamespace+"-2")
			}
		}
	}
	s.gate = own.Gatehouse(t, testbed.GatehouseOptions{Spec: `guards: ["*"]`, Documents: documents, WithoutRace: true})
	return s
}

func paramsJSON(t *testing.T, layers ...map[string][]string) string {
	params := map[string][]string{}
	for _, layer := range layers {
		maps.Copy(params, layer)
	}
	text, err := json.Marshal(params)
	testbed.Check(t, err)
	return string(text)
}

func (s *guardSite) try(t *testing.T, c guardCase) {
	method, path := http.MethodPost, c.collection()
	if c.Stored != nil {
		admin := newAPICaller(t, s.bed.Cluster.Admin)
		stored := admin.post(path, encodeAs(t, asJSON, c.Stored)).Want(t, http.StatusCreated)
		method, path = http.MethodPut, path+"/"+c.Object.GetName()
		defer admin.delete(path)
		if c.Subresource != "" {
			path += "/" + c.Subresource
		}
		c.Object.SetResourceVersion(objectIn(t, stored).GetResourceVersion())
	}
	writer := func(params string) func(body string) testbed.Response {
		caller := newAPICaller(t, s.gate.Config(s.bed.Provider.Token(testbed.Name("user"), s.tenants[params])))
		return func(body string) testbed.Response {
			return caller.do(apiCall{method: method, path: path + "?dryRun=All&fieldValidation=Strict", body: body})
		}
	}
	wantAllowed := func(answer testbed.Response) {
		if answer.Code != http.StatusOK && answer.Code != http.StatusCreated {
			t.Errorf("got %d, want it allowed: %s", answer.Code, answer.Body)
		}
	}

	body := encodeAs(t, asJSON, &c.Object)
	write := writer(paramsJSON(t, c.Params))
	writers := []func(string) testbed.Response{write}
	if c.Refused == "" {
		wantAllowed(write(body))
	} else {
		s.wantRefused(t, c, write(body))
	}
	if c.AllowedBy != nil {
		writers = append(writers, writer(paramsJSON(t, c.Params, c.AllowedBy)))
		wantAllowed(writers[1](body))
	}
	for _, variant := range omissions(json.RawMessage(body)) {
		for _, write := range writers {
			answer := write(string(variant))
			wasJudged := answer.Code != http.StatusTooManyRequests
			if !wasJudged || strings.Contains(answer.Body, "could not be evaluated") {
				t.Fatalf("%s\ngot %d: %s", variant, answer.Code, answer.Body)
			}
		}
	}
}

func (s *guardSite) wantRefused(t *testing.T, c guardCase, answer testbed.Response) {
	var status metav1.Status
	testbed.Check(t, json.Unmarshal([]byte(answer.Want(t, http.StatusForbidden).Body), &status))
	s.refused = append(s.refused, refusedWrite{c.resource(), status.Message})
	for _, text := range []string{fmt.Sprintf("guard %q", s.guard), c.Refused} {
		if !strings.Contains(status.Message, text) {
			t.Errorf("the refusal lacks %q: %s", text, status.Message)
		}
	}
	// A way around Gatehouse is not something to allow in part.
	if s.guard == "escapes" {
		return
	}
	namesParam := func(param string) bool { return strings.Contains(status.Message, param) }
	if !slices.ContainsFunc(slices.Collect(maps.Keys(c.AllowedBy)), namesParam) {
		t.Errorf("the refusal names no param of allowedBy: %s", status.Message)
	}
}

// installStandIns defines the cases' kinds that the cluster does not serve yet.
func installStandIns(t *testing.T, admin apiCaller, cases []guardCase) {
	for _, c := range cases {
		if admin.get(c.collection()).Code != http.StatusOK {
			defineVersion(t, admin, c)
		}
	}
	for _, c := range cases {
		testbed.Eventually(t, func() error { return codeIs(admin.get(c.collection()), http.StatusOK) })
	}
}

func defineVersion(t *testing.T, admin apiCaller, c guardCase) {
	const definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	const served = `{"name": %q, "served": true, "storage": %t, "subresources": {"status": {}},
		"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}`
	resource := c.resource()
	version := resource.Version
	path := definitions + "/" + resource.GroupResource().String()
	defined := admin.get(path)
	switch {
	case defined.Code == http.StatusNotFound:
		scope := "Namespaced"
		if c.ClusterScoped {
			scope = "Cluster"
		}
		admin.post(definitions, jsonFrom(t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
			metadata: {name: %s, annotations: {api-approved.kubernetes.io: unapproved}},
			spec: {group: %s, scope: %s, names: {kind: %s, plural: %s}, versions: [%s]}}`,
			resource.GroupResource(), resource.Group, scope, c.Object.GetKind(), resource.Resource, fmt.Sprintf(served, version, true))).Want(t, http.StatusCreated)
	case !strings.Contains(defined.Body, fmt.Sprintf(`{"name":%q,"served":true`, version)):
		admin.patch(path, asJSONPatch, `[{"op": "add", "path": "/spec/versions/-", "value": `+fmt.Sprintf(served, version, false)+`}]`).Want(t, http.StatusOK)
	}
}
