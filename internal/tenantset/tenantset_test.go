package tenantset_test

import (
	"errors"
	"strings"
	"testing"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/tenantset"
)

const clusters = `{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster}`

func setOf(t *testing.T, forEach, name, spec string) *v1.TenantSet {
	t.Helper()
	docs, problems := document.Parse("set.yaml", []byte(`{apiVersion: gatehouse.dev/v1, kind: TenantSet, metadata: {name: s}, spec: {forEach: `+forEach+
		`, templates: [{apiVersion: gatehouse.dev/v1, kind: Tenant, metadata: {name: "`+name+`"}, spec: {`+spec+`}}]}}`))
	if len(problems) > 0 {
		t.Fatal(problems)
	}
	set, problems := document.Decode[v1.TenantSet](docs[0])
	if len(problems) > 0 {
		t.Fatal(problems)
	}
	return &set
}

func TestFillLeavesTheTemplateAlone(t *testing.T) {
	set := setOf(t, clusters, "scaler.${namespace}.${name}", `namespaces: ["${namespace}"], params: {cluster: "${name}"},
		baseline: {objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: "${name}"}, data: {script: "${HOME}"}}]},
		members: [{source: gatehouse, user: "${namespace}/${name}", profile: capi-autoscaler}]`)
	if problems := tenantset.Check(set); len(problems) > 0 {
		t.Fatal(problems)
	}
	for _, source := range []tenantset.Source{{Namespace: "team", Name: "a-prod"}, {Namespace: "team-a", Name: "prod"}} {
		made, problems := tenantset.Fill(set, source)
		_, err := authz.Compile(authz.Documents{Tenants: made.Tenants})
		if err := errors.Join(problems.Err(), err); err != nil {
			t.Fatal(err)
		}
		spec := made.Tenants[0].Spec
		got := strings.Join([]string{made.Tenants[0].Metadata.Name, spec.Namespaces[0], spec.Params["cluster"][0], spec.Members[0].User, string(spec.Baseline.Objects[0])}, " ")
		want := strings.NewReplacer("NS", source.Namespace, "NAME", source.Name).Replace(
			`scaler.NS.NAME NS NAME NS/NAME {"apiVersion":"v1","data":{"script":"${HOME}"},"kind":"ConfigMap","metadata":{"name":"NAME"}}`)
		if got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestAnObjectsNameGainsNothing(t *testing.T) {
	const good = "t.${namespace}.${name}"
	member := func(keys string) string {
		return `namespaces: ["${namespace}"], members: [{source: gatehouse, ` + keys + `}]`
	}
	for _, c := range []struct{ name, spec, source, want string }{
		{"t-${namespace}-${name}", "", "a/b", "filled alike"},
		{"t.${name}", "", "a/b", "filled alike"},
		{"t.${namespace}", "", "a/b", "exactly once"},
		{good, `namespaces: ["${name}"]`, "a/b", "can stand only in"},
		{good, `namespaces: ["${namespace}-${name}"]`, "a/b", "can stand only in"},
		{good, `namespaceSelector: {matchLabels: {team: "${name}"}}`, "a/b", "can stand only in"},
		{good, `selfService: {prefix: "${name}-", max: 1, profiles: [edit]}`, "a/b", "can stand only in"},
		{good, `skipGuards: ["${name}"]`, "a/escapes", "can stand only in"},
		{good, `baseline: {labels: {team: "${name}"}}`, "a/b", "can stand only in"},
		{good, member(`user: u, profile: "${name}"`), "a/admin", "can stand only in"},
		{good, member(`user: "${namespace}-${name}", profile: edit`), "a/b", "filled alike"},
		{good, member(`group: "${name}", profile: edit`), "a/b", "filled alike"},
		{good, member(`user: u, profile: karmada-agent`) + `, params: {cluster: "${name}"}`, "a/b", "reaches beyond"},
		{good, member(`user: u, profile: edit`) + `, params: {infrastructureIdentities: "${name}"}`, "a/b", "reaches beyond"},
		{good, member(`user: u, profile: edit`), "kube-system/b", "closed to sets"},
		{good, member(`user: u, profile: edit`), "default/b", "closed to sets"},
		{good, `params: {owner: "${labels.owner}"}`, "a/b", "only ${name} and ${namespace}"},
		{good, "", "b", "has no namespace"},
		{"t.${name}", `namespaces: ["${name}"]`, "*", "cannot be part"},
		{"t.${name}", `namespaces: ["${name}"]`, "kube-public", "closed to sets"},
	} {
		set := setOf(t, clusters, c.name, c.spec)
		err := tenantset.Check(set).Err()
		if err == nil {
			made, problems := tenantset.Fill(set, tenantset.ParseSource(c.source))
			_, err = authz.Compile(authz.Documents{Tenants: made.Tenants})
			err = errors.Join(problems.Err(), err)
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s {%s} for %s: got %v, want %q", c.name, c.spec, c.source, err, c.want)
		}
	}
}

func TestAnObjectsNameChoosesNoOtherNamespacesSecret(t *testing.T) {
	for _, c := range []struct {
		namespace, name, key string
		allowed              bool
	}{
		{"${namespace}", "${name}-kubeconfig", "", true},
		{"fleet", "${namespace}.${name}", "", true},
		{"fleet", "${namespace}", "", true},
		{"fleet", "${name}-kubeconfig", "", false},
		{"fleet", "${namespace}-${name}", "", false},
		{"fleet", "kubeconfigs", "${name}", false},
		{"${name}", "kubeconfig", "", false},
		{"${namespace}${name}", "kubeconfig", "", false},
		{"${namespace}-clusters", "${name}", "", false},
	} {
		set := setOf(t, clusters, "${namespace}.${name}", "")
		template := &set.Spec.Templates[0]
		template.Kind, template.ClusterSpec.AdminSecret = "WorkloadCluster", &v1.SecretKey{Namespace: c.namespace, Name: c.name, Key: c.key}
		made, problems := tenantset.Fill(set, tenantset.Source{Namespace: "team", Name: "prod"})
		if len(tenantset.Check(set)) > 0 || (len(made.Clusters) == 1) != c.allowed {
			t.Errorf("%+v: got %v and %v", c, made.Clusters, problems)
		}
	}
}

func TestATemplateCannotPutAnObjectsTenantInAnotherCluster(t *testing.T) {
	for _, cluster := range []string{"prod", "${name}", "${namespace}.${name}"} {
		got := tenantset.Check(setOf(t, clusters, "t.${namespace}.${name}", `cluster: "`+cluster+`"`)).Error()
		if !strings.Contains(got, "only in the cluster that is made for it") {
			t.Errorf("%s: got %q", cluster, got)
		}
	}
}

func TestTwoTemplatesCannotMakeOneName(t *testing.T) {
	var names tenantset.Names
	for _, c := range []struct {
		name  string
		taken bool
	}{
		{"scaler.${namespace}.${name}", false},
		{"viewer.${namespace}.${name}", false},
		{"scaler.${namespace}.${name}.extra", true},
		{"${namespace}.${name}", true},
		{"agent.${name}.a", false},
		{"agent.${name}.b", false},
	} {
		if problems := names.Take(setOf(t, clusters, c.name, "")); (len(problems) > 0) != c.taken {
			t.Errorf("%s: got %v", c.name, problems)
		}
	}
}

func TestForEachIsOneOfTwoForms(t *testing.T) {
	for forEach, want := range map[string]string{
		`{values: [a, b]}`:             "",
		`{values: []}`:                 "",
		`{}`:                           "either values",
		`{values: [a], kind: Cluster}`: "either values",
		`{kind: Cluster}`:              "apiVersion and kind",
		`{values: [Member_1]}`:         "cannot be part",
		`{apiVersion: v1, kind: Node, selector: {}}`:   "is empty",
		`{apiVersion: gatehouse.dev/v1, kind: Tenant}`: "own resources",
	} {
		got := tenantset.Check(setOf(t, forEach, "t.${name}", "")).Error()
		if !strings.Contains(got, want) || (want == "" && got != "") {
			t.Errorf("%s: got %q, want %q", forEach, got, want)
		}
	}
}
