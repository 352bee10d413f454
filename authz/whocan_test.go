package authz

import (
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
)

func TestWhoCanLooksPastARoleRuleWithNames(t *testing.T) {
	core, maps := []string{""}, []string{"configmaps"}
	p := policyOf(t, editor("a", "")).WithRoles(map[string][]rbacv1.PolicyRule{"edit": {
		{APIGroups: core, Resources: maps, Verbs: []string{"*"}, ResourceNames: []string{"lock"}},
		{APIGroups: core, Resources: maps, Verbs: []string{"create"}},
	}})
	if found := p.WhoCan(requestOf("create configmaps a lock"), noon); len(found) != 1 {
		t.Errorf("got %v", found)
	}
}
