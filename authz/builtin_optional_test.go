package authz

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// admitSpec judges the creation of an object under the policy of guardedDocuments.
func admitSpec(t *testing.T, policy *Policy, resource, spec string) error {
	t.Helper()
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte("spec: "+spec), &object.Object); err != nil {
		t.Fatal(err)
	}
	write := Write{Caller: corpUser("alice"), Request: requestOf("create " + resource + " a"), Object: object}
	decision := policy.Decide(write.Caller, write.Request, noon)
	if decision.Unconditional() {
		t.Fatalf("no guard judges %s", resource)
	}
	return decision.Options[0].Admit(t.Context(), write)
}

func TestOptionalGuardsAdmitLargeObjects(t *testing.T) {
	docs := guardedDocuments(all)
	docs.Tenants[0].Spec.Params = map[string]Param{"argoProjects": {"team"}, "providerConfigs": {"default"}}
	policy := mustCompile(t, docs)
	for _, c := range []struct{ resource, spec, item string }{
		{
			"externalsecrets.external-secrets.io", `{data: [ITEMS]}`,
			`{secretKey: k, remoteRef: {key: k, property: p}, sourceRef: {storeRef: {kind: SecretStore, name: own}}}`,
		},
		{
			"issuers.cert-manager.io", `{acme: {solvers: [ITEMS]}}`,
			`{selector: {dnsZones: [example.com]}, dns01: {route53: {auth: {kubernetes: {serviceAccountRef: {name: dns}}}}}}`,
		},
		{
			"kustomizations.kustomize.toolkit.fluxcd.io", `{serviceAccountName: deployer, dependsOn: [ITEMS], healthChecks: [ITEMS]}`,
			`{name: web, namespace: a}`,
		},
		{
			"applicationsets.argoproj.io", `{template: {spec: {project: team}}, generators: [{list: {elements: [ITEMS]}}]}`,
			`{name: web, branch: main, values: {replicas: "2"}}`,
		},
		{
			"securitygroups.ec2.aws.m.upbound.io", `{forProvider: {rules: [ITEMS]}}`,
			`{port: "443", groupRef: {name: web, namespace: a}}`,
		},
	} {
		spec := strings.ReplaceAll(c.spec, "ITEMS", strings.Repeat(c.item+",", 5000))
		if err := admitSpec(t, policy, c.resource, spec); err != nil {
			t.Errorf("%s: %v", c.resource, err)
		}
	}
}

// Today's CRDs refuse these fields, so the cases on the apiserver cannot have them.
func TestOptionalGuardsRefuseProvidersOfLaterReleases(t *testing.T) {
	for _, c := range []struct{ resource, spec, param, value string }{
		{"secretstores.external-secrets.io", `{provider: {future: {auth: {secretRef: {}}}}}`, "externalSecretsIdentities", "future"},
		{"secretstores.external-secrets.io", `{provider: {vault: {auth: {future: {}}}}}`, "externalSecretsIdentities", "vault"},
		{"issuers.cert-manager.io", `{future: {}}`, "certManagerIdentities", "future"},
		{"issuers.cert-manager.io", `{acme: {solvers: [{dns01: {future: {}}}]}}`, "certManagerIdentities", "future"},
		{"gitrepositories.source.toolkit.fluxcd.io", `{provider: future, serviceAccountName: own}`, "fluxIdentities", "future"},
		{"providers.notification.toolkit.fluxcd.io", `{type: future}`, "fluxIdentities", "future"},
		{"applicationsets.argoproj.io", `{template: {spec: {project: team}}, generators: [{future: {}}]}`, "argoGenerators", "future"},
	} {
		docs := guardedDocuments(all)
		docs.Tenants[0].Spec.Params = map[string]Param{"argoProjects": {"team"}}
		err := admitSpec(t, mustCompile(t, docs), c.resource, c.spec)
		if err == nil || !strings.Contains(err.Error(), c.param) {
			t.Errorf("%s %s gave %v, want a refusal that names %s", c.resource, c.spec, err, c.param)
		}
		docs.Tenants[0].Spec.Params[c.param] = Param{c.value}
		if err := admitSpec(t, mustCompile(t, docs), c.resource, c.spec); err != nil {
			t.Errorf("%s %s with its param: %v", c.resource, c.spec, err)
		}
	}
}

// Gatehouse compiles them only when they first run.
func TestEveryBuiltinCheckCompiles(t *testing.T) {
	c := newCompiler()
	for _, b := range Builtins() {
		c.define(b.profiles, b.guards)
	}
	if err := c.problems.Err(); err != nil {
		t.Error(err)
	}
}
