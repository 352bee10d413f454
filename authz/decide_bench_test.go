package authz

import (
	"fmt"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
)

func BenchmarkDecide(b *testing.B) {
	var docs Documents
	for i := range 1000 {
		name := fmt.Sprint("team-", i)
		spec := TenantSpec{Members: []Member{{Source: "corp", Group: name, Profile: "edit"}}}
		for j := range 10 {
			spec.Namespaces = append(spec.Namespaces, fmt.Sprint(name, "-", j))
		}
		docs.Tenants = append(docs.Tenants, Tenant{Metadata: Metadata{Name: name}, Spec: spec})
	}
	p, err := Compile(docs)
	if err != nil {
		b.Fatal(err)
	}
	p = p.WithRoles(map[string][]rbacv1.PolicyRule{"edit": {{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"*"}}}})
	id := corpUser("alice", "staff", "team-7")
	for _, c := range []struct{ name, request string }{
		{"get", "get pods team-7-3 x"}, {"update", "update pods team-7-3 x"}, {"narrowed", "list pods *"}, {"denied", "get pods other x"},
	} {
		req := requestOf(c.request)
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				p.Decide(id, req, noon)
			}
		})
	}
}
