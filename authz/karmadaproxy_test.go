package authz

import (
	"fmt"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
)

// karmadaProxyBinding describes who may be impersonated on which members.
func karmadaProxyBinding(p *Policy) string {
	var text string
	for _, object := range p.Manifests(ManifestOptions{}) {
		if object.GetName() != "gatehouse:karmada-proxy" {
			continue
		}
		switch o := object.(type) {
		case *rbacv1.ClusterRole:
			text += fmt.Sprint(o.Rules[0].Verbs, o.Rules[0].ResourceNames)
		case *rbacv1.ClusterRoleBinding:
			for _, subject := range o.Subjects {
				text += " " + subject.Kind + "=" + subject.Name
			}
		}
	}
	return text
}

func TestKarmadaMayImpersonateTheWholeIdentityOfATenantWithItsProxy(t *testing.T) {
	tenant := func(namespaces, profile string) string {
		return doc("Tenant", "a", `{namespaces: `+namespaces+`, params: {m: [one, two]}, members: [{source: corp, user: alice, profile: `+profile+`}]}`)
	}
	withRule := func(rule string) string {
		return doc("Profile", "p", `{rules: [{verbs: [get], `+rule+`}]}`) + tenant("[a]", "p")
	}
	agent := doc("Tenant", "m", `{params: {cluster: one}, members: [{source: corp, user: one, profile: karmada-agent}]}`)
	const identity = " User=gatehouse:tenant:a Group=gatehouse:profile:%[1]s Group=gatehouse:tenant:a:%[1]s"
	const proxy = "apiGroups: [cluster.karmada.io], resources: [clusters/proxy], clusterScoped: true"
	for documents, want := range map[string]string{
		withRule(proxy + `, names: ["${m}"]`):    fmt.Sprintf("[be-impersonated] [one two]"+identity, "p"),
		withRule(proxy):                          fmt.Sprintf("[be-impersonated] []"+identity, "p"),
		tenant(`["*"]`, "cluster-admin"):         "",
		agent + tenant(`["*"]`, "cluster-admin"): fmt.Sprintf("[be-impersonated] []"+identity, "cluster-admin"),
		agent + tenant(`["*"]`, "view"):          "",
		agent + tenant("[a]", "cluster-admin"):   "",

		withRule("apiGroups: [search.karmada.io], resources: [proxying/proxy], clusterScoped: true"): fmt.Sprintf("[be-impersonated] []"+identity, "p"),
		withRule("apiGroups: [cluster.karmada.io], resources: [clusters], clusterScoped: true"):      "",
		agent + withRule(`apiGroups: ["*"], resources: ["*"]`):                                       "",
	} {
		if got := karmadaProxyBinding(policyOf(t, documents)); got != want {
			t.Errorf("%s\n got %q\nwant %q", documents, got, want)
		}
	}
}
