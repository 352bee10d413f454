package authz_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
)

// builtinCase is a request by the one member of a tenant.
type builtinCase struct {
	// request is VERB RESOURCE[.GROUP][/SUBRESOURCE] [NAMESPACE/]NAME. The
	// namespace is own by default, and - for a cluster-scoped resource.
	request string
	// object is what a write would store, and stored what is there, each as the
	// inside of a YAML flow map.
	object, stored string
	// refusal is part of the reason, or empty if the request is allowed.
	refusal string
}

// builtinParams reads a tenant's params from name=value pairs.
func builtinParams(pairs string) map[string]authz.Param {
	params := map[string]authz.Param{}
	for pair := range strings.FieldsSeq(pairs) {
		name, value, _ := strings.Cut(pair, "=")
		params[name] = append(params[name], value)
	}
	return params
}

func compileBuiltin(profile, params string) (*authz.Policy, error) {
	policy, err := authz.Compile(authz.Documents{
		Tenants: []authz.Tenant{{Metadata: authz.Metadata{Name: "team"}, Spec: authz.TenantSpec{
			Namespaces: []string{"own", "own-too"}, Params: builtinParams(params),
			Members: []authz.Member{{Source: "corp", User: "alice", Profile: profile}},
		}}},
		// The guards must hold under the widest profile that a confined tenant can have.
		Profiles: []authz.Profile{{Metadata: authz.Metadata{Name: "everything"}, Spec: authz.ProfileSpec{Rules: []authz.Rule{
			{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"*"}},
			{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"*"}, ClusterScoped: true},
		}}}},
	})
	if err != nil {
		return nil, err
	}
	return policy.WithRoles(map[string][]rbacv1.PolicyRule{}), nil
}

func builtinRequest(text string) authz.Request {
	words := append(strings.Fields(text), "x")
	req := authz.Request{Verb: words[0], Scope: authz.Namespaced, Namespace: "own", Name: words[2], MayCreate: words[0] == "update"}
	req.Resource, req.Subresource, _ = strings.Cut(words[1], "/")
	req.Resource, req.APIGroup, _ = strings.Cut(req.Resource, ".")
	if namespace, name, ok := strings.Cut(req.Name, "/"); ok {
		req.Namespace, req.Name = namespace, name
	}
	if req.Namespace == "-" {
		req.Namespace, req.Scope = "", authz.ClusterScoped
	}
	return req
}

func builtinObject(t *testing.T, name, fields string) *unstructured.Unstructured {
	data, err := yaml.YAMLToJSONStrict([]byte("{" + fields + "}"))
	object := &unstructured.Unstructured{}
	if err := errors.Join(err, utiljson.Unmarshal(data, &object.Object)); err != nil {
		t.Fatalf("%s: %v", fields, err)
	}
	object.SetName(name)
	return object
}

// outcome judges the case as the proxy would, with its objects in place of the apiserver's.
func (c builtinCase) outcome(t *testing.T, policy *authz.Policy) error {
	w := authz.Write{Caller: &authn.Identity{Source: "corp", User: "alice"}, Request: builtinRequest(c.request)}
	req := &w.Request
	w.Object = builtinObject(t, req.Name, c.object)
	if req.Verb != "create" || req.Subresource != "" {
		w.Stored = builtinObject(t, req.Name, c.stored)
		w.OldObject = w.Stored
	} else {
		req.Name = ""
	}
	decision := policy.Decide(w.Caller, *req, time.Now())
	if decision.Verdict != authz.Allow {
		return errors.New(decision.Reason)
	} else if decision.Unconditional() || len(decision.Slices) > 0 {
		return nil
	}
	var refusals []error
	for _, option := range decision.Options {
		var err error
		if w.Stored != nil && !option.Owns(w.Stored) {
			err = errors.New("not found")
		} else if req.Verb != "get" && req.Verb != "delete" {
			err = option.Admit(t.Context(), w)
		}
		if err == nil {
			return nil
		}
		refusals = append(refusals, err)
	}
	return errors.Join(refusals...)
}

func runBuiltinCases(t *testing.T, profile, params string, cases []builtinCase) {
	t.Helper()
	policy, err := compileBuiltin(profile, params)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range cases {
		got := ""
		if err := c.outcome(t, policy); err != nil {
			got = err.Error()
		}
		// A check must refuse by its verdict, and not by tripping over a missing field.
		if (got == "") != (c.refusal == "") || !strings.Contains(got, c.refusal) || strings.Contains(got, "could not be evaluated") {
			t.Errorf("%s {%s} with the params %q:\n got %q\nwant %q", c.request, c.object, params, got, c.refusal)
		}
	}
}

// specCases are creates of a resource, as pairs of a spec's inside and the refusal.
func specCases(resource string, pairs ...[2]string) []builtinCase {
	cases := make([]builtinCase, len(pairs))
	for i, pair := range pairs {
		cases[i] = builtinCase{request: "create " + resource, object: "spec: {" + pair[0] + "}", refusal: pair[1]}
	}
	return cases
}

// requestCases are requests that the URL settles, all with the same outcome.
func requestCases(refusal string, requests ...string) []builtinCase {
	cases := make([]builtinCase, len(requests))
	for i, request := range requests {
		cases[i] = builtinCase{request: request, refusal: refusal}
	}
	return cases
}

func TestBuiltinsRefuseBadParamsAtLoad(t *testing.T) {
	for _, c := range []struct{ profile, params, want string }{
		{"karmada-agent", "", "is required"},
		{"karmada-agent", "cluster=one cluster=two", "takes one value"},
		{"karmada-agent", "cluster=one-impersonator", "impersonator Secret"},
		{"karmada-agent", "cluster=rbac-generator", "every permission"},
		{"karmada-agent", "cluster=a.b", "DNS label"},
		{"karmada-agent", "cluster=" + strings.Repeat("a", 49), "DNS label"},
		{"capi-autoscaler", "", "is required"},
		{"capi-autoscaler", "cluster=a,b!=c", "not a label's value"},
		{"capi-cluster-user", "cluster=one kubeconfigFor=two", "must repeat"},
		{"everything", "infrastructureIdentities=team-a", "write Kind/name"},
		{"everything", "clusterClasses=big", "write namespace/name"},
	} {
		if _, err := compileBuiltin(c.profile, c.params); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s with %q: got %v, want %q", c.profile, c.params, err, c.want)
		}
	}
}
